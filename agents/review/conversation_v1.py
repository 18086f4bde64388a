"""How core version 1 read a conversation. It serves only to replay that version's trails, so it must not change."""

from collections.abc import Iterator
from typing import Any

_REASONING = frozenset(
    {"reasoning", "reasoning_content", "reasoning_details", "thinking", "redacted_thinking", "thought", "scratchpad"}
)
_AGENT_ROLES = frozenset({"assistant", "agent", "ai", "model"})


def transcript(conversation: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [_spoken(turn) for turn in conversation if not _is_reasoning(turn)]


def new_evidence(turns: list[Any], action: str) -> Iterator[dict[str, Any]]:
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
