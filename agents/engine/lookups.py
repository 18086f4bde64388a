"""Facts that the gate gets for itself, and how old they may be."""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from secondpass.agents.engine import questions
from secondpass.agents.engine.events import Step
from secondpass.agents.rules.rulebook import CompiledAction
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.audit import Asked
from secondpass.schemas.base import Millis, clip, to_millis, to_time
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.questions import FactStatus, LookedUp, LookupAnswer, LookupRequest
from secondpass.schemas.state import Case, Inquiry
from secondpass.schemas.verdict import Finding, Reason

MAX_FACT_BYTES = 256 * 1024


def gather(state: State, step: Step, case: Case, action: CompiledAction, proposal: Proposal) -> bool:
    """Asks for each fact whose path can be worked out. True once every look-up has ended, well or not."""
    inquiry = questions.inquiry(state, case)
    ages = _ages(state, inquiry.lookups.values())
    if len(ages) == len(action.lookups) and min(ages) > action.spec.fresh_for:
        inquiry.lookups, inquiry.facts = {}, {}  # They grew old while a shared limit was asked.
    for name, lookup in action.lookups.items():
        if name in inquiry.lookups or not lookup.needs <= inquiry.lookups.keys():
            continue
        if missing := sorted(lookup.needs - inquiry.facts.keys()):
            failed = any(inquiry.lookups[other].status == "failed" for other in missing)
            _note(state, inquiry, action, name, "", "failed" if failed else "absent", f"It needs facts.{missing[0]}.")
            continue
        try:
            path = lookup.path(proposal.arguments, proposal.subject, inquiry.facts)
        except ValueError as error:
            _note(state, inquiry, action, name, "", "failed", f"Its path could not be worked out: {error}.")
            continue
        if questions.is_asked(case, "lookup", name) and not questions.overdue(state, case):
            continue
        if asked := questions.ask(state, step, case, proposal, "lookup", name):
            step.lookups.append(_request(state, case, action, asked, path))
        else:
            _note(state, inquiry, action, name, path, "failed", "No answer came before the deadline.")
    return len(inquiry.lookups) == len(action.lookups)


def record(state: State, case: Case, asked: Asked, answer: LookupAnswer) -> None:
    assert case.inquiry and case.action and asked.name
    action, status, error = state.rulebook.actions[case.action], answer.status, answer.error
    if status == "found":
        if (size := len(wire.dumps(answer.value))) <= _max_bytes(state, action):
            case.inquiry.facts[asked.name] = answer.value
        else:
            status, error = "failed", f"The answer has {size:,} bytes; the limit is {_max_bytes(state, action):,}."
    _note(state, case.inquiry, action, asked.name, answer.path, status, error)


def outstanding(state: State, case: Case, action: CompiledAction, proposal: Proposal) -> Iterator[LookupRequest]:
    """A restored case's look-ups that have no answer yet, exactly as they first went out."""
    assert case.inquiry is not None
    for asked in case.asked:
        if asked.kind == "lookup" and asked.name:
            path = action.lookups[asked.name].path(proposal.arguments, proposal.subject, case.inquiry.facts)
            yield _request(state, case, action, asked, path)


def are_stale(state: State, case: Case, action: CompiledAction) -> bool:
    return bool(action.lookups) and max(_ages(state, case.lookups), default=0) > action.spec.fresh_for


def with_facts(body: bytes, facts: dict[str, Any]) -> tuple[Proposal, bytes]:
    document = orjson.loads(body) | {"facts": facts}
    return Proposal.model_validate(document), wire.dumps(document)


def merged(inquiry: Inquiry, proposal: Proposal) -> dict[str, Any]:
    """What the proposal put under a look-up's name never stays, even if the look-up found nothing."""
    supplied = {name: value for name, value in proposal.facts.items() if name not in inquiry.lookups}
    return supplied | dict(sorted(inquiry.facts.items()))


def failures(looked_up: list[LookedUp], queue: str) -> list[Finding]:
    return [
        Finding(
            id=each.name,
            kind="gate",
            code=Reason.LOOKUP_FAILED,
            location=f"facts.{each.name}",
            claim=clip(f"Could not be looked up in {each.service}. {each.error or ''}".rstrip()),
            queue=queue,
            figures=wire.digest(each.path)[:12],
        )
        for each in looked_up
        if each.status == "failed"
    ]


def note_changes(case: Case, before: dict[str, Any], after: dict[str, Any]) -> None:
    """Keeps what an escalated case's facts first were, for the reviewer to compare."""
    for earlier in case.lookups:
        if earlier.status != "failed":
            case.first_facts.setdefault(earlier.name, before.get(earlier.name))
    case.first_facts = {name: first for name, first in case.first_facts.items() if first != after.get(name)}


def _ages(state: State, looked_up: Iterable[LookedUp]) -> list[Millis]:
    return [state.now - to_millis(each.at) for each in looked_up]


def _max_bytes(state: State, action: CompiledAction) -> int:
    """A case's record may hold each fact twice, as it first was and as it is now."""
    return min(MAX_FACT_BYTES, state.settings.max_bytes // (8 * len(action.lookups)))


def _request(state: State, case: Case, action: CompiledAction, asked: Asked, path: str) -> LookupRequest:
    assert asked.name is not None
    return LookupRequest(
        token=asked.token,
        subject=case.subject,
        id=case.id,
        name=asked.name,
        service=action.lookups[asked.name].service,
        path=path,
        deadline=asked.deadline,
        max_bytes=_max_bytes(state, action),
        traceparent=case.traceparent,
    )


def _note(
    state: State, inquiry: Inquiry, action: CompiledAction, name: str, path: str, status: FactStatus, error: str | None
) -> None:
    inquiry.lookups[name] = LookedUp(
        name=name,
        service=action.lookups[name].service,
        path=clip(path, 300),
        status=status,
        at=to_time(state.now),
        error=error and clip(error, 300),
    )
