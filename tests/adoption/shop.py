"""The policy and the helpers that these tests share."""

import asyncio
import uuid
from pathlib import Path

from secondpass.agents.engine.events import Event
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.resolution import Brake, Resolution, request_id
from secondpass.streams.client.reviewer import ReviewerClient
from secondpass.testing import FakeGate

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE_POLICY = ROOT / "examples/agent/policy.yaml"
POLICY = (
    EXAMPLE_POLICY.read_text()
    + """
  pay:
    criticality: high
    executed_by: caller
    revise: {max_rounds: 2}
    rules:
      - {id: too-much, when: args.amount > 100, message: Above 100 needs a person.}
    patterns:
      - {id: wrong-amount, check: The amount is wrong.}
"""
)


def fake_gate():
    return FakeGate(Rulebook.parse(POLICY))


def unique(stem="id"):
    return f"{stem}-{uuid.uuid4().hex[:8]}"


def proposal(action="pay", subject="ann", **fields):
    arguments = {"pay": {"amount": 50}, "send_coupon": {"percent": 10}, "refund": {"order_id": unique(), "amount": 9}}
    made = {"id": unique(), "subject": subject, "action": action, "arguments": arguments[action]}
    return made | {"facts": {"order": {"total": 100}}} | fields


async def eventually(condition, timeout=60):
    async with asyncio.timeout(timeout):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


async def approve(cluster, verdict, **fields):
    seen = verdict.model_dump(include={"subject", "id", "digest"})
    resolution = Resolution(request_id=request_id(), decision="approve", by="t", **seen, **fields)
    async with ReviewerClient(cluster) as reviewer:
        receipt = await reviewer.resolve(resolution)
    assert receipt.status == "applied"


def pause(client, fake, order):
    async def apply(_):
        fake.gate.apply(Event.of(Brake(request_id=request_id(), brake=order, by="t")))

    client.call(apply)
