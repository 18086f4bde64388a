"""Each input counts once, each proposal has one verdict, and each escalation ends."""

from collections import Counter

import orjson

from tests.faults.checker.history import millis, name


def violations(history, trail):
    yield from _one_verdict(history)
    yield from _inputs(history)
    yield from _repeats(history)
    yield from _escalations(history, trail.now)
    yield from _resolutions(history)
    audited = Counter(orjson.dumps(record["verdict"]) for record in history["audit"] if "verdict" in record)
    told = Counter(map(orjson.dumps, history["feedback"]))
    yield from (f"audit and feedback differ: {name(orjson.loads(each))}" for each in _differences(audited, told))


def _differences(first, second):
    return (first - second) + (second - first)


def _twice(messages):
    return [each for each, count in Counter(map(name, messages)).items() if count > 1]


def _one_verdict(history):
    sent, decided = set(map(name, history.logs["sent"])), set(map(name, history.verdicts))
    yield from (f"no verdict: {each}" for each in sent - decided)
    yield from (f"never proposed: {each}" for each in decided - sent if each[1][0] != "@")
    yield from (f"several verdicts: {each}" for each in _twice(history.verdicts))
    yield from (f"ended twice: {each}" for each in _twice(history.endings))
    yield from (f"executed twice: {each}" for each in _twice(history["execute"]))


def _inputs(history):
    """Where the inputs were read too: a second try at one would otherwise pass for an agent's repeat."""
    origins = [record["origin"] for record in history["audit"] if "origin" in record]
    for topic in history.topics.keys() & {"proposed", "resolutions", "results"}:
        written = Counter((record.partition, record.offset) for record in history.topics[topic])
        read = Counter((each["partition"], each["offset"]) for each in origins if each["topic"].endswith(f".{topic}"))
        yield from (f"input not counted once: {topic} {each}" for each in _differences(written, read))


def _repeats(history):
    standing = {}
    for verdict in history["feedback"]:
        said = verdict["outcome"], verdict["digest"], verdict["revision"]
        if not verdict.get("repeat"):
            standing[name(verdict)] = said
        elif standing.get(name(verdict)) != said:
            yield f"repeat differs: {name(verdict)}"
    first = {}
    for record in history["audit"]:
        if record["event"] in ("proposal", "withdrawal"):
            each, arguments = name(record["input"]), record["input"].get("arguments")
            # A withdrawal that overtakes its proposal closes the identity to any content.
            differs = None not in (first.setdefault(each, arguments), arguments) and first[each] != arguments
            if differs != (record.get("verdict", {}).get("reason") == "conflict"):
                yield f"conflict misjudged: {each}"


def _escalations(history, now):
    escalations = [verdict for verdict in history.said if verdict["outcome"] == "escalate"]
    told = Counter((f"escalate.{verdict['queue']}", *name(verdict), verdict["revision"]) for verdict in escalations)
    queues = [topic for topic in history.topics if topic.startswith("escalate.")]
    queued = Counter((queue, *name(verdict), verdict["revision"]) for queue in queues for verdict in history[queue])
    yield from (f"queue and feedback differ: {each}" for each in _differences(told, queued))
    ended, still_open = set(map(name, history.endings)), history.open_cases
    yield from (f"open though ended: {each}" for each in ended & still_open.keys())
    for verdict in escalations:
        if name(verdict) in ended:
            continue
        if name(verdict) not in still_open:
            yield f"escalation forgotten: {name(verdict)}"
        elif millis(verdict["expires_at"]) < now:
            yield f"never expired: {name(verdict)}"


def _resolutions(history):
    written = Counter(resolution["request_id"] for resolution in history["resolutions"])
    # Those with no key answer a push.
    receipts = (record.json for record in history.topics["events"] if record.key)
    answered = Counter(event["request_id"] for event in receipts if event["event"] == "receipt")
    # A copy that comes while the first still waits for a look-up or a place shares its receipt.
    waited = Counter(
        r["input"]["request_id"] for r in history["audit"] if r["event"] == "resolution" and "notice" not in r
    )
    least = written - (waited - Counter(waited.keys()))
    yield from (f"not one receipt: {each}" for each in (least - answered) + (answered - written))
