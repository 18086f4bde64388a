"""The tokens that a call used: what they cost, and whether their count shows that the server cut the prompt."""

from typing import Any, NamedTuple

from secondpass.agents.critic.prompt import Prompt
from secondpass.agents.critic.settings import Api, Prices

_CACHE_WRITE = 1.25
_CACHE_WRITE_FOR_AN_HOUR = 2
_CHARS_PER_TOKEN = 4
_SMALLEST_CONTEXT = 256
_USUAL_CONTEXT = 2048
_CLASSES = bytes(
    ord("0" if chr(byte) in "0123456789" else " " if byte <= 32 else "a" if chr(byte).isalpha() or byte > 127 else ".")
    for byte in range(256)
)
_PIECES = (b" a", b".a", b"0a", b" 0", b".0", b"a0", b"a. ", b"0.", b"a..", b" .")
"""Where tokenizers begin a new token: at a word, a number, or punctuation that cannot join the next word."""
_WIDE = bytes(range(0xE0, 0xF0))
"""In UTF-8, the first bytes of Chinese, Japanese, Korean, Thai and Indian letters."""


class Usage(NamedTuple):
    input: int
    """All input tokens, those read from or written to a cache included."""
    output: int
    """Reasoning included."""
    cached: int = 0
    cache_written: int = 0
    cache_written_for_an_hour: int = 0
    """A part of `cache_written`."""

    def cost(self, prices: Prices) -> float:
        fresh, hour = max(self.input - self.cached - self.cache_written, 0), self.cache_written_for_an_hour
        read = self.cached * (prices.input if prices.cached is None else prices.cached)
        write_price = prices.input * _CACHE_WRITE if prices.cache_write is None else prices.cache_write
        written = (self.cache_written - hour) * write_price + hour * prices.input * _CACHE_WRITE_FOR_AN_HOUR
        return (fresh * prices.input + read + written + self.output * prices.output) / 1e6


def estimate_usage(prompt: Prompt, text: str = "") -> Usage:
    return Usage(-(-(len(prompt.system) + len(prompt.user)) // _CHARS_PER_TOKEN), -(-len(text) // _CHARS_PER_TOKEN))


def read_usage(api: Api, usage: Any) -> Usage | None:
    """None unless the counts are believable, so that the cost is estimated and not taken for zero."""
    written = _count(usage, "completion_tokens" if api == "openai" else "output_tokens")
    given = _count(usage, "prompt_tokens" if api == "openai" else "input_tokens")
    if written is None or given is None:
        return None
    read, stored = _count(usage, "cache_read_input_tokens") or 0, _count(usage, "cache_creation_input_tokens") or 0
    if api == "anthropic":
        given += read + stored
    else:
        details = usage.get("prompt_tokens_details")
        read = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens") or read
        stored = _count(details, "cache_write_tokens") or stored
        if read + stored > given:  # A gateway has passed on Anthropic's count, which leaves the cache out.
            given += read + stored
        # Some servers, such as Gemini's, bill reasoning but leave it out of completion_tokens.
        reasoning = _count(usage.get("completion_tokens_details"), "reasoning_tokens") or 0
        written += reasoning if reasoning > written else 0
        written = max(written, (_count(usage, "total_tokens") or 0) - given)
    hour = min(_count(usage.get("cache_creation"), "ephemeral_1h_input_tokens") or 0, stored)
    return Usage(given, written, read, stored, hour) if given else None


def _count(counts: Any, name: str) -> int | None:
    value = counts.get(name) if isinstance(counts, dict) else None
    return value if type(value) is int and 0 <= value < 2**32 else None


def fewest_tokens(prompt: Prompt) -> int:
    """A count that no usual tokenizer goes below, nor a server that only estimates four characters to a token."""
    text = f"{prompt.system} {prompt.user}"
    raw = text.encode(errors="replace")
    classes, wide = raw.translate(_CLASSES), len(raw) - len(raw.translate(None, _WIDE))
    pieces = max(sum(map(classes.count, _PIECES)), wide / 6)
    return int(min(pieces * 0.85, len(text) / 4.4))


def prompt_was_cut(prompt: Prompt, usage: Usage | None) -> str | None:
    """Says so if the server counted fewer tokens than the prompt can have."""
    if usage is None or usage.input * _CHARS_PER_TOKEN >= len(prompt.system) + len(prompt.user):
        return None
    fewest = fewest_tokens(prompt)
    # No server's context is that small, so for a short prompt such a count is only a stand-in's placeholder.
    if usage.input >= fewest or (usage.input < _SMALLEST_CONTEXT and fewest < _USUAL_CONTEXT):
        return None
    return cut_message(usage, f"at least {fewest:,}")


def may_be_a_context_size(prompt: Prompt, usage: Usage) -> bool:
    """A cut of a few lines shows only in this: the count is a power of two, give or take some special tokens."""
    nearest = 1 << (usage.input + 4).bit_length() - 1
    return nearest >= _USUAL_CONTEXT and usage.input <= nearest + 4 and usage.input < len(prompt.system + prompt.user)


def cut_message(usage: Usage, sent: str) -> str:
    return (
        f"the server cut the prompt: it read {usage.input:,} tokens of {sent}; "
        "give the model a larger context (for Ollama, OLLAMA_CONTEXT_LENGTH)"
    )
