"""`--state-dir` on a real broker: whatever is in the directory, the state is that of the topic."""

import asyncio
import os
import random
import resource
import shutil
import stat
import time
from contextlib import asynccontextmanager
from itertools import count

import psutil
import pytest

from secondpass.agents.store.disk import DiskStore, StoreFailed
from secondpass.ops.local import LocalKafka
from secondpass.schemas.state import LOG_KEY
from secondpass.streams.gate import restore as restoring
from secondpass.streams.gate import state_dir
from secondpass.streams.gate.restore import new_barrier, restore
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics
from secondpass.streams.kafka.transactions import Batch, fence
from tests.streams.test_gate import POLICY, refund
from tests.support.kafka import FAST_CLEANING, Reader, create_topics, produce, read_all
from tests.support.model import ModelServer
from tests.support.processes import run_cli, wait_for
from tests.support.service import service


def new_cluster(broker, prefix, **settings):
    create_topics(broker, f"{prefix}.state", settings={"cleanup.policy": "compact"} | settings)
    create_topics(broker, f"{prefix}.audit")
    return Cluster(broker, Topics(prefix))


@pytest.fixture
def cluster(broker, prefix):
    return new_cluster(broker, prefix)


class Owner:
    def __init__(self, writer, store):
        self.writer, self.store = writer, store

    async def commit(self, *rows, **ended):
        batch = Batch()
        for row in (new_barrier(), *rows):
            batch.add("state", 0, *row)
        for name, value in ended.items():
            batch.add("state", 0, f"e/{name}".encode(), value and b'[9,"%s"]' % value.encode())
        batch.add("state", 0, LOG_KEY, b"{}")
        await self.writer.commit(batch)

    @property
    def ended(self):
        return {key[2:].decode(): self.store.get(key, 0) for key, _ in self.store.items(b"")}


@asynccontextmanager
async def take_over(cluster, directory):
    async with (
        fence(cluster, 0, ["state"], 1_000_000) as writer,
        state_dir.open_store(directory, cluster.topics["state"], 0) as store,
    ):
        await restore(cluster, 0, writer, store)
        yield Owner(writer, store)


async def test_a_kept_store_is_resumed_and_gains_what_another_worker_did(cluster, tmp_path):
    async with take_over(cluster, tmp_path / "ours") as first:
        await first.commit(a="one", b="one")
    async with take_over(cluster, tmp_path / "theirs") as other:
        await other.commit(a=None, b="two", c="two")
    async with take_over(cluster, tmp_path / "ours") as again:
        assert again.store.path == first.store.path
        assert again.ended == {"b": "two", "c": "two"}


@pytest.mark.parametrize("saves", [1, 2, 3])
async def test_a_catch_up_that_a_rebalance_ends_goes_on_from_a_whole_transaction(saves, cluster, tmp_path, monkeypatch):
    def save_until_cancelled(store, changes, checkpoint):
        assert dict(changes).keys() >= {LOG_KEY} or len(changes) == 1
        save(store, changes, checkpoint)
        if next(saved) == saves:
            asyncio.current_task().cancel()

    async with take_over(cluster, tmp_path / "ours") as first:
        await first.commit(a="one", b="one")
    async with take_over(cluster, tmp_path / "theirs") as other:
        await other.commit(a=None, c="two")
        await other.commit(b=None, d="three")
    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        save, saved = DiskStore.save, count(1)
        patch.setattr(restoring, "_AT_ONCE", 1)
        patch.setattr(DiskStore, "save", save_until_cancelled)
        await asyncio.create_task(take_over(cluster, tmp_path / "ours").__aenter__())
    async with take_over(cluster, tmp_path / "ours") as again:
        assert (again.store.path, again.ended) == (first.store.path, {"c": "two", "d": "three"})


async def test_a_stop_during_a_purge_keeps_the_store(cluster, tmp_path, monkeypatch):
    async with take_over(cluster, tmp_path) as owner:
        close = owner.store.close
        monkeypatch.setattr(owner.store, "close", lambda: (close(), owner.store.fail("Shutdown in progress")))
    assert state_dir.stores(tmp_path) == [(0, owner.store.path)]


async def test_what_has_a_stores_name_but_cannot_be_used_is_left_alone(cluster, tmp_path):
    (foreign := tmp_path / f"{cluster.topics['state']}-0.{'0' * 32}").touch()
    async with take_over(cluster, tmp_path) as owner:
        assert set(tmp_path.iterdir()) == {foreign, owner.store.path}


@pytest.mark.parametrize("commits", [0, 1, 3], ids=["shorter", "as long", "longer"])
async def test_a_store_of_another_log_is_rebuilt(commits, broker, prefix, cluster, tmp_path):
    """Another cluster's topic, one made anew and one cut back all lack our record at our offset."""
    async with take_over(new_cluster(broker, f"{prefix}.other"), tmp_path) as foreign:
        await foreign.commit(foreign="yes")
    foreign.store.path.rename(tmp_path / foreign.store.path.name.replace(".other", ""))
    async with take_over(cluster, tmp_path / "elsewhere") as owner:
        for number in range(commits):
            await owner.commit(**{f"n{number}": "yes"})
    with pytest.raises(StoreFailed, match="another log"):
        await take_over(cluster, tmp_path).__aenter__()
    async with take_over(cluster, tmp_path) as ours:
        assert ours.ended == {f"n{number}": "yes" for number in range(commits)}
        assert state_dir.stores(tmp_path) == [(0, ours.store.path)]


