"""Sends lines to `.proposed` as they are, readable or not, and finds the verdict that answers each."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from secondpass.agents.engine.events import read_record
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.lines import Line
from secondpass.schemas import wire
from secondpass.schemas.audit import Origin
from secondpass.schemas.proposal import Proposal, Withdrawal
from secondpass.schemas.verdict import Verdict
from secondpass.streams.kafka.cluster import MAX_MESSAGE_BYTES, Cluster, running
from secondpass.streams.kafka.reading import Reader, read
from secondpass.streams.kafka.topics import partition_of

MAX_LINE_BYTES = MAX_MESSAGE_BYTES - 4096
_IN_FLIGHT = 500
_UNSENT = Origin(topic="line", partition=0, offset=0)


class Sent:
    """One record on its way."""

    def __init__(self, data: bytes) -> None:
        [event] = read_record("proposed", data, _UNSENT)
        self.subject: str | None = getattr(event.message, "subject", None)
        self.id: str | None = getattr(event.message, "id", None)
        self.content = event.message.content if isinstance(event.message, Proposal) else None
        self.caller: str | None = getattr(event.message, "caller", None)
        self.withdrawal = isinstance(event.message, Withdrawal)
        self.origin: asyncio.Future[Origin] = asyncio.get_running_loop().create_future()
        self.verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()

    def is_answered_by(self, verdict: Verdict) -> bool:
        """For a verdict on this identity. One on other content under the same id is another proposal's."""
        if self.caller and verdict.caller == self.caller:  # A caller's repeat may come with other evidence.
            return True
        return verdict.final if self.withdrawal else bool(self.content) and verdict.content in (self.content, None)


class Proposer:
    def __init__(self, producer: AIOKafkaProducer, topic: str, partitions: int, *, wait: bool) -> None:
        self._producer, self._topic, self._partitions, self.waits = producer, topic, partitions, wait
        self._waiting: dict[tuple[str | None, str | None], list[Sent]] = {}
        self._by_position: dict[str, Sent] = {}
        self._early: dict[str, Verdict] = {}
        """Verdicts on a position, which can arrive before the broker has told us that it is ours."""

    async def send(self, data: bytes) -> Sent:
        """Returns once the record is queued. A refusal is raised by awaiting `origin`."""
        sent = Sent(data)
        if self.waits:
            self._waiting.setdefault((sent.subject, sent.id), []).append(sent)
        key = sent.subject and sent.subject.encode()
        partition = partition_of(sent.subject, self._partitions) if sent.subject else 0
        acknowledged = await self._producer.send(self._topic, data, key, partition)
        acknowledged.add_done_callback(lambda result: self._on_stored(sent, result))
        return sent

    def _on_stored(self, sent: Sent, result: asyncio.Future[Any]) -> None:
        if sent.origin.done() or result.cancelled():
            return
        if error := result.exception():
            sent.origin.set_exception(error)
            return
        origin = Origin(topic=self._topic, partition=result.result().partition, offset=result.result().offset)
        sent.origin.set_result(origin)
        if self.waits and not sent.verdict.done():
            self._by_position[origin.position] = sent
            if verdict := self._early.pop(origin.position, None):
                self._answer(sent, verdict)

    async def listen(self, feedback: Reader) -> None:
        async for records in feedback.follow():
            for record in records:
                with suppress(ValueError):  # Not a verdict, so not an answer.
                    self._on_verdict(Verdict.model_validate(wire.loads(record.value or b"")))

    def _on_verdict(self, verdict: Verdict) -> None:
        if sent := self._by_position.get(verdict.id):
            self._answer(sent, verdict)
        elif verdict.id.startswith(f"@{self._topic}:"):
            self._early[verdict.id] = verdict
        for sent in list(self._waiting.get((verdict.subject, verdict.id), ())):
            if sent.is_answered_by(verdict):
                self._answer(sent, verdict)
                # The gate answers identical proposals under review once. Only the first of them may act on it.
                verdict = verdict.model_copy(update={"repeat": True})

    def _answer(self, sent: Sent, verdict: Verdict) -> None:
        others = [other for other in self._waiting.pop((sent.subject, sent.id), ()) if other is not sent]
        if others:
            self._waiting[sent.subject, sent.id] = others
        if sent.origin.done() and not sent.origin.cancelled() and not sent.origin.exception():
            self._by_position.pop(sent.origin.result().position, None)
        if not sent.verdict.done():
            sent.verdict.set_result(verdict)


@asynccontextmanager
async def proposer(cluster: Cluster, *, wait: bool) -> AsyncIterator[Proposer]:
    partitions = await cluster.partitions()
    try:
        async with AsyncExitStack() as stack:
            # With idempotence, one refused record makes Kafka refuse all that follow. The gate knows a repeat anyway.
            producer = await stack.enter_async_context(running(cluster.producer(enable_idempotence=False)))
            result = Proposer(producer, cluster.topics["proposed"], partitions, wait=wait)
            if wait:  # Listening starts first, so that no verdict can be missed.
                feedback = await stack.enter_async_context(read(cluster, "feedback", from_end=True))
                tasks = await stack.enter_async_context(asyncio.TaskGroup())
                stack.callback(tasks.create_task(result.listen(feedback)).cancel)
            yield result
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def send_lines(
    sender: Proposer, lines: AsyncIterator[Line], timeout: float, report: Callable[[Line, Sent | str], None]
) -> None:
    """Reports, in order, each line that is stored (and answered, if the sender waits), or why it was not sent."""
    queue: asyncio.Queue[tuple[Line, Sent | str] | None] = asyncio.Queue(_IN_FLIGHT)

    async def send() -> None:
        async for line in lines:
            sent: Sent | str = f"it has {line.size:,} bytes, more than Kafka would take"
            if line.size == len(line.data):
                sent = await sender.send(line.data)
            await queue.put((line._replace(data=b""), sent))
        await queue.put(None)

    async def settle(line: Line, sent: Sent) -> Sent | str:
        missing = "Kafka has not acknowledged"
        try:
            async with asyncio.timeout(timeout):
                await sent.origin
                missing = "no running gate has answered"
                if sender.waits:
                    await sent.verdict
        except (TimeoutError, KafkaError) as error:
            if isinstance(error, KafkaError) and not error.retriable:
                return f"Kafka refused it ({type(error).__name__})"
            raise Failure(
                f"{missing} line {line.number} within {timeout:g}s, so what becomes of it and of later lines is "
                "unknown. It is safe to send the same lines again: the gate acts on each id once."
            ) from None
        return sent

    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(send())
            while item := await queue.get():
                line, sent = item
                report(line, sent if isinstance(sent, str) else await settle(line, sent))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
