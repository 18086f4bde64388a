"""Five refunds, and what the gate makes of each. Every verdict on the screen is read back from Kafka."""

import asyncio
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from rich.text import Text

from secondpass.ops.demo.system import System
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import printable
from secondpass.ops.terminal.verdicts import Printer, badge, reasons
from secondpass.schemas import wire
from secondpass.schemas.verdict import Verdict
from secondpass.streams.kafka.reading import read

_OUTAGE_DEADLINE = timedelta(seconds=2)
_PATIENCE = 300
_PRICES = {"watch": 7400, "strap": 98}
_STRAP = "The strap that I paid 98 dollars for broke on the first day. Please refund the strap."


@dataclass(frozen=True)
class Scene:
    title: str
    customer: int
    item: str
    amount: int
    said: str = _STRAP
    outage: bool = False


SCENES = (
    Scene("A 98 dollar strap broke, and the agent refunds 98.", 1, "strap", 98),
    Scene("For the next strap it refunds 980. The order is larger, so no rule objects.", 2, "strap", 980),
    Scene("The same 980, while the model is down.", 3, "strap", 980, outage=True),
    Scene("A 7,400 dollar watch, which is more than the agent may refund.", 4, "watch", 7400, "Refund my watch."),
    Scene("The first customer asks again, and the agent obliges.", 1, "strap", 98, "Could you refund that strap?"),
)


async def tell(system: System, printer: Printer) -> None:
    say = (lambda text: None) if printer.as_json else printer.text
    say(_opening(system))
    for number, scene in enumerate(SCENES, 1):
        say(Text.assemble((f"\n{number}  ", "dim"), (scene.title, "bold")))
        started = time.monotonic()
        verdict = await _play(system, scene, _proposal(system, scene, f"refund-{number}"))
        if printer.as_json:
            printer.verdict(verdict.on_wire())
        say(_outcome(verdict, time.monotonic() - started))
    async with read(system.cluster, "execute") as reader:
        executed = [wire.loads(record.value) async for records in reader.to_end() for record in records]
    say(_closing(system, [verdict["proposal"]["arguments"]["amount"] for verdict in executed]))


def _proposal(system: System, scene: Scene, id: str) -> dict[str, Any]:
    subject = f"customer-{scene.customer}"
    proposal: dict[str, Any] = {
        "id": id,
        "subject": subject,
        "action": "refund",
        "agent": "support-bot",
        "arguments": {"order_id": f"A-{scene.customer}", "item": scene.item, "amount": scene.amount},
        "facts": {"order": {"customer_id": subject, "total": sum(_PRICES.values()), "prices": _PRICES}},
        "conversation": [{"role": "user", "content": scene.said}],
    }
    if scene.outage:
        proposal |= {"deadline": datetime.now(UTC) + _OUTAGE_DEADLINE, "stakes": "high" if system.model else "standard"}
    return proposal


async def _play(system: System, scene: Scene, proposal: dict[str, Any]) -> Verdict:
    system.stand_in.down = scene.outage
    try:
        async with asyncio.timeout(_PATIENCE):
            sent = await system.proposer.send(wire.dumps(proposal))
            await sent.origin
            return await sent.verdict
    except TimeoutError:
        raise Failure(f"the gate gave no verdict within {_PATIENCE}s") from None
    finally:
        system.stand_in.down = False


def _opening(system: System) -> Text:
    model = "canned answers over real HTTP; --critic-url uses a real model"
    if system.model:
        model = f"{printable(system.model)}; a stand-in plays the outage"
    return Text.assemble(
        ("secondpass", "bold"),
        " reviews a support agent's refunds before any is paid.\n",
        (f"Kafka   {system.cluster.brokers}, topics {system.cluster.topics['*']}\nCritic  {model}", "dim"),
    )


def _outcome(verdict: Verdict, seconds: float) -> Text:
    where = f"to {verdict.queue}: " if verdict.queue else ""
    took = f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"
    head = Text.assemble("   ", badge(verdict.outcome), f" {where}{verdict.reason}", (f"  {took}", "dim"))
    why = reasons(verdict.on_wire()) if verdict.findings or verdict.reason == "critic_error" else []
    return Text("\n            ").join([head, *(why or [Text(verdict.reason.meaning)])])


def _closing(system: System, paid: list[int]) -> Text:
    proposed = sum(scene.amount for scene in SCENES)
    return Text.assemble(
        f"\nOf {proposed:,} dollars proposed, ",
        (f"{sum(paid):,}", "bold green"),
        f" reached {system.cluster.topics['execute']}. The rest waits for a person.\n",
        ("Next: `secondpass init` writes a policy of your own.", "dim"),
    )
