"""A running deployment of the first release is upgraded in place, in the order that docs/deploy.md gives."""

import sys
from collections import Counter

import pytest

from tests.faults.outage import done_by
from tests.faults.scenarios import takeovers
from tests.support.kafka import read_all
from tests.support.processes import Process, run_cli, wait_for
from tests.support.released import released

pytestmark = pytest.mark.timeout(600)

OLD_EXECUTOR = """
import os, sys
from secondpass.streams.executor import Executor

def refund(action):
    os.write(1, f"done {action.proposal.id}\\n".encode())  # One write, since handlers run in several threads.

Executor(sys.argv[1], {"refund": refund}, prefix=sys.argv[2]).run()
"""


def test_a_shared_limit_becomes_exact_and_keeps_its_window(rig):
    limit = {"id": "company", "scope": "all", "window": "1h", "sum": "args.amount", "max_sum": 1000}
    rig.policy["actions"]["refund"] |= {"limits": [limit], "rules": []}
    rig.model.approve()
    old = rig.start(old=True, timeout="1m")
    spent = rig.send([rig.refund(subject, 150) for subject in "abcd"])
    assert rig.reasons(spent) == Counter(approved=4)
    assert len({record.partition for record in rig.history.topics["execute"]}) == 2
    assert rig.decide(1, amount=400) == Counter(limit=1), "the first release gave each partition a share"

    # As in a rolling update. Side by side, the old one would drop what the new one sends it.
    new = rig.start("all", "--workers", 2, "--state-dir", rig.directory / "state", timeout="1m")
    assert rig.decide(4, amount=400) == Counter(limit=4)
    assert takeovers(new) == 0 and "standing by" in new.output
    old.stop()
    assert rig.decide(1, amount=401) == Counter(limit=1)
    assert rig.decide(1, amount=300) == Counter(approved=1)
    assert rig.decide(10, amount=50) == Counter(approved=2, limit=8)
    assert "InconsistentGroupProtocol" in rig.refusal("gate", old=True)
    rig.check()


def test_old_programs_go_on_against_new_workers_and_never_act_on_a_new_outcome(rig):
    old, refund = {"PYTHONPATH": released()}, rig.policy["actions"]["refund"]
    where = "--broker", rig.broker, "--prefix", rig.prefix
    rig.model.approve()
    old_gate, _ = rig.start("gate", old=True, timeout="1m"), rig.start("critic", old=True, timeout="1m")
    with Process([sys.executable, "-c", OLD_EXECUTOR, rig.broker, rig.prefix], env=old, cwd=rig.directory) as executor:
        [waiting, _] = rig.verdicts_on(rig.send([rig.refund(amount=250), rig.refund()]))

        # First the gate workers, under the same policy. The old critic, reviewer and executor go on working.
        old_gate.stop()
        gate = rig.start("gate", timeout="1m")
        assert rig.decide(2) == Counter(approved=2)
        case = "--subject", waiting["subject"], "--id", waiting["id"], "--digest", waiting["digest"]
        approved = run_cli("queue", "approve", *where, *case, "--by", "ann", env=old)
        assert approved.returncode == 0, approved.stderr
        wait_for(lambda: len(done_by(executor)) == 4)

        # Last, a policy with new keys, which an old worker refuses.
        refund["lookups"] = {"order": {"service": "orders", "path": "/orders/{args.order_id}"}}
        refund["rules"] += [
            {"id": then, "when": f"args.amount == {amount}", "then": then, "fix": "Less.", "queue": "finance"}
            for amount, then in enumerate(["deny", "revise", "sign_off"], 1)
        ]
        assert "lookups" in rig.refusal("gate", old=True)
        gate.stop()
        gate = rig.start("gate", timeout="1m")
        stopped = rig.verdicts_on(rig.send([rig.refund(amount=amount) for amount in (1, 2, 3)]))
        gate.stop()
        rig.orders.answering.clear()
        gate = rig.start("gate", timeout="1s")
        stopped += rig.verdicts_on(rig.send([rig.refund()]))
        assert [(each["outcome"], each["reason"]) for each in stopped] == [
            ("reject", "rule"),
            ("revise", "rule"),
            ("escalate", "sign_off"),
            ("escalate", "lookup_failed"),
        ]
        gate.stop()
        rig.orders.answering.set()
        rig.start("gate", timeout="1m")
        rig.resolve(stopped[2], "approve")
        rig.send([rig.refund()])
        wait_for(lambda: len(done_by(executor)) >= 6)
        assert done_by(executor) == {record.json["id"] for record in read_all(rig.broker, rig.topic("execute"))}
        assert done_by(executor) & {each["id"] for each in stopped} == {stopped[2]["id"]}
        assert not read_all(rig.broker, rig.topic("parked"))
