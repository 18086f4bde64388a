"""Keeps one partition answering: takes it over, and after any failure takes it over again."""

import asyncio
import logging
import random
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from aiokafka.errors import KafkaError

from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.core import Core, Incompatible
from secondpass.agents.lookups import Services
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.audit import Settings
from secondpass.schemas.state import LogMeta
from secondpass.schemas.wire import MAX_RECORD_BYTES
from secondpass.streams.admin import provision
from secondpass.streams.gate.clock import Clock
from secondpass.streams.gate.partition_loop import PartitionLoop, WorkerContext
from secondpass.streams.gate.restore import LOG_KEY, give_back_memory, restore
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.fetcher import open_fetchers
from secondpass.streams.kafka.transactions import fence

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GateOptions:
    cluster: Cluster
    rulebook: Rulebook
    settings: Settings
    """The partition and the room in the topics are filled in at each take-over."""
    session_timeout: float = 10.0
    max_reviews: int = 2048
    accept_empty_windows: bool = False
    services: Services = field(default_factory=Services)
    audit_key: bytes | None = field(default=None, repr=False)


class PartitionTask:
    def __init__(self, partition: int, options: GateOptions, context: WorkerContext, settled: asyncio.Event) -> None:
        self.partition, self._options, self._context, self._settled = partition, options, context, settled
        self.loop: PartitionLoop | None = None
        """None while the partition is not answering."""
        self.stop = asyncio.Event()

    async def run(self) -> None:
        """Raises only Incompatible, which no retry would cure."""
        delay = 0.1
        while not self.stop.is_set():
            started = time.monotonic()
            try:
                await self._take_over_and_run()
            except Incompatible:
                raise
            except Exception as error:
                # Fencing shows up under many names, and a commit that timed out may have happened. So all failures are
                # alike: what is in memory is not to be trusted, and the state topic says what is true.
                cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                if type(cause) is KafkaError and cause.__cause__:  # aiokafka's "Unexpected error" says nothing.
                    cause = cause.__cause__
                log.warning("partition %d will be taken over again: %r", self.partition, cause)
                log.debug("the failure in full", exc_info=True)
                self._context.observer.dropped(self.partition, cause)
                delay = 0.1 if time.monotonic() - started > 30 else min(delay * 2, 2.0)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.stop.wait(), delay * random.uniform(1, 1.5))
                # If it was another worker that fenced us, the group is about to say so. Do not fence it back.
                await self._settled.wait()

    async def _take_over_and_run(self) -> None:
        started, options, partition = time.monotonic(), self._options, self.partition
        cluster, policy = options.cluster, options.rulebook.policy
        async with AsyncExitStack() as stack:
            async with asyncio.timeout(30):
                room = await provision.room(cluster, policy)
                writer = await stack.enter_async_context(fence(cluster, partition, provision.outputs(policy), room))
            stored = await restore(cluster, partition, writer)
            meta = LogMeta.model_validate_json(stored.get(LOG_KEY, b"{}"))
            core = await asyncio.to_thread(Core, stored)  # It can take seconds, and heartbeats must go on.
            del stored
            give_back_memory()
            offsets, log_ids = dict(meta.offsets), dict(meta.log_ids)
            inputs = await stack.enter_async_context(
                open_fetchers(cluster, provision.INPUTS, partition, offsets, log_ids)
            )

            clock = Clock(not_before=core.now)
            settings = options.settings.model_copy(
                update={"partition": partition, "max_bytes": _largest_proposal(room), "room": room}
            )
            step = core.configure(
                options.rulebook, settings, clock(), accept_empty_windows=options.accept_empty_windows
            )
            trail = Trail(partition, meta.seq, meta.hash, options.audit_key)
            self.loop = loop = PartitionLoop(core, trail, offsets, log_ids, clock, self._context)
            stack.callback(setattr, self, "loop", None)
            if step:
                loop.record(step)
            seconds = time.monotonic() - started
            cases = core.statistics.open_cases
            log.info("took over partition %d in %.2f s, with %d open cases", partition, seconds, cases)
            self._context.observer.took_over(partition, seconds)
            await loop.run(writer, inputs, self.stop)


def _largest_proposal(room: int) -> int:
    """Leaves space for findings and the audit's fields, and for bytes that must be kept as base64."""
    return min(MAX_RECORD_BYTES, (room - min(64 * 1024, room // 3)) * 2 // 3)
