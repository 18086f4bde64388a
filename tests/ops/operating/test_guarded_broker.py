"""TLS, every sign-in and the generated ACLs, on a real broker that denies whatever they do not allow."""

import asyncio
import base64
import json
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.conn import OAuthAuthenticator
from aiokafka.errors import KafkaConnectionError, TopicAuthorizationFailedError, UnknownTopicOrPartitionError

from secondpass.agents.critic import CriticSettings, ModelCritic
from secondpass.agents.engine.core import Incompatible
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.doctor.diagnosis import diagnose
from secondpass.schemas.proposal import Proposal
from secondpass.streams.admin.provision import provision, room, topic_settings
from secondpass.streams.client import AsyncClient
from secondpass.streams.critic.worker import CriticWorker
from secondpass.streams.executor import Executor
from secondpass.streams.kafka import patches
from secondpass.streams.kafka.cluster import MAX_MESSAGE_BYTES, Cluster, NoGate, running
from secondpass.streams.kafka.connections import Connection
from secondpass.streams.kafka.security import Security
from secondpass.streams.kafka.topics import Topics
from tests.ops.operating.policies import refund, write_policy
from tests.ops.operating.servers import USERS, guarded_kafka, password, receiver, token
from tests.ops.people.under_acls import approve_through_a_console
from tests.support.kafka import partition_counts, read_all
from tests.support.model import ModelServer
from tests.support.processes import run_cli, start_cli, wait_for
from tests.support.service import READY

pytestmark = pytest.mark.kafka
QUEUES = {"general": {"sla": "1h"}, "finance": {"sla": "200ms", "webhook_env": "FINANCE_HOOK"}}


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with guarded_kafka(tmp_path_factory.mktemp("guarded")) as kafka:
        kafka.policy = write_policy(kafka.files, queues=QUEUES)
        for command in (
            ["acls", "--apply", *(f"{user}={user}" for user in USERS)],
            ["topics", "--policy", kafka.policy, "--partitions", 1],
        ):
            done = run_cli(*command, "--broker", kafka.admin)
            assert done.returncode == 0, done.stderr
        yield kafka


def signed_in(kafka, user, prefix="secondpass", **changes):
    settings = {"tls_ca": kafka.ca, "sasl": "plain", "sasl_user": user, "sasl_password": password(user)}
    return Cluster(kafka.sasl, Topics(prefix), Security(**settings | changes))


def variables(kafka, user, sasl="plain"):
    names = {"BROKER": kafka.sasl, "TLS_CA": kafka.ca, "SASL": sasl, "SASL_USER": user, "SASL_PASSWORD": password(user)}
    return {f"SECONDPASS_{name}": value for name, value in names.items()}


def issue(request):
    if request.headers["Authorization"] != "Basic " + base64.b64encode(b"critic:secret-of-critic").decode():
        return 401, b"{}"
    return 200, json.dumps({"access_token": token("critic"), "expires_in": 3600}).encode()


