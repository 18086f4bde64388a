"""All that is known of a run, or of some of its subjects."""

from collections import defaultdict
from datetime import datetime
from functools import cached_property

_UNITS = {"s": 1000, "m": 60_000, "h": 3_600_000}
_ENDINGS = ("execute", "reject", "expired")


def millis(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def duration(text):
    return int(text[:-1]) * _UNITS[text[-1]]


def name(message):
    return message["subject"], message["id"]


def by_name(messages):
    found = defaultdict(list)
    for message in messages:
        found[message.get("subject"), message.get("id")].append(message)
    return found


class History:
    """Committed records, by topic without its prefix. Those of one partition are in order.

    `logs` holds what those around the gate wrote down for themselves, which never went through it:

    - `sent`: each proposal that an agent sent;
    - `model`: each `answer`, with the `order_id` and the `checklist` that it was asked about;
    - `service`: each order that was given out;
    - `runs`: each call of an executor's handler or a caller's tool. It is absent where nothing carries actions out.
    """

    def __init__(self, topics, logs):
        self.topics, self.logs = defaultdict(list, topics), logs

    def __getitem__(self, topic):
        return [record.json for record in self.topics.get(topic, ())]

    def in_order(self):
        """Each partition's audit records, and then what `.state` holds of the partitions themselves."""
        return self.topics["audit"], [record for record in self.topics["state"] if record.key.startswith(b"m/")]

    def in_parts(self, examine):
        """What `examine` makes of each part, which has all that concerns some of the subjects."""
        return [examine(self)]

    @cached_property
    def said(self):
        """Every verdict on `.feedback` that is not a repeat."""
        return [verdict for verdict in self["feedback"] if not verdict.get("repeat")]

    @property
    def verdicts(self):
        return [verdict for verdict in self.said if verdict["revision"] == 1]

    @property
    def endings(self):
        return [verdict for verdict in self.said if verdict["outcome"] in _ENDINGS]

    @cached_property
    def executions(self):
        """Each approval with its proposal. One that its caller runs is only on `.feedback`, which has none."""
        callers = (each for each in self.said if (each["outcome"], each.get("executed_by")) == ("execute", "caller"))
        return self["execute"] + [each | {"proposal": self.sent[name(each)][0]} for each in callers]

    @cached_property
    def sent(self):
        return by_name(self.logs["sent"])

    @cached_property
    def trails(self):
        """Each identity's audit records."""
        return by_name(self["audit"])

    @cached_property
    def failed_at(self):
        """When the gate learned that an action had not happened after all."""
        results = (each for each in self["audit"] if each["event"] == "result" and "verdict" in each)
        return {name(each): millis(each["at"]) for each in results if each["input"]["status"] == "failed"}

    @property
    def state(self):
        latest = {(record.partition, record.key): record for record in self.topics["state"]}
        return {place: record for place, record in latest.items() if record.value is not None}

    def table(self, letter):
        """The records that stand under one letter in `.state`."""
        return [record for (_, key), record in self.state.items() if key[:2] == f"{letter}/".encode()]

    @property
    def open_cases(self):
        return {name(record.json): record.json for record in self.table("c")}
