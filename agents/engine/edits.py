"""A person's correction of a case's arguments, and whether the host's facts can still be trusted after it."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from secondpass.agents.rules.rulebook import CompiledAction
from secondpass.agents.store.state import State
from secondpass.schemas import wire
from secondpass.schemas.base import clip
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.resolution import Refused
from secondpass.schemas.state import Case
from secondpass.schemas.verdict import Finding, Reason

OUTDATED_FACTS = "facts_of_another_record"
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_IDENTIFYING = frozenset({"id", "ids", "key", "ref", "reference", "code", "no", "nr", "number", "sku", "account"})
_QUANTITIES = frozenset({"amount", "total", "price", "cents", "quantity", "qty", "count", "fee", "percent", "days"})
_PROSE = frozenset({"reason", "note", "notes", "comment", "message", "text", "summary", "description", "memo", "body"})


def edited(state: State, case: Case, arguments: dict[str, Any] | None) -> tuple[Proposal, bytes]:
    """The case's proposal with these arguments. Raises Refused."""
    proposal, body, original = state.cases.proposal(case), state.cases.body(case) or b"", case.original_arguments
    if arguments is not None:
        action = state.rulebook.actions.get(proposal.action)
        editable = action.spec.editable if action else None
        if editable is not None and (fixed := sorted(set(_changed(proposal.arguments, arguments)) - set(editable))):
            raise Refused("invalid", clip(f"The policy lets nobody change: {', '.join(fixed)}."))
        document = orjson.loads(body) | {"arguments": arguments}
        original = proposal.arguments if original is None else original
        proposal, body = Proposal.model_validate(document), wire.dumps(document)
    # After an edit the records carry both versions, and the audit has the new one three times over.
    size = len(body) if original is None else len(body) + len(wire.dumps([original, *[proposal.arguments] * 2]))
    if size > state.settings.max_bytes:
        raise Refused("invalid", f"The topics have room for {state.settings.max_bytes:,} bytes.")
    return proposal, body


def outdated_facts(action: CompiledAction, original: dict[str, Any], proposal: Proposal) -> Finding | None:
    """The host fetched its facts for the original arguments. If an edit may name another record, they do not fit."""
    if not action.reads_host_facts:
        return None
    arguments = proposal.arguments
    facts = {name: value for name, value in proposal.facts.items() if name not in action.lookups}
    schemas: Any = (action.spec.arguments or {}).get("properties", {})
    names = [
        name
        for name in _changed(original, arguments)
        if _may_name_another_record(name, original.get(name), arguments.get(name), schemas.get(name))
        and not _supplied_too(name, original.get(name), arguments.get(name), facts)
    ]
    if not names:
        return None
    return Finding(
        id=OUTDATED_FACTS,
        kind="gate",
        code=Reason.RULE_ERROR,
        location=clip(f"arguments.{names[0]}", 200),
        claim=clip(f"The facts were supplied before {', '.join(names)} changed, so the rules could not use them."),
        fix="Reject it, so that the agent proposes it again with its own facts.",
        figures=wire.digest([wire.whole_numbers(arguments.get(name)) for name in names])[:12],
    )


def _changed(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for name in sorted(before.keys() | after.keys()):
        if name not in before or name not in after or _digest(before[name]) != _digest(after[name]):
            yield name


def _digest(value: object) -> str:
    return wire.digest(wire.whole_numbers(value))  # Python's own == takes true for 1.


def _may_name_another_record(name: str, before: object, after: object, schema: object) -> bool:
    """True unless it is plainly a quantity, a switch, prose, or a list that only lost items."""
    if isinstance(before, list) and isinstance(after, list):
        return not set(map(_digest, after)) <= set(map(_digest, before))
    words = _words(name)
    value = before if after is None else after
    if isinstance(value, bool):
        return False
    if words & _IDENTIFYING:
        return True
    if isinstance(value, int | float):
        return not (words & _QUANTITIES or (isinstance(schema, dict) and schema.get("type") == "number"))
    return not (isinstance(value, str) and words & _PROSE)


def _supplied_too(name: str, before: object, after: object, facts: dict[str, Any]) -> bool:
    """Whether the host gave the new record as well, under its id, and gave nothing that is about the old one alone."""
    old, new = ({_digest(item) for item in (side if isinstance(side, list) else [side])} for side in (before, after))
    ids = {fact: set(_ids(value)) for fact, value in facts.items()}
    for fact, value in facts.items():
        about_the_old = not old.isdisjoint(map(_digest, value.values() if isinstance(value, dict) else [value]))
        # A bare `total` does not say what it is the total of. A bare `user_id` does.
        unclear = not (value is None or isinstance(value, dict | list) or _words(fact) & _IDENTIFYING)
        named_alike = bool(_words(fact) & (_words(name) - _IDENTIFYING))
        if about_the_old or unclear or (named_alike and not new - old <= ids[fact]):
            return False
    return new - old <= set().union(*ids.values())


def _ids(value: object) -> Iterator[str]:
    """What the records within a value go by: their keys in an object, or their `id` fields in a list."""
    if isinstance(value, dict):
        yield from (_digest(key) for key, record in value.items() if isinstance(record, dict))
    elif isinstance(value, list):
        for record in value:
            if isinstance(record, dict):
                yield from (_digest(id) for key, id in record.items() if "id" in _words(key))
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _ids(inner)


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORDS.findall(name)}
