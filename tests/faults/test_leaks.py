import json
import re
import signal

import pytest
from confluent_kafka import Producer

from tests.faults.scenarios import takeovers
from tests.support.processes import wait_for

pytestmark = pytest.mark.timeout(600)


def census(worker):
    def taken():
        return re.findall(r"^census (.*)\n", worker.output, re.MULTILINE)

    before = len(taken())
    worker.signal(signal.SIGUSR2)
    return json.loads(wait_for(lambda: taken()[before:])[0])


def test_retaking_a_partition_leaks_no_tasks_sockets_or_memory(rig):
    rig.partitions = 1
    worker = rig.start("gate", fault="census,hasty")
    rig.decide(500, amount=250)  # State, so that one leaked copy of it would show.
    repeat = rig.proposals[0]

    def retake(times):
        for _ in range(times):
            before = takeovers(worker)
            usurper = Producer(
                {"bootstrap.servers": rig.broker, "transactional.id": rig.topic("gate.0"), "log_level": 0}
            )
            usurper.init_transactions(60)
            rig.send([repeat])
            wait_for(lambda before=before: takeovers(worker) > before)
        rig.decide(1, amount=250)

    retake(3)
    before = census(worker)
    retake(20)

    def level():
        now = census(worker)
        allowed = {"tasks": 3, "files": 3, "blocks": 3000}
        return all(now[held] <= before[held] + slack for held, slack in allowed.items())

    wait_for(level, 10, lambda: f"{census(worker)} to come down to {before}")
    rig.check(replay=False)
