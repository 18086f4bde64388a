"""Reads a conversation into one shape, as OpenAI, Anthropic, Gemini, Bedrock, LangChain or Pydantic AI saved it.

Only words that a message gives as the user's own get the role `user`. Tool results, attachments and whatever is not
recognised get the role `tool`, so that a rule about what the user said never passes on them.
"""

from collections.abc import Iterator
from typing import Any

import orjson

from secondpass.agents.review.attachments import attachment, without_base64
from secondpass.agents.review.reasoning import without_reasoning

Turn = dict[str, Any]

_ROLES = {
    **dict.fromkeys(("user", "human", "humanmessagechunk"), "user"),
    **dict.fromkeys(("system", "developer", "systemmessagechunk"), "system"),
    **dict.fromkeys(("assistant", "agent", "ai", "model", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("tool", "function", "toolmessagechunk"), "tool"),
}
_SPEAKERS = ("user", "assistant", "system")
_PYDANTIC_ROLES = {"user-prompt": "user", "system-prompt": "system", "instruction": "system", "text": "assistant"}
_REASONING = {
    *("reasoning", "reasoning_content", "reasoningContent", "reasoning_details", "reasoning_text", "encrypted_content"),
    *("thinking", "thinking_blocks", "redacted_thinking", "thought", "thought_signature", "thoughtSignature"),
    "scratchpad",
}
_NOT_SAID = _REASONING | {"cache-point", "cachePoint", "item_reference", "remove"}
_TEXTS = frozenset({"", "text", "input_text", "output_text", "refusal", "text-content"})
_CALLS = ("toolUse", "functionCall", "function_call", "function", "custom")
_RESULTS = ("toolResult", "functionResponse", "function_response")
_BESIDE_TEXT = _REASONING | {"text", "qualifiers", "part_metadata", "partMetadata"}
_TEXT_BLOCK = {"type", "text", "annotations", "citations", "cache_control", "id", "meta", "_meta"}
_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "id")
_READ = _REASONING | {"role", "content", "parts", "text", "refusal", "name", "audio", "tool_calls", "function_call"}
_BOOKKEEPING = _READ | {*_IDS, "annotations", "cache_control", "provider_specific_fields", "status"}
_MAX_DEPTH = 100
_MAX_NAME = 256


def turns(conversation: list[dict[str, Any]]) -> list[dict[str, str]]:
    """Each turn as `role` (user, system, assistant or tool) and `text`. Takes linear time, and never raises."""
    return [{"role": turn["role"], "text": turn["content"]} for turn in transcript(conversation)]


def transcript(conversation: list[dict[str, Any]]) -> list[Turn]:
    """The same turns as `role` and `content`, with a tool's `name` and `call_id` and any keys of the host's own."""
    read: list[Turn] = []
    tools: dict[str, str] = {}
    instructions = None
    for message in conversation:
        if type(message) is not dict:
            message = {"content": message}
        elif len(message) == 2 and type(text := message.get("content")) is str and message.get("role") in _SPEAKERS:
            if text := _spoken(text, message["role"]):  # The usual case, at a tenth of the cost.
                read.append({"role": message["role"], "content": text})
            continue
        if (given := message.get("instructions")) and "parts" in message and given != instructions:
            instructions = given  # Pydantic AI repeats them in every request.
            read.append({"role": "system", "content": _text(given)})
        for turn in _message(_unwrapped(message)):
            if "call_id" in turn and (name := turn.get("name") or tools.get(turn["call_id"])):
                turn["name"] = tools[turn["call_id"]] = name
            if turn["content"] or len(turn) > 2:
                read.append(turn)
    return read


def _unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """LangChain's two ways to store a message, and the envelopes of responses and event logs."""
    if "role" not in message:
        for key in ("data", "kwargs", "message", "content"):
            inner = message.get(key)
            if isinstance(inner, dict) and ("content" in inner or "parts" in inner):
                if key in ("data", "kwargs") and "lc" not in message and _kind(message) not in (*_ROLES, "chat"):
                    continue
                if key in ("data", "kwargs") or ("role" in inner and _kind(message) in ("", *_ROLES)):
                    return {"type": message.get("type"), **inner}
    return message


