"""A policy changes under two running workers."""

import json
import shutil
from collections import Counter

import pytest

from secondpass.schemas.audit import AuditRecord, Settings
from secondpass.schemas.base import to_millis
from secondpass.streams.gate import policies
from secondpass.streams.gate.options import GateOptions
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics
from secondpass.streams.observer import Observer
from tests.support.core import HOUR, Gate, policy
from tests.support.kafka import Reader, Writer, create_topics, delete_records, produce, read_all
from tests.support.processes import run_cli, wait_for
from tests.support.service import service, start_service

RULE = {"id": "large", "when": "args.amount > 50", "queue": "finance"}
CAP = {"id": "cap", "actions": ["pay"], "scope": "all", "window": "1h", "sum": "args.amount", "max_sum": 1000}


class Deployment:
    def __init__(self, broker, prefix, folder):
        self.broker, self.prefix, self.folder, self.count = broker, prefix, folder, 0
        self.file = self.write("policy")

    def write(self, name, top=None, **action):
        queues = {"general": {"sla": "1h"}} | ({"finance": {"sla": "5m"}} if action.get("rules") else {})
        document = {"version": 1, "name": name, "queues": queues, "default_queue": "general"} | (top or {})
        document["actions"] = {"pay": {"criticality": "low", "critic": "none"} | action}
        (path := self.folder / f"{name}.yaml").write_text(json.dumps(document))
        return path

    def cli(self, *arguments):
        return run_cli(*arguments, "--broker", self.broker, "--prefix", self.prefix)

    def pay(self, *amounts):
        ids = [f"p{number}" for number in range(self.count, self.count + len(amounts))]
        self.count += len(ids)
        payments = [
            {"id": id, "subject": id, "action": "pay", "arguments": {"amount": each}}
            for id, each in zip(ids, amounts, strict=True)
        ]
        produce(self.broker, f"{self.prefix}.proposed", payments)
        with Reader(self.broker, f"{self.prefix}.feedback") as reader:
            reader.wait_for_count(self.count)
            return Counter(record.json["reason"] for record in reader.read_to_end() if record.json["id"] in ids)

    def worker(self):
        return service(self.broker, self.prefix, self.file, "--role", "gate", partitions=3)


@pytest.fixture
def gate(broker, prefix, tmp_path):
    return Deployment(broker, prefix, tmp_path)


def test_a_pushed_policy_counts_the_past_outlives_a_restart_and_can_be_rolled_back(gate):
    with gate.worker() as first, gate.worker() as second:
        assert gate.pay(*[100] * 9) == Counter(rules_passed=9)
        needs_a_service = gate.write("asks", lookups={"x": {"service": "ledger", "path": "/x"}})
        uncountable = gate.write("fees", {"limits": [CAP | {"sum": "args.fee"}]})
        for file, cause in (needs_a_service, "ledger"), (uncountable, "--accept-empty-windows"):
            refused = gate.cli("policy", "push", file, "--by", "ann")
            assert (refused.returncode, cause in refused.stderr) == (1, True), refused.stderr

        pushed = gate.cli("policy", "push", gate.write("strict", {"limits": [CAP]}, rules=[RULE]), "--by", "ann")
        assert (pushed.returncode, "9 of 9 actions would change" in pushed.stdout) == (0, True), pushed.stderr
        assert gate.pay(100, *[40] * 5) == Counter(rule=1, rules_passed=2, limit=3)
        assert (first.stop(), second.stop()) == (0, 0)

    with gate.worker() as worker:
        shown = json.loads(gate.cli("policy", "show", "--json").stdout)
        assert (shown["policy"]["name"], shown["pushed"]["by"], gate.pay(100)) == ("strict", "ann", Counter(rule=1))
        assert gate.cli("policy", "rollback", "--by", "bob").returncode == 0
        assert gate.pay(100) == Counter(rules_passed=1)
        worker.stop()
    changes = [
        record.json for record in read_all(gate.broker, f"{gate.prefix}.audit") if record.json["event"] == "policy"
    ]
    assert Counter(change["input"].get("pushed", {}).get("by") for change in changes) == {None: 3, "ann": 3, "bob": 3}
    replayed = gate.cli("audit", "replay")
    assert replayed.returncode == 0, replayed.stdout


