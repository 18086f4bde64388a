"""A test double for agents' own suites: the real decision core, with a critic and a person who do as they are told."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any, Self

from secondpass.agents.critic import FunctionCritic
from secondpass.agents.engine.events import Event, Step
from secondpass.agents.lookups import Services, Target
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas import wire
from secondpass.schemas.proposal import Proposal, Withdrawal
from secondpass.schemas.questions import LookupAnswer, LookupRequest
from secondpass.schemas.resolution import Receipt, Resolution, request_id
from secondpass.schemas.review import Brief, Review
from secondpass.schemas.verdict import Result, Verdict
from secondpass.streams.client import Embedded
from secondpass.streams.client.transport import OnVerdict, Outgoing

__all__ = ["FakeGate"]


class FakeGate(Embedded):
    """Give it to a `Client` or an `AsyncClient`. The policy's rules and limits apply, and the critic approves.

    A service is a URL, a function of the path, or a dict from paths to answers, which the test may change as it goes.
    A path that the dict lacks is a record that does not exist, and an exception in it is a service that fails.
    """

    def __init__(
        self,
        policy: Rulebook | str | os.PathLike[str],
        *,
        services: Mapping[str, Target | Mapping[str, Any]] | None = None,
    ) -> None:
        super().__init__(
            policy, FunctionCritic(self._answer), on_step=self._note, services=_FakeServices(services or {})
        )
        self.proposals: list[Proposal] = []
        self.verdicts: list[Verdict] = []
        self.results: list[Result] = []
        self.executed: list[Verdict] = []
        """What an executor would have read from `.execute`."""
        self.receipts: list[Receipt] = []
        """The gate's answers to `approve` and `reject`."""
        self.on_escalation: Callable[[Verdict], object] | None = None
        """A person who answers at once: `gate.on_escalation = gate.approve`."""
        self.down = False
        """While true, all that is sent is lost, so calls end in Unknown."""
        self._answers: list[Mapping[str, Any]] = []
        self._awaited: dict[str, Future[Receipt]] = {}

    @classmethod
    def allowing(cls, *actions: str) -> Self:
        """Without a policy: the caller runs these actions, and the critic may object to them as `objection`."""
        spec = {"criticality": "high", "executed_by": "caller", "patterns": [{"id": "objection", "check": "Any."}]}
        policy = {"version": 1, "name": "fake", "queues": {"general": {"sla": "1h"}}, "default_queue": "general"}
        return cls(Rulebook.parse(wire.dumps(policy | {"actions": dict.fromkeys(actions, spec)}).decode()))

    def object_next(self, pattern: str = "objection", claim: str = "The test objects.", fix: str = "") -> None:
        """The critic rejects the next proposal that reaches it. Calls add up."""
        finding = {"id": pattern, "severity": "high", "location": "arguments", "claim": claim, "fix": fix}
        self._answers.append({"verdict": "reject", "confidence": 0.99, "findings": [finding]})

    def approve(self, verdict: Verdict, arguments: dict[str, Any] | None = None) -> None:
        """A person approves an escalation, with corrected `arguments` if given. Raises if the gate would refuse.

        On the client's own event loop it cannot wait for look-ups: their outcome comes in `verdicts` and `receipts`.
        """
        self._resolve(verdict, decision="approve", arguments=arguments)

    def reject(self, verdict: Verdict, note: str | None = None) -> None:
        self._resolve(verdict, decision="reject", note=note)

    @asynccontextmanager
    async def open(self, hear: OnVerdict) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        async with super().open(hear):
            yield

    async def send(self, message: Outgoing, traceparent: str | None = None) -> str:
        return "@lost:0:0" if self.down else await super().send(message, traceparent)

    def _answer(self, brief: Brief, review: Review) -> Mapping[str, Any]:
        return self._answers.pop(0) if self._answers else {"verdict": "approve", "confidence": 0.99, "findings": []}

    def _note(self, step: Step) -> None:
        match step.event and step.event.message:
            case Proposal() as proposal:
                self.proposals.append(proposal)
            case Result() as result:
                self.results.append(result)
            case Withdrawal() if step.verdict and (closed := step.verdict.result) and closed not in self.results:
                self.results.append(closed)
        if isinstance(step.notice, Receipt):
            self.receipts.append(step.notice)
            if awaited := self._awaited.pop(step.notice.request_id, None):
                awaited.set_result(step.notice)
        if step.verdict is None:
            return
        self.verdicts.append(step.verdict)
        if step.outlet == "execute":
            self.executed.append(Verdict.model_validate_json(step.outlet_record()))
        elif step.outlet and self.on_escalation:
            self._loop.call_soon(self.on_escalation, step.verdict)

    def _resolve(self, verdict: Verdict, **fields: Any) -> None:
        seen = verdict.model_dump(include={"subject", "id", "digest", "revision"})
        resolution = Resolution(request_id=request_id(), by="tester", **seen, **fields)
        awaited = self._awaited[resolution.request_id] = Future()

        async def apply() -> None:
            self.gate.apply(Event.of(resolution))

        try:
            on_the_loop = asyncio.get_running_loop() is self._loop
        except RuntimeError:
            on_the_loop = False
        if on_the_loop:
            self.gate.apply(Event.of(resolution))
        else:
            asyncio.run_coroutine_threadsafe(apply(), self._loop).result()
        if (awaited.done() or not on_the_loop) and (receipt := awaited.result()).status != "applied":
            raise AssertionError(f"The gate did not take the resolution: {receipt.detail}")


class _FakeServices(Services):
    """Fails at once where the test says so, rather than after retrying until the deadline."""

    def __init__(self, services: Mapping[str, Target | Mapping[str, Any]]) -> None:
        self._answers = {name: each for name, each in services.items() if isinstance(each, Mapping)}
        super().__init__({name: each.get if isinstance(each, Mapping) else each for name, each in services.items()})

    async def look_up(self, request: LookupRequest) -> LookupAnswer:
        if isinstance(error := self._answers.get(request.service, {}).get(request.path), Exception):
            return LookupAnswer.to(request, "failed", error=f"the service raised {type(error).__name__}")
        return await super().look_up(request)
