"""Counts what a worker does, for Prometheus.

Counting is on the path of every verdict, so it is plain dictionaries on the event loop's thread, with none of the
client library's locks. Gauges are read from the service when it is scraped.
"""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family

from secondpass.agents.engine.events import Step
from secondpass.agents.rules.families import Families
from secondpass.agents.store.disk import StoreFailed
from secondpass.ops.monitoring.catalogue import Metric
from secondpass.ops.monitoring.stopwatch import Stopwatch
from secondpass.schemas.base import Millis, clip
from secondpass.schemas.policy import Policy
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.questions import LookupAnswer
from secondpass.schemas.resolution import Alarm
from secondpass.schemas.review import Opinion, Review
from secondpass.schemas.verdict import Result
from secondpass.streams.observer import Observer, WhenDurable
from secondpass.streams.service import Service

OTHER = "(other)"
"""Stands for an action, a check or a queue that the policy does not list, and for agents beyond the first few."""
MOST_AGENTS = 50
_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 30, 60, 300)
Labels = tuple[str, ...]
_Kind = tuple[tuple[Any, ...], frozenset[tuple[Any, ...]]]
_described, _check = attrgetter("action", "outcome", "reason", "queue", "agent"), attrgetter("kind", "id", "code")


class _Histogram:
    def __init__(self) -> None:
        self.counts, self.sum = [0] * (len(_BOUNDS) + 1), 0.0

    def add(self, seconds: float, times: int = 1) -> None:
        self.counts[bisect_left(_BOUNDS, seconds)] += times
        self.sum += seconds * times


def _says_more(step: Step) -> bool:
    """Whether it may count in other ways than as a proposal's first verdict."""
    if step.error or step.notice or not (step.event and type(step.event.message) in (Proposal, Opinion)):
        return True
    return (verdict := step.verdict) is not None and (verdict.repeat or verdict.flagged or verdict.revision > 1)


