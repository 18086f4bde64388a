"""Divides one partition's state between itself and the partitions that take over some of its subjects.

The new count is a multiple of the old, so a subject of partition p stays there or goes to one of p's children, p + old
count and so on. `secondpass grow` divides the rows of `.state`, and replay divides its own in the same way.
"""

from collections.abc import Callable, Mapping

import orjson

from secondpass.schemas import wire
from secondpass.schemas.audit import Settings, Split
from secondpass.schemas.base import Millis
from secondpass.schemas.state import CASE, GATE_KEY, GATE_META, Ended, GateMeta, Table

Rows = dict[bytes, bytes]
_BY_SUBJECT = (Table.CASE, Table.BODY, Table.ENDED, Table.ROUNDS, Table.FLAGGED, Table.HISTORY, Table.UNFINISHED)
"""Their names are JSON lists that start with the subject."""


def meta_of(rows: Mapping[bytes, bytes]) -> GateMeta:
    return GATE_META.validate_json(rows.get(GATE_KEY, b"{}"))


def freeze(rows: Rows, split: Split, now: Millis) -> None:
    """From here on no worker runs the partition, so `divide` gives the same however often it is begun."""
    meta = meta_of(rows)
    # A backtest numbers its cases otherwise than the trail that it follows.
    meta.splits = [*meta.splits, split.model_copy(update={"cases": meta.cases})]
    meta.growing, meta.clock = True, max(meta.clock, now)
    # The first release knows nothing of the above, but refuses a count that is not its own.
    meta.settings = (meta.settings or Settings()).model_copy(update={"partitions": 0})
    rows[GATE_KEY] = _written(meta, rows)


def divide(rows: Mapping[bytes, bytes], partition_of: Callable[[str, int], int]) -> dict[int, Rows]:
    """By partition, the rows of a frozen one and of each of its children."""
    meta = meta_of(rows)
    split, meta.growing = meta.splits[-1], False
    shares: dict[int, Rows] = {partition: {} for partition in split.family}
    homes: dict[bytes, int] = {}
    """By the key of its places, where each case goes whose subject is still known."""

    def home_of(subject: str) -> int:
        # A case about lost input is opened where the loss was, whatever its subject.
        return home if (home := partition_of(subject, split.partitions)) in shares else split.parent

    for key in sorted(rows, key=lambda key: key[0] == ord(Table.PLACES)):
        table, name, value = Table(chr(key[0])), key[2:], rows[key]
        if table in _BY_SUBJECT:
            to = [home_of(orjson.loads(name)[0])]
            if (number := _case_number(table, value, meta.clock)) is not None:
                homes[Table.PLACES.key(b"%d" % number)] = to[0]
        elif table == Table.DROPPED:
            to = [home_of(name.decode())]
        elif table == Table.EXPERIENCE or (table == Table.PLACES and b"/" in name):
            to = [split.parent]  # Counts are added up over partitions, and shared limits keep their owners.
        elif key in homes:
            to = [homes[key]]
        else:  # Among these are places that have outlived their ids. Each counts only where its subject is.
            to = [*shares]
        if table == Table.SPENT:  # Each partition may spend an equal share of the budget.
            forget_at, cost = orjson.loads(value)
            value = wire.dumps([forget_at, cost / len(shares)])
        for partition in to:
            shares[partition][key] = value
    return {partition: share | {GATE_KEY: _written(meta, rows)} for partition, share in shares.items()}


def _written(meta: GateMeta, rows: Mapping[bytes, bytes]) -> bytes:
    """The pauses stay as they are stored, since they may be sealed."""
    pauses = orjson.loads(rows.get(GATE_KEY, b"{}")).get("pauses", [])
    return wire.dumps(orjson.loads(wire.dumps(meta)) | {"pauses": pauses})


def _case_number(table: Table, value: bytes, now: Millis) -> int | None:
    """A forgotten id tells nothing, or the result would depend on when it was swept."""
    if table == Table.CASE:
        return CASE.validate_json(value).number
    if table == Table.ENDED and (row := orjson.loads(value))[0] > now:
        return int(row[1]["number"]) if isinstance(row[1], dict) else Ended(*row[1]).number  # A dict if sealed.
    return None
