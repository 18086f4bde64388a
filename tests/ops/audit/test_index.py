"""The audit index, following a real topic."""

import asyncio
import shutil
import stat
from dataclasses import replace

import pytest
from confluent_kafka import TopicPartition

from secondpass.ops.audit.follower import following, updated
from secondpass.ops.audit.index import AuditIndex
from secondpass.ops.audit.story import find_story, scan_for
from secondpass.ops.report import build_report
from secondpass.ops.terminal.failure import Failure
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.topics import Topics
from tests.ops.audit.history import History, a_day, refund, resealed
from tests.support import kafka


class Topic:
    def __init__(self, broker, prefix, folder):
        self.broker, self.name, self.folder = broker, f"{prefix}.audit", folder
        self.cluster = Cluster(broker, Topics(prefix))
        kafka.create_topics(broker, self.name)

    def write(self, records):
        kafka.produce(self.broker, self.name, records)

    async def ids(self, subject="c"):
        async with updated(self.cluster, self.folder) as trail:
            return await ids(trail, subject)


async def ids(trail, subject="c"):
    return [action.id for action in (await trail.actions_of(subject)).actions]


async def level(trail):
    assert await trail.catch_up(patience=90), trail.trouble


def refunds(*ids):
    history = History()
    for id in ids:
        history.propose(refund(id, subject="c"))
        history.wait(600)
    return history


@pytest.fixture
def topic(broker, prefix, tmp_path):
    return Topic(broker, prefix, tmp_path / "index")


async def test_a_subjects_actions_say_what_was_done_by_whom_and_why(topic):
    history = History()
    history.propose(refund("plain", subject="c", agent="Support-Bot"))
    history.report("plain", "failed", detail="Card closed.")
    history.propose(refund("large", 600, "c"))
    history.wait(400)
    history.resolve("large", "claim", by="ann")
    history.resolve("large", "approve", digest="stale", by="mallory")
    history.resolve("large", "approve", by="ann", note="A loyal customer.")
    history.resolve("large", "incident", by="bob", note="Chargeback.")
    history.propose(refund("edited", 700, "c"))
    history.resolve("edited", "approve", arguments={"amount": 70})
    history.wait(30 * 86_400)
    history.propose(refund("plain", 900, "c"))
    history.propose(refund("invented", subject="d", action="refnud"))
    topic.write(history.records)
    async with following(topic.cluster, topic.folder) as trail:
        await level(trail)
        again, edited, large, plain = (await trail.actions_of("c")).actions
        assert (again.id, again.open, again.arguments) == ("plain", True, {"amount": 900})
        assert await trail.action("c", "plain") == again
        assert (plain.agent, plain.result.status, plain.result.detail) == ("Support-Bot", "failed", "Card closed.")
        assert (edited.arguments, edited.edited) == ({"amount": 700}, {"amount": 70})
        assert (large.queues, [each.id for each in large.overridden]) == (["finance", "general"], ["large"])
        assert large.incident and [(each.by, each.decision, each.note) for each in large.decisions] == [
            ("ann", "approve", "A loyal customer."),
            ("bob", "incident", "Chargeback."),
        ]

        def visible(action):
            return action.id != "edited"

        first = await trail.actions_of("c", limit=2, visible=visible)
        rest = await trail.actions_of("c", first.next, limit=2, visible=visible)
        assert (first.actions, rest.actions, rest.next) == ([again, large], [plain], None)
        assert await trail.names("agent", "support-bot") == ["Support-Bot"]
        assert (await trail.names("action"), await trail.names("subject")) == (["refund"], ["c", "d"])


async def test_it_gives_what_reading_the_whole_trail_gives_however_the_records_arrived(topic):
    day = a_day()
    for start in range(0, len(day.records), 9):
        topic.write(day.records[start : start + 9])
        await topic.ids()
    async with updated(topic.cluster, topic.folder) as trail:
        assert trail.total == 1, "only the last record is read again"
        ours, whole = await build_report(trail), await build_report(day.source())
    assert replace(ours, source=whole.source, as_of=whole.as_of) == whole
    for id in ("fine", "fraud", "absent"):
        assert await find_story(topic.cluster, id, None, topic.folder) == await scan_for(day.source(), id, None)


