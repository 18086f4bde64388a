"""The real gate on its own Kafka requests, beside the same gate on confluent-kafka."""

from collections.abc import Iterator

from bench.rig import Row, model
from bench.side_by_side import compare, cpu_in_words, label
from bench.workloads import Workload, names


def measure(broker: str) -> Iterator[Row]:
    backlogs = [(Workload(name, True), None) for name in names()]
    with model() as (url, _):
        for workload, per_second in [*backlogs, (Workload("refunds", True), 100), (Workload("refunds", False), 300)]:
            ours, theirs = compare(broker, url, workload, "confluent", per_second)
            if per_second:
                speed = f"its p50 ({ours.speed:.1f} against {theirs.speed:.1f} ms)"
            else:
                speed = f"its rate ({ours.speed:,.0f} against {theirs.speed:,.0f} a second)"
            figure = f"{ours.speed / theirs.speed:.2f} times {speed}; {cpu_in_words(ours, theirs)}"
            yield Row(f"beside confluent-kafka: {label(workload, per_second)}", figure, "", None)
