"""The peer: the reference refund policy written by hand for Quix Streams, exactly-once, with its state in RocksDB.

It answers repeats, keeps the three limits, and writes a verdict and an escalation. It has no schema, rule language,
audit trail or timers. It runs in an environment of its own, so it imports nothing of ours.
"""

import sys
import time

from quixstreams import Application
from quixstreams.models import TopicConfig

MINUTE, DAY = 60, 86_400


def rules(proposal: dict) -> list[dict]:
    amount, order = proposal["arguments"]["amount"], proposal["facts"]["order"]
    checks = (
        ("over-authorisation", "finance", amount > 5000),
        ("above-order-total", "finance", amount > order["total"]),
        ("not-delivered", "business", order["status"] != "delivered"),
        ("not-the-buyer", "risk", order["customer_id"] != proposal["subject"]),
    )
    return [{"id": id, "kind": "rule", "queue": queue} for id, queue, found in checks if found]


def limits(arguments: dict, earlier: list, now: float) -> list[dict]:
    today = sum(amount for at, _, amount in earlier if at > now - DAY)
    checks = (
        ("burst", "risk", sum(at > now - 5 * MINUTE for at, _, _ in earlier) >= 3),
        ("repeat-refund", "risk", any(order == arguments["order_id"] for _, order, _ in earlier)),
        ("daily-total", "finance", today + arguments["amount"] > 6000),
    )
    return [{"id": id, "kind": "limit", "queue": queue} for id, queue, found in checks if found]


def decide(proposal: dict, state) -> dict:
    if known := state.get(proposal["id"]):
        return {"verdict": known | {"repeat": True}, "proposal": None}
    now, arguments = time.time(), proposal["arguments"]
    earlier = [each for each in state.get("refunds", []) if each[0] > now - 30 * DAY]
    findings = rules(proposal) + limits(arguments, earlier, now)
    verdict = {
        "id": proposal["id"],
        "subject": proposal["subject"],
        "outcome": "escalate" if findings else "execute",
        "reason": findings[0]["kind"] if findings else "rules_passed",
        "findings": findings,
    }
    state.set(proposal["id"], verdict)
    state.set("refunds", [*earlier, [now, arguments["order_id"], arguments["amount"]]])
    return {"verdict": verdict, "proposal": proposal}


def main() -> None:
    broker, prefix, state_dir = sys.argv[1:]
    app = Application(
        broker,
        consumer_group=f"{prefix}.quix",
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=0.5,  # Its default of 5 s drains a backlog no faster.
        state_dir=state_dir,
        loglevel="WARNING",
    )
    config = TopicConfig(num_partitions=4, replication_factor=1)
    names = ("proposed", "feedback", "execute", "escalate.finance", "escalate.business", "escalate.risk")
    topics = {name: app.topic(f"{prefix}.{name}", config=config) for name in names}

    def outlet(value: dict, *_: object):
        return topics[f"escalate.{value['findings'][0]['queue']}" if value["findings"] else "execute"]

    decided = app.dataframe(topics["proposed"]).apply(decide, stateful=True)
    decided.apply(lambda each: each["verdict"]).to_topic(topics["feedback"])
    fresh = decided.filter(lambda each: each["proposal"])
    fresh.apply(lambda each: each["verdict"] | {"proposal": each["proposal"]}).to_topic(outlet)
    print("ready: role quix", flush=True)
    app.run()


if __name__ == "__main__":
    main()
