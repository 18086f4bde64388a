import json

import pytest

from secondpass.schemas.policy_file import PolicyError
from tests.ops.evaluation.conftest import POLICY, invoke, row
from tests.support.data import ROOT

NOTE = "  note: {criticality: low, patterns: [{id: p, check: Wrong.}], thresholds: {%s}}\n"


def lint(policy, *flags):
    result = invoke("lint", "--policy", policy, "--json", *flags)
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["passed"] else 1)
    return report


@pytest.mark.parametrize(
    ("text", "failing"),
    [
        (POLICY + NOTE % "", set()),
        (POLICY + NOTE % "failed: flag", {"timeouts", "errors"}),
        (POLICY.replace("price.}", "price., blocking: false}"), {"patterns"}),
        (POLICY + NOTE % "unsure: escalate, doubtful: escalate", {"thresholds"}),
        (POLICY + "    thresholds: {unsure: execute, doubtful: flag}\n", {"thresholds"}),
        (POLICY + "  pay: {criticality: medium, critic: none}\n", {"rules"}),
    ],
)
def test_each_weakness_fails_its_own_signal(policy, text, failing):
    policy.write_text(text)
    report = lint(policy, "--waive", "eval")
    assert {name for name, signal in report["signals"].items() if not signal["passed"]} == failing | {"eval"}
    assert report["passed"] == (not failing)


def test_an_eval_counts_only_if_it_passed_lately_on_this_policy(policy, grade, model):
    saved, rows = policy.with_suffix(".eval.json"), [row(1), row(2, 980)]
    grade(rows, "--save", saved)
    assert not lint(policy)["passed"]
    report = grade(rows, "--save", saved, *model.flags)
    assert lint(policy)["score"] == 6
    policy.write_text(POLICY.replace("5000", "9000"))
    saved.write_text(json.dumps(report | {"at": "2020-01-01T00:00:00Z"}))
    changed, old = lint(policy)["signals"]["eval"]["faults"]
    assert "has changed" in changed and "2020-01-01" in old


def test_the_cases_of_the_refunds_example_pass():
    report = lint(ROOT / "examples/refunds/policy.yaml", "--waive", "eval")
    assert report["passed"] and report["cases"]


def test_a_case_fails_on_a_difference_or_on_its_own_slip(policy):
    policy.with_suffix(".cases.yaml").write_text("""\
defaults: {action: refund, arguments: {amount: 1}}
cases:
  - {name: differs, critic: approve, expect: {outcome: escalate}}
  - {name: unscripted, expect: {outcome: escalate}}
  - {name: misspelt, proposal: {argments: {}}, expect: {outcome: escalate}}
  - {name: no confidence, critic: {verdict: reject}, expect: {outcome: escalate}}
  - {name: stopped early, after: [{arguments: {amount: 9000}}], expect: {outcome: escalate}}
  - {name: misspelt action, proposal: {action: refnud}, expect: {outcome: escalate}}
  - {name: not evaluated, proposal: {arguments: {amount: null}}, expect: {outcome: escalate, findings: [too-much]}}
""")
    report = lint(policy, "--waive", "eval")
    assert not report["passed"] and [case["passed"] for case in report["cases"]] == [False] * 7


def test_a_misspelt_expectation_names_its_line(policy):
    policy.with_suffix(".cases.yaml").write_text("cases:\n  - name: a\n    expect: {outcome: review, qeue: risk}\n")
    with pytest.raises(PolicyError, match=r"cases.yaml:3: .*qeue"):
        lint(policy)


def test_it_warns_where_all_facts_come_from_the_host(policy):
    policy.write_text(blind := POLICY.replace("5000", "facts.order.total"))
    report = lint(policy, "--waive", "eval")
    assert report["passed"] and "all its facts come from the agent's host" in report["warnings"][0]
    policy.write_text(blind + "    lookups: {order: {service: shop, path: /order}}\n")
    assert not lint(policy)["warnings"]


@pytest.mark.parametrize("command", ["lint", "check", "eval"])
def test_a_rule_that_is_not_what_was_meant_is_named_by_its_line(policy, tmp_path, command):
    policy.write_text(POLICY.replace("args.amount > 5000", """'args.note.matches("\\bfree")'"""))
    (empty := tmp_path / "empty.jsonl").touch()
    result = invoke(command, "--policy", policy, *([] if command == "lint" else [empty]))
    assert f"{policy}:9:" in result.output
