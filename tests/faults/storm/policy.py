"""The storm's policy, in numbered editions that each judge differently."""

_ARGUMENTS = {"type": "object", "required": ["order_id", "amount"]}
_EXACT = {"override": "never", "queue": "finance"}
"""Nobody may override a limit, so the checker can hold every execution to them."""


def edition(number, rate):
    """The short windows have room for about two thirds of what is asked at `rate` proposals a second."""
    large = {"id": "large", "when": f"args.amount > {(200, 150)[number % 2]}"}
    huge = {"id": "huge", "when": f"args.amount > {(250, 300, 220)[number % 3]}", "then": "deny"}
    total = {"id": "total", "window": "24h", "sum": "args.amount", "max_sum": (300, 250)[number % 2], **_EXACT}
    # It comes and goes, so pushes have it filled from the audit trail.
    pace = [{"id": "pace", "window": "5s", "max_count": 1, **_EXACT}] if number % 4 == 1 else []
    rules_only = {"criticality": "low", "critic": "none", "arguments": _ARGUMENTS}
    shared = {"scope": "all", **_EXACT}
    return {
        "version": 1,
        "name": f"storm-{number}",
        "queues": {"general": {"sla": "4s", "expires_after": "5s"}, "finance": {"sla": "1h", "expires_after": "5s"}},
        "default_queue": "general",
        "max_age": "3m",  # So far back does the gate read to fill a limit.
        "actions": {
            "credit": rules_only | {"rules": [huge, large], "limits": [total]},
            "refund": {
                "criticality": "high",
                "arguments": _ARGUMENTS,
                "lookups": {"order": {"service": "orders", "path": "/orders/{args.order_id}"}},
                "fresh_for": "5s",
                "rules": [large, {"id": "blocked", "when": "facts.order.blocked", "override": "never"}],
                "limits": [total | {"id": "refunded"}, *pace],
                "patterns": [{"id": "wrong-amount", "check": f"The amount is not that of price list {number}."}],
            },
            "payout": rules_only | {"rules": [huge]},
            "voucher": rules_only,
            "coupon": rules_only | {"executed_by": "caller", "rules": [large]},
        },
        "limits": [
            {"id": "company", "actions": ["refund", "payout"], "window": "3s", "sum": "args.amount"}
            | {"max_sum": rate * 26, **shared},
            {"id": "shop", "actions": ["payout"], "per": "args.shop", "window": "3s"}
            | {"max_count": rate // 28, **shared},
            {"id": "uses", "actions": ["voucher"], "per": "args.voucher", "window": "24h", "max_count": 3, **shared},
        ],
    }
