"""Security settings, `acls`, `topics` and `doctor`, where they need no broker that asks who we are."""

import json
import shlex
import socket

import pytest
from typer.testing import CliRunner

from secondpass.agents.critic import CriticSettings
from secondpass.ops.cli import app
from secondpass.ops.doctor.diagnosis import diagnose
from secondpass.schemas.policy import Policy
from secondpass.schemas.secrets import secret
from secondpass.streams.admin.durability import hazards_of
from secondpass.streams.kafka.cluster import Cluster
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
