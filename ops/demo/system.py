"""The real gate and the real critic on a broker, with a stand-in model that can be taken down."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from importlib.resources import files

from secondpass.agents.critic import CriticSettings
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.proposals.sender import Proposer, proposer
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.audit import Settings
from secondpass.streams.gate.partition_task import GateOptions
from secondpass.streams.kafka.cluster import Cluster, NoGate
from secondpass.streams.service import Service
from secondpass.testing.mock_model import APPROVE, MockModel, ModelRequest, Reply


class StandIn:
    """Canned answers: it approves an item's price, objects to any other amount, and says nothing while it is down."""

    down = False

    def __call__(self, request: ModelRequest) -> Reply:
        if self.down:
            return Reply(delay=math.inf)
        arguments = request.evidence["arguments"]
        if "amount" not in arguments:  # A note, of which it is never sure.
            return Reply({**APPROVE, "confidence": 0.55})
        item, amount = arguments["item"], arguments["amount"]
        price = request.evidence["facts"]["order"]["prices"][item]
        if amount == price:
            return Reply(APPROVE)
        finding = {"id": "wrong-amount", "severity": "high", "location": "arguments.amount", "fix": f"Refund {price}."}
        claim = f"The {item} cost {price}, not {amount}."
        return Reply({"verdict": "reject", "confidence": 0.95, "findings": [finding | {"claim": claim}]})


@dataclass(frozen=True)
class System:
    cluster: Cluster
    rulebook: Rulebook
    proposer: Proposer
    stand_in: StandIn
    model: str | None
    """The user's model. None: the stand-in answers."""


@asynccontextmanager
async def running_system(cluster: Cluster, critic: CriticSettings) -> AsyncIterator[System]:
    """Ready on entry, and stopped in good order on exit."""
    with suppress(NoGate):
        await cluster.partitions()
        # They may be a live gate's: it would get our policy, and its executors our refund.
        raise Failure(f"{cluster.topics['proposed']} exists already; the demo needs a --prefix of its own")
    rulebook = Rulebook.parse(files(__package__).joinpath("policy.yaml").read_text("utf-8"))
    stand_in, stop = StandIn(), asyncio.Event()
    model = (critic.standard.model or critic.standard.origin) if critic.standard else None
    async with MockModel(stand_in) as canned:
        # We cannot take the user's model down, so the stand-in takes the tier that only the outage's proposal asks for.
        models = replace(
            critic, standard=critic.standard or canned.endpoint(), premium=canned.endpoint(), fallback=None
        )
        service = Service(GateOptions(cluster=cluster, rulebook=rulebook, settings=Settings()), models, partitions=1)
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(service.run(stop))
            try:
                await service.started.wait()
                async with proposer(cluster, wait=True) as sender:
                    yield System(cluster, rulebook, sender, stand_in, model)
            finally:
                stop.set()
                await asyncio.wait([serving], timeout=10)
