"""Drives the decision core as the live gate does, with a clock that the test moves and a dict for a state topic."""

import json
import os
from copy import deepcopy
from functools import cache
from itertools import count

from pydantic import TypeAdapter

from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.core import Core
from secondpass.agents.engine.events import Event, read_record
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas import wire
from secondpass.schemas.audit import AuditRecord, Origin, Settings
from secondpass.schemas.base import to_time
from secondpass.schemas.questions import LookupAnswer
from secondpass.schemas.resolution import Notice
from secondpass.schemas.review import Opinion, ReviewPack
from secondpass.schemas.verdict import Verdict

START = 1_800_000_000_000
SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
QUEUES = {
    "general": {"sla": "1h"},
    "risk": {"sla": "15m"},
    "finance": {"sla": "5m"},
    "treasury": {"sla": "10m", "approvers": 2},
}
PATTERNS = [
    {"id": "wrong", "check": "The amount is wrong.", "queue": "finance"},
    {"id": "unasked", "check": "Nobody asked for it."},
    {"id": "wordy", "check": "It is wordy.", "blocking": False},
]
_NOTICE = TypeAdapter(Notice)
compiled = cache(Rulebook.parse)


def seeds(default):
    """SECONDPASS_TEST_SEEDS asks for more of them, and SECONDPASS_TEST_FIRST_SEED for others."""
    first = int(os.environ.get("SECONDPASS_TEST_FIRST_SEED", 0))
    return range(first, first + int(os.environ.get("SECONDPASS_TEST_SEEDS", default)))


def policy(top=None, **action):
    """A policy with one action, `refund`. Keywords are that action's keys, and `top` the policy's own."""
    refund = {"criticality": "high"} | ({} if action.get("critic") else {"patterns": PATTERNS}) | action
    document = {"version": 1, "name": "test", "queues": QUEUES, "default_queue": "general"}
    return compiled(json.dumps(document | {"actions": {"refund": refund}} | (top or {})))


def answer(verdict="approve", confidence=0.95, *findings, **more):
    """A model's raw answer. A finding is an id or a whole object."""
    found = [{"id": finding} if isinstance(finding, str) else finding for finding in findings]
    return json.dumps({"verdict": verdict, "confidence": confidence, "findings": found} | more)


def opinion(review, text=None, **fields):
    echo = {name: getattr(review, name) for name in ("token", "seen", "subject", "id", "vote", "tier")}
    return Opinion(**echo | {"status": "answered", "answer": answer() if text is None else text} | fields)


def written(millis):
    return to_time(millis).isoformat()


def nested(levels):
    return [nested(levels - 1)] if levels else 0


def said(verdict):
    return verdict and (verdict.outcome, verdict.reason)


def found(verdict):
    return [finding.id for finding in verdict.findings]


