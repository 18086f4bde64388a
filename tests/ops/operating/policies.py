"""A small policy, and proposals for it."""

import json

POLICY = {
    "version": 1,
    "name": "shop",
    "queues": {"general": {"sla": "1h"}, "finance": {"sla": "1h"}},
    "default_queue": "general",
    "actions": {
        "refund": {
            "criticality": "high",
            "rules": [{"id": "large", "when": "args.amount > 500", "message": "It is large.", "queue": "finance"}],
            "patterns": [{"id": "wrong-amount", "check": "The amount is not the price."}],
        }
    },
}


def write_policy(directory, file="policy.yaml", **changes):
    path = directory / file
    path.write_text(json.dumps(POLICY | changes))
    return path


def refund(id, amount=98, **fields):
    return {"id": id, "subject": f"customer-{id}", "action": "refund", "arguments": {"amount": amount}} | fields
