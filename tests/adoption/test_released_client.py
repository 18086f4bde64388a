"""The client of release 0.1, in a process of its own, against this gate."""

import sys

import pytest

from secondpass import AsyncClient, Cluster, Topics, approved_arguments
from tests.adoption.shop import approve
from tests.support.processes import Process
from tests.support.released import released
from tests.support.service import service

POLICY = """
version: 1
name: upgraded
queues: {q: {sla: 1h}}
default_queue: q
limits:
  - {id: cap, actions: [pay], scope: all, window: 1h, sum: args.amount, max_sum: 1000}
actions:
  pay:
    criticality: high
    critic: none
    executed_by: caller
    rules:
      - {id: never, when: args.amount == 1, then: deny}
      - {id: fix-it, when: args.amount == 2, then: revise, fix: Pay 9.}
      - {id: sign, when: args.amount == 3, then: sign_off}
      - {id: doubt, when: args.amount == 4}
  look:
    criticality: high
    critic: none
    executed_by: caller
    lookups: {order: {service: broken, path: /order}}
"""
OLD_AGENT = """
import sys
from secondpass.streams.client import Client, Guard, NotRun, ledger  # Only the release has a ledger.

def call(id, amount, action="pay", **options):
    try:
        outcome = Guard(client, subject="ann", id=id, action=action, **options)(lambda amount: f"ran {amount}")(amount)
    except NotRun as why:
        outcome = type(why).__name__
    print("old:", id, outcome)

with Client(sys.argv[1], prefix=sys.argv[2]) as client:
    for id, amount in [("plain", 9), ("plain", 9), ("deny", 1), ("revise", 2), ("cap", 2000), ("new", 4)]:
        call(id, amount)
    # It cannot read a verdict whose reason is new to it, so these time out.
    call("sign", 3, timeout=0.5)
    call("lookup", 9, "look", timeout=0.5)
    call("taken", 4)
    call("own", 4)
    print("waiting")
    for id in ("own", "new", "taken"):
        call(id, 4, until="final", timeout=120)
"""


@pytest.fixture
def live(broker, prefix, tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    # A slice is not JSON, so that look-up fails without being retried until its deadline.
    with service(broker, prefix, tmp_path / "policy.yaml", "--service", "broken=builtins:slice"):
        yield Cluster(broker, Topics(prefix))


def asked(id):
    return {"id": id, "subject": "ann", "action": "pay", "arguments": {"amount": 4}}


async def test_an_old_client_runs_what_is_its_own_and_nothing_else(live, tmp_path):
    command = [sys.executable, "-P", "-c", OLD_AGENT, live.brokers, live.topics.prefix]
    async with AsyncClient(live) as new:
        opened_by_the_new = await new.propose(asked("new"))
        with Process(command, env={"PYTHONPATH": released()}, cwd=tmp_path) as old:
            old.wait_for_line("^waiting")
            for escalation in (opened_by_the_new, await new.propose(asked("taken"))):
                await new.take_over(escalation)
                await new.collect("ann", escalation.id)  # Its answer shows that the gate has read the take-over.
                await approve(live, escalation)
            await approve(live, await new.propose(asked("own")), arguments={"amount": 7})
            assert old.wait() == 0
        for id in ("new", "taken"):
            assert approved_arguments(asked(id), await new.propose(asked(id))) == {"amount": 4}
        assert (await new.propose(asked("own"))).repeat
        assert [(await new.collect("ann", id)).reason for id in ("sign", "lookup")] == ["sign_off", "lookup_failed"]
    assert [line[5:] for line in old.output.splitlines() if line.startswith("old: ")] == [
        *("plain ran 9", "plain Repeated"),
        *(f"{id} Stopped" for id in ("deny", "revise", "cap", "new")),
        *("sign Unknown", "lookup Unknown", "taken Stopped", "own Stopped"),
        *("own ran 7", "new Repeated", "taken Repeated"),
    ]
