"""Trails of several partitions under the reference payments policy, with a ledger and messages that take time."""

import heapq
import json
import random
from functools import partial
from itertools import count

from secondpass.agents.critic.protocol import opinion_on
from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.driver import Driver
from secondpass.agents.engine.events import Event
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.audit import Settings
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.questions import LookupAnswer
from secondpass.schemas.resolution import Resolution
from secondpass.schemas.verdict import Result
from secondpass.streams.kafka.topics import partition_of
from tests.ops.audit.history import APPROVE, source
from tests.support.data import ROOT

PARTITIONS = 3


def payments(old="name: payments", new="name: payments"):
    text = (ROOT / "tests/contract/payments.yaml").read_text()
    assert old in text
    return Rulebook.parse(text.replace(old, new))


class Payments:
    """`trouble` is the chance that a look-up fails, and that one gets no answer."""

    def __init__(self, book=None, seed=0, trouble=0):
        self.now, self.random, self.trouble = 1_800_000_000_000, random.Random(seed), trouble
        self.ledger, self.verdicts, self.receipts = {}, {}, []
        self._records, self._network, self._order, self._arrivals = [[] for _ in range(PARTITIONS)], [], count(), {}
        self._drivers = [Driver(partial(self._on_step, Trail(number))) for number in range(PARTITIONS)]
        for number, driver in enumerate(self._drivers):
            driver.configure(book or payments(), Settings(partition=number, partitions=PARTITIONS), self.now)

    def invoice(self, id, total, vendor, iban="DE 11"):
        self.ledger[f"/invoices/{id}"] = {"total": total, "paid": False, "vendor_id": vendor}
        self.ledger.setdefault(f"/vendors/{vendor}", {"iban": iban, "blocked": False})

    def pay(self, id, amount, vendor, iban="DE 11", **fields):
        if f"/invoices/{id}" not in self.ledger:
            self.invoice(id, amount, vendor, iban)
        self.propose(id, vendor, "pay_invoice", {"invoice_id": id, "iban": iban, "amount": amount}, **fields)

    def propose(self, id, subject, action, arguments, **fields):
        self.send(Proposal(id=id, subject=subject, action=action, arguments=arguments, **fields))

    def resolve(self, id, decision, **fields):
        seen, request = self.verdicts[id], f"q{next(self._order)}"
        about = {"subject": seen.subject, "id": id, "digest": seen.digest, "revision": seen.revision}
        self.send(Resolution(request_id=request, decision=decision, **{"by": "ann"} | about | fields))

    def report(self, id, status):
        self.send(Result(subject=self.verdicts[id].subject, id=id, digest=self.verdicts[id].digest, status=status))

    def send(self, message):
        self._drivers[partition_of(message.subject, PARTITIONS)].submit(Event.of(message), self.now)

    def wait(self, seconds=1):
        until = self.now + int(seconds * 1000)
        while True:
            timers = [due for driver in self._drivers if (due := driver.core.next_timer) is not None]
            self.now = max(self.now, min([until, *timers, *(at for at, *_ in self._network[:1])]))
            for driver in self._drivers:
                driver.catch_up(self.now)
            if self._network and self._network[0][0] <= self.now:
                *_, partition, message = heapq.heappop(self._network)
                self._drivers[partition].submit(Event.of(message), self.now)
            elif self.now == until:
                return

    def lines(self):
        """One partition after another, as a reader of the topic may get them."""
        return [record for records in self._records for record in records]

    def source(self):
        return source(self.lines())

    def _on_step(self, trail, step):
        assert step.error is None, step.error
        self._records[trail.partition].append(trail.append(step))
        if step.verdict and not step.verdict.repeat:
            self.verdicts[step.id] = step.verdict
        if step.notice and step.notice.event == "receipt":
            self.receipts.append(step.notice)
        for review in step.reviews:
            self._post(trail.partition, opinion_on(review, status="answered", answer=json.dumps(APPROVE)))
        for request in step.lookups:
            value, luck = self.ledger.get(request.path), self.random.random()
            if luck < self.trouble:
                self._post(trail.partition, LookupAnswer.to(request, "failed", error="503"))
            elif luck > 2 * self.trouble:
                self._post(trail.partition, LookupAnswer.to(request, "found" if value else "absent", value=value))
        for request in step.places:
            self._post(request.partition, request, sender=trail.partition)
        if step.grant:
            self._post(partition_of(step.grant.subject, PARTITIONS), step.grant, sender=trail.partition)

    def _post(self, partition, message, sender=None):
        at = self.now + self.random.randrange(5, 80)
        if sender is not None:  # One partition's messages to another keep their order.
            at = self._arrivals[sender, partition] = max(at, self._arrivals.get((sender, partition), 0))
        heapq.heappush(self._network, (at, next(self._order), partition, message))


def a_changed_account():
    """A large payment waits for its sign-off, the vendor's account changes, and the approval finds that out."""
    gate = Payments()
    gate.pay("big", 60_000, "acme", iban="DE 11/22", conversation=[{"role": "user", "content": "Is it FR 99?"}])
    gate.wait(60)
    gate.ledger["/vendors/acme"] = {"iban": "FR 99", "blocked": False}
    for decision in ("preview", "approve", "reject"):
        gate.resolve("big", decision)
        gate.wait()
    return gate


def a_busy_day(seed):
    gate = Payments(seed=seed, trouble=0.04)
    draw = gate.random
    for number in range(60):
        id, vendor = f"p{number}", f"v{draw.randrange(8)}"
        gate.invoice(id, draw.choice([5000, 20_000, 60_000]), vendor)
        if draw.random() < 0.2:
            gate.propose(id, vendor, "pay_expense", {"amount": 9000})
        elif draw.random() < 0.1:
            gate.propose(id, vendor, "change_account", {"iban": "X1"}, conversation=[{"role": "user", "content": "X1"}])
        else:
            gate.pay(id, draw.choice([5000, 5000, 20_000, 60_000]), vendor)
        gate.wait(draw.choice([0.001, 0.02, 0.02, 1, 30, 20_000]))
        if draw.random() < 0.1:
            gate.ledger[f"/vendors/{vendor}"] = {
                "iban": draw.choice(["DE 11", "FR 99"]),
                "blocked": draw.random() < 0.3,
            }
        waiting = [id for id, verdict in gate.verdicts.items() if not verdict.final]
        if waiting and draw.random() < 0.7:
            decision = draw.choice(["approve", "approve", "approve", "preview", "reject", "review"])
            gate.resolve(draw.choice(waiting), decision)
            gate.wait(draw.choice([0.01, 1]))
    gate.wait(60)
    return gate
