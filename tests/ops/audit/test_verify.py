import json
import random

import pytest

from secondpass.agents.engine.audit_trail import Trail
from secondpass.ops.audit.manifest import TrailEnd
from secondpass.ops.audit.verify import verify
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire
from tests.ops.audit.history import History, a_day, refund, resealed, source

KEY = b"a key"
# Line 0 opens the export, so line N is record N.
LINES, SIGNED = a_day().lines(), a_day(KEY).lines()
LAST = len(LINES) - 2


async def faults(lines, key=None, anchors=()):
    result = await verify(source(lines), key, anchors)
    assert result.whole == (not result.faults)
    return [(fault.kind, fault.seq, fault.last_seq) for fault in result.faults if fault.kind != "incomplete"]


def successor(lines, **changes):
    last = json.loads(lines[-2])
    return resealed(lines[-2], seq=last["seq"] + 1, prev=last["hash"], **changes)


async def test_an_untouched_trail_is_whole():
    assert (await verify(source(LINES))).whole
    assert (await verify(source(SIGNED), KEY)).signed


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([*LINES[:2], LINES[2].replace(b'"amount":10', b'"amount":99'), *LINES[3:]], ("changed", 2, 2)),
        ([*LINES[:2], LINES[2].replace(b'"seq":2', b'"seq":900'), *LINES[3:]], ("changed", 900, 900)),
        ([*LINES[:2], resealed(LINES[2], note="x"), *LINES[3:]], ("replaced", 2, 2)),
        ([*LINES[:-2], resealed(LINES[-2], note="x"), LINES[-1]], ("replaced", LAST, LAST)),
        ([*LINES[:4], *LINES[7:]], ("missing", 4, 6)),
        ([*LINES[:4], LINES[5], LINES[4], *LINES[6:]], ("reordered", 4, 4)),
        ([*LINES[:6], LINES[3], *LINES[6:]], ("repeated", 3, 3)),
        ([LINES[0], *LINES[3:]], ("cut_head", 1, 2)),
        ([*LINES[:-4], LINES[-1]], ("cut_tail", LAST - 2, LAST)),
        (LINES[:-4], ("cut_tail", LAST - 2, LAST)),
        ([*LINES[:-1], successor(LINES), LINES[-1]], ("appended", LAST + 1, LAST + 1)),
        ([*LINES, successor(LINES)], ("appended", LAST + 1, LAST + 1)),
        ([*LINES[:3], b"[]", *LINES[3:]], ("unreadable", None, None)),
        (LINES[1:-1], ("no_head", None, None)),
        ([], ("empty", None, None)),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
async def test_each_kind_of_damage_is_named_and_nothing_else_is(lines, expected):
    assert await faults(lines) == [expected]


async def test_no_changed_byte_of_a_record_goes_unnoticed():
    draw = random.Random(1)
    for _ in range(150):
        lines, line = list(SIGNED), draw.randint(1, LAST)
        changed = bytearray(lines[line])
        changed[draw.randrange(len(changed))] ^= 1 << draw.randrange(8)
        lines[line] = bytes(changed)
        assert not (await verify(source(lines), KEY)).whole


async def test_with_a_key_only_what_it_signed_passes():
    assert await faults(LINES, KEY) == [("unsigned", 1, LAST)]
    assert await faults(SIGNED, b"another") == [("changed", 1, LAST)]
    assert await faults(SIGNED) == [("needs_key", 1, LAST)]
    forged = [*SIGNED[:-1], successor(SIGNED, signed=False), SIGNED[-1]]
    assert ("unsigned", LAST + 1, LAST + 1) in await faults(forged, KEY)


def cut(lines, at, **head):
    """Up to that record, with both heads moved to it."""
    heads = [{"partition": 0, "seq": at, "hash": json.loads(lines[at])["hash"]} | head]
    opening, closing = json.loads(lines[0]) | {"heads": heads}, {"export": "end", "records": at, "heads": heads}
    return [wire.dumps(opening), *lines[1 : at + 1], wire.dumps(closing)]


@pytest.mark.parametrize(
    "signature", [None, json.loads(SIGNED[0])["heads"][0]["signature"], json.loads(SIGNED[9])["hash"]]
)
async def test_a_tail_that_was_cut_together_with_its_head_shows(signature):
    assert await faults(cut(SIGNED, 9, signature=signature), KEY) == [("unsigned_head", 9, 9)]


async def test_a_signed_head_past_the_records_does_not_vouch_for_them():
    opening = wire.dumps(json.loads(SIGNED[0]) | {"heads": []})
    assert await faults([opening, *SIGNED[1:10], SIGNED[-1]], KEY) == [("unsigned_head", 9, 9)]


async def test_a_cut_tail_shows_although_the_opening_line_is_gone_too():
    assert await faults(cut(SIGNED, 9)[1:], KEY) == [("unsigned_head", 9, 9)]


async def test_a_trail_of_a_gate_that_signed_no_heads_verifies_and_is_guarded_from_its_upgrade_on():
    history = History(key=KEY)
    history.records, history.trail = [], Trail(0, key=KEY)
    history.trail.unsigned_head = False
    history.propose(refund("before"))
    old = cut(history.lines(), 2)
    result = await verify(source(old), KEY)
    assert result.whole and "signed no head" in result.caveats[0]
    history.trail = Trail(0, 2, history.trail.hash, KEY)
    history.propose(refund("after"))
    result = await verify(source(lines := history.lines()), KEY)
    assert (result.whole, result.caveats) == (True, [])
    assert await faults(cut(lines, 3), KEY) == [("unsigned_head", 3, 3)]
    assert await faults([old[0], *lines[1:4], lines[-1]], KEY) == [("unsigned_head", 3, 3)]


async def test_an_export_cannot_lose_a_whole_partition():
    assert await faults(History(key=KEY, partitions=2).lines(), KEY) == [("empty", None, None)]


async def test_an_anchor_shows_a_trail_that_was_set_back_to_an_older_signed_head():
    history = a_day(KEY)
    anchor = TrailEnd(partition=0, seq=history.trail.seq, hash=history.trail.hash)
    history.records.pop()
    history.trail.seq, history.trail.hash = LAST - 1, json.loads(history.records[-1])["hash"]
    assert await faults(history.lines(), KEY) == []
    assert await faults(history.lines(), KEY, [anchor]) == [("cut_tail", LAST, LAST)]


async def test_an_export_still_verifies_after_windows_has_saved_it():
    assert (
        await verify(source([b"\xef\xbb\xbf" + LINES[0] + b"\r", *(line + b"\r" for line in LINES[1:]), b""]))
    ).whole


@pytest.mark.parametrize("text", [b'"at","partition"', LINES[0].decode().encode("utf-16"), LINES[0][:30]])
def test_another_kind_of_file_is_refused_by_name(text):
    with pytest.raises(Failure, match=r"trail\.jsonl"):
        source([text])
