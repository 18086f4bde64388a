"""Holds what is committed in Kafka against the guarantee. It imports nothing of the product, and trusts no summary.

It knows the shape of policy.yaml: one action of high criticality, and one rule on the amount.
"""

import hashlib
import json
from collections import Counter, defaultdict
from datetime import datetime

LARGE = 200
CONFIDENT = 0.85
_UNITS = {"s": 1000, "m": 60_000, "h": 3_600_000}
_ENDINGS = ("execute", "reject", "expired")


def millis(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def name(message):
    return message["subject"], message["id"]


class History:
    """Committed records, by topic without its prefix. Those of one partition are in order."""

    def __init__(self, prefix, records, answered):
        self.answered = answered
        """The mock model's own log, of (request, answer)."""
        self.topics = defaultdict(list)
        for record in records:
            self.topics[record.topic.removeprefix(prefix + ".")].append(record)

    def __getitem__(self, topic):
        return [record.json for record in self.topics[topic]]

    @property
    def said(self):
        """Every word on `.feedback` that is not a repeat."""
        return [verdict for verdict in self["feedback"] if not verdict.get("repeat")]

    @property
    def verdicts(self):
        return [verdict for verdict in self.said if verdict["revision"] == 1]

    @property
    def endings(self):
        return [verdict for verdict in self.said if verdict["outcome"] in _ENDINGS]

    @property
    def state(self):
        latest = {(record.partition, record.key): record for record in self.topics["state"]}
        return {place: record for place, record in latest.items() if record.value is not None}

    @property
    def open_cases(self):
        return {name(record.json): record.json for (_, key), record in self.state.items() if key.startswith(b"c/")}


def violations(history, policy, proposals):
    """One line for each breach, starting with its kind. `proposals` are those that Kafka acknowledged."""
    proposed = {name(proposal): proposal for proposal in proposals}
    return [
        *_one_verdict(history, proposed),
        *_executions(history, proposed),
        *_limits(history, policy),
        *_escalations(history),
        *_resolutions(history),
        *_audit(history),
    ]


def _one_verdict(history, proposed):
    verdicts = Counter(map(name, history.verdicts))
    yield from (f"no verdict: {each}" for each in proposed if each not in verdicts)
    yield from (f"several verdicts: {each}" for each, count in verdicts.items() if count > 1)
    yield from (f"never proposed: {each}" for each in verdicts if each not in proposed and each[1][0] != "@")
    yield from (f"ended twice: {each}" for each, count in Counter(map(name, history.endings)).items() if count > 1)
    yield from (
        f"executed twice: {each}" for each, count in Counter(map(name, history["execute"])).items() if count > 1
    )


def _executions(history, proposed):
    told = {name(verdict) for verdict in history.said if verdict["outcome"] == "execute"}
    yield from (f"execute and feedback differ: {each}" for each in told ^ set(map(name, history["execute"])))
    answers = {
        (request.evidence["arguments"]["order_id"], json.dumps(answer))
        for request, answer in list(history.answered)
        if isinstance(answer, dict)
    }
    written = {resolution["request_id"]: resolution for resolution in history["resolutions"]}
    trails = defaultdict(list)
    for record in history["audit"]:
        trails[record.get("subject"), record.get("id")].append(record)
    for executed in history["execute"]:
        each = name(executed)
        verdict = {field: value for field, value in executed.items() if field != "proposal"}
        at = next((at for at, record in enumerate(trails[each]) if record.get("verdict") == verdict), None)
        if executed["proposal"] != proposed.get(each):
            yield f"not as proposed: {each}"
        if at is None:
            yield f"no audit record: {each}"
            continue
        earlier, record = trails[each][:at], trails[each][at]
        arguments = executed["proposal"]["arguments"]
        by_critic = arguments["amount"] <= LARGE and _critic_approved(earlier, record, answers, arguments)
        if not (by_critic or _person_approved(earlier, record, written)):
            yield f"no approval in time: {each}"


def _critic_approved(earlier, record, answers, arguments):
    questions = [each for each in earlier if each.get("asked")]
    if record["event"] != "opinion" or not questions:
        return False
    question, opinion = questions[-1], record["input"]
    [asked] = question["asked"]
    try:
        answer = json.loads(opinion["answer"])
    except (KeyError, ValueError):
        return False
    return (
        (arguments["order_id"], opinion["answer"]) in answers
        and opinion["token"] == asked["token"]
        and question["policy"] == record["policy"]
        and millis(record["at"]) < asked["deadline"]
        and answer["verdict"] == "approve"
        and answer["confidence"] > CONFIDENT
    )


def _person_approved(earlier, record, written):
    escalations = [each["verdict"] for each in earlier if each.get("verdict", {}).get("outcome") == "escalate"]
    resolution = written.get(record["input"]["request_id"]) if record["event"] == "resolution" else None
    return (
        resolution
        and escalations
        and (resolution["decision"], name(resolution)) == ("approve", name(record))
        and resolution["digest"] == escalations[-1]["digest"] == record["verdict"]["digest"]
        and millis(record["at"]) < millis(escalations[0]["expires_at"])
    )


def _limits(history, policy):
    spent = defaultdict(list)
    for executed in history["execute"]:
        spent[executed["subject"]].append((millis(executed["decided_at"]), executed["proposal"]["arguments"]["amount"]))
    for limit in policy["actions"]["refund"]["limits"]:
        window = int(limit["window"][:-1]) * _UNITS[limit["window"][-1]]
        for subject, refunds in spent.items():
            windows = [[amount for at, amount in refunds if end - window < at <= end] for end, _ in refunds]
            most = max(map(sum if "sum" in limit else len, windows))
            if most > limit.get("max_sum", limit.get("max_count")):
                yield f"limit exceeded: {limit['id']} of {subject} reached {most}"


def _escalations(history):
    escalations = [verdict for verdict in history.said if verdict["outcome"] == "escalate"]
    told = Counter((f"escalate.{verdict['queue']}", *name(verdict), verdict["revision"]) for verdict in escalations)
    queues = [topic for topic in history.topics if topic.startswith("escalate.")]
    queued = Counter((queue, *name(verdict), verdict["revision"]) for queue in queues for verdict in history[queue])
    yield from (f"queue and feedback differ: {each}" for each in (told - queued) + (queued - told))
    ended, still_open = set(map(name, history.endings)), history.open_cases
    yield from (f"open though ended: {each}" for each in ended & still_open.keys())
    now = max((millis(record["at"]) for record in history["audit"]), default=0)
    for verdict in escalations:
        if name(verdict) in ended:
            continue
        if name(verdict) not in still_open:
            yield f"escalation forgotten: {name(verdict)}"
        elif millis(verdict["expires_at"]) < now:
            yield f"never expired: {name(verdict)}"


def _resolutions(history):
    written = Counter(resolution["request_id"] for resolution in history["resolutions"])
    answered = Counter(event["request_id"] for event in history["events"] if event["event"] == "receipt")
    yield from (f"not one receipt: {each}" for each in (written - answered) + (answered - written))


def _audit(history):
    heads = {}
    for record in history.topics["audit"]:
        entry, before = record.json, heads.get(record.partition, {"seq": 0, "hash": "", "at": "1970-01-01T00:00:00Z"})
        sealed = hashlib.sha256(record.value[: record.value.rindex(b',"hash":"')]).hexdigest()
        if (entry["seq"], entry["prev"], entry["hash"]) != (before["seq"] + 1, before["hash"], sealed):
            yield f"audit broken: partition {record.partition} after {before['seq']}"
        if millis(entry["at"]) < millis(before["at"]):
            yield f"time ran backwards: partition {record.partition} at {entry['seq']}"
        heads[record.partition] = entry
    state = history.state
    for partition, head in heads.items():
        log = state.get((partition, b"m/log"))
        if log is None or (log.json["seq"], log.json["hash"]) != (head["seq"], head["hash"]):
            yield f"audit and state differ: partition {partition}"
    audited = Counter(json.dumps(record["verdict"]) for record in history["audit"] if "verdict" in record)
    told = Counter(map(json.dumps, history["feedback"]))
    yield from (f"audit and feedback differ: {name(json.loads(each))}" for each in (audited - told) + (told - audited))
