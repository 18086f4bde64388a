"""Has a model draft the change for one lesson, and sends it back until it loads and does its job."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import aiohttp
from pydantic import Field, ValidationError

from secondpass.agents.critic import Endpoint
from secondpass.agents.critic.model_client import ModelClient, Question
from secondpass.agents.critic.prompt import Prompt
from secondpass.agents.critic.providers import Completion
from secondpass.agents.critic.slots import Slots
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.evaluation.grader import Grader
from secondpass.ops.evaluation.judging import Judged
from secondpass.ops.learning.lessons import Example, Lesson
from secondpass.ops.learning.prompt import draft_prompt
from secondpass.ops.learning.yaml_edit import edit
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire
from secondpass.schemas.base import Request, clip, explain
from secondpass.schemas.policy_file import PolicyError, parse_policy, parse_yaml
from secondpass.schemas.verdict import Reason

ATTEMPTS = 3
Ask = Callable[[Prompt], Awaitable[Completion]]


class Refused(ValueError):
    """What is wrong with a draft, in words for the model."""


class Change(Request):
    """A draft can reach these three lists of one action, and nothing else of the policy."""

    section: Literal["rules", "patterns", "precedents"]
    set: dict[str, Annotated[str, Field(max_length=2000)] | bool] | None = None
    remove: str | None = None


class Draft(Request):
    why: str
    changes: list[Change] = Field(max_length=3)


@dataclass(frozen=True)
class PolicyText:
    path: Path
    text: str
    rulebook: Rulebook

    @classmethod
    def parse(cls, path: Path, text: str) -> Self:
        return cls(path, text, Rulebook(*parse_policy(text, str(path), path.parent)))


@dataclass(frozen=True)
class Drafted:
    policy: PolicyText
    draft: Draft | None
    refusals: list[str]


@asynccontextmanager
async def asking(endpoint: Endpoint, role: str, seconds: float) -> AsyncIterator[Ask]:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), cookie_jar=aiohttp.DummyCookieJar()) as session:
        client = ModelClient(endpoint, role, session, Slots(1), time.monotonic, None)

        async def ask(prompt: Prompt) -> Completion:
            until = asyncio.get_running_loop().time() + seconds
            result = await client.ask(Question(prompt, may_clarify=False, structured=False), until, seconds)
            if not isinstance(result, Completion):
                raise Failure(f"the drafting model failed: {result.error}")
            return result._replace(text=endpoint.redact(result.text, 16))

        yield ask


async def draft_change(policy: PolicyText, lesson: Lesson, ask: Ask, grader: Grader) -> Drafted:
    """Only the rows that the model was shown decide whether a draft is sent back, so nothing leaks from the rest."""
    rows = [(example.before.line, example.row) for example in (*lesson.shown, *lesson.contrasts)]
    before = await grader.judge(policy.rulebook, rows)
    own = before[: len(lesson.shown)]
    if all(not row.doubted if row.label == "approve" else row.reason == Reason.RULE for row in own):
        return Drafted(policy, Draft(why="An earlier draft covers them.", changes=[]), [])
    refusals: list[str] = []
    refused = None
    for _ in range(ATTEMPTS):
        answer = await ask(await draft_prompt(policy.rulebook, lesson, refused))
        try:
            draft = _read(answer)
            if not draft.changes:
                return Drafted(policy, draft, refusals)
            _check_text(draft, lesson.shown)
            changed = _apply(policy, lesson.action, draft.changes)
            if faults := list(_faults(lesson, before, await grader.judge(changed.rulebook, rows))):
                raise Refused(" ".join(faults))
            return Drafted(changed, draft, refusals)
        except (Refused, PolicyError) as error:
            refusals.append(clip(str(error), 1000))
            refused = {"draft": clip(answer.text, 8000), "because": refusals[-1]}
    return Drafted(policy, None, refusals)


def _read(answer: Completion) -> Draft:
    if answer.cut:
        raise Refused(answer.cut)
    text = answer.text.rpartition("</think>")[2]
    try:
        return Draft.model_validate(wire.loads(text[text.find("{") : text.rfind("}") + 1].encode(errors="replace")))
    except wire.NotJson as error:
        raise Refused(f"The answer is not one JSON object: {error}") from None
    except ValidationError as error:
        raise Refused(explain(error)) from None


def _check_text(draft: Draft, shown: Sequence[Example]) -> None:
    text = " ".join(str(value) for change in draft.changes for value in (change.set or {}).values())
    if not text.replace("\n", " ").isprintable():
        raise Refused("It holds characters that a reader would not see.")
    for proposal in (example.row.proposal for example in shown):
        names = (name for name in (proposal.subject, proposal.id) if len(name) > 3 and not name.isalpha())
        if any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) for name in names):
            raise Refused("It names one example's subject or id. Describe the kind of mistake.")


def _apply(policy: PolicyText, action: str, changes: Sequence[Change]) -> PolicyText:
    text = policy.text
    for change in changes:
        written = parse_yaml(text, str(policy.path))[0]["actions"][action].get(change.section, [])
        path, entries = ("actions", action, change.section), _changed(written, change)
        text = edit(text, path, entries)
        if parse_yaml(text, str(policy.path))[0]["actions"][action].get(change.section, []) != entries:
            raise Refused("The file's layout does not allow this change.")
    changed = PolicyText.parse(policy.path, text)
    # A warning begins with its line, which an edit moves.
    known = {warning.partition(": ")[2] for warning in policy.rulebook.warnings}
    if new := [warning for warning in changed.rulebook.warnings if warning.partition(": ")[2] not in known]:
        raise Refused(" ".join(new))
    return changed


def _changed(entries: list[dict[str, Any]], change: Change) -> list[dict[str, Any]]:
    key = "situation" if change.section == "precedents" else "id"
    if (change.set is None) == (change.remove is None):
        raise Refused("A change has either `set` or `remove`.")
    name = change.set.get(key) if change.set else change.remove
    exists = any(entry[key] == name for entry in entries)
    if change.set:
        return [e | change.set if e[key] == name else e for e in entries] if exists else [*entries, change.set]
    if not exists:
        raise Refused(f"There is no {name!r} among the {change.section}.")
    return [entry for entry in entries if entry[key] != name]


def _faults(lesson: Lesson, before: Sequence[Judged], after: Sequence[Judged]) -> Iterator[str]:
    count, helped = len(lesson.shown), False
    for number, (old, new) in enumerate(zip(before, after, strict=True)):
        where = f"examples[{number}]" if number < count else f"contrasts[{number - count}]"
        was, found = ({each.id for each in row.findings if each.blocking} for row in (old, new))
        if new.unjudged:
            raise Failure(f"the critic failed, so no draft can be tried: {new.detail}")
        if new.reason == Reason.RULE_ERROR and found - was:
            yield f"{', '.join(sorted(found - was))} cannot be evaluated on {where}."
        elif new.label == "approve" and new.doubted and not old.doubted:
            yield f"It stops {where}, which is good."
        elif new.label == "escalate" and new.executed and not old.executed:
            yield f"It lets {where} through, which is bad."
        elif number < count and new.label == "approve":
            helped |= (old.doubted and not new.doubted) or found < was
        elif number < count:
            helped |= not new.executed and (old.executed or bool(found - was) or old.stage != new.stage)
    if not helped:
        yield "It changes nothing for any of the examples."
