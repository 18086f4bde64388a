"""The topics that webhooks are made from. Each is read by a group of its own, so that none holds up another."""

from collections.abc import Callable
from dataclasses import dataclass

from secondpass.ops.webhooks.message import Notification
from secondpass.ops.webhooks.settings import Webhook
from secondpass.schemas.resolution import Alarm
from secondpass.schemas.verdict import Reason, Verdict


@dataclass(frozen=True)
class Source:
    topic: str
    group: str
    read: Callable[[bytes], Notification | None]
    """Raises ValueError for a record of another kind."""
    first_look_back: float = 900
    """In seconds. A new webhook must not announce cases that were settled long ago."""
    digests: bool = True


def sources_of(hook: Webhook) -> list[Source]:
    def alarm(record: bytes) -> Notification | None:
        found = Alarm.model_validate_json(record)
        wanted = found.queue == hook.queue and found.event in (*hook.events, "input_lost")
        return Notification(found.event, found.queue, found.at, found.verdict, found.moved_to) if wanted else None

    if hook.queue is None:  # Every agent must be woken, so these are never gathered.
        return [Source("feedback", hook.name, _outcome, digests=False)]
    arrivals = Source(f"escalate.{hook.queue}", f"_arrivals.{hook.queue}", _arrival)
    return [
        Source("events", hook.queue, alarm, first_look_back=float("inf")),
        *([arrivals] * ("escalated" in hook.events)),
    ]


def _arrival(record: bytes) -> Notification | None:
    verdict = Verdict.model_validate_json(record).model_copy(update={"proposal": None})
    if verdict.reason is Reason.INPUT_LOST:  # It has an alarm.
        return None
    return Notification("escalated", verdict.queue, verdict.decided_at, verdict)


def _outcome(record: bytes) -> Notification | None:
    """Only of cases that went to a person: the agent was still there for the others."""
    if b'"revision":1,' in record and record.count(b'"revision":') == 1:  # Most are, and need not be parsed.
        return None
    verdict = Verdict.model_validate_json(record)
    said_before = verdict.repeat or verdict.caller or verdict.result  # Replies to a caller share the topic.
    ended = verdict.final and verdict.revision > 1 and not said_before
    return Notification("outcome", None, verdict.decided_at, verdict) if ended else None
