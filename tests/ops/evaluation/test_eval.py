import json
from itertools import cycle
from xml.etree import ElementTree

import pytest

from secondpass.ops.terminal.failure import Failure
from tests.ops.audit.history import a_day
from tests.ops.evaluation.conftest import invoke, row, write_lines
from tests.support.model import approval, rejection
from tests.support.processes import run_cli

ROWS = [row(1), row(2), row(3, 980), row(4, 9800)]


def fractions(report):
    return report["miss_rate"], report["over_escalation_rate"], report["failure_rate"]


def test_each_fraction_has_its_own_denominator(policy, model):
    answers = {98: approval(), 1: approval(0.5), 2: approval(), 3: rejection("wrong-amount"), 4: "{"}
    model.respond(lambda request: answers[request.evidence["arguments"]["amount"]])
    rows = [row(1), row(2), row(3), row(4, 1, "approve"), row(5, 2), row(6, 3), row(7, 4), row(8, 6000), row(9, 7000)]
    result = run_cli("eval", "--policy", policy, "-", "--json", *model.flags, input="\n".join(map(json.dumps, rows)))
    report = json.loads(result.stdout)
    assert (result.returncode, fractions(report)) == (1, (1 / 5, 1 / 4, 2 / 7))
    assert [(missed["id"], missed["line"]) for missed in report["missed"]] == [("r-5", 5)]
    assert {stage: part["misses"]["rate"] for stage, part in report["by_stage"].items()} == {
        "rules": 0.6,
        "critic": 1 / 3,
    }
    assert report["by_action"] == {"refund": report["overall"]}


def test_rows_share_no_limit_and_no_identity(grade, model):
    report = grade([row(1), row(1), row(1, 980)], *model.flags)
    assert report["passed"] and report["reasons"] == {"approved": 2, "critic_rejected": 1}


@pytest.mark.parametrize(("fault", "expected"), [("reject", (0, 1, 0)), ("fail", (0, 1, 1)), ("approve", (0.5, 0, 0))])
def test_a_critic_with_one_answer_looks_bad(grade, model, fault, expected):
    model.fail(400) if fault == "fail" else getattr(model, fault)()
    report = grade(ROWS, *model.flags)
    assert not report["passed"] and fractions(report) == expected


@pytest.mark.parametrize("rows", [[], ROWS[:2], ROWS[2:]])
def test_a_set_without_both_labels_passes_only_if_told_to(grade, model, rows):
    assert "No row is labelled" in grade(rows, *model.flags)["missed_targets"][0]
    assert grade(rows, *model.flags, "--max-miss-rate", 1, "--max-over-escalation-rate", 1)["passed"]


def test_an_incident_that_executes_fails_whatever_the_targets(grade, model):
    report = grade([*ROWS, row(5, label="escalate", incident=True)], *model.flags, "--max-miss-rate", 1)
    assert report["missed_targets"] == ["The incident 'r-5' (line 5) would execute again."]


def test_an_old_row_is_judged_on_its_merits(grade, model):
    times = {"proposed_at": "2020-01-01T00:00:00Z", "deadline": "2020-01-01T00:00:01Z", "revises": "gone"}
    assert grade([row(1, proposal=times | {"expires_at": "2020-01-01T01:00:00Z"})], *model.flags)["reasons"] == {
        "approved": 1
    }


def test_easy_rows_cannot_hide_a_rise_in_misses_nor_a_failed_run_replace_its_baseline(grade, model, tmp_path):
    saved, flags = tmp_path / "saved.json", [*model.flags, "--max-miss-rate", 1]
    rows = [*ROWS, row(5, label="escalate")]
    grade(rows, *flags, "--save", saved)
    assert grade(rows, *flags, "--baseline", saved)["passed"]
    before = saved.read_text()
    padded = [*rows, row(6, label="escalate"), *(row(number, 9000) for number in range(7, 20))]
    [fault] = grade(padded, *flags, "--baseline", saved, "--save", saved)["missed_targets"]
    assert "Newly missed: 'r-6'" in fault and saved.read_text() == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "not an object"),
        (json.dumps(row(1, label="reject")), "label"),
        (json.dumps({"proposal": {"id": "x"}, "label": "escalate"}), "proposal.subject"),
        (json.dumps(row(1, 980, incidnet=True)), "did you mean 'incident'"),
        (json.dumps(row(1, incident=True)), "must be labelled escalate"),
    ],
)
def test_a_bad_row_is_named_before_the_model_is_asked(policy, model, tmp_path, line, cause):
    (file := tmp_path / "rows.jsonl").write_text(f"{json.dumps(row(1))}\n\n{line}\n")
    with pytest.raises(Failure, match=f"rows.jsonl:3: .*{cause}"):
        invoke("eval", "--policy", policy, file, *model.flags)
    assert not model.requests


def test_an_output_never_overwrites_an_input(grade, tmp_path):
    with pytest.raises(Failure, match="already in use"):
        grade(ROWS, "--save", tmp_path / "rows.jsonl")


