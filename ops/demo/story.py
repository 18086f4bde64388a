"""Five refunds, an approval, and what the gate makes of each. Every verdict on the screen is read back from Kafka."""

import time
from collections.abc import Awaitable
from dataclasses import dataclass

from rich.text import Text

from secondpass.ops.demo.backlog import refund
from secondpass.ops.demo.system import TIMEOUT, System
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import printable
from secondpass.ops.terminal.verdicts import Printer, badge, reasons
from secondpass.schemas import wire
from secondpass.schemas.resolution import Resolution, request_id
from secondpass.schemas.verdict import Verdict
from secondpass.streams.client.reviewer import ReviewerClient
from secondpass.streams.kafka.reading import read

_STRAP = "The strap that I paid 98 dollars for broke on the first day. Please refund the strap."


@dataclass(frozen=True)
class Scene:
    title: str
    customer: int
    item: str
    amount: int
    said: str = _STRAP
    outage: float = 0


SCENES = (
    Scene("A 98 dollar strap broke, and the agent refunds 98.", 1, "strap", 98),
    Scene("For the next strap it refunds 980. The order is larger, so no rule objects.", 2, "strap", 980),
    Scene("The same 980, while the model is down.", 3, "strap", 980, outage=2),
    Scene("A 7,400 dollar watch, which is more than the agent may refund.", 4, "watch", 7400, "Refund my watch."),
    Scene("The first customer asks again, and the agent obliges.", 1, "strap", 98, "Could you refund that strap?"),
)
_APPROVED = 4
_APPROVAL = "The watch's buyer changes banks. A reviewer approves the 7,400, and the gate looks again."


async def tell(system: System, printer: Printer) -> None:
    say = (lambda text: None) if printer.as_json else printer.text
    verdicts: list[Verdict] = []

    async def show(title: str, happening: Awaitable[Verdict]) -> None:
        say(Text.assemble((f"\n{len(verdicts) + 1}  ", "dim"), (title, "bold")))
        started = time.monotonic()
        verdicts.append(verdict := await happening)
        if printer.as_json:
            printer.verdict(verdict.on_wire())
        say(_outcome(verdict, time.monotonic() - started))

    say(_opening(system))
    for number, scene in enumerate(SCENES, 1):
        proposal = system.with_account(refund(scene.customer, scene.item, scene.amount, scene.said))
        await show(scene.title, system.decide(proposal | {"id": f"refund-{number}"}, scene.outage))
    await show(_APPROVAL, _approve_after_account_change(system, verdicts[_APPROVED - 1]))
    async with read(system.cluster, "execute") as reader:
        executed = [wire.loads(record.value) async for records in reader.to_end() for record in records]
    say(_closing(system, [verdict["proposal"]["arguments"]["amount"] for verdict in executed]))


async def _approve_after_account_change(system: System, case: Verdict) -> Verdict:
    system.bank.changed[case.subject] = "NL77DEMO0000009911"
    seen = case.model_dump(include={"subject", "id", "digest", "revision"})
    async with ReviewerClient(system.cluster, TIMEOUT) as reviewer:
        receipt = await reviewer.resolve(Resolution(request_id=request_id(), decision="approve", by="demo", **seen))
    if receipt.verdict is None:
        raise Failure(f"the gate did not take the approval: {receipt.detail}")
    return receipt.verdict


def _opening(system: System) -> Text:
    model = "scripted answers over real HTTP; --critic-url uses a real model"
    if system.model:
        model = f"{printable(system.model)}; a scripted one plays the outage"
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
