"""Erases a subject from one partition's state, and lets a replay go on without that subject's records."""

from typing import Any

import orjson

from secondpass.agents.engine import limits, questions, shared_limits, unfinished
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.engine.outcomes import end
from secondpass.agents.review.judgement import Ruling
from secondpass.agents.store.open_cases import PHASES
from secondpass.agents.store.state import State
from secondpass.schemas.audit import AuditRecord, Effects, Unreadable
from secondpass.schemas.base import Millis, to_millis
from secondpass.schemas.policy_change import Backfill
from secondpass.schemas.questions import PlaceRequest
from secondpass.schemas.resolution import Brake, Erasure
from secondpass.schemas.state import CASE, ERASED_KEY, Ended, Table, stand_in
from secondpass.schemas.verdict import Reason, Verdict

_FOR_EVER = 2**53
_ERASED = "Its subject has been erased. Nothing more runs under this id, whatever is sent."
_NOT_PERSONAL = ("executed_by", "agent", "revision")


def generation(state: State, subject: str) -> int:
    """Which of the subject's keys is in use. Each erasure moves on to a later one."""
    return _latest(state, subject)[0]


def was_erased(state: State, verdict: Verdict) -> bool:
    """Whether its subject has been erased since. The id itself may be long forgotten."""
    return to_millis(verdict.decided_at) <= _latest(state, verdict.subject)[2]


def apply(state: State, step: Step, order: Erasure) -> None:
    """A step has one verdict, so each open case takes a request of its own, and only the last one erases."""
    subject, (known, request, _) = order.subject, _latest(state, order.subject)
    case = next((cases[min(cases)] for phase in PHASES if (cases := state.cases.of(subject, phase))), None)
    if not state.settings.erasable:
        refusal, detail = "invalid", "This partition's worker does not run with --erasable."
    elif (order.generation, order.request_id) == (known, request):  # It is sent again while any partition is busy.
        refusal, detail, step.effects = None, "Erased already.", None
    elif order.generation <= known:
        refusal, detail = "changed", "That key is in use or erased already. Ask again for a later generation."
    elif case:
        step.id, case.original_arguments, case.lookups = case.id, None, []
        end(state, step, case, Ruling("reject", Reason.ERASED))
        refusal, detail = "busy", "An open case has been rejected first. Ask again."
    elif uncollected := unfinished.first_uncollected(state, subject):  # Or it would keep its places for a day.
        unfinished.finish(state, step, subject, uncollected)
        refusal, detail = "busy", "An approval that nobody had collected has been closed first. Ask again."
    else:
        _forget(state, subject, order.generation)
        row = order.generation, order.request_id, state.now
        state.memory.put(Table.GENERATION.key(subject.encode()), row, _FOR_EVER)
        refusal, detail, step.effects = None, "Erased.", None
    status = "refused" if refusal else "applied"
    step.notice = questions.receipt(state, order, status=status, refusal=refusal, detail=detail)


def without_stray_text(event: Event) -> Event:
    """Nobody could erase the text of an unreadable record that names no subject, so it stays at its origin alone."""
    if isinstance(record := event.message, Unreadable) and not record.subject:
        return Event.of(record.model_copy(update={"text": None, "base64": None, "clipped": True}), event.origin)
    return event


def note_effects(state: State, step: Step, effects: Effects) -> None:
    """After a step. A record that is about no one subject, or holds no more than others depend on, is not sealed."""
    message, subject = step.event and step.event.message, step.subject
    if isinstance(message, Brake):
        subject = message.subject
    elif isinstance(message, Backfill) and message.actions:
        subject = message.actions[0].subject
    if subject is None or isinstance(message, PlaceRequest):
        step.effects = None
        return
    effects.subject, effects.generation, meta = subject, generation(state, subject), state.meta
    effects.cases, effects.last_answer_at, effects.unconfirmed = meta.cases, meta.last_answer_at, list(meta.unconfirmed)
    if step.id and (case := state.cases.get(subject, step.id)):
        effects.case = stand_in(lambda name: getattr(case, name))
    elif step.id and effects.generation and (ended := state.ended(subject, step.id)):
        step.erased |= ended.erased


def assume(state: State, record: AuditRecord, effects: Effects) -> None:
    """Does to the state all that the record did and another subject could notice."""
    meta, verdict = state.meta, record.verdict
    meta.cases, meta.last_answer_at, meta.unconfirmed = effects.cases, effects.last_answer_at, effects.unconfirmed
    if case := state.cases.get(effects.subject, record.id or ""):
        state.cases.close(case)
        if not effects.case:
            state.limits.release(limits.holder(case.number))  # Version 1 kept its shared places there.
    if effects.case:
        state.cases.open(case := CASE.validate_python(effects.case), None, None)
        state.cases.save(case)
    for request in effects.served:
        shared_limits.serve(state, request)
    if effects.cost and (budget := state.rulebook.policy.budget):
        state.spend(budget, effects.cost)
    if verdict and verdict.action and verdict.outcome == "execute" and not verdict.repeat:
        meta.last_executed[state.rulebook.actions[verdict.action].name] = state.now


def lose_history(state: State, subject: str, at: Millis, forget_at: Millis) -> None:
    """While an action of that time is within the window, a rule that reads the history is a `rule_error`."""
    if at >= (state.memory.get(key := Table.DROPPED.key(subject.encode()), state.now) or 0):
        state.memory.put(key, at, forget_at)


def _latest(state: State, subject: str) -> tuple[int, str | None, Millis]:
    latest, request, at = state.memory.get(Table.GENERATION.key(subject.encode()), state.now) or (0, None, -1)
    return latest, request, at


def _forget(state: State, subject: str, generation: int) -> None:
    """Its ids and its places in limits stay until they expire. A row with no `content` answers whatever is sent."""
    memory, own = state.memory, orjson.dumps([subject])[:-1] + b","
    deleted = (Table.HISTORY, Table.FLAGGED, Table.UNFINISHED)
    state.finding_counts.save()
    found = list(memory.items(Table.EXPERIENCE.key(b""), *(table.key(own) for table in (Table.ENDED, *deleted))))

    def rows(table: Table) -> list[tuple[bytes, list[Any]]]:
        return [(key, orjson.loads(stored)) for key, stored in found if key[0] == ord(table)]

    for key, (forget_at, row) in rows(Table.ENDED):
        rest = {name: value for name, value in Ended(*row).rest.items() if name in _NOT_PERSONAL}
        rest |= {"detail": _ERASED, "erased": generation}  # It differs each time, so it is sealed under the new key.
        memory.put(key, tuple(Ended(*row)._replace(content=None, digest="", rest=rest)), forget_at)
    for _, (forget_at, action) in rows(Table.HISTORY):
        lose_history(state, subject, action["at"], forget_at)
    for table in deleted:
        for key, _ in rows(table):
            memory.delete(key)
    for key, (forget_at, row) in rows(Table.EXPERIENCE):
        others = [example for example in row["examples"] if example.get("subject", subject) != subject]
        if others != row["examples"]:
            memory.put(key, row | {"examples": others}, forget_at)
    pauses = state.meta.pauses
    pauses[:] = [pause.model_copy(update={"note": None}) if pause.subject == subject else pause for pause in pauses]
    state.changelog.put(ERASED_KEY, state.now)
