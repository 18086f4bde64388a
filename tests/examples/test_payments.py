"""The payments example, run as the docs say."""

import json
import re
import runpy
import subprocess
import sys

import pytest

from secondpass.agents.lookups import ServiceError
from tests.ops.evaluation.conftest import invoke
from tests.support.checking import EXAMPLES, finding_ids, jsonl, samples
from tests.support.processes import environment

FOLDER = EXAMPLES / "payments"
Ledger = runpy.run_path(str(FOLDER / "ledger.py"))["Ledger"]


@pytest.fixture
def check(tmp_path):
    def run(proposals, *flags):
        (file := tmp_path / "proposals.jsonl").write_text(jsonl(*proposals))
        flags = ["--policy", FOLDER / "policy.yaml", "--rules-only", "--service", f"ledger={ledger.url}", *flags]
        return invoke("check", *flags, file).stdout

    with Ledger() as ledger:
        yield run


def test_one_command_tells_each_story_and_the_ledger_pays_only_what_is_sound(tmp_path):
    output = subprocess.check_output([sys.executable, FOLDER / "run.py"], cwd=tmp_path, env=environment(), text=True)
    story, _, paid = output.partition("The ledger paid:")
    assert re.findall(r"^    ([\w-]+): ", story, re.M) == [
        *("overpaid", "blocked-vendor", "large", "other-account", "large", "not-from-the-user", "new-account"),
        *("company-daily", "already-paid", "once-per-invoice"),
    ]
    assert re.findall(r"(\S+) +([\d,]+) to", paid) == [("A-1", "1,200"), ("A-3", "45,000"), ("D-1", "45,000")]


def test_each_sample_is_stopped_by_the_rule_that_it_is_named_after(check):
    sound, *stopped = map(json.loads, check(samples("payments")).splitlines())
    assert (sound["outcome"], [each["name"] for each in sound["lookups"]]) == ("review", ["invoice", "vendor"])
    assert [finding_ids(verdict) for verdict in stopped] == [[verdict["id"]] for verdict in stopped]
    assert [verdict["outcome"] for verdict in stopped] == ["revise", "reject", "escalate", "escalate"]


def test_rules_only_shows_a_sign_off_without_inventing_an_opinion(check):
    arguments = {"invoice_id": "B-1", "iban": "NL02DEMO0000000002", "amount": 60_000}
    verdict = json.loads(check([{"id": "1", "subject": "birch", "action": "pay_invoice", "arguments": arguments}]))
    assert (verdict["outcome"], verdict["reason"], verdict["confidence"]) == ("escalate", "sign_off", None)


def test_text_gives_the_fix_and_says_what_was_not_found(check):
    overpaid = samples("payments")[1]
    unknown = overpaid | {"id": "other", "arguments": overpaid["arguments"] | {"invoice_id": "none"}}
    text = check([overpaid, unknown], "--text")
    assert "Fix: Pay the invoice's total at most." in text and "looked up: invoice (absent), vendor (absent)" in text


def test_check_refuses_to_start_without_the_ledger():
    with pytest.raises(ServiceError, match="--service ledger=URL"):
        invoke("check", "--policy", FOLDER / "policy.yaml", "--rules-only", FOLDER / "proposals.jsonl")


def test_its_test_cases_pass():
    result = invoke("lint", "--policy", FOLDER / "policy.yaml", "--waive", "eval")
    assert result.exit_code == 0 and "9 of 9 cases" in result.stdout, result.stdout
