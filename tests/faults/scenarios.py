"""Faults to visit on a rig under traffic. The short tests and the long run share them."""

import signal
import time

from tests.support.processes import wait_for
from tests.support.service import READY

STEPS = [
    "crash:after:InitProducerId:1",
    "crash:before:EndTxn:1",
    "crash:before:AddPartitionsToTxn:{nth}",
    "crash:after:AddPartitionsToTxn:{nth}",
    "crash_half_written",
    "crash:before:EndTxn:{nth}",
    "crash:after:EndTxn:{nth}",
]
"""Two steps of a take-over, then each step of a batch."""
PLACE_STEPS = [
    f"crash_carrying:{when}:{word}"
    for word in ("reserve", "granted", "release", "spend")
    for when in ("before", "after")
]
"""Each message of a shared limit, lost with its transaction and then just committed."""


def takeovers(*workers):
    return sum(worker.output.count("took over partition") for worker in workers)


def crash_at_each_step(rig, steps=STEPS):
    """Needs a critic running, and no gate."""
    for step in steps:
        # Outside the group, it need not wait for the last one's session to run out.
        worker = rig.launch("gate", fault="split_brain," + step.format(nth=rig.random.randint(8, 20)))
        assert worker.wait(120) == -signal.SIGKILL, step


def kill_at_random(rig, worker, role):
    """Returns its replacement."""
    time.sleep(rig.random.uniform(0, 1))
    assert worker.kill() == -signal.SIGKILL
    return rig.start(role)


def freeze(rig, worker, other):
    """Stops a worker until another has its partitions and has used them."""
    before = takeovers(other)
    worker.signal(signal.SIGSTOP)
    wait_for(lambda: takeovers(other) > before, 120, "the other worker to take over")
    rig.wait_for_progress()
    before = takeovers(worker)
    worker.signal(signal.SIGCONT)
    wait_for(lambda: takeovers(worker) > before, 120, "the woken worker to rejoin")


def start_all(rig, *roles, **options):
    workers = [rig.launch(role, **options) for role in roles]
    for worker in workers:
        worker.wait_for_line(READY)
    return workers
