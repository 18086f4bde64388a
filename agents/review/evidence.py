"""What the critic may see of a proposal."""

import re
from collections.abc import Iterator
from typing import Any

from secondpass.agents.rules.rulebook import CompiledAction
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
        view = hide(view, path)
    return view


def fingerprint(proposal: Proposal, view: dict[str, Any]) -> str:
    """Equal for two proposals that put the same question."""
    turns = view["conversation"]
    heard = list(_heard(turns, proposal.action)) if isinstance(turns, list) else None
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


def _heard(turns: list[Any], action: str) -> Iterator[dict[str, Any]]:
    """The turns that can be new evidence. The agent's own words cannot, nor what it was told when it tried before."""
    tries: set[str] = set()
    for turn in turns:
        if not isinstance(turn, dict):  # The policy hides it whole.
            continue
        role = str(turn.get("role")).lower()
        if role in _AGENT_ROLES:
            calls = _objects(turn.get("tool_calls")) + _objects(turn.get("content"))
            tries.update(str(call["id"]) for call in calls if "id" in call and _tool(call) == action)
        elif turn.get("type") == "function_call":  # OpenAI's Responses API gives calls and their outputs no role.
            if _tool(turn) == action:
                tries.add(str(turn.get("call_id", "")))
        elif role in ("tool", "function") or turn.get("type") == "function_call_output":
            if turn.get("name") != action and str(turn.get("tool_call_id") or turn.get("call_id")) not in tries:
                yield turn
        elif tries and (blocks := _objects(turn.get("content"))):
            if rest := [block for block in blocks if str(block.get("tool_use_id")) not in tries]:
                yield turn if len(rest) == len(blocks) else turn | {"content": rest}
        else:
            yield turn


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _tool(call: dict[str, Any]) -> object:
    """OpenAI's format names it one level down; Anthropic's and LangChain's do not."""
    function = call.get("function")
    return (function if isinstance(function, dict) else call).get("name")


def _is_reasoning(part: object) -> bool:
    return isinstance(part, dict) and (str(part.get("role")) in _REASONING or str(part.get("type")) in _REASONING)


def _spoken(turn: dict[str, Any]) -> dict[str, Any]:
    if not _REASONING.isdisjoint(turn):
        turn = {key: value for key, value in turn.items() if key not in _REASONING}
    if isinstance(content := turn.get("content"), list):
        turn = turn | {"content": [block for block in content if not _is_reasoning(block)]}
    return turn


def hide(value: Any, path: list[str], mark: str = HIDDEN) -> Any:
    if not path:
        return mark
    if isinstance(value, list):
        rest = path[1:] if path[0] == "*" else path
        return [hide(item, rest, mark) for item in value]
    if isinstance(value, dict):
        return {key: hide(item, path[1:], mark) if path[0] in ("*", key) else item for key, item in value.items()}
    return value
