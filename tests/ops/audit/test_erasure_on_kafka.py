"""`run --erasable` and `erase` as an operator uses them, with a search for the subject's words everywhere."""

import asyncio
import base64
import json
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from secondpass import Executor
from secondpass.agents.engine.core import Incompatible
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.local import LocalKafka
from secondpass.schemas.key_tree import KeyTree
from secondpass.streams.admin.provision import create_keys_topic
from secondpass.streams.executor import parked, release
from secondpass.streams.gate.sealing import make_erasable
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.keys import change_keys, read_keys
from secondpass.streams.kafka.patches import ignore_abandoned_futures
from secondpass.streams.kafka.topics import Topics
from tests.ops.people.office import Office, access_file, naming
from tests.support.kafka import FAST_CLEANING, Reader, Writer, admin, delete_topic, read_all
from tests.support.model import ModelServer, approval
from tests.support.processes import Process, start_cli, wait_for
from tests.support.released import released
from tests.support.service import READY, service

GONE, KEPT = "zebra-quartz", "otter-cobalt"
PLAIN = """
version: 1
name: erasable
queues: {general: {sla: 1h}}
default_queue: general
actions:
  refund:
    criticality: high
    patterns:
      - {id: wrong, check: The amount is wrong.}
      - {id: wordy, check: It is wordy., blocking: false}
"""
POLICY = f"""{PLAIN}    lookups:
      person: {{service: crm, path: "/{{args.word}}"}}
history: {{window: 1h}}
limits:
  - {{id: company, actions: [refund], scope: all, window: 1h, sum: args.amount, max_sum: 5000}}
"""


def critic(request):
    arguments = request.evidence["arguments"]
    finding = {"id": "wrong" if arguments["amount"] > 100 else "wordy", "claim": f"It says {arguments['word']}."}
    return approval(0.99) | {"findings": [finding]} | ({"verdict": "reject"} if arguments["amount"] > 100 else {})


@contextmanager
def office_of(broker, prefix, gate):
    topics = [f"{prefix}.{name}" for name in ("feedback", "execute", "events")]
    with Writer(broker) as writer, Reader(broker, *topics) as reader:
        yield Office(broker, prefix, gate, None, {}, writer, reader)


def propose(office, subject, word, id, amount):
    evidence = {"facts": {"f": word}, "metadata": {"m": word}, "conversation": [{"role": "user", "content": word}]}
    arguments = {"amount": amount, "word": word}
    return office.propose(subject=subject, id=id, agent="bot", arguments=arguments, **evidence)


def live_a_little(office, subject, word):
    done, edited, _ = (propose(office, subject, word, f"{subject}{amount}", amount) for amount in (1, 200, 300))
    result = naming(done) | {"digest": done["digest"], "status": "succeeded", "detail": word}
    office._writer.send(f"{office.prefix}.results", result, key=subject)
    office.wait_for("feedback", lambda verdict: verdict["id"] == done["id"] and "result" in verdict)
    approve = naming(edited) | {"request_id": subject, "decision": "approve", "by": "ann", "digest": edited["digest"]}
    approve |= {"note": word, "arguments": {"amount": 2, "word": word}}
    office._writer.send(f"{office.prefix}.resolutions", approve, key=subject)
    office.wait_for("execute", lambda verdict: verdict["id"] == edited["id"])
    assert office.cli("pause", "--subject", subject, "--agent", "nobody", "--note", word).returncode == 0


def erase(office, subject):
    return office.cli("erase", "--subject", subject, "--by", "dpo")


def output(office, *arguments, code=0):
    result = office.cli(*arguments)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout


def on_topics(office, *names):
    records = read_all(office.flags[1], *(f"{office.prefix}.{name}" for name in names))
    return b"\n".join(record.value or b"" for record in records).decode(errors="replace")


