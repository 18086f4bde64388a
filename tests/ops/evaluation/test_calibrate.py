import json

import pytest

from secondpass.agents.critic import CriticSettings, Endpoint
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.doctor.diagnosis import _calibration
from secondpass.ops.terminal.failure import Failure
from tests.ops.evaluation.conftest import POLICY, invoke, row, write_lines
from tests.ops.evaluation.test_batch import result
from tests.support.model import ModelServer, approval

# The model approves everything, at a confidence that the amount spells.
BAD = [row(number, 700 - number) for number in range(29)]
GOOD = [row(100 + amount, amount, "approve") for amount in (700, 701, 800, 950)]


def answer(evidence):
    return approval(evidence["arguments"]["amount"] / 1000)


@pytest.fixture
def model():
    with ModelServer(lambda request: answer(request.evidence)) as server:
        yield server


@pytest.fixture
def calibrate(tmp_path, policy, model):
    def run(rows, *flags, as_json=True, critic=model.flags):
        file = write_lines(tmp_path / "rows.jsonl", rows)
        flags = ("--max-miss-rate", 0.1, *critic, *flags, *["--json"] * as_json)
        done = invoke("calibrate", "--policy", policy, file, *flags)
        if not as_json:
            return done.stdout
        found = json.loads(done.stdout)
        assert done.exit_code == (0 if found["certified"] else 1)
        return found

    return run


@pytest.mark.parametrize("criticality", ["low", "medium", "high"])
def test_what_it_prints_gives_the_certified_decisions_when_pasted(calibrate, grade, policy, model, criticality):
    policy.write_text(text := POLICY.replace("high", criticality))
    found = calibrate(BAD + GOOD)
    assert (found["needed"], found["thresholds"]["confident_above"]) == (0, 0.7)
    policy.write_text(text + calibrate(BAD + GOOD, as_json=False))
    assert Rulebook.load(policy).policy.thresholds.on_wire() == found["thresholds"]
    report = grade(BAD + GOOD, *model.flags)
    assert report["overall"] == found["after"]
    assert (report["missed"], [each["id"] for each in report["over_escalated"]]) == ([], ["r-800"])


def test_too_few_rows_or_groups_certify_nothing_and_it_says_how_many_it_takes(calibrate):
    few, alike = calibrate(BAD[:20] + GOOD), calibrate([each | {"group": n % 5} for n, each in enumerate(BAD)])
    assert [(each["thresholds"], each["needed"]) for each in (few, alike)] == [(None, 9), (None, 24)]


def test_trials_and_seeded_rows_add_no_evidence(calibrate):
    assert calibrate([*BAD[:28], BAD[28] | {"seeded": "extra_digit"}], "--trials", 2)["needed"] == 1


def test_trying_again_asks_the_model_only_what_is_new(calibrate, policy, model):
    assert calibrate(BAD)["model_calls"] == len(model.requests) == 29
    assert calibrate(BAD, "--max-miss-rate", 0.3)["thresholds"]["confident_above"] == 0.7
    assert calibrate(BAD + GOOD, "--floor", 0.9)["thresholds"]["confident_above"] == 0.9
    assert len(model.requests) == 33
    assert calibrate(GOOD, "--critic-model", "other")["model_calls"] == 4
    assert calibrate(GOOD, "--critic-url", f"{model.url}/deployments/other")["model_calls"] == 4
    policy.write_text(POLICY.replace("vague", "missing"))
    assert calibrate(GOOD)["model_calls"] == 4


def test_a_critic_that_is_down_certifies_nothing_and_is_asked_again(calibrate, model):
    model.down()
    assert "29 bad rows count as missed" in (found := calibrate(BAD))["notes"][0] and not found["certified"]
    model.up()
    assert calibrate(BAD)["certified"]


def test_a_batch_serves_as_well_as_a_model(calibrate, grade, tmp_path):
    grade(BAD, "--export", prompts := tmp_path / "prompts.jsonl", "--batch-model", "m")
    requests = map(json.loads, prompts.read_text().splitlines())
    answers = write_lines(tmp_path / "out.jsonl", [result(request, approval(0.6)) for request in requests])
    thresholds = calibrate(BAD, "--answers", answers, "--batch-model", "m", critic=[])["thresholds"]
    assert (thresholds["confident_above"], thresholds["calibration"]["model"]) == (0.6, "m")


def test_an_actions_own_thresholds_are_allowed_for(calibrate, policy):
    policy.write_text(POLICY + "    thresholds: {confident_above: 0.66}\n")
    assert not (found := calibrate(BAD))["certified"] and "keeps its own thresholds" in found["notes"][-1]
    policy.write_text(POLICY + "    thresholds: {unsure: flag, doubtful: flag}\n")
    assert not calibrate(BAD)["certified"]


def test_a_target_of_zero_is_refused(calibrate):
    with pytest.raises(Failure, match="no number of rows"):
        calibrate(BAD, "--max-miss-rate", 0)


def test_a_changed_model_prompt_or_check_voids_a_calibration(calibrate, policy):
    calibrated = POLICY + calibrate(BAD, as_json=False)

    def faults(text, name="canned"):
        policy.write_text(text)
        report = json.loads(invoke("lint", "--policy", policy, "--critic-model", name, "--json").stdout)
        [note] = _calibration(Rulebook.load(policy), CriticSettings(Endpoint("http://127.0.0.1/v1", name)))
        found = report["signals"]["thresholds"]["faults"]
        assert note.status == ("failed" if found else "ok") and all(note.detail in fault for fault in found)
        return "".join(found)

    assert faults(calibrated) == faults(calibrated.replace("sla: 1h", "sla: 2h")) == ""
    assert "the model is newer, and it was made with canned" in faults(calibrated, "newer")
    assert "prompt has changed" in faults(calibrated.replace("vague", "missing"))
    assert "rules or thresholds have changed" in faults(calibrated.replace("5000", "6000"))
    assert "rules or thresholds have changed" in faults(calibrated.replace(": 0.7", ": 0.6"))
    policy.write_text(calibrated)
    warmer = Endpoint("http://127.0.0.1/v1", "canned", params={"temperature": 1})
    assert "parameters have changed" in next(_calibration(Rulebook.load(policy), CriticSettings(warmer))).detail


def test_a_policy_without_a_calibration_does_not_mention_one():
    thresholds = Rulebook.parse(POLICY + "thresholds: {confident_above: 0.9}").policy.on_wire()["thresholds"]
    assert thresholds == {"confident_above": 0.9}
