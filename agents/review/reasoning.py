"""The marks with which models set their reasoning apart, where a server leaves it in the text."""

import re
from typing import NamedTuple

_PAIRS = {
    "[think]": "[/think]",  # Magistral
    "\u25c1think\u25b7": "\u25c1/think\u25b7",  # Kimi
    "<|start_thinking|>": "<|end_thinking|>",  # Command
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",  # Gemma
    "<unused94>thought": "<unused95>",  # MedGemma
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
    "<|think|>": "<|content|>",  # Solar
    "here is my thought process:": "here is my response:",  # Granite
    "here are my reasoning steps:": "[begin final response]",  # Apriel
    # gpt-oss reasons until its final channel begins. Some servers drop its special tokens and leave the words.
    "<|channel|>analysis": "<|channel|>final",
    "<|channel|>commentary": "<|channel|>final",
    "analysis": "assistantfinal",
}
_WORDS = "think|thought|reasoning|reflection|scratchpad|analysis|monologue"
_TAG = rf"<(/?)((?:[a-z]{{1,12}}[:_-])?(?:{_WORDS})[a-z_]{{0,12}})(?: [^<>\"]{{0,40}}(?:\"[^<>]{{0,80}})?)?>"
_LITERALS = sorted({*_PAIRS, *_PAIRS.values()} - {"analysis"})
_BARE_ANALYSIS = r"\A(?-i:analysis(?=[A-Z{]|(?s:.*)assistantfinal))"
MARK = re.compile("|".join([_TAG, _BARE_ANALYSIS, *map(re.escape, _LITERALS)]), re.IGNORECASE | re.ASCII)
_FRAMING = re.compile(r"<\|(?:start\|>assistant|message\|>|end\|>|return\|>)")


class Mark(NamedTuple):
    opens: bool
    closing: str
    """The same for the two marks of a pair."""


def read_mark(match: re.Match[str]) -> Mark:
    if match[2]:
        return Mark(not match[1], f"</{match[2].lower()}>")
    text = match[0].lower()
    return Mark(text in _PAIRS, _PAIRS.get(text, text))


def without_reasoning(text: str) -> str:
    """What an agent said aloud. A block that it never closed runs to the end, and one it never opened to the start."""
    if not ("<" in text or "[" in text or "\u25c1" in text or text.startswith(("analysis", "Here "))):
        return text  # Far quicker than the pattern, and true of most turns.
    said: list[str] = []
    position, awaited = 0, None
    for match in MARK.finditer(text):
        mark = read_mark(match)
        if awaited is None and mark.opens:
            said.append(text[position : match.start()])
            awaited = mark.closing
        elif not mark.opens and (awaited == mark.closing or not (awaited or position)):
            position, awaited = match.end(), None
    if awaited is None and not position:
        return text
    return _FRAMING.sub("", "".join(said) + ("" if awaited else text[position:])).strip()