async def test_the_whole_flow_works_with_each_role_holding_only_its_own_acls(kafka):
    paid, stop = [], asyncio.Event()
    certificate = ["--tls-cert", kafka.files / "critic.pem", "--tls-key", kafka.files / "critic.key"]
    assert run_cli("topics", "--policy", kafka.policy, "--broker", kafka.admin, "--erasable").returncode == 0
    with ExitStack() as stack:
        model, hook = stack.enter_context(ModelServer()), stack.enter_context(receiver())
        run = ["run", "--policy", kafka.policy, "--log-level", "debug", "--critic-timeout", "60s", "--erasable"]
        as_critic = ["--role", "critic", "--broker", kafka.mutual, "--tls-ca", kafka.ca, *certificate, *model.flags]
        workers = [
            start_cli(
                *run, "--role", "gate", env=variables(kafka, "gate", "scram-sha-512") | {"FINANCE_HOOK": hook.url}
            ),
            start_cli(*run, *as_critic, env={"SECONDPASS_TLS_KEY_PASSWORD": password("key")}),
        ]
        for worker in [stack.enter_context(worker) for worker in workers]:
            worker.wait_for_line(READY)
        executor = Executor(signed_in(kafka, "executor"), {"refund": lambda action: paid.append(action.arguments)})
        executing = asyncio.create_task(executor.serve(stop))
        async with AsyncClient(signed_in(kafka, "agent")) as agent:
            small, large = Proposal(**refund("small")), Proposal(**refund("large", 980))
            assert (await agent.propose(small, until="result", timeout=90)).result.status == "succeeded"
            case = await agent.propose(large)
            assert (case.outcome, case.queue) == ("escalate", "finance")
            wait_for(lambda: hook.requests)

            def as_(user, *command):
                done = run_cli(*command, env=variables(kafka, user))
                assert done.returncode == 0, done.stdout + done.stderr
                return done.stdout

            assert json.loads(as_("reviewer", "queue", "list", "--json"))["id"] == "large"
            approve_through_a_console(kafka.files, variables(kafka, "reviewer"), case, {"amount": 97})
            assert (await agent.propose(large, until="result", timeout=90)).result.status == "succeeded"
        stop.set()
        await executing
        (pushed := kafka.files / "pushed").mkdir()
        as_(
            "policy-admin",
            "policy",
            "push",
            write_policy(pushed, queues=QUEUES | {"new": {"sla": "1h"}}),
            "--by",
            "ann",
        )
        opened = as_("auditor", "audit", "export")
        as_("eraser", "erase", "--subject", large.subject, "--by", "dpo")
        as_("auditor", "audit", "verify")
        assert paid == [{"amount": 98}, {"amount": 97}]
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(lambda worker: worker.stop(), workers)) == [0, 0]
        said = "".join(worker.output for worker in workers)
    assert "Authorization" not in said
    assert "unsafe for production: every topic: a replication factor of 1" in said
    stored = b"".join(record.value or b"" for record in read_all(kafka.admin, prefix="secondpass")).decode() + opened
    assert "secret-of" not in said + stored
    assert hook.url not in said + stored
    as_("archiver", "audit", "archive", kafka.policy.with_name("archive"), "--delete-before", "2999-01-01")


def test_a_shadow_starts_under_its_own_acls(kafka):
    with start_cli("run", "--policy", kafka.policy, "--shadow", env=variables(kafka, "shadow")) as shadow:
        shadow.wait_for_line(READY)


@pytest.mark.parametrize(
    ("user", "forbidden"),
    [
        ("agent", "opinions resolutions execute results rerouted state audit feedback reviews"),
        ("critic", "proposed resolutions execute"),
        ("executor", "execute resolutions"),
        ("reviewer", "execute opinions state policies"),
        ("policy-admin", "execute resolutions state"),
        ("auditor", "audit state"),
        ("archiver", "audit state"),
        ("shadow", "execute feedback"),
        ("gate", "resolutions opinions proposed policies"),
    ],
)
async def test_no_role_can_speak_for_another(kafka, user, forbidden):
    async with running(signed_in(kafka, user).producer(enable_idempotence=False)) as producer:
        for name in forbidden.split():
            with pytest.raises(TopicAuthorizationFailedError):
                await producer.send_and_wait(f"secondpass.{name}", b"{}")


