import json

import pytest
from typer.testing import CliRunner

from secondpass.ops.cli import app
from tests.support.model import ModelServer, approval, rejection

POLICY = """\
version: 1
name: shop
queues: {general: {sla: 1h}}
default_queue: general
actions:
  refund:
    criticality: high
    arguments: {type: object}
    rules: [{id: too-much, when: args.amount > 5000}]
    limits: [{id: once, window: 1h, max_count: 1}]
    patterns:
      - {id: wrong-amount, check: The amount is not the item's price.}
      - {id: thin-reason, check: The reason is vague., blocking: false}
"""


def row(number, amount=98, label=None, proposal=None, **fields):
    """Good at 98, and otherwise bad."""
    proposal = {
        "id": f"r-{number}",
        "subject": f"customer-{number}",
        "action": "refund",
        "arguments": {"order_id": "A-1", "amount": amount},
        "facts": {"order": {"id": "A-1", "total": 1298, "items": [{"price": 98}, {"price": 1200}]}},
        "conversation": [{"role": "user", "content": "Refund the 98 dollar strap of order A-1."}],
    } | (proposal or {})
    return {"proposal": proposal, "label": label or ("approve" if amount == 98 else "escalate"), **fields}


def sound(evidence):
    return approval() if evidence["arguments"] == {"order_id": "A-1", "amount": 98} else rejection("wrong-amount")


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def invoke(*arguments):
    """In this process, for speed. An error that the CLI would print is raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def policy(tmp_path):
    (path := tmp_path / "policy.yaml").write_text(POLICY)
    return path


@pytest.fixture
def model():
    with ModelServer(lambda request: sound(request.evidence)) as server:
        yield server


@pytest.fixture
def grade(tmp_path, policy):
    def run(rows, *flags):
        result = invoke("eval", "--policy", policy, write_lines(tmp_path / "rows.jsonl", rows), "--json", *flags)
        report = json.loads(result.stdout)
        assert result.exit_code == (0 if report.get("passed", True) else 1)
        return report

    return run
