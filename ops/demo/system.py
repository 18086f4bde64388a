"""The real gate and the real critic on a broker, with a scripted model that can be taken down, and a bank to ask."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import Any

from secondpass.agents.critic import CriticSettings
from secondpass.agents.lookups import Services
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.proposals.sender import Proposer, proposer
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire
from secondpass.schemas.audit import Settings
from secondpass.schemas.verdict import Verdict
from secondpass.streams.gate.options import GateOptions
from secondpass.streams.kafka.cluster import Cluster, NoGate
from secondpass.streams.service import Service
from secondpass.testing.mock_model import APPROVE, MockModel, ModelRequest, Reply

POLICY = files(__package__).joinpath("policy.yaml")
TIMEOUT = 300
MUSING = "Could I have a refund, if my strap ever broke?"
_RULE = {
    "id": "already-refunded",
    "when": 'has(facts.order.status) && facts.order.status == "refunded"',
    "message": "This order has been refunded already.",
}


class ScriptedModel:
    """It approves an item's price, objects to any other amount, and says nothing while it is down.

    It is less sure where the customer was only musing, and it has one draft for `learn`.
    """

    down = 0
    """How many proposals are playing an outage."""

    def __call__(self, request: ModelRequest) -> Reply:
        if self.down:
            return Reply(delay=math.inf)
        if "examples" in request.evidence:
            why = "The order's status showed that it had been refunded, which a rule can check."
            return Reply({"why": why, "changes": [{"section": "rules", "set": _RULE}]})
        arguments = request.evidence["arguments"]
        if "amount" not in arguments:  # A note, of which it is never sure.
            return Reply({**APPROVE, "confidence": 0.55})
        item, amount = arguments["item"], arguments["amount"]
        price = request.evidence["facts"]["order"]["prices"][item]
        if amount == price:
            musing = any(turn["content"] == MUSING for turn in request.evidence["conversation"])
            return Reply({**APPROVE, "confidence": 0.88} if musing else APPROVE)
        finding = {"id": "wrong-amount", "severity": "high", "location": "arguments.amount", "fix": f"Refund {price}."}
        claim = f"The {item} cost {price}, not {amount}."
        return Reply({"verdict": "reject", "confidence": 0.95, "findings": [finding | {"claim": claim}]})


class Bank:
    """The service that knows each customer's account."""

    def __init__(self) -> None:
        self.changed: dict[str, str] = {}

    def account(self, subject: str) -> str:
        return self.changed.get(subject) or f"NL20DEMO{subject.removeprefix('customer-'):0>10}"

    async def __call__(self, path: str) -> dict[str, str]:
        return {"account": self.account(path.removeprefix("/customers/"))}


@dataclass(frozen=True)
class System:
    cluster: Cluster
    rulebook: Rulebook
    proposer: Proposer
    scripted: ScriptedModel
    bank: Bank
    model: str | None
    """The user's model. None if the scripted one answers."""
    scripted_url: str

    def with_account(self, refund: dict[str, Any]) -> dict[str, Any]:
        return refund | {"arguments": refund["arguments"] | {"account": self.bank.account(refund["subject"])}}

    async def decide(self, proposal: dict[str, Any], outage: float = 0) -> Verdict:
        """With an `outage`, the model is down, and the proposal's deadline is so many seconds away."""
        if outage:  # With the user's own model set, the scripted one answers only for high stakes.
            deadline = datetime.now(UTC) + timedelta(seconds=outage)
            proposal = proposal | {"deadline": deadline, "stakes": "high" if self.model else "standard"}
        self.scripted.down += bool(outage)
        try:
            async with asyncio.timeout(TIMEOUT):
                sent = await self.proposer.send(wire.dumps(proposal))
                await sent.origin
                return await sent.verdict
        except TimeoutError:
            raise Failure(f"the gate gave no verdict within {TIMEOUT}s") from None
        finally:
            self.scripted.down -= bool(outage)


@asynccontextmanager
async def running_system(cluster: Cluster, critic: CriticSettings) -> AsyncIterator[System]:
    """Ready on entry, and stopped in good order on exit."""
    with suppress(NoGate):
        await cluster.partitions()
        # They may be a live gate's: it would get our policy, and its executors our refund.
        raise Failure(f"{cluster.topics['proposed']} exists already; the demo needs a --prefix of its own")
    rulebook = Rulebook.parse(POLICY.read_text("utf-8"))
    scripted, bank, stop = ScriptedModel(), Bank(), asyncio.Event()
    model = (critic.standard.model or critic.standard.origin) if critic.standard else None
    async with MockModel(scripted) as server:
        # We cannot take the user's model down, so ours takes the tier that only the outage's proposal asks for.
        models = replace(
            critic, standard=critic.standard or server.endpoint(), premium=server.endpoint(), fallback=None
        )
        options = GateOptions(
            cluster=cluster, rulebook=rulebook, settings=Settings(), services=Services({"bank": bank})
        )
        service = Service(options, models, partitions=1)
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(service.run(stop))
            try:
                await service.started.wait()
                async with proposer(cluster, wait=True) as sender:
                    yield System(cluster, rulebook, sender, scripted, bank, model, server.url)
            finally:
                stop.set()
                await asyncio.wait([serving], timeout=10)
