"""A policy of one action, `act`, and what its checks find."""

import json

from secondpass.agents.rules import checks
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.policy_file import parse_policy
from secondpass.schemas.proposal import Proposal

HEAD = "version: 1\nname: t\nqueues: {q: {sla: 1h}}\ndefault_queue: q\n"
STOPS, PASSES, UNKNOWN = "rule", "passes", "rule_error"


def rulebook(*whens, top=None, version=2, **action):
    rules = [{"id": f"r{number}", "when": when} for number, when in enumerate(whens)]
    act = {"criticality": "low", "critic": "none", "rules": rules} | action
    document = {
        "version": 1,
        "name": "t",
        "queues": {"q": {"sla": "1h"}},
        "default_queue": "q",
        "actions": {"act": act},
    }
    return Rulebook(*parse_policy(json.dumps(document | (top or {}), ensure_ascii=False)), core_version=version)


def proposal(args=None, action="act", **fields):
    return Proposal(id="1", subject="s", action=action, arguments=args or {}, **fields)


def inspect(book, args=None, history=None, **fields):
    return checks.inspect(book, proposal(args, **fields), 0, history)


def result(book, args=None, **fields):
    """The code of the first finding."""
    findings = inspect(book, args, **fields).findings
    return findings[0].code if findings else PASSES


def schema(**properties):
    return {"type": "object", "properties": properties}
