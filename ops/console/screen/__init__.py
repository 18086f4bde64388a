"""Lays a proposal out for a person: what bears on the findings first, and then all of it.

Values leave here as JSON text, because a browser would round a large integer as it parsed it.
"""

from collections.abc import Sequence
from typing import Any

import orjson

from secondpass.agents.review.conversation import transcript
from secondpass.agents.rules.families import Families
from secondpass.agents.rules.origin import Origins
from secondpass.ops.console.screen.facts import bearing_facts
from secondpass.ops.console.screen.form import form
from secondpass.ops.console.screen.records import Records
from secondpass.ops.console.screen.rows import Path, Row, as_json, compare, leaves, target_of
from secondpass.ops.console.screen.turns import bearing_turns
from secondpass.schemas.policy import Policy
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.verdict import Finding

_TRACED = 50
"""Each argument whose origin is given costs a search of the whole proposal."""


def lay_out(
    proposal: dict[str, Any],
    findings: Sequence[Finding],
    original: dict[str, Any] | None = None,
    policy: Policy | None = None,
) -> dict[str, Any]:
    """The rows of each part. A row's `findings` are indexes into `findings`."""
    arguments, facts = proposal["arguments"], proposal.get("facts") or {}
    records = Records(facts, arguments)
    rows = argument_rows(proposal, arguments, original, records)
    screen: dict[str, Any] = {"arguments": list(rows.values())}
    for part in ("facts", "sources", "metadata"):
        own = {path: _row(label or part, value) for path, label, value in leaves(proposal.get(part), part)}
        screen[part], rows = list(own.values()), rows | own
    screen["conversation"] = [_turn(turn) for turn in transcript(proposal.get("conversation") or [])]
    rows |= {("conversation", str(index)): turn for index, turn in enumerate(screen["conversation"])}

    for index, finding in enumerate(findings):
        if len(target := target_of(finding)) > 1:  # One that points at a whole part belongs to no row.
            within = (row for path, row in rows.items() if path[: len(target)] == target[: len(path)])
            if (found := next(within, None)) is not None:
                found["findings"].append(index)

    action = Families(policy.actions).get(proposal["action"]) if policy else None
    first = bearing_facts(facts, arguments, findings, policy, action)
    return screen | {
        "bearing": {
            "facts": [
                rows[path] | {"names": records.describe(path, orjson.loads(rows[path]["json"]))} for path in first
            ],
            "turns": bearing_turns(screen["conversation"], screen["arguments"], findings),
        },
        "mentioned": [records.mentioned_in(f"{found.claim} {found.fix}") for found in findings],
        "description": action.description if action else None,
        "editable": form(arguments, action, records),
    }


def argument_rows(
    proposal: dict[str, Any], arguments: dict[str, Any], before: dict[str, Any] | None, records: Records
) -> dict[Path, Row]:
    """Each with what it `names` and its `origin`, and where it differs from `before`, what it `was`."""
    origins = Origins(Proposal.model_validate(proposal)) if proposal.keys() & {"facts", "conversation"} else None
    rows = {}
    for path, label, value in leaves(arguments, "arguments"):
        rows[path] = row = _row(label, value)
        if names := records.describe(path, value):
            row["names"] = names
        if origins and len(rows) <= _TRACED and type(value) in (str, int, float) and value != "":
            row["origin"] = origins.of(value)
    for path, label, was, _ in compare(before, arguments, "arguments") if before is not None else ():
        row = rows.setdefault(path, {"label": label, "json": None, "findings": []})
        row |= {"edited": True, "was": as_json(was[0]) if was else None}
        if was and (names := records.describe(path, was[0])):
            row["was_names"] = names
    return rows


def _row(label: str, value: object) -> Row:
    return {"label": label, "json": as_json(value), "findings": []}


def _turn(turn: dict[str, Any]) -> Row:
    rest = {key: value for key, value in turn.items() if key not in ("role", "content", "call_id")}
    return {"role": turn["role"], "text": turn["content"], "json": as_json(rest) if rest else None, "findings": []}
