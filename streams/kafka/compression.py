"""Compresses the gate's record batches with gzip, the one codec that every Kafka client reads without an add-on.

ISA-L does it in a quarter of zlib's time, about as fast as lz4. aiokafka's batch builder would use zlib at level 9.
"""

import asyncio
import struct
from concurrent.futures import ThreadPoolExecutor

from aiokafka import TopicPartition
from aiokafka.record.util import calc_crc32c
from isal import isal_zlib

_WORTH_COMPRESSING = 4096
"""Bytes in a record batch. Each batch costs us and the broker a fixed time, and a small one barely halves."""
_WORTH_A_THREAD = 128 * 1024
"""Bytes in a request. Fewer take less of the event loop's time to compress than to hand over."""
_THREAD = ThreadPoolExecutor(1, "compression")
"""Not the loop's own pool, where a commit could wait behind other partitions' restores."""
_HEAD = struct.Struct(">qiibI")
"""Base offset, length, leader epoch, magic, and the CRC of all that follows."""
_RECORDS_START, _GZIP = 61, 1


async def compress(packs: dict[TopicPartition, bytes]) -> dict[TopicPartition, bytes]:
    """Takes and returns record batches in Kafka's format 2. None of them grows."""

    def each() -> dict[TopicPartition, bytes]:
        return {target: _compressed(pack) for target, pack in packs.items()}

    if sum(map(len, packs.values())) < _WORTH_A_THREAD:
        return each()
    return await asyncio.get_running_loop().run_in_executor(_THREAD, each)


def _compressed(pack: bytes) -> bytes:
    if len(pack) < _WORTH_COMPRESSING:
        return pack
    header = bytearray(pack[_HEAD.size : _RECORDS_START])
    header[1] |= _GZIP  # The low byte of the attributes.
    body = bytes(header) + isal_zlib.compress(memoryview(pack)[_RECORDS_START:], 2, wbits=31)
    offset, length, epoch, magic, _ = _HEAD.unpack_from(pack)
    if (saved := len(pack) - _HEAD.size - len(body)) <= 0:
        return pack
    return _HEAD.pack(offset, length - saved, epoch, magic, calc_crc32c(body)) + body
