"""Reads a fetch in which a header's name is not UTF-8. Brokers store such a record, and aiokafka raises on it."""

from typing import Any

from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy
from aiokafka.record.util import decode_varint


class AnyHeaders(_MemoryRecordsPy):  # type: ignore[misc]
    """It is several times slower than aiokafka's compiled reader, so use it only once that has failed."""

    def next_batch(self) -> Any:
        raw, batch = self._next_slice, super().next_batch()
        return _Batch(raw) if isinstance(batch, DefaultRecordBatch) else batch


class _Batch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def _read_msg(self) -> Any:
        buffer, at = self._buffer, self._pos
        for _ in ("length", "attributes", "timestamp", "offset"):
            _, at = decode_varint(buffer, at)
        for _ in ("key", "value"):
            at = _field(buffer, at).stop
        headers, at = decode_varint(buffer, at)
        for _ in range(headers):
            name = _field(buffer, at)
            buffer[name] = bytes(byte if byte < 128 else ord("?") for byte in buffer[name])
            at = _field(buffer, name.stop).stop
        return super()._read_msg()


def _field(buffer: bytearray, at: int) -> slice:
    length, start = decode_varint(buffer, at)
    return slice(start, start + max(0, length))
