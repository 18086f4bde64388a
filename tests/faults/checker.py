"""Holds what is committed in Kafka against the guarantee. It imports nothing of the product, and trusts no summary.

It knows the shape of policy.yaml: one action of high criticality, and one rule on the amount. It also knows what
shared.yaml adds: limits across subjects, and a look-up of the order, which must not be blocked.
"""

import hashlib
import json
import re
from collections import Counter, defaultdict
from datetime import datetime

LARGE = 200
CONFIDENT = 0.85
_UNITS = {"s": 1000, "m": 60_000, "h": 3_600_000}
_SWEPT = 60_000
"""An expired place is deleted without an audit record, so the trail's last time can be this far behind."""
_ENDINGS = ("execute", "reject", "expired")


def millis(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def name(message):
    return message["subject"], message["id"]


class History:
    """Committed records, by topic without its prefix. Those of one partition are in order."""

    def __init__(self, prefix, records, answered, served=()):
        self.answered = answered
        """The mock model's own log, of (request, answer)."""
        self.served = served
        """The mock service's own log, of the orders that it gave out."""
        self.topics = defaultdict(list)
        for record in records:
            self.topics[record.topic.removeprefix(prefix + ".")].append(record)

    def __getitem__(self, topic):
        return [record.json for record in self.topics[topic]]

    @property
    def said(self):
        """Every verdict on `.feedback` that is not a repeat."""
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
        *_executions(history, proposed, policy["actions"]["refund"]),
        *_limits(history, policy),
        *places(history, policy),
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


def _executions(history, proposed, refund):
    looks_up = "lookups" in refund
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
        facts = executed["proposal"].get("facts")
        if executed["proposal"] != proposed.get(each, {}) | ({"facts": facts} if looks_up else {}):
            yield f"not as proposed: {each}"
        if at is None:
            yield f"no audit record: {each}"
            continue
        earlier, record = trails[each][:at], trails[each][at]
        arguments = executed["proposal"]["arguments"]
        by_critic = (arguments["amount"] <= LARGE or not refund["rules"]) and _critic_approved(
            earlier, record, answers, arguments
        )
        if not (by_critic or _person_approved(earlier, record, written)):
            yield f"no approval in time: {each}"
        if looks_up and not _on_true_facts(history, [*earlier, record], (facts or {}).get("order"), arguments):
            yield f"not on the service's facts: {each}"


def _critic_approved(earlier, record, answers, arguments):
    """The opinion may come before the deciding record, if the facts had to be looked up again after it."""
    reviews = [(each, asked) for each in earlier for asked in each.get("asked", ()) if "kind" not in asked]
    if not reviews or record["verdict"]["reason"] != "approved":
        return False
    question, asked = reviews[-1]
    # One from before the question answered a transaction that never committed.
    opinions = (each for each in [*earlier, record] if each["event"] == "opinion" and each["seq"] > question["seq"])
    counted = next((each for each in opinions if each["input"]["token"] == asked["token"]), None)
    try:
        answer = json.loads(counted["input"]["answer"])
    except (TypeError, KeyError, ValueError):
        return False
    return (
        (arguments["order_id"], counted["input"]["answer"]) in answers
        and question["policy"] == record["policy"]
        and millis(counted["at"]) < asked["deadline"]
        and answer["verdict"] == "approve"
        and answer["confidence"] > CONFIDENT
    )


def _person_approved(earlier, record, written):
    escalations = [each["verdict"] for each in earlier if each.get("verdict", {}).get("outcome") == "escalate"]
    resolution = written.get(record.get("notice", {}).get("request_id"))
    return (
        resolution
        and escalations
        and (resolution["decision"], name(resolution)) == ("approve", name(record))
        and resolution["digest"] == escalations[-1]["digest"] == record["verdict"]["digest"]
        and millis(record["at"]) < millis(escalations[0]["expires_at"])
    )


def _on_true_facts(history, trail, order, arguments):
    """The service gave out this order, unblocked. If a person approved, it did so after their resolution."""
    request = trail[-1].get("notice", {}).get("request_id")
    since = next(
        (at for at, each in enumerate(trail) if request and each.get("input", {}).get("request_id") == request), 0
    )
    looked_up = [each["input"].get("value") for each in trail[since:] if each["event"] == "lookup"]
    return (
        order in looked_up and order in history.served and order["id"] == arguments["order_id"] and not order["blocked"]
    )


def _all_limits(policy):
    return [*policy["actions"]["refund"].get("limits", ()), *policy.get("limits", ())]


def _window(limit):
    return int(limit["window"][:-1]) * _UNITS[limit["window"][-1]]


def _limits(history, policy):
    for limit in _all_limits(policy):
        spent, window = defaultdict(list), _window(limit)
        for executed in history["execute"]:
            arguments = executed["proposal"]["arguments"]
            whose = "everyone" if limit.get("scope") == "all" else executed["subject"]
            key = whose, arguments[limit["per"].removeprefix("args.")] if "per" in limit else None
            spent[key].append((millis(executed["decided_at"]), arguments["amount"]))
        for key, refunds in spent.items():
            windows = [[amount for at, amount in refunds if end - window < at <= end] for end, _ in refunds]
            most = max(map(sum if "sum" in limit else len, windows))
            if most > limit.get("max_sum", limit.get("max_count")):
                yield f"limit exceeded: {limit['id']} of {key} reached {most}"


def places(history, policy):
    """Each place in a shared limit is an open case's or an execution's, and each recent execution has its places.

    It holds once nothing is on its way between partitions.
    """
    state, held = history.state, Counter()
    cases = {(at, record.json["number"]): record.json for (at, key), record in state.items() if key.startswith(b"c/")}
    ended = {
        tuple(json.loads(key[2:])): (at, record.json[1][0]) for (at, key), record in state.items() if key[:2] == b"e/"
    }
    executed = {ended[name(each)]: each for each in history["execute"] if name(each) in ended}
    for (_, key), record in state.items():
        if shared := re.fullmatch(r"p/(\d+)\.(\d+)/(.+)", key.decode()):
            holder, [[_, _, until, _]] = (int(shared[1]), int(shared[2])), record.json
            held[holder] += 1
            if not (holder in executed if until else shared[3] in cases.get(holder, {}).get("places", ())):
                yield f"place leaked: {key.decode()}"
    for holder, case in cases.items():
        if held[holder] < sum(amount is not None for amount in case.get("places", {}).values()):
            yield f"place lost: open case {name(case)}"
    versions = {name(each): each.get("core_version", 1) for each in history["audit"] if "verdict" in each}
    now = max((millis(record["at"]) for record in history["audit"]), default=0)
    now = max([now, *(record.json["clock"] for (_, key), record in state.items() if key == b"m/gate")])
    for holder, each in executed.items():
        counting = [
            limit for limit in _all_limits(policy) if millis(each["decided_at"]) + _window(limit) > now + _SWEPT
        ]
        if versions.get(name(each)) != 1 and held[holder] < sum(limit.get("scope") == "all" for limit in counting):
            yield f"place lost: execution {name(each)}"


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
    # A copy that comes while the first still waits for a look-up or a place shares its receipt.
    waited = Counter(
        r["input"]["request_id"] for r in history["audit"] if r["event"] == "resolution" and "notice" not in r
    )
    least = written - (waited - Counter(waited.keys()))
    yield from (f"not one receipt: {each}" for each in (least - answered) + (answered - written))


def _audit(history):
    latest = {}
    for record in history.topics["audit"]:
        entry, before = record.json, latest.get(record.partition, {"seq": 0, "hash": "", "at": "1970-01-01T00:00:00Z"})
        sealed = hashlib.sha256(record.value[: record.value.rindex(b',"hash":"')]).hexdigest()
        if (entry["seq"], entry["prev"], entry["hash"]) != (before["seq"] + 1, before["hash"], sealed):
            yield f"audit broken: partition {record.partition} after {before['seq']}"
        if millis(entry["at"]) < millis(before["at"]):
            yield f"time ran backwards: partition {record.partition} at {entry['seq']}"
        latest[record.partition] = entry
    state = history.state
    for partition, head in latest.items():
        log = state.get((partition, b"m/log"))
        if log is None or (log.json["seq"], log.json["hash"]) != (head["seq"], head["hash"]):
            yield f"audit and state differ: partition {partition}"
    audited = Counter(json.dumps(record["verdict"]) for record in history["audit"] if "verdict" in record)
    told = Counter(map(json.dumps, history["feedback"]))
    yield from (f"audit and feedback differ: {name(json.loads(each))}" for each in (audited - told) + (told - audited))
