"""Where each partition's audit trail must end, by the gate's own state."""

from pydantic import ValidationError

from secondpass.schemas.state import GATE_KEY, GATE_META, LOG_KEY, GateMeta, LogMeta
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.reading import read


async def read_trail_ends(cluster: Cluster) -> dict[int, LogMeta]:
    """By partition, the last that was committed. A partition with no readable one is left out."""
    return {
        partition: end for partition, value in (await read_latest(cluster, LOG_KEY)).items() if (end := _parsed(value))
    }


async def read_gate_metas(cluster: Cluster) -> dict[int, GateMeta]:
    """By partition. One that no gate has run is left out."""
    found = await read_latest(cluster, GATE_KEY)
    return {partition: GATE_META.validate_json(value) for partition, value in found.items() if value}


async def read_latest(cluster: Cluster, key: bytes) -> dict[int, bytes | None]:
    """By partition, the value of a key that every transaction writes."""
    found: dict[int, bytes | None] = {}
    async with read(cluster, "state") as reader:
        # It is near the end of what may be millions of records.
        reach, wanted = 64, reader.starts
        while wanted:
            starts = {at: max(first, reader.ends[at] - reach) for at, first in wanted.items()}
            reader.seek(reader.ends | starts)
            async for records in reader.to_end():
                found |= {record.partition: record.value for record in records if record.key == key}
            wanted = {at: first for at, first in wanted.items() if at.partition not in found and starts[at] > first}
            reach *= 16
    return found


def _parsed(value: bytes | None) -> LogMeta | None:
    try:
        return LogMeta.model_validate_json(value or b"")
    except ValidationError:
        return None
