"""The marks with which models set their reasoning apart, where a server leaves it in the text."""

import re
from typing import NamedTuple

_TAGS = "think|thinking|thought|thoughts|reasoning|reflection|scratchpad|seed:think"
_PAIRS = {
    "[think]": "[/think]",  # Magistral
    "\u25c1think\u25b7": "\u25c1/think\u25b7",  # Kimi
    "<|start_thinking|>": "<|end_thinking|>",  # Command
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",  # Gemma
    # gpt-oss, with and without its special tokens. Its reasoning ends only where the final channel begins.
    "<|channel|>analysis": "<|channel|>final",
    "<|channel|>commentary": "<|channel|>final",
    **{f"<{tag}>": f"</{tag}>" for tag in _TAGS.split("|")},
}
_CLOSINGS = {*_PAIRS.values(), "assistantfinal", "[begin final response]"}
MARK = re.compile("|".join(map(re.escape, sorted({*_PAIRS, *_CLOSINGS}))), re.IGNORECASE | re.ASCII)
_FRAMING = re.compile(r"<\|(?:start\|>assistant|message\|>|end\|>|return\|>)")


class Mark(NamedTuple):
    opens: bool
    closing: str
    """The same for the two marks of a pair."""


def read_mark(text: str) -> Mark:
    """`text` is a match of `MARK`."""
    text = text.lower()
    return Mark(text in _PAIRS, _PAIRS.get(text, text))


def without_reasoning(text: str) -> str:
    """What an agent said aloud. A block that it never closed runs to the end, and one it never opened to the start."""
    if "<" not in text and "[" not in text and "assistantfinal" not in text and text.isascii():
        return text
    said: list[str] = []
    position, awaited = 0, None
    for match in MARK.finditer(text):
        mark = read_mark(match[0])
        if awaited is None and mark.opens:
            said.append(text[position : match.start()])
            awaited = mark.closing
        elif not mark.opens and awaited in (None, mark.closing):
            if awaited is None and position:
                said.append(text[position : match.start()])
            position, awaited = match.end(), None
    if awaited is None and not position:
        return text
    return _FRAMING.sub("", "".join(said) + ("" if awaited else text[position:])).strip()
