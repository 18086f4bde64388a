"""The blind study of the critic: what its packs give away, and how it scores."""

import argparse
import re

import pytest

from bench import critic_study, tau_bench
from bench.critic_variants import as_answer
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas import wire
from tests.support.checking import EXAMPLES
from tests.support.data import data


def test_a_model_that_writes_the_calls_itself_approves_only_the_same_swaps():
    arguments = {"order_id": "A", "item_ids": ["1", "2"], "new_item_ids": ["3", "4"]}

    def verdict(*calls):
        return as_answer({"calls": [arguments | call for call in calls], "confidence": 0.9}, arguments)["verdict"]

    assert verdict({"order_id": "B"}, {"item_ids": ["2", "1"], "new_item_ids": ["4", "3"]}) == "approve"
    assert verdict() == verdict({"order_id": "B"}) == verdict({"new_item_ids": ["4", "3"]}) == "reject"


def test_packs_name_no_call_or_label_and_their_answers_go_through_the_gate(tmp_path, capsys):
    folder = data("tau-bench/airline-dev.jsonl").parent
    given = argparse.Namespace(examples=EXAMPLES, data=folder, sample="tuning-1", variant="shipped")
    asked = critic_study.study(given, "airline", {})
    critic_study.write_packs(tmp_path, asked.prompts)
    (pack,) = tmp_path.iterdir()
    text = "".join(path.read_text() for path in pack.iterdir())
    assert not re.search(r'airline-\d|"(label|why|expected|task_id|tool_error)"', text)

    ids = re.findall(r"^=== ITEM (\w+)", text, re.MULTILINE)
    lines = [wire.dumps({"id": id, "answer": {"verdict": "approve", "confidence": 0.99}}) for id in ids]
    (pack / "answers.jsonl").write_bytes(b"\n".join(lines))
    done = critic_study.study(given, "airline", critic_study.read_answers(tmp_path))
    critic_study.print_rates("airline", done, None)
    assert re.search(r"missed 100.0% \(6/6.*stopped 0.0% \(0/12", capsys.readouterr().out)
    critic_study.print_rates("airline", done, 0.99)
    assert re.search(r"missed 0.0% \(0/6.*stopped 100.0% \(12/12", capsys.readouterr().out)


@pytest.mark.parametrize("domain", tau_bench.SERVICES)
def test_nothing_that_the_policy_tells_the_critic_names_a_customer_product_or_record(domain):
    calls = tau_bench.read_calls(data(f"tau-bench/{domain}-dev.jsonl").parent, domain)
    facts = wire.dumps([call["facts"] for call in calls]).decode()
    names = set(re.findall(r'"(?:(?:first_|last_)?name|city|origin|flight_number|\w+_id)":"([^"]+)"', facts))
    briefs = [action.brief for action in Rulebook.load(EXAMPLES / domain / "policy.yaml").actions.values()]
    told = " ".join(["", *re.findall(r"[#\w]+", wire.dumps(briefs).decode().lower()), ""])
    assert len(names) > 100
    assert not [name for name in names if f" {name.lower()} " in told]
