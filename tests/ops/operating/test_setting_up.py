"""Security settings, `acls`, `topics` and `doctor`, where they need no broker that asks who we are."""

import base64
import json
import shlex
import socket
from pathlib import Path

import pytest
from aiokafka.conn import OAuthAuthenticator
from typer.testing import CliRunner

from secondpass.agents.critic import CriticSettings
from secondpass.agents.lookups import Services
from secondpass.ops.cli import app
from secondpass.ops.doctor.diagnosis import diagnose
from secondpass.schemas.policy import Policy
from secondpass.schemas.secrets import secret
from secondpass.streams.admin.durability import hazards_of
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.patches import PatchedAdmin
from secondpass.streams.kafka.security import Security
from tests.ops.operating.policies import POLICY, write_policy
from tests.support.kafka import partition_counts
from tests.support.model import ModelServer


def invoke(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"sasl_user": "a", "sasl_password": "b"}, "--sasl must be"),
        ({"sasl": "gssapi"}, "--sasl must be"),
        ({"sasl": "plain", "sasl_user": "a"}, "SECONDPASS_SASL_PASSWORD"),
        ({"sasl": "oauthbearer"}, "either"),
        ({"oauth_url": "https://example.com"}, "need --sasl oauthbearer"),
        ({"sasl": "oauthbearer", "sasl_user": "a", "sasl_password": "b", "oauth_url": "http://example.com"}, "https"),
        ({"sasl": "oauthbearer", "oauth_token_file": __file__}, "one bearer token"),
        ({"sasl": "aws-msk-iam", "sasl_user": "a"}, "no user or password"),
        ({"sasl": "plain", "oauth_extensions": "a=b"}, "need --sasl oauthbearer"),
        ({"tls_key": __file__}, "needs its certificate"),
        ({"tls_ca": __file__}, "holds no certificate"),
        ({"tls_cert": __file__}, "not a certificate"),
    ],
)
def test_settings_that_would_go_unused_are_refused(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        Security(**settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_is_read_from_a_file_however_it_was_saved(tmp_path, monkeypatch, encoding):
    (tmp_path / "secret").write_bytes("pässword \r\n".encode(encoding))
    monkeypatch.setenv("SOME_KEY_FILE", str(tmp_path / "secret"))
    assert secret("SOME_KEY") == "pässword "
    monkeypatch.setenv("SOME_KEY", "other")
    with pytest.raises(ValueError, match="not both"):
        secret("SOME_KEY")


def test_the_printed_commands_grant_what_the_json_lists():
    who, printed = ["gate=CN=o'gate, O=shop", "agent=User:bot"], set()
    for words in filter(None, (shlex.split(line, comments=True) for line in invoke("acls", *who).stdout.splitlines())):
        words.remove("--add")
        _, (_, principal), (_, operation), (_, pattern), *resources = zip(words[2::2], words[3::2], strict=True)
        printed |= {(principal, operation, flag[2:], name, pattern == "prefixed") for flag, name in resources}
    listed = {tuple(json.loads(line).values())[1:] for line in invoke("acls", "--json", *who).stdout.splitlines()}
    assert printed == listed
    assert {row[1:4] for row in listed if row[0] == "User:bot"} == {
        ("Write", "topic", "secondpass.proposed"),
        ("Read", "topic", "secondpass.feedback"),
    }


@pytest.mark.parametrize(
    ("name", "replicas", "changes", "remedy"),
    [
        ("execute", 3, {}, None),
        ("execute", 2, {}, "use 3"),
        ("execute", 3, {"min.insync.replicas": "1"}, "set min.insync.replicas=2"),
        ("execute", 3, {"unclean.leader.election.enable": "true"}, "set unclean.leader.election.enable=false"),
        ("execute", 3, {"cleanup.policy": "compact,delete"}, "set cleanup.policy=delete"),
        ("proposed", 3, {"retention.ms": "60000"}, "set retention.ms to 86400000 or more"),
        ("proposed", 3, {"retention.bytes": "1000"}, "set retention.bytes=-1"),
        ("audit", 3, {}, "set retention.ms=-1, or export it in time"),
        ("parked", 3, {}, "set retention.ms=-1"),
        ("execute", 3, {"write.caching": "true"}, "set write.caching=false"),
        ("state", 3, {}, "set cleanup.policy=compact"),
    ],
)
def test_each_unsafe_setting_is_warned_of(name, replicas, changes, remedy):
    settings = {"min.insync.replicas": "2", "retention.ms": "604800000"} | changes
    found = hazards_of(name, replicas, settings, Policy.model_validate(POLICY))
    assert [hazard.rpartition("; ")[2] for hazard in found] == ([remedy] if remedy else [])


def test_doctor_says_what_to_fix_until_it_is_fixed(broker, prefix, tmp_path, monkeypatch):
    monkeypatch.setattr("secondpass.ops.runtime.process.start_logging", lambda level: None)
    place = ["--policy", write_policy(tmp_path), "--broker", broker, "--prefix", prefix, "--json"]
    with ModelServer() as model:

        def failures():
            done = invoke("doctor", *place, *model.flags)
            failed = {
                note["check"]: note for note in map(json.loads, done.stdout.splitlines()) if note["status"] == "failed"
            }
            assert done.exit_code == bool(failed)
            return failed

        model.fail(401, "Incorrect API key")
        failed = failures()
        assert "secondpass topics" in failed["topics"]["fix"] and "SECONDPASS_CRITIC_KEY" in failed["model"]["fix"]
        assert not [topic for topic in partition_counts(broker) if topic.startswith(prefix)]
        planned = {json.loads(line)["topic"] for line in invoke("topics", *place, "--dry-run").stdout.splitlines()}
        assert invoke("topics", *place, "--partitions", 1).exit_code == 0
        assert {topic for topic in partition_counts(broker) if topic.startswith(prefix)} == planned
        model.always("Looks fine to me.")
        assert list(failures()) == ["model"]
        model.approve()
        assert not failures()


async def test_doctor_goes_on_past_a_bad_policy_and_a_closed_port(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cluster, policy = Cluster(f"127.0.0.1:{closed.getsockname()[1]}"), write_policy(tmp_path, default_queue="none")
        notes = [(note.check, note.status) async for note in diagnose(cluster, "all", policy, CriticSettings())]
    assert notes == [("policy", "failed"), ("broker", "failed"), ("model", "warning")]


async def first_message(security):
    tokens = security.client_options()["sasl_oauth_token_provider"]
    return (await OAuthAuthenticator(sasl_oauth_token_provider=tokens).step(None))[0].decode().split("\x01")


async def test_confluents_extensions_go_with_the_token(tmp_path):
    (file := tmp_path / "token").write_text("abc")
    oauth = {"sasl": "oauthbearer", "oauth_token_file": file}
    sent = await first_message(Security(**oauth, oauth_extensions="logicalCluster=lkc-1, identityPoolId=pool-2"))
    assert sent[1:4] == ["auth=Bearer abc", "logicalCluster=lkc-1", "identityPoolId=pool-2"]
    for bad in ("logicalCluster", "auth=other", "a=b\x01c=d"):
        with pytest.raises(ValueError, match="--oauth-extensions"):
            Security(**oauth, oauth_extensions=bad)


async def test_iam_signs_for_the_region_and_turns_tls_on(monkeypatch):
    made_up = {"ACCESS_KEY_ID": "EXAMPLE", "SECRET_ACCESS_KEY": "example", "EC2_METADATA_DISABLED": "true"}
    for name, value in (made_up | {"REGION": "eu-west-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    security = Security(sasl="aws-msk-iam")
    signed = base64.urlsafe_b64decode((await first_message(security))[1].removeprefix("auth=Bearer ") + "===").decode()
    assert signed.startswith("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect")
    assert ("Credential=EXAMPLE" in signed, security.protocol) == (True, "SASL_SSL")


def test_the_iam_policy_grants_a_role_its_own_topics_and_no_more():
    account = "arn:aws:kafka:eu-west-1:123456789012"
    policy = json.loads(invoke("acls", "agent", "--iam", f"{account}:cluster/shop/1a-2").stdout)
    assert [(each["Action"][-1].partition(":")[2], *each["Resource"]) for each in policy["Statement"]] == [
        ("WriteDataIdempotently", f"{account}:cluster/shop/1a-2"),
        ("ReadData", f"{account}:topic/shop/1a-2/secondpass.feedback"),
        ("WriteData", f"{account}:topic/shop/1a-2/secondpass.proposed"),
    ]
    everyone = invoke("acls", "gate", "reviewer", "shadow", "--iam", f"{account}:cluster/shop/1a-2").stdout
    assert f"{account}:transactional-id/shop/1a-2/secondpass.gate.*" in everyone
    assert invoke("acls", "agent", "--iam", "shop").exit_code == 2


async def failures(cluster, policy=None, services=None):
    notes = [note async for note in diagnose(cluster, "gate", policy, CriticSettings(), services)]
    return {note.check: note.detail for note in notes if note.status == "failed"}


async def test_doctor_says_why_event_hubs_will_not_do_without_contacting_it(monkeypatch):
    monkeypatch.delattr(Cluster, "admin")
    assert "no transactions" in (await failures(Cluster("shop.servicebus.windows.net:9093")))["broker"]


async def test_doctor_names_a_request_that_the_broker_lacks(broker, monkeypatch):
    async def without_end_txn(admin, api_keys=PatchedAdmin.api_keys):
        return await api_keys(admin) - {26}

    monkeypatch.setattr(PatchedAdmin, "api_keys", without_end_txn)
    assert (await failures(Cluster(broker)))["broker"].endswith("needs: EndTxn, to commit a transaction.")


async def test_doctor_tries_each_service_that_the_policy_asks(broker):
    def down(path):
        raise ConnectionError

    cluster, policy = Cluster(broker), Path(__file__).parents[2] / "contract/payments.yaml"
    assert "ledger" in (await failures(cluster, policy))["service"]
    assert "ConnectionError" in (await failures(cluster, policy, Services({"ledger": down})))["service"]
    assert "service" not in await failures(cluster, policy, Services({"ledger": lambda path: None}))


async def test_doctor_prints_the_policys_warnings(broker, tmp_path):
    refund = POLICY["actions"]["refund"] | {
        "arguments": {"type": "object", "properties": {"amount": {"type": "number"}}},
        "rules": [{"id": "never", "when": 'args.amount == "9"'}],
    }
    policy = write_policy(tmp_path, actions={"refund": refund})
    notes = [note async for note in diagnose(Cluster(broker), "agent", policy, CriticSettings())]
    [warning] = [note.detail for note in notes if (note.check, note.status) == ("policy", "warning")]
    assert warning.startswith(f"{policy}:")