class Gate:
    """Commits after every step, and checks that each record fits its topic and reads back as its schema."""

    def __init__(self, rulebook=None, **settings):
        self.rulebook, self.settings = rulebook or policy(), Settings(**settings)
        self.now, self.stored, self.steps, self.audit, self.reviews, self.lookups = START, {}, [], [], {}, []
        self._trail, self._offsets = Trail(self.settings.partition), count()
        self.restart()

    def restart(self, rulebook=None, **options):
        core = Core(self.stored)
        step = core.configure(rulebook or self.rulebook, self.settings, self.now, **options)
        self.core, self.rulebook = core, rulebook or self.rulebook
        if step:
            self._commit(step)
        self.wait(0)

    def wait(self, span):
        """Lets time pass, firing each timer when it is due."""
        end = self.now + span
        for _ in range(10_000):
            due = self.core.next_timer
            self.now = end if due is None else max(self.now, min(due, end))
            if not (step := self.core.tick(self.now)):
                self.core.sweep(self.now)
                return self._store()
            self._commit(step)
        raise AssertionError("a timer fires for ever")

    def apply(self, event):
        step = self._commit(self.core.apply(event, self.now))
        self.wait(0)
        return step

    def send(self, channel, record, timestamp=None):
        raw = record if record is None or isinstance(record, bytes) else json.dumps(record).encode()
        origin = Origin(topic=channel, partition=0, offset=next(self._offsets), timestamp=timestamp or self.now)
        [event] = read_record(channel, raw, origin, self.settings.max_bytes)
        return self.apply(event)

    def propose(self, id="a", amount=98, timestamp=None, **fields):
        """The verdict, or None while there is none."""
        proposal = {"id": id, "subject": "s", "action": "refund", "arguments": {"amount": amount}} | fields
        return self.send("proposed", proposal, timestamp).verdict

    def hear(self, id="a", text=None, vote=0, **fields):
        return self.apply(Event.of(opinion(self.reviews[id][vote], text, **fields))).verdict

    def look_up(self, records):
        """Answers look-ups by path until none is left, and gives the last step. A path that is not there is a 404."""
        while self.lookups:
            request = self.lookups.pop(0)
            status = "found" if request.path in records else "absent"
            step = self.apply(Event.of(LookupAnswer.to(request, status, value=deepcopy(records.get(request.path)))))
        return step

    def decide(self, id="a", amount=98, text=None, **fields):
        """Proposes and, if the critic is asked, has it answer."""
        return self.propose(id, amount, **fields) or self.hear(id, text)

    def withdraw(self, id="a"):
        return self.send("proposed", {"withdraw": True, "id": id, "subject": "s"}).verdict

    def resolve(self, decision, id="a", by="ann", subject="s", timestamp=None, **fields):
        """The receipt for a person who has just looked at the case."""
        seen = self.standing(id, subject)
        request = {"request_id": f"r{len(self.steps)}", "decision": decision, "subject": subject, "id": id, "by": by}
        request |= {"digest": seen.digest, "revision": seen.revision} if seen else {"digest": "none"}
        return self.send("resolutions", request | fields, timestamp).notice

    def brake(self, order, **fields):
        return self.send(
            "resolutions", {"request_id": f"b{len(self.steps)}", "brake": order, "by": "ops"} | fields
        ).notice

    def report(self, status, id="a", **fields):
        result = {"id": id, "subject": "s", "digest": self.standing(id).digest, "status": status}
        return self.send("results", result | fields)

    def standing(self, id="a", subject="s"):
        return self.core.standing(subject, id)

    @property
    def executed(self):
        """The records on `.execute`."""
        return [Verdict.model_validate_json(step.outlet_record()) for step in self.steps if step.outlet == "execute"]

    def _commit(self, step):
        self.steps.append(step)
        if step.reviews:
            self.reviews[step.id] = step.reviews
        self.lookups += step.lookups
        self.audit.append(self._trail.append(step))
        check_outputs(step, self.audit[-1], self.settings)
        self._store()
        return step

    def _store(self):
        store(self.stored, self.core.changes(), self.settings)


def _fitting(record, settings):
    assert len(record) <= settings.max_bytes * 3 // 2 + 48 * 1024, "a record has outgrown its topic"
    return record


def store(stored, changes, settings):
    for key, value in changes:
        if value is None:
            stored.pop(key, None)
        else:
            stored[key] = _fitting(value, settings)


def check_outputs(step, audit, settings):
    if step.error:
        raise step.error
    validated = AuditRecord.model_validate_json(_fitting(audit, settings)).verdict
    assert validated == step.verdict
    assert wire.dumps(validated) == wire.dumps(step.verdict), "the gate's own verdict is not what validation gives"
    if step.outlet:
        Verdict.model_validate_json(_fitting(step.outlet_record(), settings))
    if step.notice:
        assert _NOTICE.validate_json(_fitting(wire.dumps(step.notice), settings)) == step.notice
    for review in step.reviews:
        pack = ReviewPack(brief=step.brief, reviews=[review])
        assert ReviewPack.model_validate_json(_fitting(wire.dumps(pack), settings)) == pack


def replay(audit):
    """The audit trail that a new core writes when it is given only what this one records."""
    core, trail, again = Core(), Trail(json.loads(audit[0])["partition"]), []
    for line in audit:
        record = json.loads(line)
        parsed = AuditRecord.model_validate(record)
        at = round(parsed.at.timestamp() * 1000)
        if parsed.event == "timer":
            step = core.tick(at)
        elif parsed.event == "policy":
            given = Event.recorded("policy", record["input"], None).message
            rulebook = compiled(wire.dumps(given.policy))
            options = given.model_dump(include={"accept_empty_windows", "backfill"}) | {"pushed": given.pushed}
            step = core.configure(rulebook, given.settings, at, **options)
        else:
            step = core.apply(Event.recorded(parsed.event, record["input"], parsed.origin), at)
        again.append(trail.append(step))
    return again
