"""Pictures and files in evidence. A model cannot read them as base64, so each becomes a short placeholder."""

import re
from typing import Any

from secondpass.schemas import wire

_SHORTEST_BARE = 512
"""Base64 that nothing declares as such is left alone below this length, since it may be a key or an id."""
_DATA_URL = re.compile(r"data:([\w.+\\/-]{0,100})(?:;[\w.=-]{1,50}){0,4};base64,(?:[\w+/=%-]|\\/)*+", re.ASCII)
_BARE = re.compile(
    r"(?<![\w+/-])(?:(?:[A-Za-z0-9+/]{60,76}+(?:\r?\n|\\r\\n|\\n)){7,}+(?:[A-Za-z0-9+/]{1,76}+(?==))?"
    rf"|[\w+/-]{{{_SHORTEST_BARE},}}+)={{0,2}}",
    re.ASCII,
)
_MEDIA_URL = re.compile(r"data:(?:image|audio|video|application/pdf)\S*")
_ALPHABET = bytes(ord("a") if re.match(rb"[\w+/-]", bytes([byte])) else ord(" ") for byte in range(256))
_KINDS = (
    "image image_url input_image image-url audio input_audio output_audio audio-url video video_url video-url "
    "file input_file document document-url binary uploaded-file text-plain media container_upload computer_screenshot"
)
_TYPES = frozenset(_KINDS.split())
_CARRIERS = ("image_url", "input_audio", "file", "source", "inline_data", "inlineData", "file_data", "fileData")
_BEDROCK = ("image", "document", "video", "audio")
_PAYLOADS = {*_CARRIERS, "video_url", "data", "base64", "url", "file_id", "file_url", "content", "text"}
_LABELS = (
    *("filename", "title", "name", "media_type", "mime_type", "mimeType", "format"),
    *("url", "image_url", "file_url", "file_uri", "fileUri"),
)


def placeholder(*labels: str) -> str:
    return f"[not shown: {', '.join(filter(None, labels)) or 'a file'}]"


def without_data_urls(text: str) -> str:
    return _DATA_URL.sub(lambda url: placeholder(url[1]), text) if ";base64," in text else text


def without_base64(text: str) -> str:
    text = without_data_urls(text)
    if len(text) < _SHORTEST_BARE or not _has_a_long_run(text.encode(errors="replace")):
        return text
    return _BARE.sub(_replace_bare, text)


def without_files(value: Any, *, declared_only: bool = False) -> Any:
    """`declared_only` is for arguments, where other base64 may be the very thing to judge, as in a command."""
    raw = wire.dumps(value)
    return _without_files(value, declared_only) if b";base64," in raw or _has_a_long_run(raw) else value


def _without_files(value: Any, declared_only: bool) -> Any:
    if isinstance(value, dict):
        return {key: _without_files(item, declared_only) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_files(item, declared_only) for item in value]
    if isinstance(value, str) and (not declared_only or _MEDIA_URL.fullmatch(value)):
        return without_base64(value)
    return value


def _has_a_long_run(raw: bytes) -> bool:
    """Far cheaper than the pattern, and false for nearly all text."""
    return b"a" * 60 in raw.translate(_ALPHABET)


def _replace_bare(run: re.Match[str]) -> str:
    is_base64 = re.search("[A-Z]", run[0]) and re.search("[g-zG-Z]", run[0])  # Not dashes, digits or hashes.
    return placeholder(f"{len(run[0]):,} characters of base64") if is_base64 else run[0]


def attachment(block: dict[str, Any]) -> Any:
    """What stands for a block that holds a file: its text if it is text, or else a placeholder. None for any other."""
    kind = str(block.get("type") or block.get("kind") or block.get("part_kind") or "")
    if kind:
        if kind not in _TYPES or _PAYLOADS.isdisjoint(block):
            return None
    elif bedrock := [key for key in _BEDROCK if isinstance(block.get(key), dict) and "source" in block[key]]:
        kind, block = bedrock[0], block[bedrock[0]]
    elif not any(isinstance(block.get(key), dict) for key in _CARRIERS[4:]):
        return None
    parts = [block, *(block[key] for key in (*_CARRIERS, "content") if isinstance(block.get(key), dict))]
    for part in parts:
        text = part.get("data") if part.get("type") == "text" else part.get("text") or part.get("content")
        if text and isinstance(text, str | list):
            return text
    labels = [without_data_urls(part[key]) for part in parts for key in _LABELS if isinstance(part.get(key), str)]
    labels = [label.removeprefix("[not shown: ").removesuffix("]")[:200] for label in labels]
    return placeholder(re.sub(r"^(?:in|out)put_|[_-]url$", "", kind) or "file", *labels)