async def test_aborted_and_foreign_records_neither_count_nor_stop_it(topic):
    records = refunds("a", "aborted", "b").records
    async with running(topic.cluster.producer(transactional_id=topic.name)) as producer:
        for batch, end in ((records[:3], "commit"), (records[3:5], "abort"), (records[5:], "commit")):
            await producer.begin_transaction()
            for record in batch:
                await producer.send_and_wait(topic.name, record, partition=0)
            await getattr(producer, f"{end}_transaction")()
    topic.write([None, b"{junk", resealed(records[1], input={"id": 1}, id="x"), resealed(records[0], input=None)])
    async with following(topic.cluster, topic.folder) as trail, asyncio.timeout(90):
        while not (caveats := (await build_report(trail)).caveats) or not caveats[-1].endswith("passed over: 4."):
            await level(trail)
        assert await ids(trail) == ["b", "a"]


async def test_it_is_built_again_when_deleted_or_damaged_even_while_in_use(topic):
    topic.write(refunds("a", "b").records)
    async with following(topic.cluster, topic.folder) as trail:
        await level(trail)
        shutil.rmtree(topic.folder)
        await level(trail)
        assert await ids(trail) == ["b", "a"]
    trail.index.path.write_bytes(b"not a database" * 1000)
    assert await topic.ids() == ["b", "a"]


@pytest.mark.parametrize("others", [[], ["x"], ["x", "y"], ["x", "y", "z"]], ids=len)
async def test_another_cluster_at_the_same_address_is_noticed(topic, others):
    topic.write(refunds("a", "b").records)
    async with updated(topic.cluster, topic.folder) as trail:
        other = Topic(topic.broker, f"{topic.cluster.topics.prefix}-other", topic.folder)
        other.write(refunds(*others).records if others else [])
        trail.index.path.rename(str(trail.index.path).replace(topic.name, other.name))
    assert await other.ids() == others[::-1]


async def test_a_topic_that_is_recreated_under_a_follower_is_noticed(topic, monkeypatch):
    monkeypatch.setattr("secondpass.ops.audit.follower._RETRY_INTERVAL", 0.1)
    topic.write(refunds("a").records)
    async with following(topic.cluster, topic.folder) as trail:
        await level(trail)
        admin = kafka.admin(topic.broker)
        admin.delete_topics([topic.name])[topic.name].result()
        while topic.name in kafka.partition_counts(topic.broker):
            await asyncio.sleep(0.05)
        kafka.create_topics(topic.broker, topic.name)
        topic.write(refunds("x", "y").records)
        await level(trail)
        assert await ids(trail) == ["y", "x"]


async def test_what_the_topic_has_deleted_leaves_the_file(topic):
    history = History()
    history.propose(refund("old", subject="c", agent="secret-agent"))
    history.propose(refund("new", subject="c"))
    topic.write(history.records)
    assert await topic.ids() == ["new", "old"]
    admin = kafka.admin(topic.broker)
    for deleted in admin.delete_records([TopicPartition(topic.name, 0, 3)]).values():
        deleted.result()
    assert await topic.ids() == ["new"]
    assert not any(b"secret-agent" in file.read_bytes() for file in topic.folder.iterdir())


async def test_several_programs_can_build_one_index_at_once(topic):
    topic.write(refunds("a", "b").records)
    assert await asyncio.gather(*(topic.ids() for _ in range(3))) == [["b", "a"]] * 3


async def test_a_follower_says_why_it_cannot_read(broker, prefix, tmp_path):
    async with following(Cluster(broker, Topics(prefix)), tmp_path) as trail, asyncio.timeout(60):
        while not trail.trouble:
            assert not await trail.catch_up(patience=0.05)
        assert f"no topic {prefix}.audit" in (await build_report(trail)).caveats[-1]


async def test_a_cache_that_cannot_be_written_is_done_without_but_a_named_folder_is_not(topic, tmp_path, monkeypatch):
    topic.write(refunds("a").records)
    (tmp_path / "file").touch()
    monkeypatch.setenv("SECONDPASS_INDEX_DIR", str(tmp_path / "file/index"))
    async with updated(topic.cluster) as trail:
        assert await ids(trail) == ["a"]
    assert not trail.index.path.parent.exists()
    topic.folder = tmp_path / "file/index"
    with pytest.raises(Failure, match="--index-dir"):
        await topic.ids()


def test_only_its_owner_can_read_it(tmp_path):
    index = AuditIndex(tmp_path / "index/trail.sqlite")
    index.last_records()
    assert stat.S_IMODE(index.path.parent.stat().st_mode) == 0o700
    index.path.chmod(0o644)
    reading = index.actions_between(None, None)
    assert list(reading) == [] and stat.S_IMODE(index.path.stat().st_mode) == 0o600
    (link := tmp_path / "link.sqlite").symlink_to(index.path)
    with pytest.raises(Failure, match="a link"):
        AuditIndex(link).last_records()