@pytest.mark.kafka
async def test_a_store_whose_missed_deletions_were_compacted_away_is_rebuilt(tmp_path):
    with LocalKafka(properties=FAST_CLEANING) as node:
        cluster = new_cluster(node.address, "old", **{"segment.ms": 100, "delete.retention.ms": 0})
        topic = cluster.topics["state"]
        async with take_over(cluster, tmp_path / "ours") as first:
            await first.commit(deleted="yes", kept="yes")
        async with take_over(cluster, tmp_path / "theirs") as other, asyncio.timeout(120):
            await other.commit(deleted=None)
            while any(record.key == b"e/deleted" for record in await asyncio.to_thread(read_all, node.address, topic)):
                await other.commit()
        with pytest.raises(StoreFailed, match="too old"):
            await take_over(cluster, tmp_path / "ours").__aenter__()
        async with take_over(cluster, tmp_path / "ours") as again:
            assert again.ended == {"kept": "yes"}


async def test_a_store_that_a_frozen_process_holds_is_left_to_it(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(state_dir, "_HAND_OVER", 0.1)
    async with take_over(cluster, tmp_path) as frozen:
        await frozen.commit(a="one")
        async with take_over(cluster, tmp_path) as successor:
            assert successor.store.path != frozen.store.path
            assert successor.ended == frozen.ended == {"a": "one"}


async def test_an_erasure_leaves_no_old_value_in_the_files(cluster, tmp_path):
    def on_disk():
        return any(secret.encode() in file.read_bytes() for file in list(owner.store.path.glob("*.sst")))

    secret = "".join(random.Random(0).sample("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", 24))
    async with take_over(cluster, tmp_path) as owner:
        await owner.commit(a=secret)
        owner.store.flush()
        assert on_disk()
        await owner.commit((b"m/erased", b"1"), a="erased")
        await asyncio.to_thread(wait_for, lambda: not owner.store.header.must_purge)
        assert not on_disk()


async def test_only_stores_that_nobody_has_used_for_an_hour_are_removed(cluster, tmp_path):
    old, recent = (tmp_path / f"other.state-{number}.{'0' * 32}" for number in (1, 2))
    for folder in (old, recent, unrelated := tmp_path / "my.state-notes"):
        folder.mkdir()
    async with take_over(cluster, tmp_path) as running:
        for folder in (old, unrelated, running.store.path):
            os.utime(folder, (0, time.time() - 3700))
        state_dir.remove_unused(tmp_path)
        assert set(tmp_path.iterdir()) == {recent, unrelated, running.store.path}


def test_a_state_dir_that_cannot_be_written_is_refused(tmp_path):
    (file := tmp_path / "file").touch()
    refused = run_cli("run", "--policy", POLICY, "--state-dir", file / "state")
    assert refused.returncode != 0
    assert "must be a folder that can be written" in " ".join(refused.stderr.split())


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="only Linux can limit another process")
def test_ids_and_limits_outlast_a_kill_damage_deletion_and_a_full_disk(broker, prefix, tmp_path):
    directory, ids = tmp_path / "state", count()

    def require_memory():
        """The first refund is still known, and still fills its order's limit."""
        seen, again = len(feedback.read_to_end()), refund("first") | {"id": f"again-{next(ids)}"}
        produce(broker, f"{prefix}.proposed", [refund("first"), again])
        feedback.wait_for_count(seen + 2)
        repeat, stopped = (record.json for record in feedback.read_to_end()[seen:])
        assert (repeat["id"], repeat["outcome"], repeat["repeat"]) == ("first", "execute", True)
        [finding] = (each for each in stopped["findings"] if each["id"] == "repeat-refund")
        assert f"make {int(again['id'][6:]) + 2} within" in finding["claim"]

    def run():
        flags = *model.flags, "--state-dir", directory, "--session-timeout", "3s"
        return service(broker, prefix, POLICY, *flags, partitions=1)

    with ModelServer() as model, run() as killed, Reader(broker, f"{prefix}.feedback") as feedback:
        produce(broker, f"{prefix}.proposed", [refund("first")])
        feedback.wait_for_count(1)
        assert {stat.S_IMODE(path.stat().st_mode) & 0o77 for path in [directory, *directory.rglob("*")]} == {0}
        killed.kill()
        with run() as process:
            require_memory()
            assert process.stop() == 0
        for file in directory.rglob("*.sst"):
            file.write_bytes(b"\xff" + file.read_bytes()[1:])
        with run() as process:
            require_memory()
            assert "Corruption" in process.output
            filler = random.Random(0).randbytes(400_000).hex()
            produce(broker, f"{prefix}.proposed", [refund("large", 5001, metadata={"filler": filler})])
            feedback.wait_for_count(6)
            limits = psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE)
            psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
            shutil.rmtree(directory, ignore_errors=True)
            process.wait_for_line(r"cannot be used.*File too large")
            psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, limits)
            require_memory()
