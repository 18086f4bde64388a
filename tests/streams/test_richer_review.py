"""Tiers, votes, bands, sources, rounds and plan gates through the real service, across a restart."""

from tests.support.data import contract
from tests.support.kafka import Reader, produce
from tests.support.model import ModelServer, approval, rejection
from tests.support.service import service

POLICY = contract("support.yaml")


def respond(request):
    if request.evidence["action"] == "publish_report":
        return rejection("untraceable-number")
    if request.evidence["arguments"].get("text") == "Which?":
        return approval(0.6) | {"candidates": ["the strap", "the watch"], "question": "Tell me more."}
    return approval()


def test_the_richer_review_works_on_kafka_and_rounds_survive_a_restart(broker, prefix):
    def decide(id, action, arguments, **more):
        proposal = {"id": id, "subject": "s", "action": action, "arguments": arguments, **more}
        before = len(feedback.records)
        produce(broker, f"{prefix}.proposed", [proposal])
        return feedback.wait_for_count(before + 1)[-1].json

    with ModelServer(respond) as model:
        flags = [*model.flags, "--premium-model", "dear"]
        with service(broker, prefix, POLICY, *flags) as process, Reader(broker, f"{prefix}.feedback") as feedback:
            assert decide("fast", "send_answer", {"text": "Hi"}, stakes="fast")["reason"] == "fast_track"
            old = [{"id": "returns-policy", "version": "6"}]
            assert decide("old", "send_answer", {"text": "Yes"}, sources=old)["reason"] == "stale_source"
            assert decide("plan", "run_plan", {"steps": [{"id": "a", "action": "deploy"}]})["reason"] == "plan"
            assert model.requests == []
            assert decide("close", "close_account", {}, stakes="high")["tier"] == "premium"
            assert "the strap or the watch" in decide("vague", "send_answer", {"text": "Which?"})["question"]
            assert [request.model for request in model.requests] == ["dear"] * 3 + ["canned"]
            assert decide("r1", "publish_report", {"total": 1})["outcome"] == "revise"
            assert decide("r2", "publish_report", {"total": 2}, revises="r1")["outcome"] == "revise"
            assert process.stop() == 0
            with service(broker, prefix, POLICY, *flags):
                assert decide("same", "publish_report", {"total": 1})["reason"] == "resubmitted"
                assert decide("fork", "publish_report", {"total": 3}, revises="r1")["reason"] == "revisions_exhausted"
