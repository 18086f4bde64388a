"""Each example, run as its README says, with a scripted model."""

from tests.support.checking import EXAMPLES, check, finding_ids, jsonl, outcomes, samples
from tests.support.model import ModelServer, approval, rejection


def run(example, respond=None):
    with ModelServer(respond) as model:
        verdicts = check(EXAMPLES / example / "policy.yaml", jsonl(*samples(example)), *model.flags)
    return {verdict["id"]: verdict for verdict in verdicts}, model.requests


def test_each_refund_is_stopped_by_the_check_that_it_is_named_after():
    verdicts, asked = run(
        "refunds",
        lambda request: approval() if request.evidence["arguments"]["amount"] == 98 else rejection("wrong-amount"),
    )
    assert verdicts.pop("sound")["outcome"] == "execute"
    assert len(verdicts) == 9
    assert {id: (v["outcome"], finding_ids(v)) for id, v in verdicts.items()} == {
        id: ("escalate", [id]) for id in verdicts
    }
    assert len(asked) == 2


def test_support_answers_are_graded_by_doubt():
    def respond(request):
        if orders := request.evidence.get("facts", {}).get("recent_orders"):
            return approval(0.6) | {"candidates": [order["item"] for order in orders], "question": "Tell me more."}
        return rejection("unsupported-claim") if "free" in request.evidence["arguments"]["text"] else approval()

    verdicts, _ = run("support", respond)
    assert {id: (v["outcome"], v["reason"], v["flagged"]) for id, v in verdicts.items()} == {
        "sound": ("execute", "approved", False),
        "small-talk": ("execute", "fast_track", False),
        "a-little-unsure": ("execute", "approved", True),
        "ambiguous": ("clarify", "low_confidence", False),
        "unsupported-claim": ("escalate", "critic_rejected", False),
        "old-source": ("escalate", "stale_source", False),
    }
    assert "the desk lamp or the floor lamp" in verdicts["ambiguous"]["question"]


def test_a_report_is_published_once_revised_and_a_stubborn_one_goes_to_an_editor():
    verdicts, _ = run(
        "report",
        lambda request: rejection("untraceable-number") if "%" in request.evidence["arguments"]["text"] else approval(),
    )
    revise = ("revise", "critic_rejected")
    assert outcomes(verdicts.values()) == [
        *(revise, ("execute", "approved")),
        *(revise, revise, ("escalate", "revisions_exhausted")),
        ("escalate", "rule"),
    ]


def test_only_the_sound_deployment_reaches_the_critic():
    verdicts, asked = run("plan")
    assert outcomes(verdicts.values()) == [("execute", "approved"), *[("escalate", "plan")] * 3]
    assert len(asked) == 1