def _message(message: dict[str, Any]) -> Iterator[Turn]:
    speaker = str(message.get("role") or message.get("type") or "")
    role = _ROLES.get(speaker.lower())
    if speaker in _NOT_SAID or (role == "assistant" and message.get("channel") == "analysis"):
        return
    if role == "user" and message.get("tool_call_id"):  # A result, sent to a model that has no role for tools.
        role = "tool"
    body = _first(message, "content", "parts", "text", "refusal")
    if role is None and "role" not in message:
        yield from _blocks(body if _kind(message) in ("request", "response") else message, "tool")
    elif role == "tool" or role is None:
        own = _own_keys(message)
        body, own = (own or None, {}) if body is None else (body, own)
        yield own | (_result(message, body) if role else {"role": "tool", "name": speaker, "content": _text(body)})
    else:
        found = list(_blocks(body, role))
        if isinstance(audio := message.get("audio"), dict):
            found += _blocks(audio.get("transcript"), role)
        for calls in (message.get("tool_calls"), message.get("invalid_tool_calls"), [message.get("function_call")]):
            known = {turn.get("call_id") for turn in found} - {None}  # LangChain lists a call in the content too.
            more = [turn for call in _listed(calls) if isinstance(call, dict) for turn in _call(call)]
            found += [turn for turn in more if turn.get("call_id") not in known]
        if own := _own_keys(message) | ({"name": str(message["name"])} if message.get("name") else {}):
            if found:
                found[0] = own | found[0]
            elif body is None:  # Its words must be under a key of its own.
                found = [{"role": role, "content": _text(own)}]
        yield from found


def _own_keys(message: dict[str, Any]) -> Turn:
    """What a host added, such as a time or a channel. A framework's own objects add only bookkeeping."""
    if len(message) == 2 and "content" in message:
        return {}
    if "additional_kwargs" in message or "role" not in message or message.get("type") == "message":
        return {}
    return {key: _plain(value) for key, value in message.items() if key not in _BOOKKEEPING and value is not None}


def _blocks(content: Any, role: str) -> Iterator[Turn]:
    """A message's words make one turn, and each call, result or attachment among them makes its own."""
    words: list[str] = []
    for block in _listed(content):
        if isinstance(block, dict):
            block = {key: value for key, value in block.items() if value is not None}
        if (text := _words(block)) is not None:
            words.append(text)
        elif others := list(_block(block, role)):
            yield from _said(words, role)
            yield from others
            words = []
    yield from _said(words, role)


def _said(words: list[str], role: str) -> Iterator[Turn]:
    if words:
        yield {"role": role, "content": _spoken("\n".join(words), role)}


def _spoken(text: str, role: str) -> str:
    return without_base64(without_reasoning(text) if role == "assistant" else text)


def _words(block: Any) -> str | None:
    """The text of a block that is only text."""
    if not isinstance(block, dict):
        return block if isinstance(block, str) else _text(block)
    kind = _kind(block)
    if kind not in _TEXTS or block.get("thought") or "part_kind" in block:
        return None
    if isinstance(guarded := block.get("guardContent"), dict) and isinstance(inner := guarded.get("text"), dict):
        # Bedrock marks retrieved documents this way too.
        block = {} if "grounding_source" in _listed(inner.get("qualifiers")) else inner
    text = block.get("content" if kind == "text-content" else "refusal" if kind == "refusal" else "text")
    return text if isinstance(text, str) and (kind or block.keys() <= _BESIDE_TEXT) else None


