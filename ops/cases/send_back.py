"""Sending a group of cases back for review, as after a model outage, and learning what became of them."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from secondpass.agents.critic.breaker import PROBE_EVERY
from secondpass.agents.engine.resolutions import is_unjudged
from secondpass.schemas.resolution import Receipt, Resolution, request_id
from secondpass.schemas.verdict import REVIEWABLE_AGAIN
from secondpass.streams.client.reviewer import ReviewerClient
from secondpass.streams.views.case_index import Selection
from secondpass.streams.views.cases import Cases

_WORDS = {
    "execute": "executed",
    "escalate": "judged, and waiting for a person",
    "unjudged": "still not judged",
    "reviewing": "still under review",
    "revise": "returned to the agent to revise",
    "clarify": "returned to the agent to clarify",
    "reject": "rejected",
    "expired": "expired",
}


@dataclass
class SentBack:
    outcomes: Counter[str] = field(default_factory=Counter)
    """Of those that were sent: a verdict's outcome, `unjudged`, or `reviewing` where there is none yet."""
    refused: Counter[str] = field(default_factory=Counter)
    causes: dict[str, Counter[str]] = field(default_factory=lambda: {"unjudged": Counter(), "refused": Counter()})

    @property
    def sent(self) -> int:
        return self.outcomes.total()

    def lines(self) -> list[str]:
        """What became of them, in words."""
        counts = [(kind, self.outcomes[kind], words) for kind, words in _WORDS.items()]
        return [
            " ".join([f"{count:,} {words}.", *(cause for cause, _ in self.causes.get(kind, Counter()).most_common(2))])
            for kind, count, words in [*counts, ("refused", self.refused.total(), "not sent")]
            if count
        ]


def back_for_review(cases: Cases, selection: Selection, **who: Any) -> Iterator[Resolution]:
    """A resolution for each selected case that nobody has judged, most urgent first."""
    reasons = [reason for reason in REVIEWABLE_AGAIN if selection.reasons is None or reason in selection.reasons]
    for _, case, verdict, _ in cases.select(replace(selection, reasons=reasons)):
        if is_unjudged(case, verdict):
            digest = case.digest if selection.id else None  # See `Resolution.replaces_earlier`.
            yield Resolution(
                request_id=request_id(), decision="review", subject=case.subject, id=case.id, digest=digest, **who
            )


async def send_back(
    cases: Cases,
    client: ReviewerClient,
    group: Sequence[Resolution],
    patience: float,
    on_receipt: Callable[[Receipt], None] = lambda _: None,
) -> SentBack:
    """`cases` must be live. Waits up to `patience` seconds each time that it waits for verdicts."""
    report, sent = SentBack(), list[Resolution]()
    revisions = {one.request_id: found.verdict.revision for one in group if (found := cases.get(one.subject, one.id))}

    def outcome(one: Resolution) -> tuple[str, str]:
        if (found := cases.get(one.subject, one.id)) and found.verdict.revision > revisions.get(one.request_id, 0):
            unjudged = found.verdict.reason in REVIEWABLE_AGAIN
            return ("unjudged", found.verdict.reason.meaning) if unjudged else ("escalate", "")
        left = cases.departure(one.subject, one.id)
        return (left.ended.outcome if left and left.ended else "reviewing"), ""

    async def send(some: Sequence[Resolution]) -> None:
        by_request, waiting = {one.request_id: one for one in some}, deque[Resolution]()
        async for receipt in client.resolve_all(some):
            on_receipt(receipt)
            if receipt.refusal:
                report.refused[receipt.refusal] += 1
                report.causes["refused"][receipt.detail] += 1
            else:
                waiting.append(by_request[receipt.request_id])
        sent.extend(waiting)

        def all_have_verdicts() -> bool:
            while waiting and outcome(waiting[0])[0] != "reviewing":
                waiting.popleft()
            return not waiting

        await cases.until(all_have_verdicts, patience)

    # After an outage the critic's circuit breaker lets only a probe through, so one case goes ahead to close it.
    await send(group[:1])
    ahead = 2 if len(group) > 1 and outcome(group[0])[0] == "unjudged" else 1
    if ahead == 2:  # Another review may have taken that second's probe.
        await asyncio.sleep(PROBE_EVERY)
        await send(group[1:2])
    await send(group[ahead:])
    for kind, cause in map(outcome, sent):
        report.outcomes[kind] += 1
        if cause:
            report.causes[kind][cause] += 1
    return report
