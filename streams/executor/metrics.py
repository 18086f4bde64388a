"""An executor's own metrics. It runs in the user's process, so they stay out of the default registry."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server

_BOUNDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)


class ExecutorMetrics:
    """`action` is always the name of a handler, so it is bounded."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ours = "secondpass_executor"
        self.attempts = Counter(
            "attempts", "Calls that returned, refused or raised.", ["action", "ending"], ours, registry=registry
        )
        self.handler_seconds = Histogram(
            "handler_seconds", "The length of a call.", ["action"], ours, registry=registry, buckets=_BOUNDS
        )
        self.delay_seconds = Histogram(
            "delay_seconds", "From the verdict to the first call.", [], ours, registry=registry, buckets=_BOUNDS
        )
        self.backlog = Gauge("backlog", "Actions that it has read and not finished.", [], ours, registry=registry)
        self.parked = Gauge("parked", "Actions that are parked, or wait behind one.", [], ours, registry=registry)
        self.partitions = Gauge("partitions", "The partitions that it works on.", [], ours, registry=registry)

    @contextmanager
    def served(self, address: tuple[str, int] | None) -> Iterator[None]:
        if address is None:
            yield
            return
        server, _ = start_http_server(address[1], address[0], self.registry)
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()
