"""A seeded world around three partitions that share two limits and ask a ledger. Each may crash or freeze at any time.

The checks see only committed steps, and recount everything from nothing.
"""

import json
import random
from collections import Counter, defaultdict
from itertools import count

from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.core import Core
from secondpass.agents.engine.driver import Driver
from secondpass.agents.engine.events import Event, read_record
from secondpass.schemas import wire
from secondpass.schemas.audit import Capacity, Origin, Settings
from secondpass.schemas.questions import LookupAnswer
from tests.support.core import (
    DAY,
    MINUTE,
    PATTERNS,
    SECOND,
    START,
    answer,
    check_outputs,
    compiled,
    opinion,
    policy,
    replay,
    store,
)

PARTITIONS, WINDOW, FRESH_FOR, MAX_SUM, MAX_COUNT = 3, 10 * MINUTE, 5 * SECOND, 250, 3
RULEBOOK = policy(
    {
        "history": {"window": "10m", "max_actions": 12},
        "limits": [
            {
                "id": "total",
                "actions": ["refund"],
                "scope": "all",
                "window": "10m",
                "sum": "args.amount",
                "max_sum": MAX_SUM,
            },
            {
                "id": "payee",
                "actions": ["refund"],
                "scope": "all",
                "window": "10m",
                "per": "args.payee",
                "max_count": MAX_COUNT,
            },
        ],
    },
    executed_by="caller",
    fresh_for="5s",
    lookups={
        "payee": {"service": "ledger", "path": "/payees/{args.payee}"},
        "bank": {"service": "ledger", "path": "/banks/{facts.payee.bank}"},
    },
    rules=[
        {"id": "blocked", "when": "facts.bank.blocked", "then": "deny"},
        {"id": "moved", "when": "facts.payee.account != args.account", "override": "never"},
        {
            "id": "twice",
            "when": "history.exists(past, past.outcome == 'execute' && past.arguments.amount == args.amount)",
        },
        {"id": "zero", "when": "args.amount == 0", "then": "revise"},
        {"id": "large", "when": "args.amount > 100", "then": "sign_off"},
    ],
    patterns=PATTERNS,
)


def _variant(name, **action):
    document = json.loads(wire.dumps(RULEBOOK.policy)) | {"name": name}
    document["actions"]["refund"] |= action
    return compiled(json.dumps(document))


RULEBOOKS = [RULEBOOK, _variant("renamed"), _variant("votes", votes=3), _variant("fresher", fresh_for="1s")]
"""All keep the same promises, so the checks hold whichever a partition runs."""


class Partition:
    """Its log holds what Kafka would give it again after a crash. Answers from within the process are lost."""

    def __init__(self, world, number):
        self.world, self.settings = world, Settings(partition=number, partitions=PARTITIONS, lookup_slots=2)
        self.log, self.committed, self.stored, self.audit, self.trail = [], 0, {}, [], Trail(number)
        self.frozen_until, self.rulebook = 0, RULEBOOK
        self.start()

    def start(self):
        self.position, self.steps, self.answers = self.committed, [], []
        stored = dict(self.world.random.sample(sorted(self.stored.items()), len(self.stored)))
        self.driver = Driver(self._made, Core(stored), stored=True)
        self.driver.configure(self.rulebook, self.settings, self.world.now)
        core = self.driver.core
        self._ask([review for _, reviews in core.outstanding() for review in reviews], core.outstanding_lookups())

    def work(self):
        world = self.world
        self.driver.catch_up(world.now)
        for _ in range(world.random.randint(1, 6)):
            if self.answers and world.chance(0.6):
                self.driver.submit(self.answers.pop(world.random.randrange(len(self.answers))), world.now)
            elif self.position < len(self.log):
                self.driver.submit(self.log[self.position], world.now)
                self.position += 1

    def commit(self):
        self.driver.sweep(self.world.now)
        store(self.stored, self.driver.core.changes(), self.settings)
        for step in self.steps:
            self.audit.append(self.trail.append(step))
            check_outputs(step, self.audit[-1], self.settings)
            self.world.committed(step)
        self.steps, self.committed = [], self.position

    def _made(self, step):
        self.steps.append(step)
        self._ask(step.reviews, step.lookups)

    def _ask(self, reviews, lookups):
        world = self.world
        for review in reviews:
            self.answers.append(
                Event.of(opinion(review, answer() if world.chance(0.9) else answer("reject", 1, "wrong")))
            )
        for request in lookups:
            found = LookupAnswer.to(request, "found", value=world.ledger[request.path] | {"read_at": world.now})
            copies = world.random.choices([1, 2, 0], [20, 1, world.unreliable])[0]
            self.answers += [Event.of(found)] * copies


