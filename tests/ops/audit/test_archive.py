"""Archives, checkpoints and signed heads, on what the real gate wrote."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit import archive as archiving
from secondpass.ops.audit.backtest import backtest_lately
from secondpass.ops.audit.checkpoint import BadArchive, Run, public_key_of, rows_in
from secondpass.ops.audit.follower import following
from secondpass.ops.console.history import history
from secondpass.ops.terminal.failure import Failure
from secondpass.streams.client.policies import send
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics
from tests.ops.audit.archives import KEY, Trail
from tests.ops.audit.history import a_day, resealed
from tests.support.kafka import create_topics, delete_records, produce, read_all
from tests.support.service import start_service


@pytest.fixture
def staged(broker, prefix, tmp_path, monkeypatch):
    monkeypatch.setattr("secondpass.ops.audit.source._SETTLING", (0.01,))
    create_topics(broker, f"{prefix}.audit", f"{prefix}.state")
    return Trail(broker, prefix, tmp_path, key=None)


@pytest.fixture(scope="module")
def live(broker, tmp_path_factory):
    """Three runs beside a live gate. Then a limit, a repeat and an approval each depend on what was deleted."""
    trail, seen = Trail(broker, f"archive-{uuid4().hex[:8]}", tmp_path_factory.mktemp("live")), SimpleNamespace()
    with trail.gate() as gate:
        for id in ("first", "second", "third"):
            verdicts = trail.pay(id)
            trail.cli("audit", "archive", trail.archive)
        seen.archived = [record.value for record in trail.records()]
        trail.cli("audit", "archive", trail.archive, "--delete-before", "1d")
        assert len(trail.records()) == len(seen.archived)
        trail.cli("audit", "archive", trail.archive, "--delete-before", datetime.now(UTC).isoformat())
        case = {name: verdicts["a", "third"][name] for name in ("subject", "id", "digest")}
        trail.send("resolutions", [case | {"request_id": "q", "decision": "approve", "by": "ann"}])
        assert trail.pay("first")["b", "first"]["repeat"]
        assert trail.pay("fourth")["b", "fourth"]["reason"] == "limit"
        push = "policy", "push", trail.policy({"id": "day", "window": "1d", "max_count": 9}), "--by", "ann", "--dry-run"
        seen.refused = trail.cli(*push, code=1).stderr
        seen.summary = trail.cli(*push, "--accept-empty-windows").stdout
        gate.stop()
    trail.seen = seen
    return trail


@pytest.fixture
def copy(live, tmp_path):
    return shutil.copytree(live.archive, tmp_path / "copy")


def test_each_record_is_archived_once_and_only_each_chains_last_stays_in_kafka(live):
    assert [path.name for path in sorted(live.archive.iterdir())] == ["000001", "000002", "000003"]
    lines = [line for path in live.archive.glob("*/records.jsonl") for line in path.read_bytes().splitlines()[1:-1]]
    assert sorted(lines) == sorted(live.seen.archived)
    assert sum(record.value in lines for record in live.records()) == 2


@pytest.mark.parametrize("command", ["verify", "replay"])
def test_the_trail_checks_out_from_a_checkpoint_from_files_and_from_both(live, command):
    def count(*flags):
        return live.json("audit", command, *flags)["records"]

    archived, later = len(live.seen.archived), len(live.records()) - 2
    assert count("--from", live.archive) == archived
    assert count("--checkpoint", live.checkpoint(3)) == later == 13
    assert count("--archive", live.archive) == archived + later
    assert count("--archive", live.archive, "--checkpoint", live.checkpoint(2)) == 6 + later
    assert count("--from", live.archive, "--checkpoint", live.checkpoint(1)) == 12


def test_a_deleted_start_fails_without_a_checkpoint_that_reaches_it(live):
    assert live.kinds() == {"cut_head"}
    assert "use --archive or --checkpoint" in live.cli("audit", "replay", code=1).stdout
    assert live.kinds("--checkpoint", live.checkpoint(1)) == {"missing"}


def test_an_auditor_verifies_with_the_public_key_and_cannot_sign(live):
    public = ("--public-key", public_key_of(KEY.encode()))
    assert live.json("audit", "verify", "--from", live.archive, *public, key=None)["signed"]
    assert live.json("audit", "replay", "--checkpoint", live.checkpoint(3), *public, key=None)["same"]
    assert live.kinds("--archive", live.archive, *public, key=None) == {"needs_key"}
    for key in (None, "another"):
        assert "another key" in live.faults("--from", live.archive, key=key)[0]["detail"]


def test_a_public_key_is_never_ignored(live, tmp_path):
    public = ("--public-key", public_key_of(b"another"))
    with pytest.raises(Failure, match="checks only an archive"):
        live.cli("audit", "verify", "--from", a_day().save(tmp_path), *public, key=None)
    with pytest.raises(BadArchive, match="another key"):
        live.cli("audit", "replay", "--from", live.archive, *public)


def test_only_its_user_can_read_a_run_although_others_may_list_the_archive(staged):
    staged.stage(a_day().records)
    staged.archive.mkdir(0o755)
    staged.cli("audit", "archive", staged.archive)
    assert (staged.archive / "000001").stat().st_mode & 0o077 == 0


def change(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def swap(one, other):
    one.rename(spare := one.with_name("spare"))
    other.rename(one)
    spare.rename(other)


def forge(path):
    path.write_bytes(
        Run.read(path, None).checkpoint.model_copy(update={"public_key": public_key_of(None)}).signed_with(None)
    )


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda at: shutil.rmtree(at / "000002"), "000002 is missing"),
        (lambda at: (at / "000002/records.jsonl").unlink(), "records.jsonl is missing"),
        (lambda at: (at / "000003/checkpoint").unlink(), "checkpoint is missing"),
        (lambda at: swap(at / "000002", at / "000003"), "out of order"),
        (lambda at: swap(at / "000002/records.jsonl", at / "000003/records.jsonl"), "not the file that was signed"),
        (lambda at: change(at / "000002/records.jsonl", b"secret-a", b"secret-z"), "not the file that was signed"),
        (lambda at: change(at / "000001/state.jsonl", b"execute", b"reject"), "not the file that was signed"),
        (
            lambda at: change(at / "000001/checkpoint", b'"max_count":2', b'"max_count":9'),
            "changed since it was signed",
        ),
        (lambda at: forge(at / "000001/checkpoint"), "another key"),
    ],
)
def test_damage_to_an_archive_is_named(live, copy, damage, said):
    damage(copy)
    [fault] = live.faults("--from", copy)
    assert said in fault["detail"]
    with pytest.raises(BadArchive, match=said):
        live.cli("audit", "replay", "--from", copy, "--checkpoint", copy / "000001")


def test_an_archive_that_lost_its_start_or_its_end_shows_it(live, copy):
    heads = live.json("audit", "verify", "--from", copy)["heads"]
    kept = shutil.move(copy / "000003", copy.parent / "kept")
    [fault] = live.faults("--from", copy, "--checkpoint", kept)
    assert "ends with 000002, before checkpoint 3" in fault["detail"]
    assert live.kinds("--from", copy, *(f"--anchor={e['partition']}:{e['seq']}:{e['hash']}" for e in heads)) == {
        "cut_tail"
    }
    assert live.kinds("--archive", copy) == {"missing"}
    with pytest.raises(BadArchive, match="missing"):
        live.cli("audit", "archive", copy)
    shutil.rmtree(copy / "000001")
    assert live.kinds("--from", copy) == {"cut_head"}


def test_a_limit_that_reaches_into_the_deleted_part_is_refused(live):
    assert "--accept-empty-windows" in live.seen.refused
    assert "of 0 actions" not in live.seen.summary and "beside what the policy in force" in live.seen.summary


def test_other_readers_take_the_archive_or_say_where_the_trail_starts(live):
    assert "Records from before 20" in live.cli("audit", "show", "--id", "second", code=1).stderr
    assert "secret-a" in live.cli("audit", "show", "--id", "second", "--archive", live.archive).stdout
    assert "have been deleted" in live.json("report")["caveats"][0]
    assert live.json("report", "--archive", live.archive)["actions"] == 24
    assert "have been deleted" in live.cli("eval-rows").stderr
    assert len(live.cli("eval-rows", "--archive", live.archive).stdout.splitlines()) == 1
    cut, whole = (live.json("backtest", "--policy", live.policy(), *more) for more in ([], ["--archive", live.archive]))
    assert (whole["actions"], whole["changed"], whole["faults"]) == (24, 0, [])
    assert {fault["kind"] for fault in cut["faults"]} == {"cut_head"} and cut["actions"]
    live.cli("audit", "export", "--archive", live.archive, "-o", export := live.folder / "whole.jsonl")
    assert live.json("audit", "verify", "--from", export)["signed"]


async def test_a_pushs_summary_reads_no_older_records_than_can_bear_on_it(live):
    cluster, book, now = Cluster(live.broker, Topics(live.prefix)), Rulebook.load(live.policy()), datetime.now(UTC)
    assert (await backtest_lately(cluster, book, now)).records == len(live.records())
    # Had it read the records, it would have found the start missing.
    later = await backtest_lately(cluster, book, now + timedelta(days=400))
    assert (later.faults, later.against) == ([], book.policy.digest)


async def test_the_console_says_that_a_subjects_older_actions_are_left_out(live, tmp_path):
    async with following(Cluster(live.broker, Topics(live.prefix)), tmp_path) as trail:
        assert await trail.catch_up(60)
        page = await history(trail, SimpleNamespace(works=lambda queue: True), "b", 50)
    assert page["recent"] and "have been deleted" in page["caveat"]


async def test_a_limit_is_never_filled_from_a_trail_that_was_deleted_after_the_check(broker, prefix, tmp_path):
    trail = Trail(broker, prefix, tmp_path)
    with trail.gate(partitions=1) as gate:
        trail.pay("first")
        delete_records(broker, f"{prefix}.audit", before=trail.records()[-1].offset)
        policy = Rulebook.load(trail.policy({"id": "day", "window": "1d", "max_count": 1})).policy
        [receipt] = await send(Cluster(broker, Topics(prefix)), "apply", 60, policy=policy, by="ann")
        assert receipt.status == "refused" and "lacks some past actions" in receipt.detail and gate.running


async def test_a_limit_is_never_filled_without_an_action_that_ran_after_the_check(broker, prefix, tmp_path):
    trail = Trail(broker, prefix, tmp_path)
    with trail.gate(partitions=1) as gate:
        trail.pay("first")
        limit = {"id": "day", "window": "1d", "sum": "facts.never_given", "max_sum": 1}
        policy = Rulebook.load(trail.policy(limit)).policy
        [receipt] = await send(Cluster(broker, Topics(prefix)), "apply", 60, policy=policy, by="ann")
        assert receipt.status == "refused" and "lacks some past actions" in receipt.detail and gate.running


def test_another_trails_checkpoint_is_refused(live, staged):
    staged.stage(a_day().records)
    assert "is of the trail" in staged.faults("--checkpoint", live.checkpoint(3), key=KEY)[0]["detail"]
    with pytest.raises(BadArchive, match="is of the trail"):
        staged.cli("audit", "archive", live.archive, "--delete-before", "1s", key=KEY)


def test_a_trail_that_does_not_verify_is_neither_archived_nor_deleted(staged):
    records = a_day().records
    staged.stage([*records[:3], resealed(records[3], note="x"), *records[4:]])
    with pytest.raises(BadArchive, match=r"record 4.*replaced"):
        staged.cli("audit", "archive", staged.archive, "--delete-before", "2999-01-01")
    assert (list(staged.archive.iterdir()), len(staged.records())) == ([], len(records))


def test_a_run_that_was_cut_short_leaves_nothing_that_counts(staged, monkeypatch):
    staged.stage(a_day().records)
    (staged.archive / "partial-1-killed/run").mkdir(parents=True)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(archiving, "_sync", lambda folder: 1 / 0)
        staged.cli("audit", "archive", staged.archive, "--delete-before", "2999-01-01")
    assert "anyone who can write" in staged.cli("audit", "archive", staged.archive).stderr
    assert [path.name for path in staged.archive.iterdir()] == ["000001"]
    assert staged.json("audit", "replay", "--from", staged.archive)["records"] == len(staged.records())


def test_nothing_is_deleted_whose_only_other_copy_is_damaged(staged):
    staged.stage(records := a_day().records)
    staged.cli("audit", "archive", staged.archive)
    change(staged.archive / "000001/records.jsonl", b"Chargeback", b"Charge")
    with pytest.raises(BadArchive, match="not the file"):
        staged.cli("audit", "archive", staged.archive, "--delete-before", "2999-01-01")
    assert len(staged.records()) == len(records)


def test_nothing_is_deleted_that_was_in_a_run_which_has_been_removed(staged):
    records = a_day().records
    for part in (records[:9], records[9:]):
        staged.stage(part)
        staged.cli("audit", "archive", staged.archive)
    shutil.rmtree(staged.archive / "000001")
    with pytest.raises(BadArchive, match="the only copy"):
        staged.cli("audit", "archive", staged.archive, "--delete-before", "2999-01-01")
    assert len(staged.records()) == len(records)


def test_state_that_changes_while_it_is_copied_is_copied_as_of_one_head(staged, monkeypatch):
    records, times = a_day().records, iter([0, 5, 5, 5])

    def slow_at_first():
        if (now := next(times)) == 5 and len(staged.records()) < len(records):
            staged.stage(records[9:], {b"e/gone": None, b"e/new": b"[2,2]"})
        return now

    staged.stage(records[:9], {b"e/gone": b"[1,1]"})
    monkeypatch.setattr(archiving, "time", SimpleNamespace(monotonic=slow_at_first))
    assert f"archived: {len(records)}." in staged.cli("audit", "archive", staged.archive).stdout
    assert [key for _, key, _ in sorted(rows_in(staged.archive / "000001/state.jsonl"))] == [b"e/new", b"m/log"]


def test_a_trail_that_was_set_back_to_an_older_head_fails_against_its_checkpoint(staged, broker):
    staged.stage(records := a_day().records)
    staged.cli("audit", "archive", staged.archive)
    staged.commit({name: json.loads(records[5])[name] for name in ("seq", "hash")})
    assert staged.kinds("--checkpoint", staged.checkpoint(1)) == {"rolled_back"}
    with pytest.raises(BadArchive, match="does not verify"):
        staged.cli("audit", "archive", staged.archive)


def test_a_restart_does_not_make_an_unsigned_head_good(broker, prefix, tmp_path):
    trail = Trail(broker, prefix, tmp_path)
    with trail.gate(partitions=1) as gate:
        trail.pay("first")
        gate.stop()
    head = [record.json for record in read_all(broker, f"{prefix}.state") if record.key == b"m/log"][-1]
    trail.commit(head | {"signature": None})
    assert trail.kinds() == {"unsigned_head"}
    with trail.gate(partitions=1) as gate:
        trail.pay("second")
        gate.stop()
    assert [(fault["kind"], fault["seq"]) for fault in trail.faults()] == [("unsigned_head", head["seq"])]


def test_a_later_erasure_reaches_the_archive_which_still_verifies_and_replays(broker, prefix, tmp_path):
    trail = Trail(broker, prefix, tmp_path)
    with trail.gate("--erasable") as gate:
        for id in ("first", "second", "third"):
            trail.pay(id)
        trail.cli("audit", "archive", trail.archive, "--delete-before", "2999-01-01")
        trail.pay("fourth")
        assert "secret-a" in trail.cli("audit", "export", "--archive", trail.archive).stdout
        trail.cli("erase", "--subject", "a", "--by", "ann")
        trail.verdicts = len(read_all(broker, f"{prefix}.feedback"))
        trail.pay("fifth", "bcdef")
        gate.stop()
    assert not any(b"secret" in path.read_bytes() for path in trail.archive.glob("*/*"))
    exported = trail.cli("audit", "export", "--archive", trail.archive).stdout
    assert ("secret-a" in exported, "secret-b" in exported) == (False, True)
    for flags in (("--archive", trail.archive), ("--checkpoint", trail.checkpoint(1))):
        trail.cli("audit", "verify", *flags)
        replayed = trail.json("audit", "replay", *flags)
        assert 0 < replayed["erased"] < replayed["records"] / 2
    trail.cli("audit", "verify", "--from", trail.archive)
    with pytest.raises(Failure, match="its keys are in Kafka"):
        trail.cli("audit", "replay", "--from", trail.archive)


def test_an_archive_goes_on_across_a_move_to_more_partitions(broker, prefix, tmp_path):
    trail = Trail(broker, prefix, tmp_path)
    with trail.gate(partitions=1) as gate:
        trail.pay("first")
        trail.cli("audit", "archive", trail.archive)
        trail.pay("second")
        gate.stop()
    trail.cli("grow", "--partitions", 2)
    with pytest.raises(BadArchive, match="moving to more partitions"):
        trail.cli("audit", "archive", trail.archive)
    with trail.gate() as gate:
        trail.pay("first")
        trail.cli("audit", "archive", trail.archive, "--delete-before", "2999-01-01")
        assert {each["reason"] for (_, id), each in trail.pay("third").items() if id == "third"} == {"limit"}
        gate.stop()
    for command in ("verify", "replay"):
        trail.cli("audit", command, "--archive", trail.archive)
        trail.cli("audit", command, "--archive", trail.archive, "--checkpoint", trail.checkpoint(1))
        trail.cli("audit", command, "--checkpoint", trail.checkpoint(2))


def test_a_lost_state_stops_the_gate_although_the_whole_trail_is_deleted(broker, prefix, tmp_path):
    create_topics(broker, f"{prefix}.audit")
    produce(broker, f"{prefix}.audit", a_day().records)
    delete_records(broker, f"{prefix}.audit")
    with start_service(
        broker, prefix, Trail(broker, prefix, tmp_path).policy(), "--role", "gate", partitions=1
    ) as gate:
        assert gate.wait() == 2 and "would decide old proposals again" in gate.output
