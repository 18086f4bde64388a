"""What each coding agent sends before a tool call, and the answers that it obeys."""

from __future__ import annotations

import json
import os
import re

from secondpass.ops.hook import HookError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from secondpass.ops.hook import Decision, Json

MAX_EVENT_BYTES = 16 << 20
EVENTS = {
    "claude-code": ("PreToolUse",),
    "codex": ("PreToolUse",),
    "cursor": ("preToolUse", "beforeShellExecution", "beforeMCPExecution", "beforeReadFile"),
    "gemini": ("BeforeTool",),
}
_ACTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "claude-code": {
        "shell": ("Bash", "Monitor"),
        "read": ("Read", "Glob", "Grep", "LS", "NotebookRead"),
        "write": ("Write", "Edit", "MultiEdit", "NotebookEdit"),
        "fetch": ("WebFetch",),
    },
    "codex": {"shell": ("Bash",), "read": ("view_image",), "write": ("apply_patch",)},
    "cursor": {
        "shell": ("Shell",),
        "read": ("Read", "Grep", "Glob", "List"),
        "write": ("Write", "StrReplace", "Edit", "Delete"),
        "fetch": ("WebFetch",),
    },
    "gemini": {
        "shell": ("run_shell_command",),
        "read": ("read_file", "read_many_files", "list_directory", "glob", "grep_search", "search_file_content"),
        "write": ("write_file", "replace"),
        "fetch": ("web_fetch",),
    },
}
"""One policy serves every host, because their usual tools become these four actions. Any other keeps its name."""
_SEARCHES = {"Glob", "Grep", "LS", "List", "glob", "grep_search", "search_file_content", "list_directory"}
_SEARCHES |= {"read_many_files"}
_PATH_KEYS = ("file_path", "notebook_path", "absolute_path", "path", "dir_path", "target_directory")
_PATTERN_KEYS = ("glob", "glob_pattern", "include", "include_pattern")
_COMMENTARY = ("description", "timeout", "timeout_ms")
"""A model rewords these when it repeats a command, which must still count as the same call."""


def read_event(host: str, raw: bytes) -> Json:
    if len(raw) > MAX_EVENT_BYTES:
        raise HookError(f"the event is larger than {MAX_EVENT_BYTES:,} bytes")
    try:
        event = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise HookError(f"standard input is not JSON ({error})") from None
    if not isinstance(event, dict):
        raise HookError("standard input is not a JSON object")
    name = event.setdefault("hook_event_name", EVENTS[host][0])
    if name not in EVENTS[host]:
        raise HookError(f"--host {host} expects the event {EVENTS[host][0]}, but got {name!r:.40}")
    return event


def proposal_for(host: str, event: Json, project: str | None, subject: str | None, policy: str | None) -> Json:
    """With a new id. Whatever decides the call's effect is in `arguments`, since that is what an approval binds."""
    tool, given = _tool_call(event)
    project = project or _where_the_session_started(host, event)
    roots = [project] if project else _texts(event, "workspace_roots") or _texts(event, "cwd") or [os.getcwd()]
    roots = [os.path.abspath(root) for root in roots]
    cwd = os.path.join(roots[0], *_texts(event, "cwd"))
    action = next((action for action, tools in _ACTIONS[host].items() if tool in tools), tool)
    if action == "shell" and tool == "Monitor" and "command" not in given:
        action = tool
    elif action == "shell":
        folder = os.path.join(cwd, *_texts(given, "working_directory", "workdir", "dir_path", "cwd")[:1])
        given = {key: value for key, value in given.items() if key not in _COMMENTARY} | {"cwd": folder}
    elif action in ("read", "write"):
        given = given | {"paths": _paths(tool, given, cwd)}
    elif action == "fetch":
        prompt = " ".join(_texts(given, "prompt")) if host == "gemini" else ""  # It fetches each URL in the prompt.
        given = given | {"urls": _texts(given, "url") + [word for word in prompt.split() if "://" in word]}
    user = os.environ.get("USER") or os.environ.get("USERNAME") or os.path.basename(os.path.expanduser("~"))
    return {
        "id": os.urandom(12).hex(),
        "subject": subject or f"{user}:{os.path.basename(roots[0])}",
        "action": action,
        "arguments": given,
        "facts": {
            "host": host,
            "tool": tool,
            "home": os.path.expanduser("~"),
            "project": _with_links_followed(roots),
            "policy": _with_links_followed([os.path.abspath(policy)] if policy else []),
        },
        "metadata": {"session": "".join(_texts(event, "session_id", "conversation_id")[:1])},
    }


