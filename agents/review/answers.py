"""Reads a model's raw answer. Whatever is open to two readings has none."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from secondpass.schemas import wire
from secondpass.schemas.base import explain
from secondpass.schemas.review import MAX_ANSWER_CHARS, Answer

_FIELDS = frozenset(Answer.model_fields)
_THOUGHT = re.compile(r"<(/?)(think|thinking|thought|reasoning)>", re.IGNORECASE)
_LANDMARK = re.compile(rf"{_THOUGHT.pattern}|\[(?=\s*\{{)|[{{}}]", re.IGNORECASE)
# A string may lack its closing quote, so that no match fails and is tried again further on.
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[{}\[\]]', re.DOTALL)
_PART_OF_ANSWER = re.compile(r"verdict|confidence|finding|severity|claim|reject|\\u00[4-7]", re.IGNORECASE)
_LOOSE_FIELD = re.compile(r"""["'](verdict|confidence|findings)["']\s*:""", re.IGNORECASE)
_STATED_VERDICT = re.compile(r"\bverdict\W{1,8}(?:is\W{1,8})?(approve|reject)", re.IGNORECASE)
_CLAUSE = re.compile(r"[^.,;:!?\n]+")
_NEGATION = re.compile(r"\b(?:no|not|none|nothing|never|without|cannot)\b|n['\u2019]t\b")
_WITHHELD = re.compile(r"(?:not|n['\u2019]t|never) (?:be )?approve")


class Unparseable(ValueError):
    """The text is not exactly one clear answer."""


def read_answer(text: str) -> Answer:
    """The one answer in the text. Pure, and linear in the length of the text."""
    if len(text) > MAX_ANSWER_CHARS:
        raise Unparseable(f"the answer is longer than {MAX_ANSWER_CHARS} characters")
    text = text.strip()
    if not text:
        raise Unparseable("the answer is empty")
    if text[0] == "{" and text[-1] == "}":
        try:
            value = _load(text)
        except Unparseable:
            pass  # It may still be the same object twice.
        else:
            return _validate(value)
    return _unwrap(text)


def _unwrap(text: str) -> Answer:
    answer: Answer | None = None
    concluded = False
    prose = []
    for kind, piece in _pieces(text):
        if kind == "prose":
            prose.append(piece)
        elif kind == "end of thought":
            # Some chat templates open the block themselves. What came before may be a draft or an answer,
            # so it can contradict what follows but cannot stand alone.
            concluded = False
        elif _PART_OF_ANSWER.search(piece):  # Other braces are a sentence quoting the evidence.
            found = _validate(_load(piece))
            if answer is not None and found != answer:
                raise Unparseable("there are two answers, and they differ")
            answer, concluded = found, True
    if answer is None or not concluded:
        raise Unparseable("there is no JSON object with a verdict, reasoning aside")
    _check_prose("\n".join(prose).lower(), answer)
    return answer


def _pieces(text: str) -> Iterator[tuple[str, str]]:
    """Splits the text into prose and bracketed values, leaving out blocks of reasoning."""
    position = 0
    thought = False
    while mark := _LANDMARK.search(text, position):
        yield "prose", text[position : mark.start()]
        if mark[0] == "}":
            raise Unparseable("a closing brace has no opening one")
        if not mark[2]:
            position = _end_of_value(text, mark.start())
            yield "value", text[mark.start() : position]
            continue
        if not mark[1]:
            position = _end_of_thought(text, mark)
        elif thought:
            raise Unparseable("a block of reasoning is closed twice")
        else:
            position = mark.end()
            yield "end of thought", ""
        thought = True
    yield "prose", text[position:]


def _end_of_thought(text: str, opening: re.Match[str]) -> int:
    for tag in _THOUGHT.finditer(text, opening.end()):
        if tag[2].lower() == opening[2].lower():
            if tag[1]:
                return tag.end()
            break
    raise Unparseable("a block of reasoning is never closed")


def _end_of_value(text: str, start: int) -> int:
    depth = 0
    for token in _JSON_TOKEN.finditer(text, start):
        if token[0] in ("{", "["):
            depth += 1
        elif token[0] in ("}", "]"):
            depth -= 1
            if depth == 0:
                return token.end()
    raise Unparseable("a JSON object is cut short")


def _check_prose(prose: str, answer: Answer) -> None:
    """Words around the object can only discredit it."""
    if loose := _LOOSE_FIELD.search(prose):
        raise Unparseable(f"{loose[1]} also stands outside the object")
    contradicted = any(stated != answer.verdict for stated in _STATED_VERDICT.findall(prose))
    if contradicted or (answer.verdict == "approve" and any(map(_objects, _CLAUSE.findall(prose)))):
        raise Unparseable(f"the object says {answer.verdict}, and the words around it say otherwise")


def _objects(clause: str) -> bool:
    before, rejects, _ = clause.partition("reject")
    return bool(_WITHHELD.search(clause) or (rejects and not _NEGATION.search(before)))


def _load(text: str) -> Any:
    try:
        return wire.loads(text.encode())
    except UnicodeEncodeError:
        raise Unparseable("the answer is not valid Unicode") from None
    except wire.NotJson as error:
        raise Unparseable(str(error)) from None


def _validate(value: Any) -> Answer:
    if not isinstance(value, dict):
        raise Unparseable("the answer is a list, not one object")
    if not value.keys() <= _FIELDS:
        value = _known_fields(value)
    if isinstance(verdict := value.get("verdict"), str):
        value["verdict"] = verdict.strip().lower()
    try:
        return Answer.model_validate(value)
    except ValidationError as error:
        raise Unparseable(explain(error)) from None


def _known_fields(value: dict[str, Any]) -> dict[str, Any]:
    """Drops extra keys. "Findings" and "finding" are not extra: dropping them could let an approval pass."""
    known = {}
    for key, item in value.items():
        name = key.strip().lower()
        name = "findings" if name == "finding" else name
        if name in known:
            raise Unparseable(f"{name} is given twice")
        if name in _FIELDS:
            known[name] = item
    return known
