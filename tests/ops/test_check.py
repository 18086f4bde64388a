import asyncio
import json
import signal
import subprocess

from secondpass.schemas.wire import MAX_RECORD_BYTES
from tests.support.checking import EXAMPLES, check, jsonl, outcomes, printed, refund
from tests.support.model import ModelServer, approval, rejection
from tests.support.processes import CLI, environment, run_cli

POLICY = EXAMPLES / "refunds/policy.yaml"
REVIEW, LIMIT, EXECUTE = ("review", None), ("escalate", "limit"), ("execute", "approved")


def test_rules_only_asks_no_model_and_what_passes_keeps_its_place():
    first = refund("a", subject="c")
    others = [refund(f"o{n}", subject="c", order_id=f"B-{n}") for n in range(40)]
    with ModelServer() as model:
        verdicts = check(POLICY, jsonl(first, refund("b", subject="c"), first, *others), "--rules-only", *model.flags)
    assert outcomes(verdicts) == [REVIEW, LIMIT, REVIEW, *[REVIEW] * 40]
    assert [verdict["repeat"] for verdict in verdicts[:3]] == [False, False, True]
    assert not model.requests


def test_independent_lines_share_no_limits_or_ids_and_keep_their_order():
    async def first_is_slowest(request):
        await asyncio.sleep(0.3 if request.evidence["arguments"]["amount"] == 1 else 0)
        return rejection("wrong-amount") if request.evidence["arguments"]["amount"] == 1 else approval()

    with ModelServer(first_is_slowest) as model:
        verdicts = check(POLICY, jsonl(*(refund("a", amount=n) for n in range(1, 41))), "--independent", *model.flags)
    assert outcomes(verdicts) == [("escalate", "critic_rejected"), *[EXECUTE] * 39]
    assert [verdict["line"] for verdict in verdicts] == list(range(1, 41))


def test_with_no_model_it_says_so_and_nothing_executes():
    result = run_cli("check", "--policy", POLICY, "-", input=jsonl(refund("a")))
    assert outcomes(printed(result)) == [("escalate", "critic_error")]
    assert "No model is set" in result.stderr


def test_a_silent_model_costs_the_timeout_that_was_asked_for():
    with ModelServer() as model:
        model.hang()
        result = run_cli(
            "check", "--policy", POLICY, *model.flags, "--critic-timeout", "200ms", "-", input=jsonl(refund("a"))
        )
    assert outcomes(printed(result)) == [("escalate", "critic_timeout")]


def test_each_bad_line_is_malformed_under_its_number_and_stops_nothing():
    bad = ['{"id": "cut', "[]", '{"id": "a", "id": "b"}', '{"x": NaN}', refund("n") | {"arguments": None}]
    huge = '{"id": "' + "x" * MAX_RECORD_BYTES + '"}'
    *malformed, good = check(POLICY, jsonl("", *bad, huge, refund("a")), "--rules-only")
    assert [(verdict["reason"], verdict["id"]) for verdict in malformed] == [
        ("malformed", f"@line:0:{number}") for number in range(2, 8)
    ]
    assert f"{len(huge):,} bytes" in malformed[-1]["detail"]
    assert (good["outcome"], good["line"]) == ("review", 8)


def test_a_proposals_text_cannot_drive_the_terminal():
    hostile = refund("[red]\x1b[2J\nexecute", amount=9000)
    result = run_cli("check", "--policy", POLICY, "--rules-only", "--text", "-", input=jsonl(hostile))
    assert result.stdout.startswith(r"escalate [red]\x1b[2J\nexecute")
    assert "\x1b" not in result.stdout


def test_a_missing_file_is_an_error_and_not_an_empty_success(tmp_path):
    result = run_cli("check", "--policy", POLICY, "--rules-only", "--independent", tmp_path / "absent.jsonl")
    assert (result.returncode, result.stdout) == (2, "")
    assert "absent.jsonl: No such file" in result.stderr


def test_a_pipe_is_answered_line_by_line_and_ctrl_c_does_not_wait_for_it():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*CLI, "check", "--policy", POLICY, "--rules-only", "-"], env=environment(), **pipes
    ) as child:
        child.stdin.write(jsonl(refund("a")).encode())
        child.stdin.flush()
        assert json.loads(child.stdout.readline())["outcome"] == "review"
        child.send_signal(signal.SIGINT)
        assert (child.wait(60), child.stderr.read().strip()) == (130, b"")


def test_a_line_that_the_gate_ignores_is_named_and_holds_up_no_other():
    stopped = refund("a", amount=9000) | {"agent": "one"}
    withdrawal = {"withdraw": True, "id": "a", "subject": stopped["subject"], "agent": "another"}
    result = run_cli("check", "--policy", POLICY, "--rules-only", "-", input=jsonl(stopped, withdrawal, refund("b")))
    assert [verdict["line"] for verdict in printed(result)] == [1, 3]
    assert "Line 2 gets no verdict" in result.stderr
