"""`secondpass check` and its input, for tests."""

import json

from tests.support.data import ROOT
from tests.support.processes import run_cli

EXAMPLES = ROOT / "examples"


def jsonl(*values):
    """Text goes as it is, anything else as JSON."""
    return "".join((value if isinstance(value, str) else json.dumps(value)) + "\n" for value in values)


def printed(result):
    """The JSON lines of a command that succeeded."""
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def check(policy, lines, *flags):
    return printed(run_cli("check", "--policy", policy, *flags, "-", input=lines))


def outcomes(verdicts):
    return [(verdict["outcome"], verdict["reason"]) for verdict in verdicts]


def finding_ids(verdict):
    return [finding["id"] for finding in verdict["findings"]]


def samples(example):
    return [json.loads(line) for line in (EXAMPLES / example / "proposals.jsonl").read_text().splitlines()]


def refund(id, **changes):
    """A refund that `examples/refunds` lets through, for a customer of its own unless `subject` is given."""
    proposal, subject = samples("refunds")[0], changes.pop("subject", f"customer-{id}")
    proposal["facts"]["order"]["customer_id"] = subject
    return proposal | {"id": id, "subject": subject, "arguments": proposal["arguments"] | changes}
