"""Reads a person's correction as strictly as the gate reads a proposal."""

from typing import Any

from secondpass.schemas import wire


def read_arguments(text: str) -> dict[str, Any]:
    """Raises `wire.NotJson` rather than let a number be rounded, or a repeated key be dropped."""
    raw = text.encode(errors="surrogatepass")
    if not isinstance(wire.loads(raw), dict):
        raise wire.NotJson('the arguments must be a JSON object, such as {"amount": 98}')
    # Numbers are held to exactness only under this key.
    arguments: dict[str, Any] = wire.loads(b'{"arguments":%s}' % raw)["arguments"]
    return arguments
