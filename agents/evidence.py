"""What the critic may see of a proposal."""

import re
from typing import Any

from secondpass.agents.rulebook import CompiledAction
from secondpass.schemas import wire
from secondpass.schemas.proposal import Proposal

HIDDEN = "[hidden]"
_REASONING = frozenset(
    {"reasoning", "reasoning_content", "reasoning_details", "thinking", "redacted_thinking", "thought", "scratchpad"}
)
_AGENT_ROLES = frozenset({"assistant", "agent", "ai", "model"})


def evidence(action: CompiledAction, proposal: Proposal) -> dict[str, Any]:
    """Leaves out the id, metadata, confidence, earlier rounds and the agent's reasoning: each round is judged cold."""
    view = {
        "subject": proposal.subject,
        "action": proposal.action,
        "arguments": proposal.arguments,
        "facts": proposal.facts,
        "conversation": [_spoken(turn) for turn in proposal.conversation if not _is_reasoning(turn)],
        "sources": [source.on_wire() for source in proposal.sources],
    }
    for path in action.hidden:
        view = _hide(view, path)
    return view


def fingerprint(proposal: Proposal, view: dict[str, Any]) -> str:
    """Equal for two proposals that put the same question. The agent's own words are not new evidence."""
    turns = view["conversation"]
    heard = [turn for turn in turns if _is_heard(turn)] if isinstance(turns, list) else None
    return wire.digest([proposal.subject, proposal.digest, view["facts"], view["sources"], heard])[:32]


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


def _is_heard(turn: object) -> bool:
    """A turn that the policy hides whole is no evidence either."""
    return isinstance(turn, dict) and str(turn.get("role")).lower() not in _AGENT_ROLES


def _is_reasoning(part: object) -> bool:
    return isinstance(part, dict) and (str(part.get("role")) in _REASONING or str(part.get("type")) in _REASONING)


def _spoken(turn: dict[str, Any]) -> dict[str, Any]:
    if not _REASONING.isdisjoint(turn):
        turn = {key: value for key, value in turn.items() if key not in _REASONING}
    if isinstance(content := turn.get("content"), list):
        turn = turn | {"content": [block for block in content if not _is_reasoning(block)]}
    return turn


def _hide(value: Any, path: list[str]) -> Any:
    if not path:
        return HIDDEN
    if isinstance(value, list):
        rest = path[1:] if path[0] == "*" else path
        return [_hide(item, rest) for item in value]
    if isinstance(value, dict):
        return {key: _hide(item, path[1:]) if path[0] in ("*", key) else item for key, item in value.items()}
    return value
