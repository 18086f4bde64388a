"""The store on disk: it decides as the one in memory does, and damage never reads as an absence."""

import os
import random
import shutil
from decimal import Decimal
from itertools import count
from types import SimpleNamespace

import pytest

from secondpass.agents.engine.core import Core
from secondpass.agents.engine.events import read_record
from secondpass.agents.store import disk, expiring, groups
from secondpass.agents.store.disk import DiskStore, StoreFailed
from secondpass.agents.store.expiring import ExpiringStore
from secondpass.agents.store.history import History
from secondpass.agents.store.limits import Limits, Place
from secondpass.ops.monitoring.metrics import Metrics
from secondpass.schemas.audit import Origin, Settings
from secondpass.schemas.state import GATE_KEY, GATE_META, PastAction
from tests.agents.simulation import cluster, world
from tests.support.core import START, policy, seeds

CHECKPOINT = (7, b"barrier")


@pytest.fixture
def small_thresholds(monkeypatch):
    """So that a few entries take every path that millions would."""
    monkeypatch.setattr(expiring, "_WORTH_KEEPING", 2)
    monkeypatch.setattr(groups, "_LONG", 3)
    for name, value in {"_MOST_TOTALS": 2, "_MEDIUM": 4, "_LARGE": 3}.items():
        monkeypatch.setattr(disk, name, value)


@pytest.fixture
def cores_on_disk(tmp_path, monkeypatch, small_thresholds):
    """Each batch is saved only once the core has made the next. A restart catches up, or now and then rebuilds."""
    latest, folders, dice = {}, count(), random.Random(0)

    class DiskCore(Core):
        def __init__(self, stored):
            before = GATE_KEY in stored and latest.pop(GATE_META.validate_json(stored[GATE_KEY]).settings.partition, 0)
            if before:
                before.store.close()
            resumes = before and dice.random() < 0.8
            self.store = DiskStore(before.store.path if resumes else tmp_path / str(next(folders)))
            self.store.save(before.unsaved if resumes else list(stored.items()), CHECKPOINT)
            self.unsaved = []
            super().__init__(self.store.not_expiring(), self.store)

        def changes(self):
            latest[self.settings.partition] = self
            self.store.save(self.unsaved, CHECKPOINT)
            self.unsaved = super().changes()
            return self.unsaved

    monkeypatch.setattr(world, "Core", DiskCore)
    monkeypatch.setattr(cluster, "Core", DiskCore)
    yield latest
    for core in latest.values():
        core.store.close()


@pytest.mark.parametrize("seed", seeds(2))
def test_a_core_on_disk_decides_as_its_replay_in_memory_and_ends_empty(seed, cores_on_disk):
    world.World(seed).run(400)
    store = cores_on_disk[0].store
    cores_on_disk[0].changes()
    assert {key[:2] for key in store._db.keys(read_opt=disk.IN_ORDER)} == {b"m/", b"\1f"}
    assert not (store._values or store._saved or store._groups or store.header.totals)


@pytest.mark.parametrize("seed", seeds(1))
def test_shared_limits_and_history_on_disk_keep_their_promises(seed, cores_on_disk):
    cluster.Cluster(seed).run(500)
    assert len(cores_on_disk) == cluster.PARTITIONS


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("seed", seeds(1))
def test_a_window_adds_up_to_its_live_places_however_it_is_shortened(seed, on_disk, tmp_path, small_thresholds):
    dice, held, now, unsaved = random.Random(seed), {}, 0, []
    store = DiskStore(tmp_path) if on_disk else ExpiringStore()
    for _ in range(2000):
        now += dice.choice([0, 0, 100, 500])
        holder = b"p/%d" % dice.randrange(40)
        held[holder] = [
            Place(window, Decimal(dice.randrange(900)) / 10, dice.choice([None, now + 2000, now + 30_000]), fits)
            for window, fits in zip(dice.sample("abcde", dice.randrange(3)), (True, False), strict=False)
        ]
        Limits(store).hold(holder, held[holder])
        if dice.random() < 0.2:
            store.sweep(now)
        if on_disk and dice.random() < 0.1:
            store.save(unsaved, CHECKPOINT)
            unsaved = store.changelog.take()
            if dice.random() < 0.05:
                store.close()
                (store := DiskStore(tmp_path)).save(unsaved, CHECKPOINT)
                store.restore({})
                unsaved = []
        window, shortened_by, attempts = dice.choice("abcde"), dice.choice([0, 0, 9000]), dice.random() < 0.5
        live = [
            place.amount
            for places in held.values()
            for place in places
            if place.window == window and (place.until or 2**60) > now + shortened_by and (attempts or place.reserved)
        ]
        assert Limits(store).usage(window, b"", now, shortened_by, attempts=attempts) == (len(live), sum(live))


def fill(store, numbers):
    for number in numbers:
        store.put(b"e/%d" % number, f"ended {number}", 10**6)
        Limits(store).hold(b"p/%d" % number, [Place(f"window {number % 50}", Decimal(2), 10**6, True)])
    store.save(store.changelog.take(), (numbers.stop, b"barrier"))


