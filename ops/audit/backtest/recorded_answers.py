"""Answers the tried policy's questions about one action from what the trail recorded for that action.

Tokens cover the policy, so questions are matched by what they ask. One that the live gate was also waiting for gets
its answer when the live gate did, so that races and timeouts go as they went. Where nothing was recorded a failure
stands in, so that the action can go on as one in doubt would. The verdict that this gives is reported as unknown.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from secondpass.agents.critic.protocol import opinion_on
from secondpass.agents.engine.events import Step
from secondpass.schemas.audit import Asked
from secondpass.schemas.base import Millis, clip
from secondpass.schemas.questions import LookupAnswer, LookupRequest
from secondpass.schemas.review import Brief, Opinion, Review
from secondpass.schemas.verdict import Verdict

ReviewKey = tuple[str, str, int, str]
"""Subject, id, vote and `seen`."""
_Vote = tuple[int, str]
"""Within one action: vote and `seen`."""
_PATH_IN_VERDICT = 300


def review_key(review: Review) -> ReviewKey:
    return review.subject, review.id, review.vote, review.seen


@dataclass(slots=True)
class _RecordedReview:
    token: str
    deadline: Millis
    opinion: Opinion | None = None


class RecordedOpinions:
    def __init__(self, from_model: Mapping[ReviewKey, Opinion]) -> None:
        self.brief: Brief | None = None
        self._from_model = from_model
        self._recorded: dict[_Vote, _RecordedReview] = {}
        self._asked: dict[_Vote, Review] = {}
        self._answered: set[_Vote] = set()

    def note(self, asked: list[Asked]) -> None:
        self._recorded |= {(a.vote, a.seen): _RecordedReview(a.token, a.deadline) for a in asked if a.kind is None}

    def translate(self, opinion: Opinion, at: Millis, *, awaited: bool) -> Opinion | None:
        """A recorded opinion, as the tried policy should get it. One that must not count still cost what it cost."""
        vote = next((vote for vote, recorded in self._recorded.items() if recorded.token == opinion.token), None)
        if vote is None:
            return opinion.model_copy(update={"token": ""})
        recorded = self._recorded[vote]
        if counts := recorded.opinion is None and at < recorded.deadline:
            recorded.opinion = opinion
        if vote not in self._asked:
            return None
        if counts and awaited:
            self._answered.add(vote)
        return opinion.model_copy(update={"token": self._asked[vote].token if counts else ""})

    def ask(self, step: Step, seen: str | None, *, has_verdict: bool) -> Iterator[Opinion]:
        """The opinions that can be given at once. `seen` stands in for the reviews' own."""
        asked = {(review.vote, seen or review.seen): review for review in step.reviews}
        if step.event and isinstance(step.event.message, Opinion):  # One vote was deferred, and the rest stand.
            self._asked, self._answered = self._asked | asked, self._answered - asked.keys()
        else:
            self.brief, self._asked, self._answered = step.brief, asked, set()
        for vote, review in asked.items():
            recorded = self._recorded.get(vote)
            if known := (recorded and recorded.opinion) or self._from_model.get(review_key(review)):
                self._answered.add(vote)
                yield known.model_copy(update={"token": review.token, "seen": review.seen, "deferred": None})
            elif recorded is None and (has_verdict or self._recorded):  # Otherwise the gate may yet ask the same.
                yield opinion_on(review, status="error", error="No answer was recorded.")

    @property
    def unanswered(self) -> list[Review]:
        return [review for vote, review in self._asked.items() if vote not in self._answered]

    @property
    def any_missing(self) -> bool:
        """False if each vote was answered, or was put to the critic at the time and never answered."""
        unanswered = (self._recorded.get(vote) for vote in self._asked.keys() - self._answered)
        return any(recorded is None or recorded.opinion for recorded in unanswered)

    @property
    def any_recorded(self) -> bool:
        return bool(self._recorded)


class RecordedFacts:
    """By service and path. What the host put under the same name is never taken for an answer."""

    def __init__(self) -> None:
        self._answers: dict[tuple[str, str], LookupAnswer] = {}
        self._fresh: set[tuple[str, str]] = set()
        """Answered since the live gate last began to look up."""
        self._failed: set[tuple[str, str]] = set()
        self._awaited: dict[str, Millis] = {}
        self.pending: list[LookupRequest] = []

    def note(self, at: Millis, answer: LookupAnswer | None, asked: list[Asked], verdict: Verdict | None) -> None:
        self._awaited = {token: deadline for token, deadline in self._awaited.items() if at < deadline}
        if answer and self._awaited.pop(answer.token, None):
            self._answers[answer.service, answer.path] = answer
            self._fresh.add((answer.service, answer.path))
            if answer.status == "failed":
                self._failed.add((answer.service, clip(answer.path, _PATH_IN_VERDICT)))
        elif not self._awaited or any(each.kind == "lookup" for each in asked):  # It begins anew.
            self._awaited, self._fresh = {}, set()
        if verdict:
            self._awaited.clear()
            failed = _failures(verdict)
            self._failed |= failed
            for key in failed & self._answers.keys() - self._fresh:  # An older answer must not hide a timeout.
                del self._answers[key]
        self._awaited |= {each.token: each.deadline for each in asked if each.kind == "lookup"}

    def answers(self, *, gate_may_ask: bool) -> Iterator[LookupAnswer]:
        """To the pending requests, other than those that the live gate may yet get an answer to."""
        requests, self.pending = self.pending, []
        for request in requests:
            key = request.service, request.path
            if (self._awaited or gate_may_ask) and key not in self._fresh:
                self.pending.append(request)
            elif known := self._answers.get(key):
                yield known.model_copy(update={"token": request.token, "name": request.name})
            else:
                yield LookupAnswer.to(request, "failed", error="No answer was recorded.")

    def missing(self, verdict: Verdict) -> list[str]:
        """The facts that failed for this verdict of the tried policy, and did not fail at the time."""
        unknown = _failures(verdict) - self._failed
        return [f"facts.{each.name}" for each in verdict.lookups or () if (each.service, each.path) in unknown]


def _failures(verdict: Verdict) -> set[tuple[str, str]]:
    """One with no path was never sent: it needed another that failed, or its path could not be worked out."""
    return {(each.service, each.path) for each in verdict.lookups or () if each.status == "failed" and each.path}
