"""Audit trails made in process: the real core and the real chain, on a clock that the test moves."""

import json
from datetime import UTC, datetime
from io import BytesIO
from itertools import count

from secondpass.agents.critic.protocol import opinion_on
from secondpass.agents.engine.audit_trail import HASH_FIELD, Trail, seal, sign_head
from secondpass.agents.engine.core import Core
from secondpass.agents.engine.events import Event, read_record
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit.manifest import Closing, Opening, TrailEnd
from secondpass.ops.audit.source import FileSource
from secondpass.schemas import wire
from secondpass.schemas.audit import Origin, Settings

POLICY = """
version: 1
name: shop
queues:
  finance: {sla: 5m, on_breach: general}
  general: {sla: 1h}
default_queue: general
actions:
  refund:
    criticality: high
    rules:
      - {id: large, when: args.amount > 500, message: Large refunds need a person., queue: finance}
    limits:
      - {id: burst, window: 5m, max_count: 3}
    patterns:
      - {id: wrong-amount, check: The amount is not what was asked for., queue: finance}
"""
APPROVE = {"verdict": "approve", "confidence": 0.95}
UNSURE = {"verdict": "approve", "confidence": 0.8}


def objection(claim="Too much."):
    return {"verdict": "reject", "confidence": 0.9, "findings": [{"id": "wrong-amount", "claim": claim}]}


def refund(id, amount=10, subject=None, **fields):
    return {"id": id, "subject": subject or f"c-{id}", "action": "refund", "arguments": {"amount": amount}} | fields


def rulebook(old="", new=""):
    assert old in POLICY
    return Rulebook.parse(POLICY.replace(old, new) if old else POLICY)


def source(lines):
    return FileSource("trail.jsonl", BytesIO(b"\n".join(lines) + b"\n"))


class History:
    def __init__(self, book=None, key=None, **settings):
        self.now, self.records, self.reviews, self.verdicts = 1_800_000_000_000, [], {}, {}
        self.core, self.trail, self.settings, self.key = Core(), Trail(0, key=key), Settings(**settings), key
        self._offsets = count()
        self.configure(book or rulebook())

    def configure(self, book, **options):
        self.write(self.core.configure(book, self.settings, self.now, accept_empty_windows=True, **options))

    def wait(self, seconds):
        until = self.now + int(seconds * 1000)
        while (due := self.core.next_timer) is not None and due <= until:
            self.now = max(self.now, due)
            self.write(self.core.tick(self.now))
        self.now = until

    def send(self, channel, message):
        raw = message if isinstance(message, bytes) else wire.dumps(message)
        origin = Origin(topic=f"t.{channel}", partition=0, offset=next(self._offsets), timestamp=self.now)
        [event] = read_record(channel, raw, origin)
        return self.apply(event)

    def apply(self, event):
        self.wait(0.01)
        step = self.core.apply(event, self.now)
        self.write(step)
        self.wait(0)
        return step

    def propose(self, proposal, answer=APPROVE, **fields):
        """An answer of None leaves the review waiting."""
        if self.send("proposed", proposal).reviews and answer is not None:
            self.answer(proposal["id"], answer, **fields)

    def answer(self, id, answer, vote=0, **fields):
        review = self.reviews[id][vote]
        opinion = opinion_on(review, status="answered", answer=json.dumps(answer), tier=review.tier)
        self.apply(Event.of(opinion.model_copy(update=fields)))

    def resolve(self, id, decision, **fields):
        seen = self.verdicts[id]
        said = {"request_id": f"q{len(self.records)}", "decision": decision, "subject": seen.subject, "id": id}
        said |= {"by": "reviewer", "digest": seen.digest, "revision": seen.revision}
        return self.send("resolutions", said | fields).notice

    def report(self, id, status, **fields):
        seen = self.verdicts[id]
        self.send("results", {"subject": seen.subject, "id": id, "digest": seen.digest, "status": status} | fields)

    def brake(self, order, **fields):
        self.send("resolutions", {"request_id": f"q{len(self.records)}", "brake": order, "by": "ops"} | fields)

    def lines(self):
        signature = sign_head(0, self.trail.seq, self.trail.hash, self.key)
        heads = [TrailEnd(partition=0, seq=self.trail.seq, hash=self.trail.hash, signature=signature)]
        opening = Opening(topic="t.audit", at=datetime.now(UTC), partitions=1, heads=heads)
        return [wire.dumps(opening), *self.records, wire.dumps(Closing(records=len(self.records), heads=heads))]

    def source(self):
        return source(self.lines())

    def save(self, folder):
        (path := folder / "trail.jsonl").write_bytes(b"\n".join(self.lines()) + b"\n")
        return path

    def write(self, step):
        self.records.append(self.trail.append(step))
        if step.reviews:
            self.reviews[step.id] = step.reviews
        if step.verdict:
            self.verdicts[step.id] = step.verdict


def a_day(key=None):
    """One of everything."""
    history = History(key=key)
    history.propose(refund("fine"), cost=0.01)
    history.propose(refund("fine"))
    history.propose(refund("fine", 11))
    history.propose(refund("harmful", 400))
    history.propose(refund("needless", 600))
    history.propose(refund("fraud", 700))
    history.propose(refund("typo", 98), objection())
    history.propose(refund("unsure"), UNSURE)
    history.propose(refund("silent"), None)
    history.send("proposed", b"{not json")
    history.wait(11)
    history.answer("silent", APPROVE)
    history.resolve("needless", "approve", note="A loyal customer.")
    history.resolve("typo", "approve", arguments={"amount": 9.8})
    history.resolve("fraud", "approve", digest="wrong")
    history.wait(400)
    history.resolve("fraud", "reject")
    history.resolve("harmful", "incident", note="Chargeback.")
    history.wait(86_400)
    return history


def resealed(raw, key=None, **changes):
    """What someone who knows the format would put in a record's place."""
    record = json.loads(raw) | changes
    del record["hash"]
    body = wire.dumps(record)[:-1]
    return b'%s%s%s"}' % (body, HASH_FIELD, seal(body, key).encode())
