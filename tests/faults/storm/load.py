"""Agents that propose, people who resolve and an operator who clears parked actions, through librdkafka."""

import random
import threading
import time
from collections import Counter

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tests.support.kafka import ONE_IN_FLIGHT

_ACTIONS = ["credit"] * 79 + ["refund"] * 9 + ["payout"] * 6 + ["voucher"] * 4 + ["coupon"] * 2
_AMOUNTS = [20, 20, 50, 50, 50, 90, 90, 90, 140, 180, 240, 280]
_SECONDS_AHEAD = 8
"""The agents wait once so many seconds' worth of proposals have no verdict."""
_TRICKLE = 30


def proposal(seed, number):
    """A function of these alone, so that one from long ago can be sent again."""
    draw = random.Random(seed << 32 | number)
    # A subject is busy for a while, and a few come back much later. So it is with vouchers.
    recent = number if draw.random() < 0.9 else draw.randint(0, number)
    subject, action = f"customer-{recent // 8 + draw.randrange(50)}", draw.choice(_ACTIONS)
    amount = 400 if action == "credit" and draw.random() < 0.65 else draw.choice(_AMOUNTS)
    arguments = {"order_id": f"{subject}.{number}", "amount": amount}
    if action == "payout":
        arguments["shop"] = f"shop-{draw.randrange(4)}"
    if action == "voucher":
        arguments["voucher"] = f"voucher-{recent // 100 + draw.randrange(3)}"
    return {"id": f"p-{number}", "subject": subject, "action": action, "arguments": arguments}


class Load(threading.Thread):
    """It sends `rate` new proposals a second until it has sent `allowed`, and then a trickle, for faults to hit."""

    def __init__(self, broker, prefix, partitions, logs, seed, rate):
        super().__init__(daemon=True)
        self._prefix, self._partitions, self._logs, self._seed, self._rate = prefix, partitions, logs, seed, rate
        self._draw, self._stopping = random.Random(seed), False
        connection = {"bootstrap.servers": broker, "log_level": 0}
        patient = {"enable.idempotence": True, "message.timeout.ms": 0, "delivery.report.only.error": True}
        self._producer = Producer(connection | patient | ONE_IN_FLIGHT | {"partitioner": "murmur2", "linger.ms": 20})
        reading = {"group.id": "load", "isolation.level": "read_committed", "enable.auto.commit": False}
        self._consumer = Consumer(connection | reading | {"fetch.wait.max.ms": 100, "fetch.min.bytes": 50_000})
        self.sent = self.allowed = self.calls = self.slowest = 0
        self.proposing = True
        self.undecided, self.unfinished, self.refused = {}, set(), []
        self.verdicts, self.reasons = Counter(), Counter()
        """How many have come, by partition and by reason."""

    def stop(self):
        self._stopping = True
        self.join()

    def run(self):
        topics = (f"{self._prefix}.{short}" for short in ("feedback", "parked"))
        self._consumer.assign([TopicPartition(t, p, OFFSET_BEGINNING) for t in topics for p in range(self._partitions)])
        due, then = 0, time.monotonic()
        with (self._logs / "sent").open("ab") as self._sent, (self._logs / "calls").open("ab", 0) as self._calls:
            while not self._stopping:
                rate, now = self._rate if self.sent < self.allowed else _TRICKLE, time.monotonic()
                due, then = min(due + (now - then) * rate, 2 * rate), now
                while due >= 1 and self.proposing and len(self.undecided) < _SECONDS_AHEAD * self._rate:
                    self._propose()
                    due -= 1
                for message in self._consumer.consume(5000, 0.05):
                    if not message.error():
                        handle = self._follow if message.topic().endswith(".feedback") else self._clear
                        handle(orjson.loads(message.value()), message.partition())
                self._producer.poll(0)
        self.refused += ["not delivered"] * self._producer.flush(120)
        self._consumer.close()

    def _propose(self):
        new, chance = proposal(self._seed, self.sent), self._draw.random()
        self.undecided[new["id"]] = time.monotonic()
        self.sent += 1
        if new["action"] == "coupon":  # The clients' to propose and run.
            self.calls += 1
            self._calls.write(self._log(new) + b"\n")
            return
        self._send("proposed", self._log(new), new["subject"])
        if chance < 0.005:
            self._send("proposed", {"withdraw": True, "subject": new["subject"], "id": new["id"]}, new["subject"])
        elif chance < 0.007:
            self._send("proposed", new | {"misspelt": True}, new["subject"])
        elif chance < 0.08:
            earliest = self._draw.choice([0, max(0, self.sent - 200)])
            old = proposal(self._seed, self._draw.randrange(earliest, self.sent))
            if old["action"] != "coupon":
                old["arguments"]["amount"] += chance < 0.017  # A conflict.
                self._send("proposed", self._log(old), old["subject"])

    def _log(self, proposal):
        value = orjson.dumps(proposal)
        self._sent.write(b"%s\t%s\n" % (proposal["subject"].encode(), value))
        return value

    def _send(self, topic, value, subject, partition=-1):
        if topic != "parked" and self._draw.random() < 0.05:  # As with another partitioner, so the gate must reroute.
            partition = self._draw.randrange(self._partitions)
        value = value if isinstance(value, bytes) else orjson.dumps(value)
        self._producer.produce(f"{self._prefix}.{topic}", value, subject, partition, self._note_refusal)

    def _note_refusal(self, error, _message):
        if error:
            self.refused.append(str(error))

    def _follow(self, verdict, partition):
        id = verdict["id"]
        if verdict.get("result"):
            self.unfinished.discard(id)
        if verdict.get("repeat"):
            return
        if (sent_at := self.undecided.pop(id, None)) is not None:
            self.slowest = max(self.slowest, time.monotonic() - sent_at)
            self.verdicts[partition] += 1
            self.reasons[verdict["reason"]] += 1
        if verdict["outcome"] == "escalate":
            self.unfinished.add(id)
            self._resolve(verdict)
        elif (verdict["outcome"], verdict.get("executed_by")) == ("execute", "executor"):
            self.unfinished.add(id)
        else:
            self.unfinished.discard(id)

    def _resolve(self, verdict):
        """People race each other and the expiry, and sometimes click twice."""
        case = {field: verdict[field] for field in ("subject", "id", "digest", "revision")}
        for by in self._draw.choices(["first", "second", "third"], k=self._draw.choice([0, 0, 0, 1, 1, 2])):
            request = f"{by}-{verdict['id']}-{verdict['revision']}"
            decision = random.Random(request).choice(["approve", "approve", "reject"])
            self._send("resolutions", case | {"request_id": request, "decision": decision, "by": by}, case["subject"])

    def _clear(self, note, partition):
        """An executor parks a refused action that its predecessor may have tried."""
        if note["event"] == "parked":
            self._send("parked", note | {"event": "skip", "record": None}, note["subject"], partition)
