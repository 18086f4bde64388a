"""Where people's decisions reach the gate: writes them to `.resolutions` and waits for the receipts on `.events`."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Self

from aiokafka.errors import TopicAuthorizationFailedError
from pydantic import ValidationError

from secondpass.schemas import wire
from secondpass.schemas.resolution import Brake, Erasure, Receipt, Resolution
from secondpass.streams.kafka.cluster import Cluster, NoGate
from secondpass.streams.kafka.producer import Producer
from secondpass.streams.kafka.reading import Reader, read
from secondpass.streams.kafka.topics import partition_of
from secondpass.streams.views.trail_ends import read_gate_metas

_AT_ONCE = 200


class Unanswered(TimeoutError):
    """No receipt came in time. That is not a refusal: the request may have taken effect, or may yet."""


class ReviewerClient:
    """`async with ReviewerClient(cluster) as client`. Calls may overlap; one consumer serves them all.

    A receipt is committed with whatever it changed, so one that says `applied` is final.
    """

    def __init__(self, cluster: Cluster, timeout: float = 30) -> None:
        self._cluster, self._timeout = cluster, timeout
        self._waiters: dict[tuple[str, bytes | int], list[asyncio.Future[Receipt]]] = {}
        """By request, and the subject of a resolution or the partition that is to answer a brake."""

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            reader = await stack.enter_async_context(read(self._cluster, "events", from_end=True))
            # Only the first partitions are written to, and pass on what is their children's. So what one person sends
            # arrives in order, whether through a client from before a split or one from after it.
            self._first = len(reader.ends)
            with suppress(NoGate, TopicAuthorizationFailedError):
                for meta in (await read_gate_metas(self._cluster)).values():
                    self._first = meta.first_partitions or self._first
            self._producer = await stack.enter_async_context(Producer(self._cluster))
            stack.callback(asyncio.create_task(self._listen(reader)).cancel)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def resolve(self, resolution: Resolution) -> Receipt:
        """Raises `Unanswered`. The same resolution may then be sent again: it has its effect only once."""
        return await self._ask(resolution, partition_of(resolution.subject, self._first), resolution.subject)

    async def resolve_all(self, resolutions: Sequence[Resolution]) -> AsyncIterator[Receipt]:
        """Their receipts, in order. After an `Unanswered` nothing more is sent."""
        for start in range(0, len(resolutions), _AT_ONCE):
            some = resolutions[start : start + _AT_ONCE]
            for answer in await asyncio.gather(*map(self.resolve, some), return_exceptions=True):
                if isinstance(answer, BaseException):
                    raise answer
                yield answer

    async def brake(self, order: Brake | Erasure) -> list[Receipt]:
        """One receipt for each partition. Raises `Unanswered` unless all of them have answered."""
        name = order.brake if isinstance(order, Brake) else "erasure"
        asked = (self._ask(order, partition, name) for partition in range(await self._cluster.partitions("events")))
        answers = await asyncio.gather(*asked, return_exceptions=True)
        for answer in answers:
            if isinstance(answer, BaseException) and not isinstance(answer, Unanswered):
                raise answer
        receipts = [answer for answer in answers if isinstance(answer, Receipt)]
        if len(receipts) < len(answers):
            raise Unanswered(
                f"Only {len(receipts)} of {len(answers)} partitions confirmed the {name} within "
                f"{self._timeout:g} s; on the others its effect is unknown. Check that the gate runs, and repeat it."
            )
        return receipts

    async def _ask(self, request: Resolution | Brake | Erasure, partition: int, key: str) -> Receipt:
        waiter: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        awaited = request.request_id, key.encode() if isinstance(request, Resolution) else partition
        waiters = self._waiters.setdefault(awaited, [])
        waiters.append(waiter)
        try:
            async with asyncio.timeout(self._timeout):
                if partition < self._first:
                    await self._producer.send("resolutions", wire.dumps(request), key.encode(), partition)
                elif isinstance(request, Brake) and request.brake == "pause":
                    # Its parent may be down. Under its own id, so that the copy which comes in order still counts.
                    early = request.model_copy(update={"request_id": wire.digest(request)})
                    await self._producer.send("resolutions", wire.dumps(early), key.encode(), partition)
                return await waiter
        except TimeoutError:
            raise Unanswered(
                f"The gate did not answer within {self._timeout:g} s, so the outcome is unknown: this may have taken "
                "effect, or may when the gate is back. Trying again is safe, since a case ends only once."
            ) from None
        finally:
            waiters.remove(waiter)
            if not waiters:
                del self._waiters[awaited]

    async def _listen(self, reader: Reader) -> None:
        async for records in reader.follow(retry=True):
            for record in records if self._waiters else ():
                with suppress(ValidationError):  # Alarms share the topic.
                    receipt = Receipt.model_validate_json(record.value or b"")
                    for whose in (record.key, receipt.partition):
                        for waiter in self._waiters.get((receipt.request_id, whose), ()):
                            if not waiter.done():
                                waiter.set_result(receipt)
