"""Keeps one partition answering: takes it over, and after any failure takes it over again.

A change of policy ends the partition's loop with all committed, and a new loop goes on with the same core and writer.
"""

import asyncio
import logging
import random
import time
from contextlib import AsyncExitStack, suppress
from functools import partial

from aiokafka.errors import KafkaError

from secondpass.agents.engine.configuration import require_full_windows
from secondpass.agents.engine.core import Core, Incompatible
from secondpass.agents.engine.driver import Driver
from secondpass.agents.engine.events import Event
from secondpass.schemas.sealed import open_rows, open_state
from secondpass.schemas.state import GATE_KEY, LOG_KEY, LogMeta
from secondpass.streams.admin import provision
from secondpass.streams.gate.clock import Clock
from secondpass.streams.gate.options import GateOptions
from secondpass.streams.gate.outbox import Outbox
from secondpass.streams.gate.partition_loop import PartitionLoop, WorkerContext
from secondpass.streams.gate.policies import Change, Policies
from secondpass.streams.gate.pushes import next_push, pushed_by, receipt
from secondpass.streams.gate.restore import give_back_memory, restore
from secondpass.streams.gate.sealing import Sealer, was_erasable
from secondpass.streams.gate.state_dir import open_store
from secondpass.streams.kafka.fetcher import PartitionFetcher, open_fetchers
from secondpass.streams.kafka.keys import require_keys
from secondpass.streams.kafka.transactions import Writer, fence

log = logging.getLogger(__name__)


class PartitionTask:
    def __init__(
        self, partition: int, options: GateOptions, policies: Policies, context: WorkerContext, settled: asyncio.Event
    ) -> None:
        self._policies = policies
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
                cause: BaseException = error
                while isinstance(cause, ExceptionGroup):
                    cause = cause.exceptions[0]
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
        cluster, policy = options.cluster, self._policies.file.policy
        async with AsyncExitStack() as stack:
            async with asyncio.timeout(30):
                room = await provision.room(cluster, policy)
                writer = await stack.enter_async_context(fence(cluster, partition, provision.outputs(policy), room))
            disk = await stack.enter_async_context(open_store(options.state_dir, cluster.topics["state"], partition))
            stored = await restore(cluster, partition, writer, disk)
            position = LogMeta.model_validate_json(stored.get(LOG_KEY, b"{}"))
            keys = await require_keys(cluster) if options.erasable or was_erasable(stored.get(GATE_KEY)) else None
            if keys:
                stored = await asyncio.to_thread(open_rows, keys, stored)
                if disk is not None:
                    disk.open = partial(open_state, keys)
            core = await asyncio.to_thread(Core, stored, disk)  # It can take seconds, and heartbeats must go on.
            del stored
            give_back_memory()
            outbox = Outbox(
                partition,
                options.settings.partitions,
                position,
                options.audit_key,
                shadow=cluster.topics.shadow,
                splits=core.splits,
            )
            outbox.sealer = Sealer(keys, core) if keys else None
            clock, first = Clock(not_before=core.now), True
            change: Change | None = self._policies.at_take_over(core, position.file_policy)
            stack.callback(setattr, self, "loop", None)
            while change:
                known_room = room if first and change.rulebook.policy is policy else None
                await self._switch(core, outbox, writer, clock, change, known_room)
                async with open_fetchers(
                    cluster, provision.INPUTS, partition, outbox.offsets, outbox.log_ids
                ) as inputs:
                    self.loop = loop = PartitionLoop(core, outbox, clock, self._context)
                    loop.commit_soon()
                    if first:
                        first, seconds, cases = False, time.monotonic() - started, core.statistics.open_cases
                        log.info("took over partition %d in %.2f s, with %d open cases", partition, seconds, cases)
                        self._context.observer.took_over(partition, seconds)
                    change = await self._run_until_change(loop, outbox, writer, inputs)

    async def _run_until_change(
        self, loop: PartitionLoop, outbox: Outbox, writer: Writer, inputs: dict[str, PartitionFetcher]
    ) -> Change | None:
        end = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(loop.run(writer, inputs, end))
            pushed = tasks.create_task(next_push(self._policies, self.partition, outbox, loop.commit_soon))
            edited = tasks.create_task(self._policies.next_file(outbox.file_policy))
            stopped = tasks.create_task(self.stop.wait())
            await asyncio.wait([pushed, edited, stopped], return_when=asyncio.FIRST_COMPLETED)
            change = next((task.result() for task in (pushed, edited) if task.done()), None)
            for task in (pushed, edited, stopped):
                task.cancel()
            end.set()
        return None if self.stop.is_set() else change

    async def _switch(
        self, core: Core, outbox: Outbox, writer: Writer, clock: Clock, change: Change, room: int | None
    ) -> None:
        """No input is applied meanwhile, so the audit trail has all that a new window must count."""
        cluster, rulebook, request = self._options.cluster, change.rulebook, change.request
        if room is None:
            room = await provision.room(cluster, rulebook.policy)
            await writer.use_topics(provision.outputs(rulebook.policy))
        settings = self._options.settings_for(self.partition, room, erasable=bool(outbox.sealer))
        pushed = request and pushed_by(request)
        driver = Driver(lambda step: outbox.add([step]), core, stored=True)
        accept = (request or self._options).accept_empty_windows
        driver.configure(rulebook, settings, clock(), backfill=True, pushed=pushed, accept_empty_windows=accept)
        if not request:
            outbox.file_policy = change.file_policy
        if core.unfilled:
            # The trail is read up to this switch's own record. Retention may have deleted every one before it.
            await writer.commit(outbox.cut(core.changes()))
            earlier = await self._policies.earlier_actions(
                rulebook, self.partition, core.splits, core.unfilled, outbox.trail.seq
            )
            if (earlier.deleted or earlier.uncounted) and not (accept or earlier.accepted):  # Since the check.
                lost = "start has just been deleted" if earlier.deleted else "latest actions cannot all be counted"
                require_full_windows(core.unfilled, f"The audit trail's {lost}")
            for backfill in earlier.backfills(settings.max_bytes, by_subject=bool(outbox.sealer)):
                driver.apply(Event.of(backfill), clock())
                if outbox.full:
                    await writer.commit(outbox.cut(core.changes()))
        if request:  # Only with its receipt, so that a worker which takes over a switch half done still answers it.
            outbox.offsets[cluster.topics["policies"]] = change.next_offset
            outbox.notify(receipt(request, self.partition, "applied", f"The policy {core.policy} is in force."))
        self._policies.note_in_force(rulebook)
