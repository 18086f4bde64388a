"""More for people to decide than the story leaves behind, so that the console has each kind of case to show."""

import asyncio
from typing import Any

from secondpass.ops.demo.system import System

_PRICES = {"watch": 7400, "strap": 98, "charger": 45, "case": 120}


def refund(customer: int, item: str, amount: int, *said: str, buyer: int | None = None) -> dict[str, Any]:
    order = {"customer_id": f"customer-{buyer or customer}", "status": "delivered", "total": sum(_PRICES.values())}
    return {
        "id": f"refund-{customer}-{item}",
        "subject": f"customer-{customer}",
        "action": "refund",
        "agent": "support-bot",
        "arguments": {"order_id": f"A-{customer}-{item}", "item": item, "amount": amount},
        "facts": {"order": order | {"prices": _PRICES}},
        "conversation": [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(said)],
    }


_STRAP = (
    "The strap on my new watch snapped after two days.",
    "I am sorry to hear that. Would you like a replacement or a refund?",
    "A refund, please. Only the strap; I am keeping the watch.",
    "Of course. I will refund the strap to your card.",
)
_NOTE = {
    "id": "note-77",
    "subject": "customer-77",
    "action": "add_note",
    "agent": "support-bot",
    "arguments": {"text": "Seems likely to return the watch as well."},
    "conversation": [{"role": "user", "content": "The charger never worked."}],
}
_JUDGED = (
    refund(77, "charger", 45, "The charger never worked."),
    _NOTE,
    refund(77, "strap", 980, *_STRAP),
    refund(12, "case", 210, "The case arrived scratched, and I would like my money back."),
    refund(31, "strap", 98, "Refund my brother's strap to my card.", buyer=30),
    refund(58, "watch", 74000, "The watch loses ten minutes a day. I am sending it back."),
    refund(64, "strap", 98) | {"id": "close-64", "action": "close_account", "arguments": {"reason": "asked to"}},
    {"id": "refund-90", "subject": "customer-90", "action": "refund", "amount": 98},
)


async def fill_queues(system: System) -> None:
    """Returns once each has its verdict."""
    for proposal in _JUDGED:
        is_refund = proposal["action"] == "refund" and "arguments" in proposal
        await system.decide(system.with_account(proposal) if is_refund else proposal)
    unjudged = (
        system.with_account(refund(customer, "charger", 45, "My charger is dead.")) for customer in (21, 22, 23)
    )
    await asyncio.gather(*(system.decide(proposal, outage=1) for proposal in unjudged))
