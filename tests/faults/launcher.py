"""`python launcher.py FAULT[,FAULT...] run ...`: the real command, with a fault patched in beneath it.

The product has no hooks for them: all but one are patches to aiokafka and the clock.
"""

import asyncio
import gc
import itertools
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.memory_records import MemoryRecords


def _crash_at(when, is_fatal):
    """Dies `before` or `after` it sends the first request for which `is_fatal(client, request)`."""
    send = AIOKafkaClient.send

    async def sending(self, node_id, request, **options):
        if not is_fatal(self, request):
            return await send(self, node_id, request, **options)
        if when == "after":
            await send(self, node_id, request, **options)
        print("crashing", flush=True)
        return os.kill(os.getpid(), signal.SIGKILL)

    AIOKafkaClient.send = sending


def _written(request, topic):
    """The record batches that it takes to this topic."""
    topics = request._topics if isinstance(request, ProduceRequest) else ()
    return [pack for name, partitions in topics if name.endswith(f".{topic}") for _, pack in partitions]


def crash(when, kind, nth):
    """Dies `before` or `after` a transactional producer's nth request of a kind, such as EndTxn."""
    numbers = itertools.count(1)

    def is_fatal(_, request):
        counts = type(request).__name__.startswith(kind) and getattr(request, "_transactional_id", None)
        return counts and next(numbers) == int(nth)

    _crash_at(when, is_fatal)


def crash_half_written():
    """Dies once the broker has a batch's executions, and not the state that remembers them."""

    def is_fatal(_, request):
        if fatal := _written(request, "execute"):
            request._topics = [each for each in request._topics if not each[0].endswith(".state")]
        return fatal

    _crash_at("after", is_fatal)


def crash_carrying(when, word):
    """Dies `before` or `after` it commits a message to another partition that has this word in it, such as reserve."""
    carrying = set()

    def is_fatal(client, request):
        if any(f'"{word}"'.encode() in value for pack in _written(request, "rerouted") for value in _values(pack)):
            carrying.add(client)
        return client in carrying and type(request).__name__.startswith("EndTxn")

    _crash_at(when, is_fatal)


def _values(pack):
    return [record.value for record in MemoryRecords(bytes(pack)).next_batch()]


def on_signal(path):
    """At SIGUSR1, takes on the faults that are named in this file."""
    signal.signal(signal.SIGUSR1, lambda *_: _take_on(Path(path).read_text()))


def sigterm_as_a_commit_ends():
    """Its first commit of the group's offsets returns in the very turn in which the worker cancels it."""

    async def committing(*_):
        [asking] = (task for task in asyncio.all_tasks() if task.get_coro().__name__ == "_keep_membership")
        os.kill(os.getpid(), signal.SIGTERM)
        while not asking.cancelling():
            await asyncio.sleep(0)

    AIOKafkaConsumer.commit = committing


def slow_partition(number):
    """Takes three seconds longer to become that partition's writer."""
    start = AIOKafkaProducer.start

    async def starting(self):
        if self._txn_manager and (self._txn_manager.transactional_id or "").endswith(f".{number}"):
            await asyncio.sleep(3)
        await start(self)

    AIOKafkaProducer.start = starting


def _change_option(client, option, change):
    construct = client.__init__

    def constructing(self, *arguments, **options):
        if options.get(option):
            options[option] = change(options[option])
        construct(self, *arguments, **options)

    client.__init__ = constructing


def split_brain():
    """Alone in a group of its own, it believes that every partition is its to own."""
    _change_option(AIOKafkaConsumer, "group_id", lambda group: f"{group}-{os.getpid()}")


def no_fencing():
    _change_option(AIOKafkaProducer, "transactional_id", lambda id: f"{id}-{os.getpid()}")


def no_transactions():
    """Each record is visible as soon as it is written."""
    from secondpass.streams.kafka import transactions

    async def nothing(*_):
        pass

    build, produce = transactions.DefaultRecordBatchBuilder, transactions.ProduceRequest
    transactions.DefaultRecordBatchBuilder = lambda *options: build(2, 0, 0, -1, -1, -1, options[-1])
    transactions.ProduceRequest = lambda id, *options: produce(None, *options)
    transactions.Writer._begin = transactions.Writer._end = nothing


def clock(behind):
    """The wall clock starts so many seconds behind, and steps back an hour at each SIGUSR1."""
    real, error = time.time_ns, [int(behind) * 10**9]
    time.time_ns = lambda: real() - sum(error)
    time.time = lambda: time.time_ns() / 1e9
    signal.signal(signal.SIGUSR1, lambda *_: error.append(3600 * 10**9))


def hasty():
    """Every jittered wait is over at once."""
    random.uniform = lambda low, high: 0


def census():
    """Prints what the process holds at each SIGUSR2."""

    def count():
        gc.collect()
        held = {
            "tasks": len(asyncio.all_tasks()),
            "files": len(os.listdir("/dev/fd")),
            "blocks": sys.getallocatedblocks(),
        }
        print("census", json.dumps(held), flush=True)

    signal.signal(signal.SIGUSR2, lambda *_: asyncio.get_running_loop().call_soon_threadsafe(count))


def _take_on(faults):
    for fault in faults.split(","):
        function, *arguments = fault.split(":")
        globals()[function](*arguments)


if __name__ == "__main__":
    _take_on(sys.argv.pop(1))

    from secondpass.ops.cli import main

    main()
