"""What `run --erasable` costs, beside the same gate without it."""

from collections.abc import Iterator
from statistics import median

from bench.backlog import drain
from bench.rig import ROUNDS, Row, model
from bench.workloads import Workload, names

COUNTS = {"refunds": 15_000, "retail": 4000}


def measure(broker: str) -> Iterator[Row]:
    with model() as (url, _):
        for name in names():
            workload, count = Workload(name, True), COUNTS[name]
            rounds = [
                [
                    drain(broker, workload, count, lambda rig, on=on: rig.secondpass(url, *on))
                    for on in (["--erasable"], [])
                ]
                for _ in range(ROUNDS)
            ]
            rate = median(sealed.rate / plain.rate for sealed, plain in rounds)
            sealed, plain = (median(run.cpu for run in runs) * 1e6 for runs in zip(*rounds, strict=True))
            figure = f"{rate:.2f} times the rate without it ({sealed:,.0f} against {plain:,.0f} µs of CPU a proposal)"
            yield Row(f"`--erasable`: {name}, stopped by rules", figure, "", None)
