"""`python programs.py executor|client BROKER PREFIX LOGS NAME`: users' programs, which log each action they run."""

import asyncio
import logging
import os
import random
import sys
from contextlib import suppress
from pathlib import Path

import orjson

from secondpass import AsyncClient, Executor, NothingHappened, NotRun, Unknown, approved_arguments


def log_run(by, verdict, arguments, paid):
    """In one write, which a kill cannot tear."""
    entry = {"subject": verdict.subject, "id": verdict.id, "key": verdict.idempotency_key, "arguments": arguments}
    os.write(runs, b"%s\t%s\n" % (verdict.subject.encode(), orjson.dumps(entry | {"by": by, "paid": paid})))


async def pay(approved):
    """The bank refuses some actions, and now and then pays one but does not say so."""
    refused = approved.proposal.id.endswith("13")
    log_run("executor", approved.verdict, approved.arguments, not refused)
    if refused:
        raise NothingHappened("The account is closed.")
    if random.random() < 0.002:
        raise TimeoutError


async def call(client, proposal, answered):
    verdict = None
    while verdict is None:
        with suppress(Unknown):
            verdict = await client.propose(proposal, until="final", timeout=20)
    with suppress(NotRun, Unknown):
        log_run("caller", verdict, approved_arguments(proposal, verdict), True)
        await client.report(verdict, "succeeded", timeout=None)
    answered.write(f"{proposal['id']}\n".encode())


async def make_calls():
    """Every client makes every call, and after a restart makes again those that it had no answer to."""
    with (logs / "calls").open("rb") as calls, (logs / f"answered-{name}").open("ab", 0) as answered:
        done, line = set(Path(answered.name).read_text().split()), b""
        async with AsyncClient(broker, prefix=prefix) as client, asyncio.TaskGroup() as tasks:
            while True:
                if not (line := line + calls.readline()).endswith(b"\n"):
                    await asyncio.sleep(0.2)
                    continue
                proposal, line = orjson.loads(line), b""
                if proposal["id"] not in done:
                    tasks.create_task(call(client, proposal, answered))


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    role, broker, prefix, logs, name = sys.argv[1:]
    logs = Path(logs)
    runs = os.open(logs / f"runs-{name}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    if role == "client":
        asyncio.run(make_calls())
    else:
        handlers = dict.fromkeys(["credit", "refund", "payout", "voucher"], pay)
        Executor(broker, handlers, prefix=prefix, backoff=0.05, session_timeout=3).run()
