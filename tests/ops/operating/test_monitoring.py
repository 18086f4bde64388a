"""Metrics, probes, logs and traces of a real worker."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from secondpass.ops.monitoring.catalogue import Metric
from tests.ops.operating.policies import refund, write_policy
from tests.ops.operating.servers import get, receiver
from tests.support.kafka import Reader, Writer, produce, read_all
from tests.support.model import ModelServer
from tests.support.processes import free_port, run_cli, wait_for
from tests.support.service import service, start_service

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


def scrape(port):
    families = text_string_to_metric_families(get(f"http://127.0.0.1:{port}/metrics")[1])
    return {
        (
            sample.name.removeprefix("secondpass_"),
            *(sample.labels[name] for name in sorted(sample.labels)),
        ): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_logs_and_traces_tell_what_was_decided(broker, prefix, tmp_path):
    port, proposed = free_port(), f"{prefix}.proposed"
    with ModelServer() as model, receiver() as collector:
        flags = ["--monitor", port, "--json", "--traces-url", f"{collector.url}/v1/traces", "--critic-timeout", "60s"]
        with (
            service(broker, prefix, write_policy(tmp_path), *flags, *model.flags, partitions=1) as worker,
            Reader(broker, f"{prefix}.feedback") as feedback,
        ):
            assert get(f"http://127.0.0.1:{port}/readyz")[0] == 200
            produce(broker, proposed, [refund("traced")], headers={"traceparent": TRACEPARENT})
            feedback.wait_for_count(1)
            later = [refund("traced"), refund("large", 980), refund("odd", action="invented-by-an-agent")]
            produce(broker, proposed, later, headers={"traceparent": "not a trace"})
            case = next(record.json for record in feedback.wait_for_count(4) if record.json["id"] == "odd")
            word = {name: case[name] for name in ("subject", "id", "digest")}
            produce(
                broker, f"{prefix}.resolutions", [word | {"request_id": "1", "decision": "reject", "by": "reviewer"}]
            )
            wait_for(lambda: scrape(port).get(("escalation_endings_total", "reject", "human")))
            samples, text = scrape(port), get(f"http://127.0.0.1:{port}/metrics")[1]
            assert worker.stop() == 0

    assert {key[1:]: value for key, value in samples.items() if key[0] == "verdicts_total"} == {
        ("refund", "execute", "approved"): 1,
        ("refund", "escalate", "rule"): 1,
        ("(other)", "escalate", "unknown_action"): 1,
    }
    expected = {
        ("repeats_total",): 1,
        ("verdict_seconds_count",): 3,
        ("open_cases", "finance"): 1,
        ("open_cases", "general"): 0,
        ("oldest_case_seconds", "general"): 0,
        ("escalations_total", "finance"): 1,
        ("partitions_answering",): 1,
        ("opinions_total", "standard", "answered"): 1,
        ("critic_breaker_open", "standard"): 0,
        ("alarms_total", "input_lost", "general"): 0,
    }
    assert {key: samples.get(key) for key in expected} == expected
    assert 0 < samples["oldest_case_seconds", "finance"] < 600
    assert "invented" not in text
    assert all(f"# TYPE {metric.series} {metric.kind}" in text for metric in Metric)
    assert {tuple(json.loads(line)) for line in worker.output.splitlines()} == {("time", "level", "logger", "message")}

    [executed] = read_all(broker, f"{prefix}.execute")
    for record in (executed, feedback.records[0]):
        assert record.json["traceparent"] == record.headers["traceparent"].decode() == TRACEPARENT
    assert "traceparent" not in case
    exports = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    spans = [span for export in exports for at in export.resource_spans for of in at.scope_spans for span in of.spans]
    assert sorted((span.name, span.trace_id.hex(), span.parent_span_id.hex()) for span in spans) == [
        ("secondpass.decide", TRACE, PARENT),
        ("secondpass.review", TRACE, PARENT),
    ]


def test_a_worker_waiting_for_kafka_is_alive_but_not_ready(tmp_path):
    port = free_port()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with start_service(address, "unused", write_policy(tmp_path), "--monitor", port):
            wait_for(lambda: get(f"http://127.0.0.1:{port}/healthz")[0] == 200)
            assert get(f"http://127.0.0.1:{port}/readyz")[0] == 503
            second = run_cli("run", "--policy", write_policy(tmp_path), "--broker", address, "--monitor", port)
    assert second.returncode == 2 and "choose another --monitor" in second.stderr


def test_a_policy_rolls_out_under_load_and_every_proposal_gets_one_verdict(broker, prefix, tmp_path):
    old = write_policy(tmp_path)
    rule = {"id": "large", "when": "args.amount > 50", "message": "It is large.", "queue": "risk"}
    policy = json.loads(old.read_text())
    policy["actions"]["refund"]["rules"], policy["queues"]["risk"] = [rule], {"sla": "1h"}
    new, sent, finished = write_policy(tmp_path, "new.yaml", **policy), [], threading.Event()

    def load():
        with Writer(broker) as writer:
            while not finished.wait(0.02) and len(sent) < 20_000:
                sent.append(refund(str(len(sent)), amount=98 if len(sent) % 2 else 10))
                writer.send(f"{prefix}.proposed", sent[-1], key=sent[-1]["subject"])

    with ExitStack() as stack:
        model = stack.enter_context(ModelServer())
        model.delay(0.2)  # So that reviews are open whenever a partition changes hands.

        def start(file):
            return stack.enter_context(service(broker, prefix, file, *model.flags, "--critic-timeout", "5s"))

        first = start(old)
        assert not [each for each in psutil.Process(first.pid).net_connections() if each.status == "LISTEN"]
        feedback = stack.enter_context(Reader(broker, f"{prefix}.feedback"))
        loading = stack.enter_context(ThreadPoolExecutor()).submit(load)
        stack.callback(finished.set)
        feedback.wait_for_count(20)
        start(new)
        feedback.wait_until(lambda records: len({record.json["policy"] for record in records}) == 2)
        assert first.stop() == 0
        handed_over = len(sent)
        wait_for(lambda: len(sent) > handed_over + 20)
        finished.set()
        loading.result()
        feedback.wait_until(lambda records: len({record.json["id"] for record in records}) == len(sent))
        verdicts = [record.json for record in feedback.read_to_end()]

    assert sorted(int(verdict["id"]) for verdict in verdicts) == list(range(len(sent)))
    executed = [record.json["id"] for record in read_all(broker, f"{prefix}.execute")]
    assert sorted(executed) == sorted(verdict["id"] for verdict in verdicts if verdict["outcome"] == "execute")
    large = [verdict for verdict in verdicts if int(verdict["id"]) % 2]
    assert {verdict["queue"] for verdict in large if int(verdict["id"]) > handed_over} == {"risk"}
    assert {verdict["policy"] for verdict in large if verdict["outcome"] == "execute"} == {verdicts[0]["policy"]}
