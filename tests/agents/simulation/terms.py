"""The simulated policy, and the answers and plans that meet it, each with what it amounts to."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tests.support.core import MINUTE, SECOND, answer, policy

WINDOW, MAX_AGE, EXPIRY, TIMEOUT = 10 * MINUTE, 5 * MINUTE, 20 * MINUTE, 10 * SECOND
BACKLOG, PARTITIONS, BUDGET_WINDOW = 2, 2, 2 * MINUTE
CANDIDATES = ["the lamp", "the desk"]


class Vote(NamedTuple):
    kind: str
    confidence: float = 1
    has_candidates: bool = False


ANSWERS = {
    answer(): Vote("yes", 0.95),
    answer("reject", 0.9, "wrong"): Vote("no"),
    answer("approve", 0.7): Vote("yes", 0.7),
    answer("approve", 0.5, candidates=CANDIDATES, question="Which?"): Vote("yes", 0.5, True),
    answer("approve", 0.6, candidates=["the lamp", "the lamp"]): Vote("yes", 0.6),
    answer("approve", 0.3, candidates=CANDIDATES): Vote("yes", 0.3, True),
    "Fine.": Vote("junk"),
}

_LOOK = {"id": "a", "action": "look", "provides": ["order"]}
_PAY = {"id": "b", "action": "pay", "depends_on": ["a"], "requires": ["order"], "verify": "Ask.", "rollback": "Void."}
PLANS = {
    "sound": {"steps": [_LOOK, _PAY]},
    "unsafe_sequencing": {"steps": [_LOOK | {"depends_on": ["b"]}, _PAY]},
    "unverified_dependencies": {"steps": [_LOOK, _PAY | {"requires": ["consent"]}]},
    "weak_rollback": {"steps": [_LOOK, _PAY | {"rollback": " "}]},
    "untraced": {"steps": [_LOOK, _PAY], "requirements": ["receipt"]},
}
"""Facts, under the one finding that they must earn."""


@dataclass(frozen=True)
class Terms:
    largest: int
    cap: int
    votes: int
    approvers: int
    revise: bool
    bands: bool
    handbook: int
    budget: int

    @cached_property
    def rulebook(self):
        queue = {"sla": "1m", "expires_after": "20m", "approvers": self.approvers}
        return policy(
            {
                "max_age": "5m",
                "queues": {"general": queue | {"on_breach": "finance"}, "finance": queue},
                "sources": {"handbook": {"current": self.handbook}},
                "budget": {"max_cost": self.budget, "window": "2m"},
            },
            criticality="medium",
            arguments={"properties": {"amount": {"type": "number"}}},
            rules=[
                {"id": "large", "when": f"args.amount > {self.largest}"},
                {"id": "never", "when": "args.amount == 666", "override": "never"},
            ],
            limits=[
                {"id": "cap", "window": "10m", "sum": "args.amount", "max_sum": self.cap},
            ],
            plan={"steps": "facts.steps", "risky": "step.action == 'pay'"},
            bands={"flag_below": 0.9, "clarify_below": 0.7, "escalate_below": 0.5} if self.bands else None,
            votes=self.votes,
            fast_track=self.votes == 1,
            revise={"max_rounds": 2} if self.revise else None,
        )

    def grade(self, confidence):
        if not self.bands:
            return "execute" if confidence >= 0.65 else "escalate"
        floors = {"execute": 0.9, "flag": 0.7, "clarify": 0.5, "escalate": 0}
        return next(band for band, floor in floors.items() if confidence >= floor)
