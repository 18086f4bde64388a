"""The long runs, which pytest collects only when this file is named: `pytest tests/faults/long.py -s`.

FAULT_PROPOSALS sets the storm's size, and the number of faults follows it. FAULT_SEED chooses other draws.
"""

import json
import math
import os
import shutil

import pytest

from secondpass.ops.local import LocalKafka
from tests.faults.outage import everything_comes_back
from tests.faults.storm.run import Plan, Storm

pytestmark = [pytest.mark.kafka, pytest.mark.timeout(7200)]

FAULTS_IN_A_MILLION = {
    "kill_gate": 26,
    "kill_both_gates": 2,
    "kill_one_of_several_workers": 2,
    "stop_gate": 3,
    "freeze_gate": 5,
    "crash_around_a_commit": 42,
    "second_writer": 3,
    "delete_state": 3,
    "corrupt_state": 3,
    "roll_back_state": 3,
    "kill_executor": 22,
    "freeze_executor": 6,
    "kill_client": 22,
    "kill_critic": 8,
    "model_outage": 10,
    "service_outage": 10,
    "cut_a_commit": 30,
    "cut_all_connections": 8,
    "kill_broker": 6,
    "freeze_broker": 2,
    "push_policy": 16,
}


def test_the_guarantee_holds_through_every_fault_on_three_brokers(tmp_path):
    proposals, seed = int(os.environ.get("FAULT_PROPOSALS", 1_000_000)), int(os.environ.get("FAULT_SEED", 1))
    faults = {kind: math.ceil(count * proposals / 1_000_000) for kind, count in FAULTS_IN_A_MILLION.items()}
    # A replay decides everything again, which for a million would take longer than all the other checks together.
    commands = ("verify", "replay") if proposals <= 100_000 else ("verify",)
    print(f"\nThe logs and data are in {(folder := tmp_path / 'storm')}, and stay there if it fails.")
    report = Storm(Plan(proposals, faults, rate=1000, seed=seed, audit_commands=commands), folder).run()
    print(json.dumps(report | {"violations": report["violations"][:50]}, indent=1))
    assert (report["failures"], len(report["violations"])) == ([], 0)
    assert report["mix"]["proposals"] >= proposals
    assert report["faults"].keys() == faults.keys() and sum(report["faults"].values()) >= 0.97 * sum(faults.values())
    shutil.rmtree(folder)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_clients_serve_executors_and_the_console_come_back_after_a_long_outage(prefix, how):
    with LocalKafka() as node:
        everything_comes_back(node, prefix, getattr(node, how), seconds=int(os.environ.get("OUTAGE", 70)))
