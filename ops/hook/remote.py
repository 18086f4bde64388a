"""Asks a team's gate, through `secondpass serve`."""

from __future__ import annotations

import json
import os
import re
import socket
import time

from secondpass.ops.hook import HookError
from secondpass.ops.hook.waiting_calls import WaitingCalls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from secondpass.ops.hook import Decision, Json

_LONGEST_WAIT = 300
_MAX_REPLY_BYTES = 32 << 20
_COLLECT = "Carry on with other work. Once it is approved, exactly the same call will run."


def ask_gate(url: str, proposal: Json, timeout: float, wait: float) -> Decision:
    gate, deadline = Gate(url), time.monotonic() + wait
    if not gate.token:  # A token names the agent.
        proposal["agent"] = proposal["facts"]["host"]
    call = json.dumps([proposal[key] for key in ("subject", "action", "arguments")], sort_keys=True)
    waiting = WaitingCalls(url)
    proposal["id"] = waiting.get(call) or proposal["id"]
    status, reply = gate.post(f"/v1/proposals?wait={_whole(timeout - 2)}", proposal)
    # A verdict with a `proposed_id` is about a record that nobody can approve.
    while status == 202 or (reply.get("outcome") == "escalate" and not reply.get("proposed_id")):
        waiting[call] = proposal["id"]
        if (left := deadline - time.monotonic()) < 1:
            return "deny", _waiting(proposal["id"], reply.get("verdict") or reply)
        status, reply = gate.post(f"/v1/proposals?until=final&wait={_whole(left)}", proposal)
    if reply.get("reason") not in ("paused", "lookup_failed"):  # These only hold an approval back.
        waiting.pop(call)
    if (reply.get("outcome"), reply.get("executed_by"), reply.get("repeat")) != ("execute", "caller", False):
        return "deny", str(reply.get("message") or "The gate did not approve it.")
    if (reply.get("subject"), reply.get("id")) != (proposal["subject"], proposal["id"]):
        raise HookError("the gate answered about another proposal")
    if reply.get("arguments") is not None:
        gate.report(proposal, "failed", "Not run: a hook cannot change a call.")
        return "deny", f"Not carried out. A reviewer asks for this instead: {json.dumps(reply['arguments'])}"
    # Without a result the case would be listed as unfinished, and the host never says how the call ended.
    gate.report(proposal, "succeeded", f"Released to {proposal['facts']['host']}, which does not report the outcome.")
    return "allow", ""


def _whole(seconds: float) -> int:
    return max(1, min(_LONGEST_WAIT, int(seconds)))


def _waiting(id: str, verdict: Json) -> str:
    if verdict.get("outcome") != "escalate":
        return f"Not carried out yet: the gate is still reviewing case {id}. {_COLLECT}"
    lines = [f"Not carried out yet: case {id} is waiting for a person in the queue {verdict['queue']}. {_COLLECT}"]
    claims = (f"- {finding['claim']} {finding.get('fix', '')}".rstrip() for finding in verdict["findings"])
    return "\n".join([*lines, *dict.fromkeys(claims)])


class Gate:
    def __init__(self, url: str) -> None:
        found = re.fullmatch(r"(https?)://((?:\[([\da-fA-F:]+)\]|([\w.-]+))(?::(\d{1,5}))?)(/[!$-=@-~]*)?", url, re.A)
        if not found:
            raise HookError("--gate needs a URL such as https://gate.internal:8700, with no password or query")
        self._secure, self._authority, self._host = found[1] == "https", found[2], found[3] or found[4]
        self._port, self._base = int(found[5] or (443 if self._secure else 80)), (found[6] or "").rstrip("/")
        self.token = _token()
        if not self._secure and not re.fullmatch(r"localhost|127(\.\d+){3}|::1", self._host):
            raise HookError("--gate must start with https:// unless the gate is on this machine")

    def report(self, proposal: Json, status: str, detail: str) -> None:
        subject = "".join(f"%{byte:02X}" for byte in proposal["subject"].encode())
        self.post(f"/v1/proposals/{subject}/{proposal['id']}/result", {"status": status, "detail": detail})

    def post(self, path: str, message: Json) -> tuple[int, Json]:
        body = json.dumps(message).encode()
        # HTTP/1.0 is answered with no chunks, and then closed. The caller's timer bounds the wait.
        lines = [f"POST {self._base}{path} HTTP/1.0", f"Host: {self._authority}", "Content-Type: application/json"]
        lines += [f"Content-Length: {len(body)}", *([f"Authorization: Bearer {self.token}"] if self.token else [])]
        try:
            with self._connect() as connection, connection.makefile("rb") as stream:
                connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
                head, _, text = stream.read(_MAX_REPLY_BYTES).partition(b"\r\n\r\n")
        except OSError as error:
            raise HookError(f"the gate at {self._authority} cannot be reached ({error})") from None
        status = int(found[1]) if (found := re.match(rb"HTTP/1\.[01] (\d{3})", head)) else 0
        try:
            reply = {} if status == 204 else json.loads(text)
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise HookError(f"{self._authority} did not answer as `secondpass serve` does (HTTP {status or 'missing'})")
        if status not in (200, 202, 204):
            advice = " Set SECONDPASS_GATE_TOKEN." if status == 401 else ""
            raise HookError(f"the gate answered HTTP {status}: {reply.get('error', '')}{advice}")
        return status, reply

    def _connect(self) -> socket.socket:
        # As bytes, or Python would import IDNA's tables.
        connection = socket.create_connection((self._host.encode(), self._port))  # type: ignore[arg-type]
        if not self._secure:
            return connection
        import ssl

        return ssl.create_default_context().wrap_socket(connection, server_hostname=self._host)


def _token() -> str:
    token = os.environ.get("SECONDPASS_GATE_TOKEN", "")
    if not token and (path := os.environ.get("SECONDPASS_GATE_TOKEN_FILE")):
        with open(path, encoding="utf-8-sig") as file:
            token = file.read()
    if not re.fullmatch(r"[!-~]*", token := token.strip()):
        raise HookError("SECONDPASS_GATE_TOKEN holds spaces or other characters that a token cannot have")
    return token
