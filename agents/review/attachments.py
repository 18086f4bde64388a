"""Pictures and files in evidence. A model cannot read them as base64, so each becomes a short placeholder."""

import re
from typing import Any

_SHORTEST_BARE = 512
"""Base64 that nothing declares as such is left alone below this length, since it may be a key or an id."""
_DATA_URL = re.compile(r"data:([\w.+\\/-]{0,100})(?:;[\w.=-]{1,50}){0,4};base64,(?:[\w+/=%-]|\\/)*+", re.ASCII)
_BARE = re.compile(
    r"(?<![\w+/-])(?:(?:[A-Za-z0-9+/]{60,76}+(?:\r?\n|\\r\\n|\\n)){7,}+(?:[A-Za-z0-9+/]{1,76}+(?==))?"
    rf"|[\w+/-]{{{_SHORTEST_BARE},}}+)={{0,2}}",
    re.ASCII,
)
_MIXED = (re.compile("[a-z]"), re.compile("[A-Z]"), re.compile("[0-9]"))
_KINDS = (
    "image image_url input_image image-url audio input_audio output_audio audio-url video video_url video-url "
    "file input_file document document-url binary uploaded-file text-plain media container_upload computer_screenshot"
)
_TYPES = frozenset(_KINDS.split())
_CARRIERS = ("image_url", "input_audio", "file", "source", "inline_data", "inlineData", "file_data", "fileData")
_BEDROCK = ("image", "document", "video", "audio")
_PAYLOADS = frozenset({*_CARRIERS, "video_url", "data", "base64", "url", "file_id", "file_url", "mime_type", "content"})
_LABELS = ("filename", "title", "name", "media_type", "mime_type", "mimeType", "format", "url", "file_uri", "fileUri")


def placeholder(*labels: str) -> str:
    return f"[not shown: {', '.join(filter(None, labels)) or 'a file'}]"


def without_data_urls(text: str) -> str:
    return _DATA_URL.sub(lambda url: placeholder(url[1]), text) if ";base64," in text else text


def without_base64(text: str) -> str:
    text, half = without_data_urls(text), _SHORTEST_BARE // 2
    # Prose has a space in every stretch, which is far cheaper to see than to run the pattern over it.
    for start in range(0, len(text) - half + 1, half):
        if text.find(" ", start, start + half) < 0:
            return _BARE.sub(_replace_bare, text)
    return text


def _replace_bare(run: re.Match[str]) -> str:
    is_base64 = all(kind.search(run[0]) for kind in _MIXED)  # Not a row of dashes or digits, nor a list of hashes.
    return placeholder(f"{len(run[0]):,} characters of base64") if is_base64 else run[0]


def attachment(block: dict[str, Any]) -> Any:
    """What stands for a block that holds a file: its text if it is text, or else a placeholder. None for any other."""
    kind = str(block.get("type") or block.get("kind") or block.get("part_kind") or "")
    if kind:
        if kind not in _TYPES or (kind != "text-plain" and _PAYLOADS.isdisjoint(block)):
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
