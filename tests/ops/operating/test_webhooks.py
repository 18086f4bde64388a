import asyncio
import base64
import json
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from urllib.parse import parse_qs

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from secondpass.ops.terminal.failure import Failure
from secondpass.ops.webhooks import delivery
from secondpass.ops.webhooks.delivery import GIVE_UP_AFTER, WebhookSender, webhooks_of
from secondpass.ops.webhooks.message import Message, Notification
from secondpass.schemas.policy import Policy
from secondpass.schemas.verdict import Verdict
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics
from tests.ops.operating.policies import POLICY, refund, write_policy
from tests.ops.operating.servers import receiver
from tests.support.kafka import Reader, create_topics, produce
from tests.support.processes import run_cli, wait_for
from tests.support.service import service

KEY = "whsec_" + base64.b64encode(b"a key for these tests alone").decode()
QUEUES = {
    name: {"sla": "100ms", "webhook_env": f"{name.upper()}_HOOK", "webhook_events": ["sla_breach"]}
    for name in ("general", "finance")
}


def test_an_alarm_outlasts_a_dead_receiver_and_a_restart_and_holds_up_nothing_else(broker, prefix, tmp_path):
    policy, down = write_policy(tmp_path, queues=QUEUES), {"/finance/hidden-path"}
    subject = "<!channel> @everyone & <http://example.com|pay>\n[x](y)"

    def calls(queue, status):
        return [each for each in hook.requests if each.path.startswith(f"/{queue}") and each.status == status]

    with receiver(lambda request: (503 if request.path in down else 200, b"")) as hook:
        env = {f"{name.upper()}_HOOK": f"{hook.url}/{name}/hidden-path" for name in QUEUES}
        options = {"partitions": 1, "env": env | {"SECONDPASS_WEBHOOK_KEY": KEY}}
        with service(broker, prefix, policy, "--role", "gate", **options) as first:
            produce(broker, f"{prefix}.proposed", [refund("large", 980, subject=subject)])
            wait_for(lambda: len(calls("finance", 503)) >= 2)
            produce(broker, f"{prefix}.proposed", [refund("odd", action="unlisted")])
            wait_for(lambda: calls("general", 200))
            with Reader(broker, f"{prefix}.escalate.general") as escalations:
                escalations.wait_for_count(1)
            assert first.stop() == 0
        down.clear()
        with service(broker, prefix, policy, "--role", "gate", **options):
            [delivered] = wait_for(lambda: calls("finance", 200))
            produce(broker, f"{prefix}.proposed", [refund("later", action="unlisted")])
            wait_for(lambda: len(calls("general", 200)) > 1)

    assert [json.loads(each.body)["alarm"]["id"] for each in calls("general", 200)] == ["odd", "later"]
    assert {each.headers["webhook-id"] for each in calls("finance", 503)} == {delivered.headers["webhook-id"]}
    assert "HTTP 503" in first.output and "hidden-path" not in first.output
    message = Webhook(KEY).verify(delivered.body, delivered.headers)
    with pytest.raises(WebhookVerificationError):
        Webhook(KEY).verify(delivered.body, delivered.headers | {"webhook-timestamp": str(int(time.time()) + 60)})
    assert (message["alarm"]["event"], message["alarm"]["subject"]) == ("sla_breach", subject)
    assert "&lt;!channel&gt;" in message["text"] and not set("<>@[\n") & set(message["text"])
    assert b"arguments" not in delivered.body


def escalation(id, age=0, **fields):
    verdict = {
        "id": id,
        "subject": "s",
        "action": "refund",
        "outcome": "escalate",
        "reason": "rule",
        "queue": "general",
    }
    times = {"decided_at": time.time() - age}
    return verdict | {"confidence": None, "idempotency_key": id, "digest": "d", "policy": "p"} | times | fields


@asynccontextmanager
async def sending(broker, prefix, url, **options):
    """Yields what the sender counts."""
    results, target = [], delivery.Webhook("general", url, None, **options)
    task = asyncio.create_task(WebhookSender(Cluster(broker, Topics(prefix)), target, 10, results.append).run())
    try:
        yield results
    finally:
        task.cancel()
        await asyncio.wait([task])


async def until(condition):
    return await asyncio.to_thread(wait_for, condition)


async def test_a_day_old_alarm_is_given_up_and_a_redirect_is_not_followed(broker, prefix):
    alarm, ages = {"event": "input_lost", "queue": "general"}, {"old": GIVE_UP_AFTER + 1, "new": 0}
    records = [alarm | {"at": time.time() - age, "verdict": escalation(id)} for id, age in ages.items()]
    create_topics(broker, f"{prefix}.events")
    produce(broker, f"{prefix}.events", [b"not an alarm", None, *records])
    answers = iter([(307, b"", {"Location": "/elsewhere"}), (204, b"")])
    with receiver(lambda request: next(answers)) as hook:
        async with sending(broker, prefix, f"{hook.url}/hook", events=()) as results:
            await until(lambda: "delivered" in results)
    assert results == ["abandoned", "failed", "delivered"]
    assert [(each.path, json.loads(each.body)["alarm"]["id"]) for each in hook.requests] == [("/hook", "new")] * 2


