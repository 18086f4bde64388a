"""The variables of an expression: what each can hold, and what it holds for one proposal."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, get_args

from secondpass.agents.review.conversation import turns
from secondpass.agents.rules.cel_types import LIST, NOTHING, NULL, OBJECT, TEXT, Type, from_schema, of, one_of
from secondpass.schemas.base import Millis, to_time
from secondpass.schemas.policy import Policy
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.verdict import Outcome, Result

History = list[dict[str, Any]]


def types_of(policy: Policy, schema: Mapping[str, Any] | None) -> dict[str, Type]:
    has_families = any("*" in name for name in policy.actions)
    past = _object(
        id=of(TEXT),
        action=of(TEXT) if has_families else one_of(policy.actions),
        arguments=of(OBJECT),
        agent=Type(frozenset({TEXT, NULL})),
        outcome=one_of(["open", *get_args(Outcome)]),
        result=one_of([*get_args(Result.model_fields["status"].annotation), None]),
        at=of("a timestamp"),
    )
    turn = _object(role=one_of(["user", "system", "assistant", "tool"]), text=of(TEXT))

    def listed(name: str | None) -> Type:
        return of(LIST, one_of(policy.lists.get(name or "", ()), literal=True, list_name=name))

    return {
        "args": replace(from_schema(schema), kinds=frozenset({OBJECT}), from_args=True),
        "facts": of(OBJECT),
        "subject": of(TEXT),
        "agent": of(TEXT),
        "action": of(TEXT),
        "now": of("a timestamp"),
        "sources": of(LIST, of(OBJECT)),
        "lists": Type(frozenset({OBJECT}), child=listed),
        "history": of(LIST, past),
        "conversation": of(LIST, turn),
    }


def _object(**fields: Type) -> Type:
    return Type(frozenset({OBJECT}), child=lambda key: fields.get(key or "", NOTHING))


def values_of(
    policy: Policy, read: Collection[str], proposal: Proposal, now: Millis, history: History | None
) -> dict[str, Any]:
    """Those that take work are given only if they are `read`."""
    variables: dict[str, Any] = {
        "action": proposal.action,
        "args": proposal.arguments,
        "facts": proposal.facts,
        "subject": proposal.subject,
        "lists": policy.lists,
    }
    if "sources" in read:
        variables["sources"] = [source.on_wire() for source in proposal.sources]
    if "now" in read:
        variables["now"] = to_time(now)
    if "conversation" in read:
        variables["conversation"] = turns(proposal.conversation)
    # These two are left out where they are not known, so that no rule can pass over them.
    if history is not None and "history" in read:
        variables["history"] = [past | {"at": past["at"].isoformat()} for past in history]
    if proposal.agent is not None:
        variables["agent"] = proposal.agent
    return variables