def require_whole(store):
    """It has exactly what its checkpoint says, which may be nothing."""
    size = store.header.checkpoint[0] if store.header.checkpoint else 0
    assert [store.get(b"e/%d" % number, 0) for number in range(600)] == [
        f"ended {number}" if number < size else None for number in range(600)
    ]
    used = {Limits(store).usage(f"window {number}", b"", 0, 0, attempts=True) for number in range(50)}
    assert used == {(size // 50, size // 25)}


def flip(file, dice):
    data = bytearray(file.read_bytes())
    data[dice.randrange(len(data))] ^= 1 << dice.randrange(8)
    file.write_bytes(data)


def cut(file, dice):
    file.write_bytes(file.read_bytes()[: dice.randrange(file.stat().st_size)])


def zero(file, dice):
    with file.open("r+b") as opened:
        opened.seek(dice.randrange(file.stat().st_size) // 512 * 512)
        opened.write(bytes(512))


def remove(file, dice):
    file.unlink()


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("damage", [flip, cut, zero, remove])
def test_a_damaged_file_is_an_error_or_an_earlier_checkpoint_and_never_an_absent_record(damage, seed, tmp_path):
    dice, store, failures = random.Random(seed), DiskStore(tmp_path / "sound"), 0
    for start in (0, 200, 400):
        fill(store, range(start, start + 200))
        store.flush()
    store.close()
    for file in sorted(file for file in store.path.iterdir() if file.stat().st_size and file.name != "LOG"):
        damage(shutil.copytree(store.path, tmp_path / file.name) / file.name, dice)
        try:
            require_whole(DiskStore(tmp_path / file.name))
        except StoreFailed:
            failures += 1
    assert failures >= 2


def test_damage_met_while_deciding_is_no_escalation_and_nothing_more_can_be_committed(tmp_path):
    store = DiskStore(tmp_path)
    store.save([(b'e/["s","%d"]' % number, b"[9,%d]" % number) for number in range(5000)], CHECKPOINT)
    store.flush()
    core = Core({}, store)
    core.configure(policy(), Settings(), START)
    [table] = tmp_path.glob("*.sst")
    os.truncate(table, 0)
    proposal = b'{"id":"2500","subject":"s","action":"refund","arguments":{}}'
    with pytest.raises(StoreFailed, match="Corruption"):
        core.apply(*read_record("proposed", proposal, Origin(topic="t", partition=0, offset=0)), START)
    with pytest.raises(StoreFailed):
        core.changes()


def test_damage_met_by_a_scrape_ends_the_partition_and_not_the_worker(tmp_path):
    store = DiskStore(tmp_path)
    store.save([(b'u/["s","%d"]' % number, b"[%d,{}]" % (START + 9)) for number in range(5000)], CHECKPOINT)
    store.flush()
    (core := Core({}, store)).configure(rulebook := policy(), Settings(), START)
    os.truncate(*tmp_path.glob("*.sst"), 0)
    gate = SimpleNamespace(partitions=1, statistics=lambda: [core.statistics])
    assert Metrics(rulebook.policy, "gate").read(SimpleNamespace(ready=True, critic=None, gate=gate))
    with pytest.raises(StoreFailed):
        core.sweep(START)


def test_history_whose_key_is_destroyed_takes_no_space_and_is_swept(tmp_path):
    """As in a state topic that was restored from before an erasure. In memory such records are never loaded."""
    store, erased = DiskStore(tmp_path), b'[50,{"sealed":""}]'
    store.open = lambda key, value: None if value == erased else value
    store.save([(b'h/["%s",1]' % subject, erased) for subject in (b"back", b"gone")], CHECKPOINT)
    action = PastAction(id="a", action="refund", arguments={}, agent=None, outcome="execute", result=None, at=1)
    History(store, None).add("back", 2, action, kept_for=100, most=1)
    store.sweep(60)
    store.save(store.changelog.take(), CHECKPOINT)
    store.open = None
    assert [key for key, _ in store.items(b"")] == [b'h/["back",2]']


def test_a_crash_goes_back_to_a_whole_batch_and_its_checkpoint(tmp_path):
    store = DiskStore(tmp_path / "running")
    fill(store, range(200))
    store.flush()
    fill(store, range(200, 400))
    crashed = DiskStore(shutil.copytree(store.path, tmp_path / "crashed"))
    assert crashed.header.checkpoint == (200, b"barrier")
    require_whole(crashed)


def test_what_is_not_committed_never_reaches_the_files(tmp_path):
    store = DiskStore(tmp_path)
    store.put(b"e/committed", 1, 10)
    committed = store.changelog.take()
    store.put(b"e/committed", 2, 10)
    store.put(b"e/ahead", 3, 10)
    store.save(committed, CHECKPOINT)
    assert dict(store.items(b"e/")) == {b"e/committed": b"[10,2]", b"e/ahead": b"[10,3]"}
    store.close()
    assert dict(DiskStore(tmp_path).items(b"")) == {b"e/committed": b"[10,1]"}


def test_a_large_window_is_not_added_up_again_after_a_restart(tmp_path, monkeypatch):
    store = DiskStore(tmp_path)
    store.save([(b"p/%d" % n, b'[["all","0.1",%d,true]]' % (n + 1)) for n in range(6000)], None)
    store.save([], CHECKPOINT)
    store.close()
    (store := DiskStore(tmp_path)).restore({})
    added, add = [], groups.Totals.add
    monkeypatch.setattr(groups.Totals, "add", lambda *arguments: added.append(add(*arguments)))
    assert Limits(store).usage("all", b"", 10, 0, attempts=False) == (5990, 599)
    assert len(added) == 10