def _where_the_session_started(host: str, event: Json) -> str | None:
    """In these two hosts the agent can move `cwd`, and the project must not move with it."""
    if host == "claude-code":
        return os.environ.get("CLAUDE_PROJECT_DIR")
    if host != "codex" or not os.path.isfile(transcript := "".join(_texts(event, "transcript_path"))):
        return None
    try:
        with open(transcript, "rb") as file:
            return _texts(json.loads(file.readline(MAX_EVENT_BYTES))["payload"], "cwd")[0]
    except (ValueError, LookupError, TypeError):
        raise HookError("Codex's transcript does not say where the session started. Give --project") from None


def _tool_call(event: Json) -> tuple[str, Json]:
    tool, given = event.get("tool_name"), event.get("tool_input")
    match event["hook_event_name"]:
        case "beforeShellExecution":
            tool, given = "Shell", {"command": event.get("command")}
        case "beforeReadFile":
            tool, given = "Read", {"file_path": event.get("file_path")}
        case "beforeMCPExecution" if isinstance(tool, str):
            tool = f"MCP:{tool}"  # As preToolUse names it.
    if isinstance(given, str) and str(tool).startswith("MCP:"):
        given = json.loads(given)
    if not (isinstance(tool, str) and tool and isinstance(given, dict)):
        raise HookError("the event needs a tool_name and an object as tool_input")
    return tool, given


def _texts(fields: Json, *keys: str) -> list[str]:
    values = [fields[key] for key in keys if fields.get(key) is not None]
    texts = [each for value in values for each in (value if isinstance(value, list) else [value])]
    if not all(isinstance(text, str) and "\0" not in text for text in texts):
        raise HookError(f"the event's {' or '.join(key for key in keys if key in fields)} is not plain text")
    return [text for text in texts if text]


def _paths(tool: str, given: Json, cwd: str) -> list[str]:
    named = _texts(given, *_PATH_KEYS)
    if tool == "apply_patch":
        patch = "\n".join(_texts(given, "command"))
        named += re.findall(r"^[^\S\n]*\*\*\* (?:\w+ File|Move to):[^\S\n]*(.+)", patch, re.M)
    if tool in _SEARCHES:
        patterns = _texts(given, *_PATTERN_KEYS, *(["pattern"] if tool.lower() == "glob" else []))
        named = named or ["."]
        named += [os.path.join(named[0], each) for pattern in patterns for each in _alternatives(pattern)]
    if not named:
        raise HookError(f"the call to {tool} names no file")
    # Hosts trim a path, and Gemini CLI also decodes it as a URL.
    named += [path.strip() for path in named]
    if any("%" in path or path.startswith(("file://", "@")) for path in named):
        from urllib.parse import unquote

        named += [unquote(path.removeprefix("@").removeprefix("file://")) for path in named]
    return _with_links_followed([os.path.join(cwd, os.path.expanduser(path)) for path in named])


def _alternatives(pattern: str) -> list[str]:
    if group := re.fullmatch(r"([^{]*)\{([^}]*)\}(.*)", pattern):
        return [group[1] + choice + group[3] for choice in group[2].split(",")]
    return re.split(r"[\s,]+", pattern)


def _with_links_followed(paths: list[str]) -> list[str]:
    """Rules see no file system, so they are given both what was named and where it leads."""
    return list(dict.fromkeys(form(path) for path in paths for form in (os.path.normpath, os.path.realpath)))


def can_ask(host: str, event: Json) -> bool:
    """Elsewhere `ask` lets the call run: in Codex, in Cursor's preToolUse, and in older releases of Gemini CLI."""
    return host == "claude-code" or event["hook_event_name"] in ("beforeShellExecution", "beforeMCPExecution")


def answer(host: str, decision: Decision) -> str:
    verb, reason = decision[0], f"secondpass: {decision[1]}"
    reply: Json
    if host == "cursor":
        reply = {"permission": verb} | ({} if verb == "allow" else {"user_message": reason, "agent_message": reason})
    elif host == "gemini":
        reply = {"decision": verb} | ({} if verb == "allow" else {"reason": reason})
    elif verb == "allow":
        reply = {}  # In Claude Code, `allow` would also skip the user's own permission prompts.
    else:
        fields = {"hookEventName": "PreToolUse", "permissionDecision": verb, "permissionDecisionReason": reason}
        reply = {"hookSpecificOutput": fields}
    return json.dumps(reply)
