import json

import pytest

from secondpass.ops.terminal.failure import Failure
from tests.ops.evaluation.conftest import POLICY, row, sound, write_lines
from tests.support.model import approval

ROWS = [row(1), row(2), row(3, 980), row(4, 9800)]


@pytest.fixture
def export(grade, tmp_path):
    def run(rows, *flags):
        grade(rows, "--export", tmp_path / "prompts.jsonl", "--batch-model", "m", *flags)
        return [json.loads(line) for line in (tmp_path / "prompts.jsonl").read_text().splitlines()]

    return run


def result(request, answer=None, stop=None):
    body = request.get("body") or request["params"]
    text = json.dumps(answer or sound(json.loads(body["messages"][-1]["content"].split("\n")[1])))
    if "body" in request:
        choices = [{"message": {"content": text}, "finish_reason": stop or "stop"}]
        return {
            "custom_id": request["custom_id"],
            "response": {"status_code": 200, "body": {"choices": choices}},
            "error": None,
        }
    message = {"content": [{"type": "text", "text": text}], "stop_reason": stop or "end_turn"}
    return {"custom_id": request["custom_id"], "result": {"type": "succeeded", "message": message}}


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_every_vote_of_every_trial_makes_the_round_trip(grade, export, policy, tmp_path, api):
    policy.write_text(POLICY + "    votes: 2\n")
    requests = export(ROWS, "--batch-format", api, "--trials", 2)
    assert len({request["custom_id"] for request in requests}) == 12
    report = grade(ROWS, "--answers", write_lines(tmp_path / "out.jsonl", map(result, requests)), "--trials", 2)
    assert report["passed"] and report["reasons"] == {"approved": 4, "critic_rejected": 2, "rule": 2}


def test_a_batch_asks_what_a_live_model_is_asked(grade, export, model):
    grade(ROWS[:1], *model.flags)
    assert export(ROWS[:1])[0]["body"] == model.requests[0].body | {"model": "m"}


def test_an_export_says_nothing_of_labels_or_order(export):
    assert export(ROWS) == export([row | {"label": "escalate"} for row in reversed(ROWS)])


def test_whatever_is_not_a_whole_answer_is_a_failure(grade, export, tmp_path):
    rows = [row(number) for number in range(6)]
    cut, *others, _missing = export(rows)
    failures = [
        {"response": None, "error": {"code": "batch_expired", "message": "Expired."}},
        {"response": result(cut)["response"] | {"status_code": 500}},
        {"result": {"type": "expired"}},
        {"result": {"type": "errored", "error": {"error": {"message": "Overloaded"}}}},
    ]
    results = [{"custom_id": request["custom_id"]} | fault for request, fault in zip(others, failures, strict=True)]
    report = grade(rows, "--answers", write_lines(tmp_path / "out.jsonl", [result(cut, stop="length"), *results]))
    assert report["reasons"] == {"critic_error": 5, "critic_unparseable": 1} and report["failure_rate"] == 1


def test_an_answer_to_another_prompt_is_not_accepted(grade, export, policy, tmp_path):
    answers = write_lines(tmp_path / "out.jsonl", map(result, export(ROWS)))
    policy.write_text(POLICY.replace("vague", "short"))
    report = grade(ROWS, "--answers", answers)
    assert report["failure_rate"] == 1 and "3 answers fit no prompt" in report["notes"][0]


def test_a_retry_may_replace_an_error_but_not_an_answer(grade, export, tmp_path):
    [request] = export(ROWS[:1])
    lines = [{"custom_id": request["custom_id"], "result": {"type": "expired"}}, result(request)]
    assert grade(ROWS[:1], "--answers", write_lines(tmp_path / "out.jsonl", lines))["reasons"] == {"approved": 1}
    with pytest.raises(Failure, match=r"out.jsonl:3: .* already has another answer"):
        grade(ROWS[:1], "--answers", write_lines(tmp_path / "out.jsonl", [*lines, result(request, approval(0.1))]))


def test_prompts_are_not_taken_for_results(grade, export, tmp_path):
    export(ROWS)
    with pytest.raises(Failure, match=r"prompts.jsonl:1: not a batch result"):
        grade(ROWS, "--answers", tmp_path / "prompts.jsonl")
