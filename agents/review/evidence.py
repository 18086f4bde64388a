"""What the critic may see of a proposal."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from secondpass.agents.review import conversation_v1
from secondpass.agents.review.conversation import transcript
from secondpass.schemas import wire
from secondpass.schemas.proposal import Proposal

if TYPE_CHECKING:
    from secondpass.agents.rules.rulebook import CompiledAction

HIDDEN = "[hidden]"


class Evidence(dict[str, Any]):
    """The JSON object that the critic reads."""

    core_version = 2


def evidence(
    action: "CompiledAction",
    proposal: Proposal,
    history: Sequence[Mapping[str, Any]] = (),
    shown: Mapping[str, Any] | None = None,
) -> Evidence:
    """Leaves out the id, metadata, confidence, earlier rounds and the agent's reasoning."""
    view = {
        "subject": proposal.subject,
        "action": proposal.action,
        "arguments": proposal.arguments,
        "facts": proposal.facts,
        "conversation": (conversation_v1.transcript if action.core_version == 1 else transcript)(proposal.conversation),
        "sources": [source.on_wire() for source in proposal.sources],
    }
    view |= {key: value for key, value in (("history", list(history)), ("values", shown)) if value}
    for path in action.hidden:
        view = hide(view, path)
    made = Evidence(view)
    made.core_version = action.core_version
    return made


def fingerprint(proposal: Proposal, view: Evidence) -> str:
    """Equal for two proposals that put the same question. History is left out, since each try adds to it."""
    turns = view["conversation"]
    if not isinstance(turns, list):
        new = None
    elif view.core_version == 1:
        new = list(conversation_v1.new_evidence(turns, proposal.action))
    else:
        new = [turn for turn in turns if isinstance(turn, dict) and _is_new_evidence(turn, proposal.action)]
    return wire.digest([proposal.subject, proposal.digest, view["facts"], view["sources"], new])[:32]


def _is_new_evidence(turn: dict[str, Any], action: str) -> bool:
    """The agent's own words are not, nor is what it was told when it tried before."""
    return turn["role"] != "assistant" and not (turn["role"] == "tool" and turn.get("name") == action)


def path_of(location: str) -> list[str]:
    """The steps of a path such as `arguments.items[0].price` or `/arguments/items/0`."""
    return [part.strip("'\"") for part in re.findall(r"[^./\[\]]+", location.strip().removeprefix("$"))]


def points_at_something(proposal: Proposal, location: str) -> bool:
    parts = path_of(location)
    if not parts:
        return False
    node: Any = {name: getattr(proposal, name) for name in ("subject", "action", "arguments", "facts", "conversation")}
    node |= {"args": proposal.arguments, "sources": [source.on_wire() for source in proposal.sources]}
    for part in parts:
        if isinstance(node, dict) and part in node:
            node = node[part]
        elif isinstance(node, list) and re.fullmatch(r"[0-9]{1,9}", part) and int(part) < len(node):
            node = node[int(part)]
        else:
            return False
    return True


def hide(value: Any, path: list[str], mark: str = HIDDEN) -> Any:
    if not path:
        return mark
    if isinstance(value, list):
        rest = path[1:] if path[0] == "*" else path
        return [hide(item, rest, mark) for item in value]
    if isinstance(value, dict):
        return {key: hide(item, path[1:], mark) if path[0] in ("*", key) else item for key, item in value.items()}
    return value
