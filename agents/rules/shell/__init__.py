"""Reads a command line as bash would, without running it. Whatever cannot be read with certainty is `Unknowable`."""

from typing import Any


def commands(line: str, cwd: str, home: str) -> list[dict[str, Any]]:
    """Every command that the line could run, once each. The parser is loaded by the first call."""
    from secondpass.agents.rules.shell.walk import follow

    return follow(line, cwd, home)
