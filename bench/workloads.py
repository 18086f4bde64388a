"""The policies and proposals that every contender gets."""

import os
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from pathlib import Path

from secondpass.agents.rules.checks import inspect
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.proposal import Proposal
from tests.support.data import ROOT, contract, tau_proposals


def names() -> tuple[str, ...]:
    """The retail proposals are tau-bench's, which are there only with `--data`."""
    return ("refunds", "retail") if os.environ.get("SECONDPASS_TEST_DATA") else ("refunds",)


def refund(number: int, amount: float, subject: str | None = None) -> dict:
    subject = subject or f"customer-{number}"
    return {
        "id": f"r-{number}",
        "subject": subject,
        "agent": "support-bot",
        "action": "refund",
        "arguments": {"order_id": f"A-{number}", "amount": amount, "reason": "The strap broke."},
        "facts": {"order": {"customer_id": subject, "status": "delivered", "total": 980}},
        "conversation": [{"role": "user", "content": "The 98 dollar strap broke, please refund it."}],
    }


@dataclass(frozen=True)
class Workload:
    name: str
    stopped: bool
    """Whether rules stop every proposal, or none."""

    @property
    def policy(self) -> Path:
        return contract("refunds.yaml") if self.name == "refunds" else ROOT / "examples/retail/policy.yaml"

    @property
    def reason(self) -> set[str]:
        return {"rule", "rule_error", "invalid_arguments"} if self.stopped else {"approved"}

    def proposals(self, count: int, start: int = 0) -> list[dict]:
        numbers = range(start, start + count)
        if self.name == "refunds":
            return [refund(number, 1200 if self.stopped else 98) for number in numbers]
        rows = islice(cycle(_retail(self.policy, self.stopped)), count)
        return [row | {"id": f"r-{n}", "subject": f"customer-{n}"} for n, row in zip(numbers, rows, strict=True)]


@cache
def _retail(policy: Path, stopped: bool) -> list[dict]:
    rulebook = Rulebook.load(policy)
    return [
        row for row in tau_proposals() if bool(inspect(rulebook, Proposal(**row), 0, history=[]).findings) == stopped
    ]
