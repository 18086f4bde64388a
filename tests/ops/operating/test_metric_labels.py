"""What the metrics make of the core's steps, with no broker."""

from secondpass.agents.engine.core import Core
from secondpass.ops.monitoring.catalogue import Metric
from secondpass.ops.monitoring.metrics import MOST_AGENTS, Metrics
from tests.ops.audit.history import History, objection, refund, rulebook


class Watched(History):
    def __init__(self, book):
        self.metrics = Metrics(book.policy, "gate")
        super().__init__(book)

    def write(self, step):
        for count in self.metrics.decided(0, [step]):
            count()
        super().write(step)

    def series(self, metric):
        [family] = [family for family in self.metrics.collect() if metric.series.startswith(family.name + "_t")]
        return {tuple(sample.labels.values()): sample.value for sample in family.samples}


def test_findings_count_under_the_policys_names_and_a_family_under_its_key():
    gate = Watched(rulebook("refund:", "refund*:"))
    gate.propose(refund("large", 600) | {"action": "refund_card"})
    gate.propose(refund("typo") | {"action": "refund_cash"}, objection())
    gate.propose(refund("odd"), objection() | {"findings": [{"id": name, "claim": "Hm."} for name in ("made", "up")]})
    for n in range(4):
        gate.propose(refund(f"r{n}", subject="busy"))
    assert gate.series(Metric.FINDINGS) == {
        ("refund*", "rule", "large"): 1,
        ("refund*", "pattern", "wrong-amount"): 1,
        ("refund*", "pattern", "(other)"): 1,
        ("refund*", "limit", "burst"): 1,
    }
    assert {labels[0] for labels in gate.series(Metric.VERDICTS)} == {"refund*"}


def test_agents_cannot_make_series_without_bound():
    gate = Watched(rulebook())
    for n in [*range(MOST_AGENTS + 7), 0]:
        gate.propose(refund(f"r{len(gate.records)}", agent=f"agent-{n}"))
    series = gate.series(Metric.AGENT_VERDICTS)
    assert (len(series), series["agent-0", "execute"], series["(other)", "execute"]) == (MOST_AGENTS + 1, 2, 7)


def test_a_shared_limit_is_as_full_as_its_tighter_cap_also_after_a_take_over():
    daily = "{id: daily, scope: all, window: 1d, max_count: 10, sum: args.amount, max_sum: 400}"
    each = "{id: each, scope: all, window: 1h, per: args.amount, max_count: 4}"
    gate = History(book := rulebook("- {id: burst", f"- {daily}\n      - {each}\n      - {{id: burst"))
    for id, amount in (("a", 100), ("b", 100), ("c", 40)):
        gate.propose(refund(id, amount))
    assert sorted(gate.core.statistics.shared_limits()) == [
        ("refund", "daily", 0.6),
        ("refund", "each", 0),
        ("refund", "each", 0.25),
        ("refund", "each", 0.5),
    ]
    successor = Core({key: value for key, value in gate.core.changes() if value})
    successor.configure(book, gate.settings, gate.now)
    assert ("refund", "daily", 0.6) in successor.statistics.shared_limits()
    gate.core.sweep(gate.now + 86_400_000)
    assert {used for *_, used in gate.core.statistics.shared_limits()} == {0}
