"""How many bytes the gate writes for a proposal, and what compressing them costs it and the broker."""

from collections.abc import Iterator

from bench.rig import Row, model
from bench.side_by_side import Run, compare, cpu_in_words, label, run
from bench.workloads import Workload, names


def _size(run: Run) -> str:
    return f"{run.bytes_out / run.bytes_in:.1f} times their size ({run.bytes_out:,.0f} bytes for {run.bytes_in:,.0f})"


def measure(broker: str) -> Iterator[Row]:
    refunds = Workload("refunds", True), Workload("refunds", False)
    with model() as (url, _):
        for workload in [*refunds, *(Workload(name, True) for name in names()[1:])]:
            ours, raw = compare(broker, url, workload, "uncompressed")
            figure = f"{_size(ours)}; uncompressed {raw.bytes_out:,.0f}; {cpu_in_words(ours, raw)}"
            yield Row(f"written: {label(workload)}", figure, "5 times", ours.bytes_out <= 5 * ours.bytes_in)
        for workload in refunds:
            ours = run(broker, url, workload, "ours", 100)
            yield Row(f"written: {label(workload, 100)}", _size(ours), "5 times", ours.bytes_out <= 5 * ours.bytes_in)
