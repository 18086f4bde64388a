"""Turns each incident into a test case for `lint`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.evaluation.cases import read_cases, run_case
from secondpass.ops.evaluation.judging import Judged
from secondpass.ops.learning.lessons import Example
from secondpass.ops.learning.yaml_edit import dump, edit
from secondpass.schemas.base import clip
from secondpass.schemas.evaluation import PolicyCase, PolicyCases
from secondpass.schemas.policy_file import parse_yaml
from secondpass.schemas.verdict import Reason


async def with_cases(
    path: Path, text: str | None, old: Rulebook, new: Rulebook, incidents: Sequence[tuple[Example, Judged]]
) -> tuple[str | None, list[str]]:
    """The file's new text, and the cases that would fail under the new policy and are not known to fail already."""
    suite = PolicyCases.model_construct(cases=[]) if text is None else read_cases(path)
    failing = [c.name for c in suite.cases if await run_case(new, suite, c) and not await run_case(old, suite, c)]
    added: dict[str, dict[str, Any]] = {}
    for example, judged in incidents:
        case = _case(example, judged)
        if any(case["name"] == other.name for other in suite.cases):
            continue
        # A conversation is the most personal part of a proposal, and most checks do without it.
        brief = case | {"proposal": {key: value for key, value in case["proposal"].items() if key != "conversation"}}
        if not await run_case(new, suite, PolicyCase.model_validate(brief)):
            case = brief
        elif await run_case(new, suite, PolicyCase.model_validate(case)):
            failing.append(case["name"])
        added[case["name"]] = case
    if not added:
        return text, failing
    if text is None:
        return dump({"cases": list(added.values())}) + "\n", failing
    return edit(text, ["cases"], [*parse_yaml(text, str(path))[0]["cases"], *added.values()]), failing


def _case(example: Example, judged: Judged) -> dict[str, Any]:
    """Where nothing stops the incident yet, the case expects an escalation all the same, and fails."""
    row = example.row
    found = [each.id for each in judged.findings]
    critic: Any = "approve"
    expect: dict[str, Any] = {"outcome": "escalate"}
    if not judged.executed and not judged.unjudged:
        expect = {"outcome": judged.outcome, "reason": judged.reason.value}
        if judged.reason == Reason.CRITIC_REJECTED:
            critic = {"verdict": "reject", "confidence": judged.confidence, "findings": [{"id": id} for id in found]}
        elif judged.reason == Reason.LOW_CONFIDENCE:
            critic = {"verdict": "approve", "confidence": judged.confidence}
            expect["outcome"] = "escalate"  # The script names no candidates to ask about.
        if judged.reason not in (Reason.LOW_CONFIDENCE, Reason.SIGN_OFF):
            expect["findings"] = found
    proposal = row.proposal.model_dump(mode="json", exclude_defaults=True, exclude={"traceparent"})
    case = {
        "name": clip(f"incident {row.proposal.id} of {row.proposal.subject}", 250),
        "at": row.at and row.at.isoformat(),
        "proposal": proposal,
        "defaults": False,
        "lookups": row.lookups,
        "history": [entry.on_wire() for entry in row.history],
        "critic": critic,
        "expect": expect,
    }
    return {key: value for key, value in case.items() if value or value is False}
