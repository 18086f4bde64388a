"""Each host's events and its reading of our answers, as its documentation or source gives them."""

import json
from importlib.resources import files

TEMPLATE = files("secondpass.ops.starter") / "templates" / "coding-agent" / "policy.yaml"
HOSTS = ["claude-code", "codex", "cursor", "gemini"]
SHELL = {"claude-code": "Bash", "codex": "Bash", "cursor": "Shell", "gemini": "run_shell_command"}


def event(host, cwd, tool=None, **given):
    call = {"tool_name": tool or SHELL[host], "tool_input": given}
    if host == "cursor":
        own = {"hook_event_name": "preToolUse", "conversation_id": "c1", "workspace_roots": [str(cwd)], "cwd": ""}
        return call | own
    name = "BeforeTool" if host == "gemini" else "PreToolUse"
    return call | {"hook_event_name": name, "session_id": "s1", "transcript_path": None, "cwd": str(cwd)}


def understood(host, done):
    """What the host does next, and the reason that it shows. What it cannot read, it lets run."""
    if done.returncode == 2 and done.stderr.strip():
        return "deny", done.stderr
    assert done.returncode == 0, done.stderr
    reply = json.loads(done.stdout)
    if host == "cursor":
        return reply["permission"], reply.get("agent_message")
    if host == "gemini":
        return reply["decision"], reply.get("reason")
    if not reply:
        return "allow", None
    fields = reply.pop("hookSpecificOutput")
    assert not reply and fields.pop("hookEventName") == "PreToolUse"  # Codex lets the call run on any other key.
    decision = fields.pop("permissionDecision"), fields.pop("permissionDecisionReason")
    assert not fields and decision[0] in (("deny", "ask") if host == "claude-code" else ("deny",))
    return decision
