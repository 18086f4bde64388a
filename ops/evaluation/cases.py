"""Runs the test cases that are kept beside a policy, with scripted answers in place of a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from secondpass.agents.critic.protocol import opinion_on
from secondpass.agents.engine.local_gate import LocalGate
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.evaluation.judging import ShiftedCritic, meant_action
from secondpass.ops.evaluation.recorded import RecordedServices, past_actions
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire
from secondpass.schemas.base import to_millis, wall_clock
from secondpass.schemas.evaluation import PolicyCase, PolicyCases
from secondpass.schemas.policy_file import parse_yaml
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.schemas.verdict import Reason, Verdict


def read_cases(path: Path) -> PolicyCases:
    document, layout = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(document, dict):
        raise Failure(f"{path} must have the key `cases`, with a list of test cases")
    try:
        cases = PolicyCases.model_validate(document)
        wire.dumps(document)
    except ValidationError as error:
        raise layout.error((fault["loc"], fault["msg"]) for fault in error.errors()) from None
    except TypeError as error:
        raise layout.error([((), f"not JSON data: {error}")]) from None
    return cases


@dataclass
class _Script:
    answer: str | dict[str, Any] | None = "approve"
    asked: bool = False

    async def review(self, brief: Brief, review: Review) -> Opinion:
        self.asked = True
        answer = {"verdict": "approve", "confidence": 1.0} if self.answer in ("approve", None) else self.answer
        if isinstance(answer, dict):
            return opinion_on(review, status="answered", answer=wire.dumps(answer).decode())
        return opinion_on(review, status=answer)


async def run_case(rulebook: Rulebook, suite: PolicyCases, case: PolicyCase) -> list[str]:
    """What differs from the expectation."""
    defaults, lookups = (suite.defaults, suite.lookups) if case.defaults else ({}, {})
    script, services = _Script(), RecordedServices(_merged(lookups, case.lookups))
    behind = wall_clock() - to_millis(case.at) if case.at else 0
    gate = LocalGate(rulebook, ShiftedCritic(script, behind), services=services, clock=lambda: wall_clock() - behind)
    *earlier, last = (
        _merged({"id": f"case-{number}", "subject": "subject"} | defaults, proposal)
        for number, proposal in enumerate([*case.after, case.proposal], 1)
    )
    gate.add_history(str(last["subject"]), past_actions(case.history, wall_clock() - behind))
    try:
        for number, proposal in enumerate(earlier, 1):
            if (verdict := await gate.decide(proposal)).outcome != "execute":
                return [f"earlier proposal {number} did not execute: {verdict.reason}", *_unrecorded(services)]
        script.answer, script.asked, services.unavailable = case.critic, False, case.unavailable
        verdict = await gate.decide(last)
    finally:
        gate.close()
    return _unrecorded(services) or _slips(rulebook, case, verdict) or list(_differences(case, verdict, script.asked))


def _unrecorded(services: RecordedServices) -> list[str]:
    if services.unrecorded is None:
        return []
    return [f"nothing answers {services.unrecorded}; add it to `lookups`, as null for a 404"]


def _slips(rulebook: Rulebook, case: PolicyCase, verdict: Verdict) -> list[str]:
    """A slip in the case itself also escalates, and must not pass for the escalation that was meant."""
    if verdict.reason == case.expect.reason:
        return []
    if verdict.reason in (Reason.MALFORMED, Reason.CRITIC_UNPARSEABLE):
        return [f"{verdict.reason}: {verdict.detail}"]
    if verdict.reason == Reason.UNKNOWN_ACTION and (meant := meant_action(rulebook, verdict.action or "")):
        return [f"the policy does not list {verdict.action!r}; did you mean {meant!r}?"]
    return [
        f"{finding.id} was not true. {finding.claim} If that is meant, expect `reason: rule_error`."
        for finding in verdict.findings
        if finding.code == Reason.RULE_ERROR and finding.id in (case.expect.findings or ()) and not case.expect.reason
    ]


def _differences(case: PolicyCase, verdict: Verdict, asked: bool) -> Iterator[str]:
    found: dict[str, Any] = {"outcome": "review", "findings": []}
    if case.critic is not None or not asked or verdict.reason == Reason.SIGN_OFF:
        found = verdict.model_dump(mode="json") | {"findings": sorted(finding.id for finding in verdict.findings)}
        found["flagged"] = verdict.doubted  # A spot check is drawn at random.
    for name, wanted in case.expect.model_dump(mode="json", exclude_none=True).items():
        if found.get(name) != (sorted(wanted) if name == "findings" else wanted):
            yield f"{name} is {found.get(name)!r}, not {wanted!r}"


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merged(base.get(key), value) for key, value in over.items()}