def in_files(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return b"".join(path.read_bytes() for path in files).decode(errors="replace")


def get(url):
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        return error.read().decode()


def all_that_is_shown(office, console, serve, subject):
    """By command or route, what it gives when asked about the subject."""
    commands = [
        ("audit", "show", "--subject", subject, "--id", f"{subject}200", "--full"),
        ("audit", "export"),
        ("audit", "export", "--format", "csv"),
        ("audit", "export", "--subject", subject, "--mask", "agent"),
        ("eval-rows",),
        ("queue", "list", "--json"),
        ("pause", "--list"),
        ("experience", "bot", "--json"),
        ("tail", "audit", "--no-follow", "--json"),
        ("tail", "state", "--no-follow", "--json"),
    ]
    shown = {" ".join(command): output(office, *command) for command in commands}
    shown["case"] = console.get("/api/case", subject=subject, id=f"{subject}300").text
    shown["flagged"] = console.get("/api/flagged", subject=subject, id=f"{subject}1").text
    shown["subject"] = console.get("/api/subject", subject=subject).text
    shown["cases"] = console.get("/api/cases").text
    return shown | {"serve": get(f"{serve}/v1/proposals/{subject}/{subject}200?peek=true")}


def test_after_erase_nothing_gives_the_subjects_words_and_everything_still_gives_anothers(
    broker, prefix, tmp_path, monkeypatch
):
    (policy := tmp_path / "policy.yaml").write_text(POLICY)
    (tmp_path / "crm.py").write_text("def person(path):\n    return {'name': path}\n")
    monkeypatch.setenv("SECONDPASS_INDEX_DIR", str(tmp_path / "index"))
    with ExitStack() as stack:
        flags = [*stack.enter_context(ModelServer(critic)).flags, "--critic-timeout", "60s"]
        flags += ["--service", "crm=crm:person", "--state-dir", tmp_path / "state"]
        env = {"PYTHONPATH": tmp_path}
        gate = stack.enter_context(service(broker, prefix, policy, *flags, "--erasable", env=env))
        office = stack.enter_context(office_of(broker, prefix, gate))
        serving = stack.enter_context(start_cli("serve", "--port", 0, *office.flags))
        console = stack.enter_context(office.console("--access", access_file(tmp_path / "access.yaml")))
        serve = serving.wait_for_line(r"ready: (http://\S+)")[1]
        live_a_little(office, "gone", GONE)
        live_a_little(office, "loyal", KEPT)
        wait_for(lambda: KEPT in console.get("/api/flagged", subject="loyal", id="loyal1").text)
        assert GONE in console.get("/api/case", subject="gone", id="gone300").text
        assert GONE in get(f"{serve}/v1/proposals/gone/gone200?peek=true")
        output(office, "report", "--index-dir", tmp_path / "idle")
        output(office, "audit", "archive", tmp_path / "archive")
        [old_keys] = read_all(broker, f"{prefix}.keys")

        assert [erase(office, "gone").returncode for _ in range(2)] == [0, 0]

        [new_keys] = read_all(broker, f"{prefix}.keys")
        assert new_keys.offset > old_keys.offset
        wait_for(lambda: GONE not in console.get("/api/case", subject="gone", id="gone300").text)
        wait_for(lambda: GONE not in get(f"{serve}/v1/proposals/gone/gone200?peek=true"))
        assert [name for name, text in all_that_is_shown(office, console, serve, "gone").items() if GONE in text] == []
        assert [
            name for name, text in all_that_is_shown(office, console, serve, "loyal").items() if KEPT not in text
        ] == []
        assert GONE not in output(office, "report", "--json") + console.get("/report").text

        # The gate grows, and the flag is dropped by mistake.
        gate.stop()
        output(office, "grow", "--partitions", 4)
        stack.enter_context(service(broker, prefix, policy, *flags, env=env, partitions=None))
        assert propose(office, "loyal", KEPT, "later", 3)["outcome"] == "execute"
        office._writer.send(
            f"{prefix}.proposed", {"subject": "gone", "id": "gone1", "action": "refund", "arguments": {"word": GONE}}
        )
        assert office.wait_for("feedback", lambda verdict: verdict["id"] == "gone1" and not verdict["digest"])["repeat"]
        assert len(office.about("execute", {"id": "gone1"})) == 1
        assert propose(office, "gone", "came-back", "new", 4)["outcome"] == "execute"
        stored = on_topics(office, "audit", "state", "keys")
        stored += in_files(*(tmp_path / name for name in ("state", "index", "idle", "archive")))
        assert [word for word in (GONE, KEPT, "came-back") if word in stored] == []

        (export := tmp_path / "trail.jsonl").write_text(output(office, "audit", "export"))
        records = [json.loads(line) for line in export.read_text().splitlines()]
        assert {each["input"]["by"] for each in records if each.get("event") == "erasure" and "input" in each} == {
            "dpo"
        }
        assert "came-back" in export.read_text() and GONE not in export.read_text()
        for place in (
            ["--from", export],
            ["--archive", tmp_path / "archive"],
            ["--checkpoint", tmp_path / "archive/000001"],
        ):
            assert "still sealed" not in output(office, "audit", "verify", "--json", *place)
            replayed = json.loads(output(office, "audit", "replay", "--json", *place))
            assert replayed["same"] and 0 < replayed["erased"] < replayed["records"]
        tried = json.loads(output(office, "backtest", "--policy", policy, "--json"))
        assert tried["changes"] == tried["faults"] == []

        policy.write_text(
            POLICY.replace("    patterns:", "    limits: [{id: own, window: 1h, max_count: 3}]\n    patterns:")
        )
        assert output(office, "policy", "push", policy, "--by", "ann")
        reasons = [
            propose(office, subject, "x", f"last-{subject}", 5)["reason"] for subject in ("loyal", "gone", "new")
        ]
        assert reasons == ["limit", "rule_error", "approved"]
        assert erase(office, "loyal").returncode == 0
        assert KEPT not in output(office, "audit", "export") + output(office, "tail", "state", "--no-follow", "--json")
        output(office, "audit", "replay")


def test_an_upgraded_gate_says_what_it_cannot_erase_and_will_not_run_without_its_keys(broker, prefix, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(PLAIN)
    with ExitStack() as stack:
        flags = stack.enter_context(ModelServer(critic)).flags
        command = [sys.executable, "-m", "secondpass.ops", "run", "--policy", policy, "--broker", broker]
        command += ["--prefix", prefix, "--partitions", 2, *flags]
        old = stack.enter_context(Process(command, env={"PYTHONPATH": released()}, cwd=tmp_path))
        old.wait_for_line(READY)
        office = stack.enter_context(office_of(broker, prefix, old))
        propose(office, "early", GONE, "open", 200)
        refused = erase(office, "early")
        assert (refused.returncode, "--erasable" in refused.stderr) == (2, True)
        old.stop()

        gate = stack.enter_context(service(broker, prefix, policy, *flags, "--erasable"))
        propose(office, "late", KEPT, "done", 1)
        partly = erase(office, "early")
        assert (partly.returncode, "2 of its records" in partly.stderr) == (1, True)
        assert erase(office, "late").returncode == 0
        output(office, "audit", "verify")
        output(office, "audit", "replay")
        gate.stop()

    def refusal():
        with pytest.raises(Incompatible) as error:
            asyncio.run(make_erasable(Cluster(broker, Topics(prefix)), Rulebook.parse(PLAIN).policy, None))
        return str(error.value)

    delete_topic(broker, f"{prefix}.keys")
    assert "has lost the keys" in refusal()
    client = admin(broker)
    for name, millis, complaint in (("feedback", "-1", "feedback would keep"), ("keys", "1000", "keys needs")):
        entry = ConfigEntry("retention.ms", millis, incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource("topic", f"{prefix}.{name}", incremental_configs=[entry])
        client.incremental_alter_configs([topic])[topic].result(60)
        wait_for(lambda complaint=complaint: complaint in refusal())


async def test_a_parked_action_is_sealed_and_must_be_dealt_with_before_its_subject_is_erased(broker, prefix, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(PLAIN.split("    patterns")[0] + "    critic: none\n")
    cluster, stop = Cluster(broker, Topics(prefix)), asyncio.Event()

    async def fail(approved):
        raise RuntimeError(approved.proposal.arguments["word"])

    async def parked_becomes(count):
        async with asyncio.timeout(60):
            while len(actions := await parked(cluster)) != count:
                await asyncio.sleep(0.05)
        return actions

    with (
        service(broker, prefix, policy, "--erasable", "--role", "gate") as gate,
        office_of(broker, prefix, gate) as office,
    ):
        serving = asyncio.create_task(Executor(cluster, {"refund": fail}, attempts=1).serve(stop))
        propose(office, "gone", GONE, "owed", 1)
        [action] = await parked_becomes(1)
        assert GONE in action.record and GONE not in on_topics(office, "parked")
        refused = await asyncio.to_thread(erase, office, "gone")
        assert (refused.returncode, "'owed'" in refused.stderr) == (2, True)
        await release(cluster, "gone", "owed", "skip")
        await parked_becomes(0)
        stop.set()
        await serving
        assert GONE in await asyncio.to_thread(output, office, "tail", "parked", "--no-follow", "--json")
        assert (await asyncio.to_thread(erase, office, "gone")).returncode == 0
        assert GONE not in await asyncio.to_thread(output, office, "tail", "parked", "--no-follow", "--json")


@pytest.mark.slow
async def test_a_replaced_tree_is_not_served_and_leaves_the_brokers_disk(tmp_path):
    with LocalKafka(directory=tmp_path, properties=FAST_CLEANING) as kafka:
        cluster, first = Cluster(kafka.address), KeyTree()
        async with running(cluster.admin()) as client:
            await create_keys_topic(client, cluster, 1)
        await change_keys(cluster, lambda _: first)

        def on_disk():
            return b"".join(path.read_bytes() for path in tmp_path.rglob("secondpass.keys-0/*.log*"))

        root = base64.b64encode(first.rows[0])
        assert root in on_disk()
        many = first
        for number in range(70):  # More than one record holds.
            many = many.without(many.leaf(f"s{number}", 0))
        await change_keys(cluster, lambda _: many)
        assert (await read_keys(cluster)).rows == many.rows
        assert not any(root in record.value for record in read_all(kafka.address, "secondpass.keys"))
        wait_for(lambda: root not in on_disk())


async def test_erasures_at_the_same_time_all_take_effect_and_none_undoes_another(broker, prefix):
    cluster, subjects = Cluster(broker, Topics(prefix)), ("a", "b", "c")
    asyncio.get_running_loop().set_exception_handler(ignore_abandoned_futures)
    async with running(cluster.admin()) as client:
        await create_keys_topic(client, cluster, 1)

    def erasing(subject):
        return lambda tree: (tree := tree or KeyTree()).without(tree.leaf(subject, 0))

    await asyncio.gather(*(change_keys(cluster, erasing(subject)) for subject in subjects))
    keys = await read_keys(cluster)
    assert [keys.living(subject)[0] for subject in (*subjects, "d")] == [1, 1, 1, 0]
