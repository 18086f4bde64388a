"""OpenTelemetry spans, as children of the trace that a proposal came with. Needs the extra `otel`."""

import time
from collections.abc import Sequence
from functools import partial

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from secondpass.agents.engine.events import Step
from secondpass.ops.monitoring.stopwatch import Stopwatch
from secondpass.schemas.review import Opinion, Review
from secondpass.schemas.verdict import Verdict
from secondpass.streams.observer import Observer, WhenDurable

_MILLI = 1_000_000


class Spans(Observer):
    """The agent's tracer decides what is sampled. Spans hold no arguments, facts or conversation, and no subject."""

    keeps_steps = False

    def __init__(self, url: str) -> None:
        resource = Resource({"service.name": "secondpass"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, timeout=5)))
        self._tracer, self._stopwatch = self._provider.get_tracer("secondpass"), Stopwatch()

    def close(self) -> None:
        """Blocks while it sends what is left."""
        self._provider.shutdown()

    def took_over(self, partition: int, seconds: float) -> None:
        self._stopwatch.forget(partition)

    def decided(self, partition: int, steps: Sequence[Step]) -> list[WhenDurable]:
        firsts = self._stopwatch.first_verdicts(partition, steps)
        return [partial(self._decision, each, each.traceparent, began) for each, began in firsts if each.traceparent]

    def _decision(self, verdict: Verdict, traceparent: str, began: int | None) -> None:
        span = self._start("secondpass.decide", SpanKind.CONSUMER, traceparent, began)
        for name in ("id", "action", "outcome", "reason", "queue", "policy"):
            if (value := getattr(verdict, name)) is not None:
                span.set_attribute(f"secondpass.{name}", str(value))
        span.end()

    def reviewed(self, review: Review, opinion: Opinion) -> None:
        if not review.traceparent:
            return
        began = time.time_ns() // _MILLI - (opinion.latency_ms or 0)
        span = self._start("secondpass.review", SpanKind.CLIENT, review.traceparent, began)
        attributes = {
            "secondpass.id": review.id,
            "secondpass.status": opinion.status,
            "gen_ai.response.model": opinion.model,
            "gen_ai.usage.input_tokens": opinion.input_tokens,
            "gen_ai.usage.output_tokens": opinion.output_tokens,
        }
        span.set_attributes({name: value for name, value in attributes.items() if value is not None})
        if opinion.status != "answered":
            span.set_status(StatusCode.ERROR)
        span.end()

    def _start(self, name: str, kind: SpanKind, traceparent: str, began: int | None) -> Span:
        parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent})
        return self._tracer.start_span(name, parent, kind, start_time=began * _MILLI if began else None)
