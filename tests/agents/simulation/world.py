"""A seeded world around one partition: unreliable agents, critic, people and executors, and a gate that crashes."""

import json
import random
from collections import Counter, deque
from itertools import count

from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.core import Core
from secondpass.agents.engine.events import read_record
from secondpass.schemas import wire
from secondpass.schemas.audit import Origin, Settings
from secondpass.schemas.review import OpinionPack
from tests.agents.simulation.model import Model
from tests.agents.simulation.terms import ANSWERS, BACKLOG, PARTITIONS, PLANS, Terms
from tests.support.core import DAY, MINUTE, SECOND, START, check_outputs, opinion, replay, store, written

AMOUNTS = [0.1, 0.2, 1, 2, 20, 20.0] * 4 + [90, 90, 90, 150, 250, 450, 666, "90"]
SETTINGS = Settings(partitions=PARTITIONS, subject_reviews=2, subject_backlog=BACKLOG)


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now, self.ids, self.offsets = START, count(), count()
        self.terms = self._new_terms()
        self.model, self.seen = Model(), Counter()
        self.stored, self.audit, self.trail = {}, [], Trail(0)
        self.network, self.inbox, self.sent = [], deque(), []
        self.uncommitted, self.read = [], []
        self.proposals, self.screens = [], []
        self._start()

    def run(self, moves):
        weights = {
            self.propose: 20,
            self.flood: 0.3,
            self.deliver: 60,
            self.resolve: 14,
            self.pass_time: 8,
            self.commit: 25,
            self.crash: 3,
            self.send_again: 4,
            self.withdraw: 1,
            self.report: 2,
            self.brake: 2,
            self.send_junk: 1,
            self.change_policy: 1,
        }
        for move in self.random.choices(list(weights), list(weights.values()), k=moves):
            move()
        self._drain()
        assert replay(self.audit) == self.audit, "a core that was never restored decides otherwise"
        return self.seen

    def propose(self):
        pick, id = self.random.choice, f"p{next(self.ids)}"
        proposal = {"id": id, "subject": pick("ssstu"), "action": "refund", "arguments": {"amount": pick(AMOUNTS)}}
        plan = pick(list(PLANS)) if self._chance(0.1) else "sound"
        proposal["facts"] = {"plan": plan} | PLANS[plan]
        if self._chance(0.2):
            proposal["sources"] = [{"id": "handbook", "version": pick([self.terms.handbook] * 4 + [1, 2, None])}]
        if self._chance(0.15):
            proposal["confidence"] = pick([1, 0.9, 0.89, 0.69, 0.49])
        if self.proposals and self._chance(0.4):
            earlier = pick(self.proposals[-6:])
            twin, conflict = earlier | {"id": id}, earlier | {"facts": earlier["facts"] | {"changed": id}}
            revision = proposal | {"subject": earlier["subject"], "revises": earlier["id"]}
            proposal = pick([twin, twin, conflict, revision, revision])
        else:
            soon = written(self.now + pick([2 * SECOND, 2 * MINUTE]))
            extras = [{"stakes": "fast"}, {"deadline": soon}, {"expires_at": soon}, {"revises": "nothing"}]
            proposal |= {"facts": proposal["facts"] | {"order": id}} | (pick(extras) if self._chance(0.3) else {})
        self.proposals.append(proposal)
        self._send("proposed", proposal)

    def flood(self):
        for _ in range(6):
            id = f"p{next(self.ids)}"
            facts = {"plan": "sound", "order": id} | PLANS["sound"]
            self._send(
                "proposed", {"id": id, "subject": "v", "action": "refund", "arguments": {"amount": 1}, "facts": facts}
            )

    def resolve(self):
        """Someone acts on a screen that may be out of date, now and then with a double click or a rival."""
        if not self.screens:
            return
        seen, pick = self.random.choice(self.screens[-6:]), self.random.choice
        for _ in range(pick([1, 1, 2, 3])):
            decision = pick(["approve"] * 4 + ["reject", "review"])
            request = {"request_id": f"r{next(self.ids)}", "decision": decision, "by": pick(["ann", "bob"])}
            request |= {"subject": seen.subject, "id": seen.id, "digest": seen.digest, "revision": seen.revision}
            if decision == "approve" and self._chance(0.25):
                request["arguments"] = {"amount": pick(AMOUNTS)}
            self._send("resolutions", request)

    def withdraw(self):
        if self.proposals:
            earlier = self.random.choice(self.proposals[-6:])
            self._send("proposed", {"withdraw": True, "subject": earlier["subject"], "id": earlier["id"]})

    def report(self):
        if executed := [verdict for verdict in self.model.final if verdict.outcome == "execute"]:
            verdict, status = self.random.choice(executed[-3:]), self.random.choice(["failed", "unknown", "succeeded"])
            self._send(
                "results", {"subject": verdict.subject, "id": verdict.id, "digest": verdict.digest, "status": status}
            )

    def brake(self):
        order = "pause" if self._chance(0.2) else "resume"
        self._send("resolutions", {"request_id": f"b{next(self.ids)}", "by": "ops", "brake": order})

    def send_junk(self):
        self._send(self.random.choice(["proposed", "opinions", "resolutions", "results"]), self.random.randbytes(20))

    def send_again(self):
        if self.sent:
            self.network.append(self.random.choice(self.sent[-30:]))

    def deliver(self):
        """Records reach their topics in any order, or never. From there the gate reads each until it commits."""
        for _ in range(min(len(self.network), 3)):
            channel, raw, sent_at = self.network.pop(self.random.randrange(len(self.network)))
            origin = Origin(topic=channel, partition=0, offset=next(self.offsets), timestamp=sent_at)
            if not self._chance(0.03):
                self.inbox.extend(read_record(channel, raw, origin))
        if self._chance(0.5):
            self.core.prepare(self.inbox)
        while self.inbox:
            if self._chance(0.9):  # Otherwise a timer falls due between the gate's two looks at the clock.
                self._tick()
            self.read.append(self.inbox.popleft())
            self._did(self.core.apply(self.read[-1], self.now))

    def pass_time(self):
        spans = {200: 20, 2 * SECOND: 10, 10 * SECOND: 4, -5 * SECOND: 3, 2 * MINUTE: 2, 11 * MINUTE: 1}
        self.now += self.random.choices(list(spans), list(spans.values()))[0]

    def commit(self):
        ticked = self._chance(0.7)
        if ticked:
            self._tick()
            self.core.sweep(self.now)
        store(self.stored, self.core.changes(), SETTINGS)
        for step, terms in self.uncommitted:
            self.audit.append(self.trail.append(step))
            check_outputs(step, self.audit[-1], SETTINGS)
            self.model.check(step, terms)
            if (verdict := step.verdict) and not verdict.repeat:
                self.seen[f"{verdict.outcome}/{verdict.reason}"] += 1
                self.seen.update(f"{verdict.outcome} with {finding.id}" for finding in verdict.findings)
                self.seen[f"{verdict.outcome} in band {verdict.band}"] += 1
                self.screens += [verdict] * (verdict.outcome == "escalate")
        self.uncommitted, self.read = [], []
        if ticked:
            self.model.check_nothing_is_overdue(self.core.now, SETTINGS.subject_reviews)

    def crash(self):
        self.seen["lost steps"] += len(self.uncommitted)
        self.inbox.extendleft(reversed(self.read))
        self.uncommitted, self.read = [], []
        self._start()

    def change_policy(self):
        self.terms = self._new_terms()
        self.crash()

    def _new_terms(self):
        pick = self.random.choice
        return Terms(
            largest=pick([200, 400]),
            cap=pick([300, 500]),
            votes=pick([1, 1, 2]),
            approvers=pick([1, 2]),
            revise=pick([False, True]),
            bands=pick([False, True]),
            handbook=pick([1, 2]),
            budget=pick([6, 100, 100]),
        )

    def _start(self):
        # A compacted topic keeps no order of arrival.
        self.core = Core(dict(self.random.sample(sorted(self.stored.items()), len(self.stored))))
        if step := self.core.configure(self.terms.rulebook, SETTINGS, self.now):
            self._did(step)
        for _, reviews in self.core.outstanding():
            self._consult(reviews)

    def _tick(self):
        for _ in range(1000):
            if not (step := self.core.tick(self.now)):
                return
            self._did(step)
        raise AssertionError("a timer fires for ever")

    def _did(self, step):
        self.uncommitted.append((step, self.terms))
        self._consult(step.reviews)  # Before the commit, as in the live gate.

    def _consult(self, reviews):
        for review in reviews:
            [text] = self.random.choices(list(ANSWERS), [10, 5, 2, 2, 1, 1, 1])
            queued = {"status": "timeout", "answer": None, "deferred": True} if self._chance(0.1) else {}
            self._send(
                "opinions",
                wire.dumps(
                    OpinionPack(opinions=[opinion(review, text, cost=0.25, latency_ms=next(self.ids), **queued)])
                ),
            )

    def _send(self, channel, record):
        self.sent.append((channel, record if isinstance(record, bytes) else json.dumps(record).encode(), self.now))
        self.network.append(self.sent[-1])

    def _chance(self, probability):
        return self.random.random() < probability

    def _drain(self):
        self.network.clear()
        self.deliver()
        for _ in range(3):
            self.now += 31 * DAY
            self._tick()
            self.core.sweep(self.now)
            self.commit()
        self.model.check_all_have_ended()
        left = self.core.statistics
        assert {key[:2] for key in self.stored} == {b"m/"}, "the state topic does not drain"
        assert (left.open_cases, left.waiting, left.reviewing, self.core.next_timer) == (0, 0, 0, None)
        assert {key[:2] for key in self.core.rows()} == {b"m/"}