@pytest.mark.parametrize("way", ["plain", "scram-sha-256", "token file", "client credentials"])
async def test_faust_and_aiokafka_both_sign_in(kafka, tmp_path, caplog, way):
    caplog.set_level(logging.DEBUG)
    (tmp_path / "token").write_text(token("critic") + "\n")
    with receiver(issue) as issuer:
        changes = {
            "token file": {"sasl": "oauthbearer", "oauth_token_file": tmp_path / "token", "oauth_extensions": "a=b"},
            "client credentials": {"sasl": "oauthbearer", "oauth_url": issuer.url, "oauth_scope": "kafka"},
        }.get(way, {"sasl": way})
        cluster, stop = signed_in(kafka, "critic", **changes), asyncio.Event()
        worker = CriticWorker(cluster, ModelCritic(CriticSettings()), 1, 6)
        task = asyncio.create_task(worker.run(stop))
        await asyncio.to_thread(wait_for, lambda: worker.ready or task.done())
        assert worker.ready
        stop.set()
        await task
    asked = [request.body for request in issuer.requests]
    assert asked == [b"grant_type=client_credentials&scope=kafka"] * (way == "client credentials")
    assert "Request to" in caplog.text
    assert not any(hidden in caplog.text + repr(cluster) for hidden in ("secret-of", token("critic")[:19]))


async def test_a_rotated_token_is_used_and_an_expired_one_is_refused(kafka, tmp_path):
    (file := tmp_path / "token").write_text(token("agent", life=-600))
    cluster = signed_in(kafka, "agent", sasl="oauthbearer", oauth_token_file=file)
    with pytest.raises(KafkaConnectionError, match="refused the token"):
        await cluster.partitions()
    file.write_text(token("agent"))
    assert await cluster.partitions() == 1


async def test_a_failed_connection_names_its_cause(kafka):
    with receiver(issue) as issuer:
        for cluster, cause in [
            (signed_in(kafka, "agent", sasl_password="wrong"), "Invalid username or password"),
            (signed_in(kafka, "agent", tls_ca=None, tls=True), "certificate verify failed"),
            (signed_in(kafka, "agent", sasl="oauthbearer", oauth_url=issuer.url), "HTTP 401"),
            (Cluster(kafka.mutual, security=Security(tls_ca=kafka.ca)), "--tls-cert|(?i:certificate)"),
            (Cluster(kafka.sasl, security=Security(tls_ca=kafka.ca)), "--sasl"),
        ]:
            with pytest.raises(KafkaConnectionError, match=cause):
                await cluster.partitions()


async def test_aiokafka_alone_still_hides_the_cause(kafka):
    options = signed_in(kafka, "agent", sasl_password="wrong").security.client_options()
    with pytest.raises(KafkaConnectionError) as raised:
        await AIOKafkaClient(bootstrap_servers=kafka.sasl, **options).bootstrap()
    assert "password" not in str(raised.value)


async def test_aiokafka_alone_still_takes_a_refused_token_for_success():
    login = OAuthAuthenticator(sasl_oauth_token_provider=None)
    login._token_sent = True
    assert await login.step(b'{"status":"invalid_token"}') is None


@pytest.mark.parametrize("patched", [True, False])
async def test_closing_tls_during_a_fetch_needs_the_patch_and_never_cancels_the_caller(kafka, monkeypatch, patched):
    abandoned, abandon = [], patches.abandon
    monkeypatch.setattr(patches, "abandon", lambda *arguments: abandoned.append(1) or abandon(*arguments))
    if not patched:
        monkeypatch.delattr(Connection, "close")
    consumer = signed_in(kafka, "gate").consumer(fetch_max_wait_ms=30_000, fetch_min_bytes=1 << 20)
    async with running(consumer, patience=20 if patched else 0.2):
        consumer.assign([place := TopicPartition("secondpass.rerouted", 0)])
        await consumer.end_offsets([place])
        consumer.seek(place, 0)
        await consumer.getmany(timeout_ms=300)
    assert bool(abandoned) != patched


async def notes_for(cluster, role, policy=None):
    return [note async for note in diagnose(cluster, role, policy, CriticSettings())]


@pytest.mark.parametrize("role", [user for user in USERS if user != "shadow"])
async def test_doctor_is_content_with_the_generated_acls(kafka, role, monkeypatch):
    monkeypatch.setenv("FINANCE_HOOK", "http://127.0.0.1/never-called")
    notes = await notes_for(signed_in(kafka, role), role, kafka.policy)
    assert [note.status for note in notes if note.check == "rights"] == ["ok"]
    assert not [note for note in notes if note.status == "failed"]


