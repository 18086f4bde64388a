"""The lines that make a host call the hook."""

import math
import shlex
from typing import Any

FILES = {
    "claude-code": "~/.claude/settings.json, or a project's .claude/settings.json",
    "codex": "~/.codex/hooks.json, or a project's .codex/hooks.json. Then trust the hook with /hooks",
    "cursor": "~/.cursor/hooks.json, or a project's .cursor/hooks.json",
    "gemini": "~/.gemini/settings.json, or a project's .gemini/settings.json",
}
_IF_IT_CANNOT_START = "|| { echo 'secondpass: Blocked, because the hook could not run.' >&2; exit 2; }"


def settings_for(host: str, command: list[str], seconds: float) -> dict[str, Any]:
    """`seconds` is when the hook gives up. The host must wait longer, since it takes its own timeout for consent."""
    if host == "codex" and "--project" not in command:
        command = [*command, "--project", "."]  # Codex starts the hook there, even for a session with no transcript.
    line, timeout = f"{shlex.join(command)} {_IF_IT_CANNOT_START}", math.ceil(seconds) + 15
    if host == "cursor":
        return {"version": 1, "hooks": {"preToolUse": [{"command": line, "timeout": timeout, "failClosed": True}]}}
    hook = {"type": "command", "command": line, "timeout": timeout}
    if host == "gemini":
        return {"hooks": {"BeforeTool": [{"matcher": ".*", "hooks": [hook | {"timeout": timeout * 1000}]}]}}
    if host == "claude-code":
        hook["onFailure"] = "block"
    return {"hooks": {"PreToolUse": [{"matcher": ".*", "hooks": [hook]}]}}