class Cluster:
    def __init__(self, seed, unreliable=True):
        self.random, self.unreliable, self.now, self.ids = random.Random(seed), unreliable, START, count()
        self.ledger = {f"/payees/{name}": {"account": 0, "bank": name} for name in "abc"}
        self.ledger |= {f"/banks/{name}": {"blocked": False} for name in "abc"}
        self.seen, self.proposals, self.verdicts, self.executed, self.failed = Counter(), {}, {}, {}, set()
        self.runners, self.approvals, self.receipts = {}, {}, Counter()
        self.read = defaultdict(dict)
        """By action and fact, when the gate last got an answer, and what it was."""
        self.partitions = [Partition(self, number) for number in range(PARTITIONS)]

    def run(self, moves, policy_changes=0):
        weights = {self.propose: 8, self.work: 60, self.commit: 50, self.resolve: 7, self.ask_again: 3, self.wait: 6}
        weights |= {
            self.crash: 2,
            self.freeze: 0.4,
            self.change_ledger: 1,
            self.report: 1,
            self.withdraw: 0.5,
            self.pace: 1,
            self.collect: 0.5,
        }
        if policy_changes:
            weights[self.change_policy] = policy_changes
        for move in self.random.choices(list(weights), list(weights.values()), k=moves):
            move()
        self.settle()
        for _ in range(4):
            self.collect()
        self.settle()
        self._check_no_place_has_leaked(some_cases_are_open=True)
        for key in self.proposals:
            self._send("proposed", {"withdraw": True, "subject": key[0], "id": key[1]})
        self.settle()
        self._check_no_place_has_leaked(some_cases_are_open=False)
        self._check_the_end()
        return self.seen

    def chance(self, probability):
        return self.random.random() < probability

    def propose(self, amount=None, subject=None, payee=None):
        pick, id = self.random.choice, f"p{next(self.ids)}"
        payee = payee or pick("abc")
        arguments = {"payee": payee, "account": self.ledger[f"/payees/{payee}"]["account"]}
        arguments["amount"] = amount or pick([0, 120, 150, *range(20, 90, 3)])
        forged = {
            "payee": {"account": arguments["account"], "bank": "a", "read_at": self.now},
            "bank": {"blocked": False},
        }
        proposal = {"id": id, "subject": subject or f"s{pick(range(9))}", "action": "refund", "arguments": arguments}
        self.proposals[proposal["subject"], id] = proposal
        self._send("proposed", proposal | {"facts": forged | {"id": id}, "caller": f"{id:_<16}"})

    def ask_again(self):
        if self.proposals:
            proposal = self.random.choice(list(self.proposals.values())[-8:])
            for _ in range(2):
                self._send("proposed", proposal | {"caller": f"{next(self.ids):_<16}"})

    def collect(self):
        if uncollected := [key for key in self.executed if key not in self.runners]:
            subject, id = self.random.choice(uncollected)
            request = {"subject": subject, "id": id, "caller": f"{next(self.ids):_<16}"}
            for collect in self.random.choice([[True], [True], [True, False]]):
                self._send("proposed", request | {"collect": collect})

    def resolve(self):
        if not (open_cases := [verdict for verdict in self.verdicts.values() if not verdict.final]):
            return
        seen, pick = self.random.choice(open_cases), self.random.choice
        for _ in range(pick([1, 1, 2])):
            decision = pick(["approve"] * 5 + ["preview", "reject", "review"])
            request = {"request_id": f"r{next(self.ids)}", "decision": decision, "by": pick(["ann", "bob"])}
            request |= {"subject": seen.subject, "id": seen.id, "digest": seen.digest, "revision": seen.revision}
            if decision in ("approve", "preview") and self.chance(0.3):
                change = pick([{"amount": pick([10, 99, 300])}, {"payee": pick("abc")}])
                request["arguments"] = (seen.arguments or self.proposals[seen.subject, seen.id]["arguments"]) | change
            self.approvals[request["request_id"]] = self.now
            self._send("resolutions", request)

    def report(self):
        if self.executed:
            verdict, _ = self.random.choice(list(self.executed.values())[-3:])
            result = {"subject": verdict.subject, "id": verdict.id, "digest": verdict.digest, "status": "failed"}
            self._send("results", result)

    def withdraw(self):
        if self.proposals:
            subject, id = self.random.choice(list(self.proposals)[-3:])
            self._send("proposed", {"withdraw": True, "subject": subject, "id": id})

    def change_ledger(self):
        name = self.random.choice("abc")
        if self.chance(0.6):
            self.ledger[f"/payees/{name}"] = {"account": next(self.ids), "bank": name}
        else:
            self.ledger[f"/banks/{name}"] = {"blocked": self.chance(0.5)}

    def pace(self):
        self.random.choice(self.partitions).log.append(Event.of(Capacity(reviews=self.random.choice([1, 1, 5]))))

    def wait(self):
        self.now += self.random.choices([100, SECOND, 6 * SECOND, 4 * MINUTE], [20, 10, 2, 0.7])[0]

    def work(self):
        if partition := self._awake():
            partition.work()

    def commit(self):
        if partition := self._awake():
            partition.commit()

    def crash(self):
        self.random.choice(self.partitions).start()

    def change_policy(self):
        partition = self.random.choice(self.partitions)
        partition.commit()
        partition.rulebook = self.random.choice(RULEBOOKS)
        partition.start()

    def freeze(self):
        self.random.choice(self.partitions).frozen_until = self.now + self.random.choice([3, 15]) * SECOND

    def settle(self, span=11 * SECOND):
        """Lets every message arrive, and then the deadlines pass of questions whose answers were lost."""
        self.unreliable = False
        for pause in (0, span, span):
            self.now += pause
            for _ in range(2000):
                for partition in self.partitions:
                    partition.work()
                    partition.commit()
                if not any(each.answers or each.position < len(each.log) for each in self.partitions):
                    break
            else:
                raise AssertionError("the partitions never fall quiet")

    def committed(self, step):
        for request in step.places:
            self.partitions[request.partition].log.append(Event.of(request))
        if step.grant:
            self._home(step.grant.subject).log.append(Event.of(step.grant))
        for receipt in (step.notice, step.overtaken):
            if receipt and receipt.event == "receipt":
                self.receipts[receipt.request_id] += 1
                self.seen[f"receipt {receipt.status}"] += 1
        self.seen["overtaken"] += step.overtaken is not None
        self.seen["waits"] += step.waits
        if step.event and step.event.kind == "lookup" and not (step.note or "").startswith("Ignored"):
            self.read[step.subject, step.id][step.event.message.name] = step.at, step.event.message.value
        if (verdict := step.verdict) is None:
            return
        key = verdict.subject, verdict.id
        if step.event and step.event.kind == "collection" and not step.event.message.collect:
            assert self.runners.pop(key) == step.event.message.caller, "someone else gave it back"
        if verdict.runner not in (None, "sender") and verdict.repeat and key not in self.runners:
            self._check_collection(step, key)
        if verdict.repeat and verdict.outcome == "execute" and verdict.reason in ("stale", "lookup_failed"):
            assert verdict.runner is None, "a caller may run what is held back"
            self.seen[f"held back as {verdict.reason}"] += 1
        if verdict.runner:
            assert self.runners.setdefault(key, verdict.runner) == verdict.runner, "two callers may run it"
        if verdict.result and verdict.result.status == "failed":
            self.failed.add(key)
        if not verdict.repeat:
            assert key not in self.verdicts or not self.verdicts[key].final, "a second final outcome"
            self.verdicts[key] = verdict
            self.seen[f"{verdict.outcome}/{verdict.reason}"] += 1
            self.seen.update(f"{verdict.outcome} with {finding.id}" for finding in verdict.findings)
            if verdict.outcome == "execute":
                self._check_execution(step, verdict, json.loads(step.outlet_record())["proposal"])

    def _check_execution(self, step, verdict, proposal):
        arguments, facts = proposal["arguments"], proposal["facts"]
        overridden = {finding.id for finding in verdict.findings}
        assert verdict.reason == "human" or not overridden
        assert facts["payee"]["account"] == arguments["account"] and facts["payee"]["bank"] == arguments["payee"]
        assert "read_at" in facts["bank"] and not facts["bank"]["blocked"], "executed on the agent's own facts"
        read_at = min(facts["payee"]["read_at"], facts["bank"]["read_at"])
        assert read_at >= step.at - FRESH_FOR - Settings().timeout, "executed on old facts"
        assert max(each.at for each in verdict.lookups).timestamp() * 1000 >= step.at - FRESH_FOR, "did not look again"
        if verdict.reason == "human":
            assert read_at >= self.approvals[step.notice.request_id], "approved without looking again"
        assert verdict.reason == "human" or 0 < arguments["amount"] <= 100
        earlier = [(other, was) for other, was in self.executed.values() if _at(other) > step.at - WINDOW]
        if "twice" not in overridden:
            own = [was["amount"] for other, was in earlier if other.subject == verdict.subject]
            assert arguments["amount"] not in own, "the history missed an execution"
        self.executed[verdict.subject, verdict.id] = verdict, arguments

    def _check_collection(self, step, key):
        (_, arguments), (_, payee), (at, bank) = self.executed[key], self.read[key]["payee"], self.read[key]["bank"]
        assert at >= step.at - FRESH_FOR, "collected on old facts"
        assert payee["account"] == arguments["account"] and not bank["blocked"], "collected past a new finding"
        self.seen["collected late"] += step.event.kind == "lookup"

    def _check_caps(self):
        """Partitions commit in any order, so this waits for all. What a person overrode is left out."""
        standing = [each for key, each in self.executed.items() if key not in self.failed]
        for verdict, arguments in standing:
            near = [(other, was) for other, was in standing if 0 <= _at(verdict) - _at(other) < WINDOW]
            assert sum(was["amount"] for other, was in near if "total" not in _found(other)) <= MAX_SUM
            same = [other for other, was in near if was["payee"] == arguments["payee"] and "payee" not in _found(other)]
            assert len(same) <= MAX_COUNT

    def _check_no_place_has_leaked(self, some_cases_are_open):
        rows = [json.loads(value) for each in self.partitions for key, value in each.stored.items() if key[:2] == b"p/"]
        places = [place for row in rows for place in row]
        open_cases = sum(not verdict.final for verdict in self.verdicts.values())
        assert open_cases == 0 or some_cases_are_open
        assert sum(until is None for _, _, until, _ in places) <= 2 * open_cases, "a place has leaked"
        spent = sum(until is not None and until > self.now for _, _, until, _ in places)
        standing = [verdict for key, (verdict, _) in self.executed.items() if key not in self.failed]
        assert 2 * sum(_at(verdict) + WINDOW > self.now for verdict in standing) <= spent <= 2 * len(standing)

    def _check_the_end(self):
        self._check_caps()
        assert self.verdicts.keys() == self.proposals.keys(), "a proposal has no verdict"
        assert self.receipts == Counter(self.approvals.keys()), "a resolution has no receipt, or two"
        self.settle(40 * DAY)
        for partition in self.partitions:
            assert {key[:2] for key in partition.stored} == {b"m/"}, "the state topic does not drain"
            assert replay(partition.audit) == partition.audit, "a core that was never restored decides otherwise"

    def _awake(self):
        partition = self.random.choice(self.partitions)
        return partition if self.now >= partition.frozen_until else None

    def _home(self, subject):
        return self.partitions[int(subject[1:]) % PARTITIONS]

    def _send(self, channel, record):
        origin = Origin(topic=channel, partition=0, offset=next(self.ids), timestamp=self.now)
        self._home(record["subject"]).log += read_record(channel, json.dumps(record).encode(), origin)


def _at(verdict):
    return round(verdict.decided_at.timestamp() * 1000)


def _found(verdict):
    return {finding.id for finding in verdict.findings if finding.kind == "limit"}