class Metrics(Observer):
    keeps_steps = False

    def __init__(self, policy: Policy, role: str, *, supervisor: bool = False) -> None:
        self._role, self._decides, self._stopwatch = role, role != "critic" and not supervisor, Stopwatch()
        self._agents: dict[str | None, str] = {None: ""}
        self._values: dict[Metric, dict[Labels, float]] = {metric: defaultdict(float) for metric in Metric}
        self._times: dict[Metric, dict[Labels, _Histogram]] = {metric: defaultdict(_Histogram) for metric in Metric}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.policy_changed(policy)
        if self._decides:
            # Prometheus sees no increase in a series that is born at 1, and for these the first is what matters.
            self.count(Metric.DROPS, by=0)
            self.count(Metric.CORE_ERRORS, by=0)
            for status in ("succeeded", "failed", "unknown"):
                self.count(Metric.RESULTS, status, by=0)
            self.count(Metric.ENDINGS, "expired", "expired", by=0)

    def count(self, metric: Metric, *labels: str, by: float = 1) -> None:
        self._values[metric][labels] += by

    def committed(self, partition: int, steps: Sequence[Step], seconds: float) -> None:
        self._times[Metric.COMMIT_SECONDS][()].add(seconds)

    def decided(self, partition: int, steps: Sequence[Step]) -> list[WhenDurable]:
        # A batch has few kinds of verdict, and few moments at which its proposals were written.
        firsts = list(self._stopwatch.first_verdicts(partition, steps))
        kinds = Counter([(_described(first), frozenset(map(_check, first.findings))) for first, _ in firsts])
        beginnings = Counter([began for _, began in firsts if began is not None])
        return [partial(self._count_batch, kinds, beginnings, list(filter(_says_more, steps)))]

    def _count_batch(self, kinds: Counter[_Kind], beginnings: Counter[Millis], steps: Sequence[Step]) -> None:
        now, actions = time.time() * 1000, self._actions
        for kind, count in kinds.items():
            self._count_verdicts(kind, count)
        for began, count in beginnings.items():
            self._times[Metric.VERDICT_SECONDS][()].add(max(0.0, now - began) / 1000, count)
        for step in steps:
            if step.notice is not None and isinstance(step.notice, Alarm):
                self.count(Metric.ALARMS, step.notice.event, self._queue(step.notice.queue))
            if step.error:
                self.count(Metric.CORE_ERRORS)
            if step.event and type(answer := step.event.message) is LookupAnswer:
                self.count(Metric.LOOKUPS, answer.service, answer.status)
                self._times[Metric.LOOKUP_SECONDS][answer.service,].add((answer.latency_ms or 0) / 1000)
            if (verdict := step.verdict) is None:
                continue
            if step.event and type(step.event.message) is Result:
                self.count(Metric.RESULTS, step.event.message.status)
            elif verdict.repeat:
                self.count(Metric.REPEATS)
            else:
                if verdict.revision > 1 and verdict.final:
                    self.count(Metric.ENDINGS, verdict.outcome, verdict.reason)
                if verdict.flagged:
                    self.count(Metric.FLAGGED, actions.get(verdict.action or "", OTHER), by=verdict.doubted)
                    self.count(Metric.SAMPLED, actions.get(verdict.action or "", OTHER), by=verdict.sampled)

    def _count_verdicts(self, kind: _Kind, count: int) -> None:
        (name, outcome, reason, queue, agent), checks = kind
        action = self._actions.get(name or "", OTHER)
        if agent not in self._agents and len(self._agents) <= MOST_AGENTS:
            self._agents[agent] = clip(agent or "", 64)
        self.count(Metric.VERDICTS, action, outcome, reason, by=count)
        self.count(Metric.AGENT_VERDICTS, self._agents.get(agent, OTHER), outcome, by=count)
        if queue is not None:
            self.count(Metric.ESCALATIONS, self._queue(queue), by=count)
        listed = self._checks.get(action, ())
        for labels in {(of, id if (of, id) in listed else code or OTHER) for of, id, code in checks}:
            self.count(Metric.FINDINGS, action, *labels, by=count)

    def took_over(self, partition: int, seconds: float) -> None:
        self._stopwatch.forget(partition)
        self._times[Metric.TAKEOVER_SECONDS][()].add(seconds)

    def policy_changed(self, policy: Policy) -> None:
        self._policy, self._actions = policy, Families({name: name for name in policy.actions})
        self._checks = {
            name: {("rule", rule.id) for rule in action.rules}
            | {("limit", limit.id) for limit in (*action.limits, *policy.limits)}
            | {("pattern", pattern.id) for pattern in action.patterns}
            for name, action in policy.actions.items()
        }
        for queue in policy.queues if self._decides else ():
            self.count(Metric.ALARMS, "sla_breach", queue, by=0)
            self.count(Metric.ALARMS, "input_lost", queue, by=0)

    def dropped(self, partition: int, error: BaseException) -> None:
        self.count(Metric.DROPS)

    def reviewed(self, review: Review, opinion: Opinion) -> None:
        model = "fallback" if opinion.fallback else opinion.tier
        self.count(Metric.OPINIONS, model, "deferred" if opinion.deferred else opinion.status)
        self.count(Metric.COST, model, by=opinion.cost or 0)
        self.count(Metric.TOKENS, model, "input", by=opinion.input_tokens or 0)
        self.count(Metric.TOKENS, model, "cached", by=opinion.cached_tokens or 0)
        self.count(Metric.TOKENS, model, "output", by=opinion.output_tokens or 0)
        if opinion.latency_ms is not None:
            self._times[Metric.CRITIC_SECONDS][model,].add(opinion.latency_ms / 1000)

    def render(self, service: Service, workers: Mapping[int, list[Family]] | None = None) -> bytes:
        """Prometheus's text format. What supervised workers have read joins our own, under the label `worker`."""
        families = {family.name: family for family in self.read(service)}
        for number, theirs in (workers or {}).items():
            for family in theirs:
                labelled = [each._replace(labels=each.labels | {"worker": str(number)}) for each in family.samples]
                families[family.name].samples += labelled
        return generate_latest(SimpleNamespace(collect=families.values))

    def read(self, service: Service) -> list[Family]:
        """Must be called on the event loop."""
        for metric in Metric:
            if metric.kind == "gauge":
                self._values[metric].clear()
        self.count(Metric.READY, self._role, by=service.ready)
        if service.critic and service.model:
            self.count(Metric.IN_FLIGHT, by=service.critic.in_flight)
            for model, state in service.model.breakers.items():
                self.count(Metric.BREAKER_OPEN, "standard" if model == "critic" else model, by=state == "open")
        if service.gate:
            self._gauge_gate(service)
        return list(self._registry.collect())

    def _gauge_gate(self, service: Service) -> None:
        assert service.gate is not None
        partitions = service.gate.statistics()
        self.count(Metric.POLICY, self._policy.name, self._policy.digest)
        self.count(Metric.PARTITIONS, by=service.gate.partitions)
        self.count(Metric.ANSWERING, by=len(partitions))
        self.count(Metric.PAUSES, by=max((each.pauses for each in partitions), default=0))
        self.count(Metric.UNDECIDED, "reviewing", by=sum(each.reviewing for each in partitions))
        self.count(Metric.UNDECIDED, "waiting", by=sum(each.waiting for each in partitions))
        for queue in self._policy.queues:
            self.count(Metric.OPEN_CASES, queue, by=0)
            self.count(Metric.OVERDUE_CASES, queue, by=0)
            self.count(Metric.OLDEST_CASE, queue, by=0)
        unfinished: dict[str, list[Millis]] = {"uncollected": [], "unreported": []}
        for each in partitions:
            for (name, breached), times in each.escalations().items():
                self.count(Metric.OPEN_CASES, self._queue(name), by=len(times))
                self.count(Metric.OVERDUE_CASES, self._queue(name), by=len(times) * breached)
                self._raise_to(Metric.OLDEST_CASE, (self._queue(name),), time.time() - min(times) / 1000)
            with suppress(StoreFailed):  # The partition's own loop deals with it.
                for owner, limit, used in each.shared_limits():
                    self._raise_to(Metric.LIMIT_USED, (owner, limit), used)
                for action in each.unfinished():
                    state = "uncollected" if action.collected_at is None else "unreported"
                    unfinished[state].append(action.collected_at or action.approved_at)
        for state, since in unfinished.items():
            self.count(Metric.UNFINISHED, state, by=len(since))
            self.count(Metric.UNFINISHED_SECONDS, state, by=max(0, time.time() - min(since) / 1000) if since else 0)

    def _raise_to(self, metric: Metric, labels: Labels, value: float) -> None:
        self._values[metric][labels] = max(self._values[metric][labels], value)

    def collect(self) -> Iterator[Family]:
        for metric in Metric:
            if metric.kind == "histogram":
                histograms = HistogramMetricFamily(metric.series, metric.meaning, labels=metric.labels)
                for labels, times in self._times[metric].items():
                    bounds = [*(str(float(bound)) for bound in _BOUNDS), "+Inf"]
                    histograms.add_metric(labels, list(zip(bounds, accumulate(times.counts), strict=True)), times.sum)
                yield histograms
            else:
                make = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
                family = make(metric.series, metric.meaning, labels=metric.labels)
                for labels, value in self._values[metric].items():
                    family.add_metric([str(label) for label in labels], value)
                yield family

    def _queue(self, name: str | None) -> str:
        return name if name is not None and name in self._policy.queues else OTHER
