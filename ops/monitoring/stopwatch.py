"""When each proposal was written, kept until its verdict."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from secondpass.agents.engine.events import Step
from secondpass.schemas.base import Millis
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.verdict import Verdict


class Stopwatch:
    def __init__(self) -> None:
        self._began: dict[int, dict[tuple[str | None, str | None], Millis]] = defaultdict(dict)

    def forget(self, partition: int) -> None:
        """At a take-over, since another worker may have decided them meanwhile."""
        self._began.pop(partition, None)

    def first_verdicts(self, partition: int, steps: Sequence[Step]) -> Iterator[tuple[Verdict, Millis | None]]:
        """Each with its proposal's timestamp, or None where an earlier owner read the proposal."""
        waiting = self._began[partition]
        for step in steps:
            event, verdict, began = step.event, step.verdict, None
            if event is not None and event.origin is not None and type(event.message) is Proposal:
                began = min(event.origin.timestamp or step.at, step.at)
            if verdict is None:
                if began is not None:
                    waiting.setdefault((step.subject, step.id), began)
            elif not verdict.repeat:
                began = waiting.pop((step.subject, step.id), began)
                if verdict.revision == 1 and verdict.result is None:
                    yield verdict, began