def _block(block: dict[str, Any], role: str) -> Iterator[Turn]:
    kind = _kind(block)
    if kind in _NOT_SAID or block.get("thought") is True or block.keys() <= _NOT_SAID:
        return
    if "part_kind" in block and (speaker := _PYDANTIC_ROLES.get(kind)):
        parts = _listed(block.get("content"))
        yield from _blocks([part for part in parts if not (isinstance(part, dict) and "part_kind" in part)], speaker)
    elif kind == "speech" and "part_kind" in block:
        yield from _said([_text(block.get("transcript"))], _ROLES.get(str(block.get("speaker")), "tool"))
    elif (file := attachment(block)) is not None:
        yield {"role": "tool", "name": "attachment", "content": _text(file)}
    elif isinstance(result := _first(block, *_RESULTS), dict):
        yield _result(result, _first(result, "content", "response"))
    elif kind.endswith(("_result", "_output", "-return")) or kind.startswith("retry-"):
        yield _result(block, _first(block, "content", "output", default=block))
    elif kind.endswith(("tool_use", "tool_call", "tool-call", "function_call")) or _first(block, *_CALLS[:3]):
        yield from _call(block)
    else:  # Such as a call that the provider ran itself, which holds its own result.
        known = {key: value for key, value in block.items() if key not in _REASONING}
        is_own = role == "assistant" and "output" not in block
        yield {"role": "assistant" if is_own else "tool", "content": _text(known)}


def _call(call: dict[str, Any]) -> Iterator[Turn]:
    if isinstance(inner := _first(call, *_CALLS), dict):
        call = call | inner
    turn = {"role": "assistant", **_identity(call)}
    arguments = _first(call, "arguments", "args", "input")
    if turn.get("name") != "think":  # A tool that exists to hold reasoning.
        yield turn | {"content": f"{turn.get('name', '')}({_text(arguments, as_data=True)})"}


def _result(result: dict[str, Any], content: Any) -> Turn:
    turn: Turn = {"role": "tool", **_identity(result), "content": _text(content)}
    failed = result.get("is_error") or _first(result, "status", "outcome") in ("error", "failed", "denied", "retried")
    return turn | {"failed": True} if failed else turn


def _identity(item: dict[str, Any]) -> dict[str, str]:
    found = {"name": _first(item, "name", "tool_name"), "call_id": _first(item, *_IDS)}
    # Bounded, since a name is repeated in every result that gives the call's id.
    return {key: str(value)[:_MAX_NAME] for key, value in found.items() if value}


def _text(value: Any, *, as_data: bool = False) -> str:
    """A string as it is, a list of text blocks as its lines, and anything else as JSON."""
    if not as_data and isinstance(value, list):
        lines = [_line(item) for item in value]
        if lines and None not in lines and not all(isinstance(item, str) for item in value):
            return "\n".join(line or "" for line in lines)
    value = _plain(value)
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return orjson.dumps(value, str).decode()
    except orjson.JSONEncodeError:  # Only a value that never was JSON, such as an integer of 30 digits.
        return ascii(value)


def _line(item: Any) -> str | None:
    if not isinstance(item, dict):
        return without_base64(item) if isinstance(item, str) else None
    if item.keys() == {"json"}:
        return _text(item["json"], as_data=True)
    # A "text" beside other keys is one field of a tool's own data.
    found = _words(item) if item.keys() <= _TEXT_BLOCK else None
    found = attachment(item) if found is None else found
    return None if found is None else _text(found, as_data=True)


def _plain(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return without_base64(value)
    if depth > _MAX_DEPTH or isinstance(value, bytes | bytearray):
        return "[not shown]"
    if isinstance(value, dict):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    return [_plain(item, depth + 1) for item in value] if isinstance(value, list | tuple) else value


def _kind(item: dict[str, Any]) -> str:
    kind = _first(item, "part_kind", "type", "kind")
    return kind if isinstance(kind, str) else "" if kind is None else "unknown"


def _first(item: dict[str, Any], *keys: str, default: Any = None) -> Any:
    for key in keys:
        if (value := item.get(key)) is not None:
            return value
    return default


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
