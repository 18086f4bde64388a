"""Proposals a second from a backlog, beside the plain Faust app."""

from collections.abc import Iterator

from bench.rig import Rig, Row, model
from bench.workloads import Workload

COUNTS = {("refunds", True): 30_000, ("refunds", False): 15_000, ("retail", True): 5000, ("retail", False): 4000}


def rate(broker: str, workload: Workload, url: str, count: int, *, plain: bool) -> float:
    """From the first tenth's last verdict to the last of all, as a read_committed reader sees them."""
    with Rig(broker, workload.policy) as rig, rig.consumer() as consumer:
        rig.propose(workload.proposals(count))
        # The plain app is quickest with one coroutine when nothing waits, and needs many when the model is called.
        with rig.plain_faust(url, 1 if workload.stopped else 64) if plain else rig.secondpass(url):
            seen = rig.watch(consumer, count)
    assert {verdict["reason"] for _, verdict in seen} <= workload.reason, {verdict["reason"] for _, verdict in seen}
    assert len({verdict["id"] for _, verdict in seen}) == count
    # A transaction becomes visible at once, so the clock starts after the whole of one.
    start = seen[count // 10][0] + 0.02
    return sum(at > start for at, _ in seen) / (seen[-1][0] - start)


def measure(broker: str) -> Iterator[Row]:
    with model() as (url, _):
        for (name, stopped), count in COUNTS.items():
            workload, target = Workload(name, stopped), 4 if stopped else 2
            ours = rate(broker, workload, url, count, plain=False)
            theirs = rate(broker, workload, url, count // 2, plain=True)
            label = f"{name}, {'stopped by rules' if stopped else 'through an instant model'}"
            figure = f"{ours / theirs:.1f} times the plain Faust app ({ours:,.0f} against {theirs:,.0f} a second)"
            yield Row(f"backlog: {label}", figure, f"{target} times", ours / theirs >= target, (label, ours, theirs))
