"""Why a caller may not act. Each message is written so that it can be handed to the agent's model as it is."""

from typing import Any

from secondpass.schemas import wire
from secondpass.schemas.verdict import DISMISS_ONLY, Reason, Verdict


class NothingHappened(Exception):
    """Raise this from a guarded function or a handler that is sure the action has had no effect, and will have none.

    It is reported as `failed`, which frees the action's place in its limits. Any other exception is `unknown`.
    """


class NotRun(Exception):
    """This call may not run the action."""

    def __init__(self, message: str, subject: str, id: str, verdict: Verdict | None) -> None:
        super().__init__(message)
        self.subject, self.id, self.verdict = subject, id, verdict

    @property
    def pending(self) -> bool:
        """Whether it is still undecided, so that asking again later may give another answer."""
        if self.verdict is None or self.verdict.reason in (Reason.PAUSED, Reason.LOOKUP_FAILED):
            return True
        return not (self.verdict.final or self.verdict.reason in DISMISS_ONLY)


class Unknown(NotRun):
    """No answer came in time. The action may yet be approved: ask again under the same `id`, or withdraw it."""

    def __init__(self, subject: str, id: str, cause: str, verdict: Verdict | None = None, *, sent: bool) -> None:
        message = f"The outcome of {id!r} is unknown: {cause} It may still be carried out, so do not start it anew."
        super().__init__(message, subject, id, verdict)
        self.sent = sent
        """Whether Kafka acknowledged the record. False does not promise that it was not written."""

    @property
    def pending(self) -> bool:
        return True


class _Answered(NotRun):
    verdict: Verdict

    def __init__(self, verdict: Verdict, message: str) -> None:
        super().__init__(message, verdict.subject, verdict.proposed_id or verdict.id, verdict)


class Stopped(_Answered):
    """The gate did not approve it: see `verdict.outcome` and `verdict.findings`."""

    def __init__(self, verdict: Verdict, cause: str | None = None) -> None:
        lines = [f"Not carried out. {cause or _next_step(verdict)}"]
        if cause is None:
            lines += [verdict.reason.meaning, verdict.detail or "", verdict.question or ""]
            lines += [f"- {finding.id}: {finding.claim} {finding.fix}".rstrip() for finding in verdict.findings]
        super().__init__(verdict, "\n".join(filter(None, lines)))


class Delegated(_Answered):
    """It is approved, and an executor carries it out. This is the good outcome for such an action."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict, f"Approved, and handed over to be carried out.{_since(verdict)} Do not repeat it.")


class Repeated(_Answered):
    """Another call collected the approval. `verdict.result` says what came of that, once it is reported."""

    def __init__(self, verdict: Verdict) -> None:
        since = _since(verdict)
        if verdict.result is None and verdict.runner is None:
            text = f"Approved, and no call has collected it yet.{since} Ask again under the same id to run it."
        else:
            unreported = "" if verdict.result else " That call has not reported, so it may or may not have run."
            text = f"Approved for an earlier call, so not run again.{since}{unreported} Do not repeat it."
        super().__init__(verdict, text)


def refusal(verdict: Verdict) -> NotRun | None:
    """Why a verdict, as a client returns it, does not let its caller run the action. None if it does."""
    if verdict.outcome != "execute":
        return Stopped(verdict)
    if verdict.reason in (Reason.PAUSED, Reason.LOOKUP_FAILED, Reason.STALE, Reason.EXPIRED):  # It is held back.
        return Stopped(verdict, verdict.detail)
    if verdict.executed_by != "caller":
        return Delegated(verdict)
    return Repeated(verdict) if verdict.repeat else None


def correction(verdict: Verdict) -> str:
    """Tells the model that what ran is not what it asked for. Empty if it is."""
    if verdict.arguments is None:
        return ""
    return f"A person corrected the arguments to {wire.dumps(verdict.arguments).decode()}."


def suspension(why: NotRun) -> dict[str, Any]:
    """What a suspended run holds about its undecided call, for the host that will resume it."""
    queue = why.verdict.queue if why.verdict else None
    return {"secondpass": {"subject": why.subject, "id": why.id, "queue": queue, "message": str(why)}}


def _since(verdict: Verdict) -> str:
    result = verdict.result
    outcome = f"Result: {result.status}" + (f" ({result.detail})." if result.detail else ".") if result else ""
    return "".join(f" {part}" for part in (correction(verdict), outcome or "No result is known yet.") if part)


def _next_step(verdict: Verdict) -> str:
    if verdict.reason in DISMISS_ONLY:
        return "It cannot be approved as it was sent."
    if verdict.outcome == "reject" and verdict.reason == Reason.RULE:
        return "This is final. The policy forbids it and no person can approve it, so do not try it another way."
    if verdict.outcome == "escalate":
        blameless = verdict.reason == Reason.LOOKUP_FAILED or (
            verdict.reason == Reason.SIGN_OFF and all(finding.then == "sign_off" for finding in verdict.findings)
        )
        waiting = "It is waiting for a person to decide; do not propose it again."
        return f"{waiting} No fault was found in the call itself." if blameless else waiting
    return {
        "revise": "Correct it and try again.",
        "clarify": "Ask the user first.",
    }.get(verdict.outcome, "This is final.")
