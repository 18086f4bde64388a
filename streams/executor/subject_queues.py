"""Carries out each subject's actions one at a time and in order, and different subjects side by side."""

import asyncio
import logging
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

from secondpass.schemas import wire
from secondpass.schemas.parked import Parking
from secondpass.schemas.verdict import Result
from secondpass.streams.client.asynchronous import result_of
from secondpass.streams.executor.approved import NotApproved, read_approved
from secondpass.streams.executor.attempts import Attempts, Interrupted
from secondpass.streams.executor.parked_actions import ParkedActions, write_note
from secondpass.streams.executor.progress import Progress
from secondpass.streams.kafka.producer import Producer

log = logging.getLogger(__name__)

_TOO_LARGE = "It is too large to keep, and cannot be retried. Its record is on .execute, partition {}, offset {}."


class SubjectQueues:
    """A record counts as finished only once its result, or its note on `.parked`, is stored in Kafka."""

    def __init__(
        self,
        prefix: str,
        producer: Producer,
        attempts: Attempts,
        parked: ParkedActions,
        progress: Mapping[int, Progress],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._prefix, self._producer, self._attempts = prefix, producer, attempts
        self._parked, self._progress, self._tasks = parked, progress, tasks
        self._queues: dict[str, deque[Parking]] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._stopping = asyncio.Event()

    def add(self, action: Parking) -> None:
        """One whose event is `parked` is parked without an attempt."""
        self._queues.setdefault(action.subject, deque()).append(action)
        self.wake(action.subject)

    def wake(self, subject: str) -> None:
        if subject not in self._running and not self._stopping.is_set():
            self._running[subject] = self._tasks.create_task(self._run(subject))

    async def stop(self, grace: float) -> None:
        """Starts nothing more, and gives the attempts under way some time to finish."""
        self._stopping.set()
        if self._running:
            await asyncio.wait(self._running.values(), timeout=grace)

    async def _run(self, subject: str) -> None:
        with suppress(Interrupted):
            while not self._stopping.is_set():
                if due := self._parked.due(subject):
                    await self._release(due)
                elif queue := self._queues.get(subject):
                    action = queue.popleft()
                    await self._admit(action)
                    self._progress[action.partition].unfinished.discard(action.offset)
                else:
                    break
        self._queues.pop(subject, None)
        del self._running[subject]

    async def _release(self, action: Parking) -> None:
        if action.event == "skip":
            return await self._note(action, "cleared")
        if not action.tried:  # Noted first, since the committed offsets say nothing of parked actions.
            await self._note(action, "behind", detail="It is being tried.", tried=True, quietly=True)
        return await self._carry_out(action)

    async def _admit(self, action: Parking) -> None:
        inherited = action.offset < self._progress[action.partition].inherited_before
        if self._parked.has_passed(action):
            if result := self._parked.result(action):  # The last process may have died before it could report.
                await self._report(action, result)
        elif action.event == "parked":
            await self._note(action, "parked", detail=action.detail, tried=True)
        elif action.subject in self._parked.held:
            await self._note(action, "behind", detail="An earlier action of this subject is parked.", tried=inherited)
        else:
            await self._carry_out(action.model_copy(update={"tried": inherited}))

    async def _carry_out(self, action: Parking) -> None:
        try:
            approved = read_approved(action.record or "", self._prefix)
        except NotApproved as error:  # No result: nothing shows that the gate knows of this action.
            return await self._note(action, "parked", detail=str(error))
        tried, progress = bool(action.tried), self._progress[action.partition]

        def on_attempt() -> None:
            nonlocal tried
            tried = True
            if action.offset in progress.unfinished:
                progress.started_before = max(progress.started_before, action.offset + 1)

        outcome = await self._attempts.carry_out(approved, self._stopping, on_attempt, tried=tried)
        result = result_of(approved.verdict, *outcome)
        if result.status == "failed":
            # Noted first: once the gate knows that nothing happened, no redelivery may run it after all.
            await self._note(action, "cleared", result=result)
        await self._report(action, result)
        if result.status == "unknown":
            await self._note(action, "parked", detail=result.detail, tried=tried)
        elif action.offset in self._parked.held.get(action.subject, ()):
            await self._note(action, "cleared")
        return None

    async def _note(self, action: Parking, event: str, *, quietly: bool = False, **fields: object) -> None:
        try:
            note = await write_note(self._producer, action, event, self._parked.keys, **fields)
        except (MessageSizeTooLargeError, RecordListTooLargeError):  # Or it would stop the executor at every start.
            fields |= {"record": None, "detail": _TOO_LARGE.format(action.partition, action.offset)}
            note = await write_note(self._producer, action, "parked", self._parked.keys, **fields)
        self._parked.apply(note)
        if event != "cleared" and not quietly:
            log.error("Parked %r of %r: %s", note.id, note.subject, note.detail)

    async def _report(self, action: Parking, result: Result) -> None:
        headers = [("traceparent", action.traceparent.encode())] if action.traceparent else ()
        value, key = wire.dumps(result), result.subject.encode()
        # In an outage the group soon takes our partitions away. The result is still true, so it is still sent.
        await asyncio.shield(self._producer.send_in_background("results", value, key, action.partition, headers))
