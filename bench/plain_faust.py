"""The baseline: the Faust app that one would write first. It has no guarantee, state or repeat detection.

It gets our rules, limits, critic client, event loop and collector settings, and writes the same three outputs.
"""

import asyncio
import sys
import time
from itertools import count

import faust
import orjson

from secondpass.agents.critic import CriticSettings, Endpoint, ModelCritic
from secondpass.agents.engine import configuration, limits
from secondpass.agents.review.evidence import evidence
from secondpass.agents.review.judgement import judge
from secondpass.agents.rules.checks import inspect
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.agents.store.state import State
from secondpass.ops.runtime.process import run_until_signalled
from secondpass.schemas import wire
from secondpass.schemas.audit import Configuration, Settings
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.review import Review


async def main(stop: asyncio.Event) -> None:
    broker, prefix, policy, model_url, concurrency = sys.argv[1:]
    rulebook, state, numbers = Rulebook.load(policy), State({}), count()
    state.use(rulebook, Settings())
    configuration.switch(state, Configuration(policy=rulebook.policy, settings=state.settings))
    app = faust.App(
        f"{prefix}.plain",
        broker=f"kafka://{broker}",
        loop=asyncio.get_running_loop(),
        key_serializer="raw",
        value_serializer="raw",
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        producer_linger=0.02,  # It drains a backlog faster in batches, as the gate does.
        producer_max_batch_size=1 << 19,
    )
    names = ["execute", "feedback", "audit", *(f"escalate.{queue}" for queue in rulebook.policy.queues)]
    topics = {name: app.topic(f"{prefix}.{name}") for name in names}

    async def decide(raw: bytes) -> tuple[Proposal, str, dict]:
        proposal, now, number = Proposal.model_validate(orjson.loads(raw)), int(time.time() * 1000), next(numbers)
        action, found = rulebook.actions[proposal.action], inspect(rulebook, proposal, now, history=[])
        state.advance(now)
        if findings := [*found.findings, *limits.breaches(state, number, found.claims, action.queue).values()]:
            first = findings[0]
            return proposal, f"escalate.{first.queue or action.queue}", {"reason": first.code, "findings": findings}
        limits.spend(state, number, found.claims)
        text = orjson.dumps(evidence(action, proposal)).decode()
        review = Review(
            token="", seen="", subject=proposal.subject, id=proposal.id, deadline=now + 10_000, evidence=text
        )
        ruling = judge(action, proposal, [await critic.review(action.brief, review)], overdue=True)
        outlet = "execute" if ruling.outcome == "execute" else f"escalate.{action.queue}"
        return proposal, outlet, {"reason": ruling.reason, "findings": ruling.findings}

    @app.agent(app.topic(f"{prefix}.proposed", value_type=bytes), concurrency=int(concurrency))
    async def gate(stream):
        async for raw in stream:
            proposal, outlet, verdict = await decide(raw)
            verdict |= {"id": proposal.id, "subject": proposal.subject, "outcome": outlet.partition(".")[0]}
            whole, key = wire.dumps(verdict | {"proposal": orjson.Fragment(raw)}), proposal.subject.encode()
            await topics[outlet].send(key=key, value=whole)
            await topics["audit"].send(key=key, value=whole)
            await topics["feedback"].send(key=key, value=wire.dumps(verdict))

    async with ModelCritic(CriticSettings(standard=Endpoint(model_url, "mock"))) as critic:
        await app.start()
        print("ready: role plain", flush=True)
        await stop.wait()
        await app.stop()


if __name__ == "__main__":
    run_until_signalled(main)