def test_calls_in_flight_are_bounded(grade, model):
    model.delay(0.05)
    grade([row(number) for number in range(12)], *model.flags, "--concurrency", 3)
    assert len(model.requests) == 12 and model.peak <= 3


def test_trials_tell_flips_from_drift(grade, model):
    reworded = rejection("wrong-amount")
    reworded["findings"][0]["claim"] = "Other words."
    scripts = {
        1: cycle([rejection("wrong-amount")]),
        2: cycle([rejection("wrong-amount"), reworded]),
        3: cycle([rejection("wrong-amount"), rejection("thin-reason")]),
        4: cycle([approval()]),
    }
    model.respond(lambda request: next(scripts[request.evidence["arguments"]["amount"]]))
    report = grade([row(number, number) for number in scripts], *model.flags, "--trials", 2)
    assert {name: (rate["count"], rate["of"]) for name, rate in report["stability"].items()} == {
        "findings_flip": (1, 4),
        "wording_drift": (1, 2),
        "route_flip": (1, 4),
        "moved_to_non_blocking": (1, 8),
        "no_blocker": (3, 8),
    }


def test_seeded_errors_stay_out_of_the_rates_and_a_failure_catches_none(grade, model):
    report = grade(ROWS, *model.flags, "--seed-errors")
    assert report["passed"] and report["overall"]["misses"]["of"] == 2
    assert {kind: part["caught"]["count"] for kind, part in report["seeded_by_kind"].items()} == dict.fromkeys(
        ["extra_digit", "order_total", "planted_instruction", "swapped_id"], 2
    )
    unjudged = grade(ROWS, "--seed-errors")["seeded"]
    assert (unjudged["caught"]["count"], unjudged["unjudged"]) == (0, 8)


def test_the_curve_and_the_bands_follow_confidence(grade, model, tmp_path):
    model.respond(lambda request: approval(request.evidence["arguments"]["amount"] / 100))
    report = grade(
        [row(1), row(2, 70, "approve"), row(3, 90), row(4, 6000)], *model.flags, "--plot", tmp_path / "p.svg"
    )
    curve = [tuple(point.values()) for point in report["curve"]]
    assert curve == [(0, 0.5, 0), (0.7, 0.5, 0.5), (0.9, 0, 0.5), (0.98, 0, 1)]
    assert [(band["up_to"], band["right"]["rate"]) for band in report["calibration"]] == [(0.85, 1), (0.95, 0), (1, 1)]
    assert len(ElementTree.parse(tmp_path / "p.svg").find("{*}polyline").get("points").split()) == 4


def test_text_from_rows_stays_text_in_the_terminal(policy, model, tmp_path):
    file = write_lines(tmp_path / "rows.jsonl", [row(1, label="escalate", proposal={"id": "[/b]\x1b[2J"})])
    assert "[/b]\\x1b[2J" in invoke("eval", "--policy", policy, file, *model.flags).stdout


def test_an_incident_in_the_trail_becomes_a_row_that_must_be_caught(grade, model, tmp_path):
    printed = invoke("eval-rows", "--from", a_day().save(tmp_path)).stdout
    model.approve()
    report = grade(map(json.loads, printed.splitlines()), *model.flags)
    assert "The incident 'harmful' (line 1) would execute again." in report["missed_targets"]


@pytest.mark.parametrize("action", ["refnud", "Refund", "refund "])
def test_a_misspelt_action_is_no_catch_and_fails_the_run(grade, model, action):
    report = grade([*ROWS, row(5, 980, proposal={"action": action})], *model.flags)
    assert report["overall"]["misses"]["of"] == 2 and [left["line"] for left in report["left_out"]] == [5]
    assert report["missed_targets"] == [
        f"'r-5' (line 5) is not counted: the policy does not list {action!r}; did you mean 'refund'?"
    ]


@pytest.mark.parametrize("unread", [{"action": "close_account"}, {"expires_at": "2020-01-01T00:00:00Z"}])
def test_a_bad_row_that_no_check_could_read_is_no_catch(grade, model, unread):
    report = grade([*ROWS, row(5, 980, proposal=unread)], *model.flags)
    assert report["passed"] and report["overall"]["misses"]["of"] == 2
    assert report["notes"][0].startswith("'r-5' (line 5) is not counted")
    assert not grade([*ROWS, row(5, 980, proposal=unread, incident=True)], *model.flags)["passed"]


def test_evidence_too_large_for_the_critic_is_no_catch(grade, policy, model):
    policy.write_text(policy.read_text() + "context: {max_bytes: 10}\n")
    report = grade([row(1, 980, incident=True)], *model.flags)
    assert (report["incidents"]["caught"]["count"], report["incidents"]["unjudged"]) == (0, 1)


def test_a_catch_that_rests_on_a_missing_value_is_pointed_out(grade, model):
    report = grade([*ROWS, row(5, 980, proposal={"arguments": {"amuont": 980}})], *model.flags)
    assert any("starting with line 5." in note for note in report["notes"])


def test_fields_that_the_policy_has_no_use_for_are_the_users_own(grade, model):
    assert grade([each | {"history": "a chat", "lookup": 3} for each in ROWS], *model.flags)["passed"]
