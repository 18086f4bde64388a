import asyncio
import base64
import json
import time

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from secondpass.ops.terminal.failure import Failure
from secondpass.ops.webhooks import delivery
from secondpass.ops.webhooks.delivery import GIVE_UP_AFTER, WebhookSender, webhooks_of
from secondpass.schemas.policy import Policy
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import Topics
from tests.ops.operating.policies import POLICY, refund, write_policy
from tests.ops.operating.servers import receiver
from tests.support.kafka import Reader, create_topics, produce
from tests.support.processes import run_cli, wait_for
from tests.support.service import service

KEY = "whsec_" + base64.b64encode(b"a key for these tests alone").decode()
QUEUES = {name: {"sla": "100ms", "webhook_env": f"{name.upper()}_HOOK"} for name in ("general", "finance")}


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


async def test_a_day_old_alarm_is_given_up_and_a_redirect_is_not_followed(broker, prefix):
    verdict = {"subject": "s", "action": None, "outcome": "escalate", "reason": "input_lost", "queue": "general"}
    verdict |= {"confidence": None, "idempotency_key": "k", "digest": "d", "policy": "p", "decided_at": 0}
    alarm = {"event": "input_lost", "queue": "general"}
    ages = {"old": GIVE_UP_AFTER + 1, "new": 0}
    records = [alarm | {"at": time.time() - age, "verdict": verdict | {"id": id}} for id, age in ages.items()]
    create_topics(broker, f"{prefix}.events")
    produce(broker, f"{prefix}.events", [b"not an alarm", None, *records])
    answers, results = iter([(307, b"", {"Location": "/elsewhere"}), (204, b"")]), []
    with receiver(lambda request: next(answers)) as hook:
        target = delivery.Webhook("general", f"{hook.url}/hook", None)
        task = asyncio.create_task(WebhookSender(Cluster(broker, Topics(prefix)), target, 10, results.append).run())
        await asyncio.to_thread(wait_for, lambda: "delivered" in results)
        task.cancel()
        await asyncio.wait([task])
    assert results == ["abandoned", "failed", "delivered"]
    assert [(each.path, json.loads(each.body)["alarm"]["id"]) for each in hook.requests] == [("/hook", "new")] * 2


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
