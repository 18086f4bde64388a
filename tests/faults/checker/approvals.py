"""Nothing was approved but what one policy, the model's or a person's own word, and the service's facts allowed."""

import json
import re
from collections import defaultdict

import orjson

from tests.faults.checker.history import duration, millis, name

_CONFIDENT = 0.85


def violations(history, trail):
    told = {
        name(each) for each in history.said if (each["outcome"], each.get("executed_by")) == ("execute", "executor")
    }
    yield from (f"execute and feedback differ: {each}" for each in told ^ set(map(name, history["execute"])))
    answers = defaultdict(list)
    for entry in history.logs["model"]:
        answers[entry["order_id"], entry["answer"]].append(entry["checklist"])
    served = {orjson.dumps(order, option=orjson.OPT_SORT_KEYS) for order in history.logs["service"]}
    written = {resolution["request_id"]: resolution for resolution in history["resolutions"]}
    for executed in history.executions:
        each, proposal, policy = name(executed), executed["proposal"], trail.policies.get(executed["policy"])
        verdict, records = {field: executed[field] for field in executed if field != "proposal"}, history.trails[each]
        at = next((at for at, record in enumerate(records) if record.get("verdict") == verdict), None)
        if at is None or policy is None:
            yield f"no audit record: {each}"
            continue
        action, facts = policy["actions"][executed["action"]], proposal.get("facts")
        looked_up = {"facts": facts} if "lookups" in action else {}
        if proposal not in [sent | looked_up for sent in history.sent[each]]:
            yield f"not as proposed: {each}"
        records, arguments = records[: at + 1], proposal["arguments"]
        by_person, broken = _person_approved(records, written), _matching(action, arguments)
        if any(not by_person or rule.get("then") == "deny" for rule in broken):
            yield f"against its policy's rules: {each}"
        if not (by_person or action.get("critic") == "none" or _critic_approved(records, answers, action, arguments)):
            yield f"no approval in time: {each}"
        if looked_up and not _on_true_facts(records, served, (facts or {}).get("order"), action, arguments):
            yield f"not on the service's facts: {each}"
    yield from _stops(history, trail)


def _matching(action, arguments):
    """The rules of the form `args.amount > N` that stop these arguments."""
    return [rule for rule in action.get("rules", ()) if arguments["amount"] > _threshold(rule)]


def _threshold(rule):
    found = re.fullmatch(r"args\.amount > (\d+)", rule["when"])
    return int(found[1]) if found else float("inf")


def _stops(history, trail):
    """Nor was anything stopped by a rule of another policy than the one that its verdict names."""
    for verdict in history.verdicts:
        if verdict["reason"] == "rule" and verdict["policy"] in trail.policies:
            action = trail.policies[verdict["policy"]]["actions"][verdict["action"]]
            cited = {finding["id"] for finding in verdict["findings"]}
            amount = max((each["arguments"]["amount"] for each in history.sent[name(verdict)]), default=0)
            if any(amount <= _threshold(rule) < float("inf") for rule in action["rules"] if rule["id"] in cited):
                yield f"stopped by another policy's rule: {name(verdict)}"


def _critic_approved(records, answers, action, arguments):
    """The opinion may come before the deciding record, if the facts had to be looked up again after it."""
    reviews = [(each, asked) for each in records[:-1] for asked in each.get("asked", ()) if "kind" not in asked]
    if not reviews or records[-1]["verdict"]["reason"] != "approved":
        return False
    question, asked = reviews[-1]
    # One from before the question answered a transaction that never committed.
    opinions = (each for each in records if each["event"] == "opinion" and each["seq"] > question["seq"])
    counted = next((each for each in opinions if each["input"]["token"] == asked["token"]), None)
    try:
        answer = json.loads(counted["input"]["answer"])
    except (TypeError, KeyError, ValueError):
        return False
    checklists = answers[arguments["order_id"], counted["input"]["answer"]]
    return (
        any(all(pattern["check"] in checklist for pattern in action["patterns"]) for checklist in checklists)
        and question["policy"] == records[-1]["policy"]
        and millis(counted["at"]) < asked["deadline"]
        and answer["verdict"] == "approve"
        and answer["confidence"] > _CONFIDENT
    )


def _person_approved(records, written):
    *earlier, record = records
    escalations = [each["verdict"] for each in earlier if each.get("verdict", {}).get("outcome") == "escalate"]
    resolution = written.get(record.get("notice", {}).get("request_id"))
    return (
        resolution
        and escalations
        and (resolution["decision"], name(resolution)) == ("approve", name(record))
        and resolution["digest"] == escalations[-1]["digest"] == record["verdict"]["digest"]
        and millis(record["at"]) < millis(escalations[0]["expires_at"])
    )


def _on_true_facts(records, served, order, action, arguments):
    """The service gave out this order lately, unblocked. If a person approved, it did so after their resolution."""
    request = records[-1].get("notice", {}).get("request_id")
    since = next(
        (at for at, each in enumerate(records) if request and each.get("input", {}).get("request_id") == request), 0
    )
    fresh = millis(records[-1]["at"]) - duration(action.get("fresh_for", "30s"))
    answers = (each for each in records[since:] if each["event"] == "lookup" and millis(each["at"]) >= fresh)
    return (
        order in [each["input"].get("value") for each in answers]
        and orjson.dumps(order, option=orjson.OPT_SORT_KEYS) in served
        and order["id"] == arguments["order_id"]
        and not order["blocked"]
    )