async def test_doctor_names_the_rights_that_are_lacking_and_those_that_are_too_many(kafka):
    lacking, excess = [
        note for note in await notes_for(signed_in(kafka, "reviewer"), "critic") if note.check == "rights"
    ]
    assert lacking.status == "failed" and "secondpass acls critic=" in lacking.fix
    assert "Write on secondpass.opinions" in lacking.detail and "group secondpass.critic" in lacking.detail
    assert (excess.status, excess.detail) == ("warning", "as critic, we could also write secondpass.resolutions")


def test_a_gate_that_may_not_make_topics_says_who_can(kafka, tmp_path):
    policy = write_policy(tmp_path, queues={"general": {"sla": "1h"}, "finance": {"sla": "1h"}, "other": {"sla": "1h"}})
    done = run_cli("run", "--policy", policy, "--role", "gate", env=variables(kafka, "gate"))
    assert done.returncode == 2
    assert "secondpass.escalate.other" in done.stderr and "secondpass topics" in done.stderr


async def test_asking_about_a_topic_never_creates_it(kafka):
    cluster, brief = Cluster(kafka.admin, Topics("misspelt")), {"request_timeout_ms": 300}
    with pytest.raises(NoGate):
        await cluster.partitions()
    async with running(cluster.producer(**brief)) as producer, running(cluster.consumer()) as consumer:
        with pytest.raises(UnknownTopicOrPartitionError):
            await producer.send("misspelt.results", b"{}")
        consumer.assign([TopicPartition("misspelt.feedback", 0)])
        await patches.client_of(consumer).force_metadata_update()
    plain = AIOKafkaClient(bootstrap_servers=kafka.admin)  # It shows that this broker does create them.
    await plain.bootstrap()
    await plain.add_topic("misspelt.by-aiokafka")
    await plain.close()
    made = wait_for(lambda: [topic for topic in partition_counts(kafka.admin) if topic.startswith("misspelt")])
    assert made == ["misspelt.by-aiokafka"]


async def test_no_request_fails_when_the_broker_ends_a_session(kafka):
    async with running(signed_in(kafka, "gate", sasl="scram-sha-256").admin()) as admin:
        until = time.monotonic() + 3  # Sessions last two seconds.
        while time.monotonic() < until:
            assert await admin.describe_topics(["secondpass.state"])
            await asyncio.sleep(0.1)


@pytest.fixture
def managed(kafka):
    if not kafka.managed and not os.environ.get("CI"):
        pytest.skip("javac is not on PATH")
    return lambda service: Cluster(kafka.admin, Topics(service))


@pytest.mark.parametrize("service", ["confluent", "serverless"])
async def test_topics_are_made_within_a_managed_services_limits(kafka, managed, service):
    cluster, policy = managed(service), Rulebook.load(kafka.policy).policy
    assert await provision(cluster, policy, 1) == 1
    async with running(cluster.admin()) as admin:
        settings = await topic_settings(admin, [f"{service}.state", f"{service}.audit"])
    assert settings[f"{service}.state"]["cleanup.policy"] == "compact"
    assert (settings[f"{service}.audit"]["retention.ms"], await room(cluster, policy)) == ("-1", MAX_MESSAGE_BYTES)


async def test_a_setting_that_the_guarantee_needs_is_never_given_up_and_doctor_says_why(kafka, managed, monkeypatch):
    monkeypatch.setenv("FINANCE_HOOK", "http://127.0.0.1/never-called")
    notes = await notes_for(managed("uncompacted"), "gate", kafka.policy)
    assert "will not create uncompacted.state: cleanup.policy=compact is not in this plan" in notes[-1].detail
    assert not [topic for topic in partition_counts(kafka.admin) if topic.startswith("uncompacted")]
    with pytest.raises(Incompatible, match="not in this plan"):
        await provision(managed("uncompacted"), Rulebook.load(kafka.policy).policy, 1)