def test_people_hear_of_a_case_when_it_arrives_and_the_agent_when_it_ends(broker, prefix, tmp_path):
    queues = {"general": {"sla": "1h"}, "finance": {"sla": "1h", "webhook_env": "CHAT"}}
    policy = write_policy(tmp_path, queues=queues, outcome_webhook_env="AGENT")

    def heard(path):
        return [Webhook(KEY).verify(each.body, each.headers) for each in hook.requests if each.path == path]

    with receiver() as hook:
        env = {"CHAT": f"{hook.url}/chat", "AGENT": f"{hook.url}/agent", "SECONDPASS_WEBHOOK_KEY": KEY}
        with service(broker, prefix, policy, "--console-url", "https://review.example/", partitions=1, env=env):
            first, second = refund("a&b", 980, subject="ann #1"), refund("c", 990)
            produce(broker, f"{prefix}.proposed", [refund("other", action="unlisted"), first, first, second])
            wait_for(lambda: len(heard("/chat")) >= 2)
            assert heard("/agent") == []
            ends = [{"withdraw": True, "subject": each["subject"], "id": each["id"]} for each in (first, second)]
            produce(broker, f"{prefix}.proposed", [ends[0], first, ends[0], ends[1]])
            wait_for(lambda: "c" in [each["alarm"]["id"] for each in heard("/agent")])

    arrivals, outcomes = ([each["alarm"] for each in heard(path)] for path in ("/chat", "/agent"))
    assert [(each["event"], each["id"]) for each in arrivals] == [("escalated", "a&b"), ("escalated", "c")]
    assert [(each["id"], each["outcome"], each["reason"]) for each in outcomes] == [
        (id, "reject", "withdrawn") for id in ("a&b", "c")
    ]
    page, _, place = arrivals[0]["url"].partition("#")
    assert (page, parse_qs(place)) == ("https://review.example/", {"subject": ["ann #1"], "id": ["a&b"]})
    assert arrivals[0]["url"] in heard("/chat")[0]["text"]
    assert not any(b"amount" in each.body for each in hook.requests)


async def test_a_flood_becomes_digests_that_count_every_case_once(broker, prefix, monkeypatch):
    monkeypatch.setattr(delivery, "PACE", 2.0)
    topic = f"{prefix}.escalate.general"
    for name in (topic, f"{prefix}.events"):
        create_topics(broker, name)
    produce(broker, topic, [escalation("settled-long-ago", age=3600), escalation("first")])

    def counted():
        return sum(json.loads(each.body).get("count", 1) for each in hook.requests)

    with receiver() as hook:
        async with sending(broker, prefix, hook.url, console_url="https://review.example"):
            await until(counted)
            await asyncio.to_thread(produce, broker, topic, [escalation(f"case-{n}") for n in range(1200)])
            await until(lambda: counted() >= 1201)
    first, *rest = (json.loads(each.body) for each in hook.requests)
    assert (first["alarm"]["id"], counted()) == ("first", 1201) and len(rest) < 20
    digest = max(rest, key=lambda each: each.get("count", 1))
    assert digest["text"].startswith(f"{digest['count']:,} cases have arrived in general.")
    assert "https://review.example/#queue=general" in digest["text"]
    assert len(digest["alarms"]) == 50 and digest["alarm"] == digest["alarms"][0]


def largest_digest(format):
    message, name = Message(), "<&退>" * 64
    for n in range(100):
        verdict = Verdict.model_validate(escalation(f"{n}{name}", subject=name, action=name))
        message.add(Notification("escalated", "general", datetime.now(UTC), verdict))
    return json.loads(
        message.body(delivery.Webhook("general", "", None, format=format, console_url="https://r.example"))
    )


def test_the_largest_digest_is_within_slacks_limits_and_users_text_is_plain():
    body = largest_digest("slack")
    texts = [block.get("text") or block["elements"][0] for block in body["blocks"]]
    assert len(body["blocks"]) <= 50 and len(body["text"]) <= 40_000
    assert all(len(each["text"]) <= 3000 for each in texts)
    assert {each["type"] for each in texts if "退" in each["text"]} == {"plain_text"}
    assert "<" not in body["text"]


def test_teams_gets_an_adaptive_card_within_its_limit():
    body = largest_digest("teams")
    [attachment] = body["attachments"]
    assert (body["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert {run["type"] for block in attachment["content"]["body"] for run in block["inlines"]} == {"TextRun"}
    assert attachment["content"]["body"][0]["inlines"][1]["selectAction"]["url"] == "https://r.example/#queue=general"
    assert len(json.dumps(body, ensure_ascii=False).encode()) < 28_000


@pytest.mark.parametrize(
    ("url", "chosen", "format"),
    [
        ("https://hooks.slack.com/services/x", "", "slack"),
        ("https://prod-1.westus.logic.azure.com:443/workflows/x", "", "teams"),
        ("https://a.b.environment.api.powerplatform.com/x", "", "teams"),
        ("https://relay.example/x", "teams", "teams"),
    ],
)
def test_the_format_follows_the_url_unless_it_is_set(monkeypatch, url, chosen, format):
    monkeypatch.setenv("HOOK", url)
    monkeypatch.setenv("HOOK_FORMAT", chosen)
    [hook] = webhooks_of(Policy.model_validate(POLICY | {"outcome_webhook_env": "HOOK"}))
    assert hook.format == format


def test_a_named_variable_that_is_unset_stops_start_up(broker, prefix, tmp_path):
    done = run_cli("run", "--policy", write_policy(tmp_path, queues=QUEUES), "--broker", broker, "--prefix", prefix)
    assert done.returncode == 2 and "GENERAL_HOOK, which is not set" in done.stderr


@pytest.mark.parametrize("url", ["hidden", "ftp://host/hidden", "http://host:hidden/", "http://[hidden"])
def test_a_bad_url_is_refused_without_being_quoted(monkeypatch, url):
    monkeypatch.setenv("GENERAL_HOOK", url)
    with pytest.raises(Failure, match="GENERAL_HOOK") as raised:
        webhooks_of(Policy.model_validate(POLICY | {"queues": QUEUES}))
    assert "hidden" not in str(raised.value)


def test_a_policy_without_webhooks_needs_nothing():
    assert webhooks_of(Policy.model_validate(POLICY)) == []