def test_an_edited_file_is_picked_up_and_a_bad_one_takes_nothing_from_a_healthy_worker(gate):
    with gate.worker() as worker:
        assert gate.pay(100) == Counter(rules_passed=1)
        uncountable = gate.write("fees", {"limits": [CAP | {"sum": "args.fee"}]})
        with start_service(gate.broker, gate.prefix, uncountable, "--role", "gate", partitions=3) as newcomer:
            assert newcomer.wait() == 2 and "--accept-empty-windows" in newcomer.output

        gate.file.write_text("version: 1\nname: cut short")
        worker.wait_for_line("is not put in force")
        shutil.move(gate.write("wrong", rules=[RULE | {"when": 'args.note.matches("\\bx")'}]), gate.file)
        worker.wait_for_line("it has a mistake")
        shutil.move(gate.write("costly", {"budget": {"max_cost": 1}}), gate.file)
        worker.wait_for_line("a first budget needs a restart")
        shutil.move(gate.write("strict", rules=[RULE]), gate.file)
        wait_for(lambda: gate.pay(100, 100, 100) == Counter(rule=3))
        assert "gave up partition" not in worker.output and worker.output.count("took over partition") == 3


def test_a_limit_whose_whole_past_was_deleted_is_refused_and_if_accepted_stalls_nothing(gate):
    with service(gate.broker, gate.prefix, gate.file, "--role", "gate", partitions=1):
        assert gate.pay(100) == Counter(rules_passed=1)
        wait_for(lambda: len(read_all(gate.broker, f"{gate.prefix}.audit")) == 2)
        delete_records(gate.broker, f"{gate.prefix}.audit", before=-1)
        push = "policy", "push", gate.write("capped", {"limits": [CAP]}), "--by", "ann", "--no-backtest"
        assert "--accept-empty-windows" in gate.cli(*push).stderr
        assert gate.cli(*push, "--accept-empty-windows").returncode == 0
        assert gate.pay(1000, 1) == Counter(rules_passed=1, limit=1)


def test_a_push_that_would_not_fit_the_audit_sealed_is_refused_and_stops_nothing(gate):
    create_topics(gate.broker, f"{gate.prefix}.audit", settings={"max.message.bytes": 200_000})
    large = gate.write("large", {"lists": {"names": [f"{number:0100}" for number in range(1500)]}})
    with service(gate.broker, gate.prefix, gate.file, "--role", "gate", "--erasable", partitions=1):
        pushed = gate.cli("policy", "push", large, "--by", "ann", "--no-backtest")
        assert pushed.returncode == 1 and "an audit record has room for" in pushed.stderr
        assert gate.pay(1) == Counter(rules_passed=1)


async def test_a_new_limit_counts_an_action_that_waited_longer_than_the_new_policy_allows(broker, prefix, monkeypatch):
    def with_queue(expires_after, **action):
        return policy({"queues": {"general": {"sla": "1h", "expires_after": expires_after}}}, critic="none", **action)

    live = Gate(with_queue("30d", rules=[{"id": "large", "when": "args.amount > 50"}]))
    live.propose("a", 100)
    live.wait(100 * HOUR)
    live.resolve("approve")
    any_time = {"message.timestamp.after.max.ms": 2**63 - 1, "retention.ms": -1}
    create_topics(broker, f"{prefix}.audit", settings=any_time)
    with Writer(broker) as writer:
        for line in live.audit:
            writer.send(f"{prefix}.audit", line, timestamp_ms=to_millis(AuditRecord.model_validate_json(line).at))
    monkeypatch.setattr(policies, "wall_clock", lambda: live.now)
    capped = with_queue("2h", limits=[{"id": "cap", "window": "1h", "sum": "args.amount", "max_sum": 1000}])
    [limit] = next(iter(capped.actions.values())).limits
    options = GateOptions(Cluster(broker, Topics(prefix)), capped, Settings())
    earlier = await policies.Policies(options, Observer()).earlier_actions(capped, 0, [], [limit.key])
    [[action]] = (backfill.actions for backfill in earlier.backfills(10_000))
    assert (earlier.uncounted, [place.amount for place in action.places]) == (0, ["100"])
