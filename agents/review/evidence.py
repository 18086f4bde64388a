"""What the critic may see of a proposal."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import orjson

from secondpass.agents.review import conversation_v1
from secondpass.agents.review.attachments import without_files
from secondpass.agents.review.conversation import transcript
from secondpass.agents.review.hiding import hide, hide_everywhere, values_at
from secondpass.schemas import wire
from secondpass.schemas.proposal import Proposal

if TYPE_CHECKING:
    from secondpass.agents.rules.rulebook import CompiledAction

__all__ = ["Evidence", "evidence", "fingerprint", "hide", "path_of", "points_at_something"]


class Evidence(dict[str, Any]):
    """The JSON object that the critic reads."""

    turns_are_raw = False
    """True under core version 1, which left each turn in the shape that it came in."""


def evidence(
    action: "CompiledAction",
    proposal: Proposal,
    history: Sequence[Mapping[str, Any]] = (),
    shown: Mapping[str, Any] | None = None,
) -> Evidence:
    """Leaves out the id, metadata, confidence, earlier rounds and the agent's reasoning. Raises `TooMuchToHide`."""
    view = _parts(proposal)
    if action.core_version == 1:
        view["conversation"] = conversation_v1.transcript(proposal.conversation)
        raw = Evidence(_hide_paths(view, action.hidden))
        raw.turns_are_raw = True
        return raw
    # CEL orders a map's keys differently in each process, and the evidence must be the same on replay.
    shown = shown and orjson.loads(orjson.dumps(dict(shown), option=orjson.OPT_SORT_KEYS))
    view |= {key: value for key, value in (("history", list(history)), ("values", shown)) if value}
    paths = [*action.hidden, *(["history", *path] for path in action.hidden if path[0] == "arguments")]
    hidden = [pair for path in paths for pair in values_at(view, path) if path[0] != "conversation" or _is_said(*pair)]
    view = _hide_paths(view, paths)
    for name, part in view.items():
        if name == "conversation":
            view[name] = transcript(part) if isinstance(part, list) else part
        elif part and not isinstance(part, str):
            view[name] = without_files(part, declared_only=name == "arguments")
    # A path may name a key of the conversation as it came, or as the critic reads it.
    view = _hide_paths(view, [path for path in paths if path[0] == "conversation"])
    return Evidence(_hide_values(view, hidden) if hidden else view)


def _parts(proposal: Proposal) -> dict[str, Any]:
    parts = {name: getattr(proposal, name) for name in ("subject", "action", "arguments", "facts", "conversation")}
    return parts | {"sources": [source.on_wire() for source in proposal.sources]}


def _hide_paths(view: dict[str, Any], paths: list[list[str]]) -> dict[str, Any]:
    for path in paths:
        view = hide(view, path)
    return view


def _is_said(key: str, value: object) -> bool:
    return key not in ("role", "type", "kind", "part_kind")


def _hide_values(view: dict[str, Any], hidden: list[tuple[str, Any]]) -> dict[str, Any]:
    """The names that the gate itself wrote stay, even where a hidden value happens to be the same word."""
    turns = view["conversation"] if isinstance(view["conversation"], list) else []
    turns = [turn if isinstance(turn, dict) else {"content": turn} for turn in turns]
    names = [name for name in view if name not in ("action", "conversation")]
    others = [{key: value for key, value in turn.items() if key not in ("role", "content")} for turn in turns]
    parts, contents, others = hide_everywhere(
        [[view[name] for name in names], [turn["content"] for turn in turns], others], hidden
    )
    view = view | dict(zip(names, parts, strict=True))
    if turns:
        view["conversation"] = [
            {"role": turn.get("role"), **rest, "content": content}
            for turn, content, rest in zip(turns, contents, others, strict=True)
        ]
    return view


def fingerprint(proposal: Proposal, view: Evidence) -> str:
    """Equal for two proposals that put the same question. History is left out, since each try adds to it."""
    turns = view["conversation"]
    if not isinstance(turns, list):
        new = None
    elif view.turns_are_raw:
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


def points_at_something(action: "CompiledAction", proposal: Proposal, location: str) -> bool:
    parts = path_of(location)
    if not parts:
        return False
    node: Any = _parts(proposal) | {"args": proposal.arguments}
    if action.core_version > 1:
        if parts[0] in ("history", "values"):
            return True  # They are not in the proposal, so there is nothing to check them against.
        if parts[0] == "conversation":
            node["conversation"] = transcript(proposal.conversation)
    for part in parts:
        if isinstance(node, dict) and part in node:
            node = node[part]
        elif isinstance(node, list) and re.fullmatch(r"[0-9]{1,9}", part) and int(part) < len(node):
            node = node[int(part)]
        else:
            return False
    return True
