"""Reads a model's raw answer. Text that could be read in two ways is refused."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from secondpass.agents.review.reasoning import MARK, read_mark
from secondpass.schemas import wire
from secondpass.schemas.audit import CORE_VERSION
from secondpass.schemas.base import explain
from secondpass.schemas.review import MAX_ANSWER_CHARS, Answer

_FIELDS = frozenset(Answer.model_fields)
_MARK_OR_OBJECT = re.compile(rf"{MARK.pattern}|\{{", MARK.flags)
_REJECTION = re.compile(r"""(?:["']\s*:\s*["']|verdict[\s*:="']{1,8}(?:is )?)\s*reject""", re.IGNORECASE)
_ANY_OPENING = re.compile(
    r"(?:<(?!/)[^<>\n]{0,40}|```|\[(?!/))(?:think|thought|reason|analy|scratch)|^thinking\.\.\.",
    re.IGNORECASE | re.MULTILINE,
)
_ANY_CLOSING = re.compile(r"</(?!summary)|```\s*\n|\[/|done thinking", re.IGNORECASE)
# Core version 1 knew only these marks. Later versions take out all reasoning first, so these never match.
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


def read_answer(text: str, core_version: int = CORE_VERSION) -> Answer:
    """The one final answer in the text. Pure, and linear in the length of the text."""
    if len(text) > MAX_ANSWER_CHARS:
        raise Unparseable(f"the answer is longer than {MAX_ANSWER_CHARS} characters")
    text = text.strip()
    if not text:
        raise Unparseable("the answer is empty")
    if core_version == 1:
        return _read(text)
    final, drafts = _split_off_reasoning(text)
    if not final:
        raise Unparseable("there is no JSON object with a verdict, reasoning aside")
    answer = _read(final)
    if answer.verdict == "approve" and any(map(_REJECTION.search, (final, *drafts))):
        raise Unparseable("there are two verdicts, and they differ")
    if answer.verdict == "approve" and final[0] != "{" and _is_inside_reasoning(final):
        raise Unparseable("the only approval stands inside what looks like reasoning")
    return answer


def _is_inside_reasoning(text: str) -> bool:
    """For marks that we do not know by name: whether one is still open where the last verdict stands."""
    before = text[: text.lower().rfind('"verdict"')]
    opened = [*_ANY_OPENING.finditer(before)]
    return bool(opened) and not _ANY_CLOSING.search(before, opened[-1].end())


def _split_off_reasoning(text: str) -> tuple[str, list[str]]:
    """The text outside reasoning, and those parts of the reasoning that may be the model's last word after all.

    They are any that follow an object, and any that only a closing mark shows to be reasoning, as when a chat template
    opened the block. An approval cannot stand against a rejection in them.
    """
    final: list[str] = []
    doubtful: list[str] = []
    kept = position = scanned = 0
    answered = False
    while match := _MARK_OR_OBJECT.search(text, position):
        position = match.end()
        if match[0] == "{":
            if match.start() >= scanned:
                scanned, valid = _object_at(text, match.start())
                if valid:  # Marks inside its strings are only text.
                    position, answered = scanned, True
            continue
        before, mark = text[kept : match.start()], read_mark(match)
        if mark.opens:
            position = _end_of_reasoning(text, position, mark.closing)
            final.append(before)
            doubtful += [text[match.end() : position]] if answered else []
        elif kept:
            raise Unparseable("a block of reasoning is closed twice")
        else:
            doubtful.append(before)
            if before.endswith((" ", '"', "'", "`")):  # The mark may only be quoted, so any objection counts.
                doubtful += ["verdict: reject" for clause in _CLAUSE.findall(before.lower()) if _objects(clause)]
        kept = position
    return "\n".join([*final, text[kept:]]).strip(), doubtful


def _object_at(text: str, start: int) -> tuple[int, bool]:
    """Where the braces that open here close, and whether they hold JSON."""
    end = len(text)
    try:
        _load(text[start : (end := _end_of_value(text, start))])
    except Unparseable:
        return end, False
    return end, True


def _end_of_reasoning(text: str, start: int, closing: str) -> int:
    for match in MARK.finditer(text, start):
        if (mark := read_mark(match)).closing == closing:
            if not mark.opens:
                return match.end()
            if "channel" not in closing:  # A nested block would leave it unclear which mark closes which.
                break
    raise Unparseable("a block of reasoning is never closed")


def _read(text: str) -> Answer:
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
