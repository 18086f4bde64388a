"""What the gate promises, written again as plainly as possible. It sees only committed steps, never the core's state.

For each step it works out what must happen, or the few things that may. Limits are recounted from nothing each time.
"""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

from secondpass.schemas.base import to_millis
from tests.support.core import DAY, MINUTE, SECOND, answer, policy, said

WINDOW, MAX_AGE, EXPIRY, TIMEOUT, BACKLOG = 10 * MINUTE, 5 * MINUTE, 20 * MINUTE, 10 * SECOND, 2
ANSWERS = {answer(): "yes", answer("reject", 0.9, "wrong"): "no", answer("approve", 0.3): "doubt", "Fine.": "junk"}
UNJUDGED = {"critic_timeout", "critic_unparseable", "overloaded", "paused"}


@dataclass(frozen=True)
class Terms:
    largest: int
    cap: int
    votes: int
    approvers: int
    revise: bool

    @cached_property
    def rulebook(self):
        queue = {"sla": "1m", "expires_after": "20m", "approvers": self.approvers}
        return policy(
            {"max_age": "5m", "queues": {"general": queue | {"on_breach": "finance"}, "finance": queue}},
            criticality="medium",
            arguments={"properties": {"amount": {"type": "number"}}},
            rules=[
                {"id": "large", "when": f"args.amount > {self.largest}"},
                {"id": "never", "when": "args.amount == 666", "override": "never"},
            ],
            limits=[{"id": "cap", "window": "10m", "sum": "args.amount", "max_sum": self.cap}],
            votes=self.votes,
            fast_track=self.votes == 1,
            revise={"max_rounds": 2} if self.revise else None,
        )


@dataclass
class Action:
    subject: str
    proposal: object = None
    """None where there is nothing to approve: junk, a conflict, or a withdrawal that came first."""
    amount: object = None
    since: int = 0
    phase: str = "waiting"
    deadline: int = 0
    asked_under: str = ""
    votes: dict = field(default_factory=dict)
    verdict: object = None
    expires: float = float("inf")
    approvers: set = field(default_factory=set)
    requests: set = field(default_factory=set)
    ended_at: int = 0
    result: str = "unknown"

    @property
    def question(self):
        return self.subject, self.amount, str(self.proposal.facts)


def money(amount):
    return Decimal(str(amount)) if isinstance(amount, int | float) else 0


class Model:
    def __init__(self):
        self.actions, self.stopped, self.final = {}, {}, []
        self.paused, self.now = False, 0

    def check(self, step, terms):
        assert step.at >= self.now, "the gate's clock went back"
        self.now, self.terms = step.at, terms
        action = self.actions.get((step.subject, step.id))
        verdict = step.verdict if step.verdict and not step.verdict.repeat else None
        getattr(self, f"_on_{step.event.kind if step.event else 'timer'}")(step, action, verdict)
        action = self.actions.get((step.subject, step.id))
        assert (step.outlet == "execute") == bool(verdict and verdict.outcome == "execute")
        if verdict:
            self._decided(action, verdict)
        elif step.reviews:
            assert self.now - self.stopped.get(action.question, 0) >= DAY, "a second throw of the dice"
            assert not any(other.question == action.question for other in self._others(action, "reviewing"))
            assert len(step.reviews) == terms.votes and self.now < step.reviews[0].deadline <= self.now + TIMEOUT
            action.phase, action.deadline, action.asked_under = "reviewing", step.reviews[0].deadline, step.policy
            action.votes = dict.fromkeys(review.token for review in step.reviews)
        elif step.note and step.note.startswith("Waits"):
            action.phase = "waiting"

    def check_nothing_is_overdue(self, now, turns):
        for action in self.actions.values():
            due = {"waiting": action.since + MAX_AGE, "reviewing": action.deadline, "escalated": action.expires}
            assert now < due.get(action.phase, now + 1), f"silence about {action}"
            if action.phase == "waiting":
                assert self._others(action, "reviewing"), "it waits for nothing"
            elif action.phase == "reviewing":
                assert len(self._others(action, "reviewing")) < turns

    def check_all_have_ended(self):
        assert {action.phase for action in self.actions.values()} <= {"ended"}

    def _others(self, action, *phases):
        everyone = self.actions.values()
        return [one for one in everyone if one.subject == action.subject and one is not action and one.phase in phases]

    def _stops(self, action, amount, *counted):
        """The findings that must stop this amount, given what has executed and the others in these phases."""
        if not isinstance(amount, int | float):
            return {"invalid_arguments"} | ({"paused"} if self.paused else set())
        total = money(amount) + sum(money(other.amount) for other in self._others(action, *counted) if other.proposal)
        for other in self._others(action, "ended"):
            if other.verdict.outcome == "execute" and other.result != "failed" and self.now < other.ended_at + WINDOW:
                total += money(other.amount)
        stops = {"large": amount > self.terms.largest, "never": amount == 666, "cap": total > self.terms.cap}
        return {id for id, stop in (stops | {"paused": self.paused}).items() if stop}

    def _may_stop(self, action, amount):
        return self._stops(action, amount, "waiting", "reviewing", "escalated")

    def _outlived(self, action):
        bar = action.proposal.expires_at
        return self.now >= action.expires or (bar is not None and self.now >= to_millis(bar))

    def _screened(self, action, verdict, *also):
        """A case is screened on arrival, when its turn comes, and when a person sends it back."""
        must = self._stops(action, action.amount, "waiting", "reviewing") | set(also)
        named = {finding.id for finding in verdict.findings} if verdict else set()
        assert must <= named <= self._may_stop(action, action.amount) | {"stale", *also}
        if verdict and verdict.outcome != "escalate":
            assert said(verdict) == ("execute", "fast_track") and not must
            assert action.proposal.stakes == "fast" and self.terms.votes == 1
            assert self.now - self.stopped.get(action.question, 0) >= DAY
        elif verdict and verdict.reason == "resubmitted":
            assert action.question in self.stopped

    def _on_proposal(self, step, action, verdict):
        proposal = step.event.message
        known = self.actions.get((proposal.subject, proposal.id))
        if known is None:
            action = Action(proposal.subject, proposal, proposal.arguments["amount"], self.now)
            self.actions[proposal.subject, proposal.id] = action
            self._screened(action, verdict, *["stale"] * (self.now - step.event.origin.timestamp > MAX_AGE))
        elif known.proposal in (None, proposal):
            assert not verdict and not step.reviews, "a repeat was judged again"
            assert said(step.verdict) == said(known.verdict)
        else:
            assert said(verdict) == ("escalate", "conflict") and action is None
            self.actions[step.subject, step.id] = Action(step.subject)

    def _on_unreadable(self, step, action, verdict):
        assert said(verdict) == (("escalate", "malformed") if step.event.message.channel == "proposed" else None)
        if verdict:
            self.actions[step.subject, step.id] = Action(step.subject)

    def _on_withdrawal(self, step, action, verdict):
        action = self.actions.setdefault((step.subject, step.id), Action(step.subject))
        assert said(verdict) == (None if action.phase == "ended" else ("reject", "withdrawn"))

    def _on_opinion(self, step, action, verdict):
        opinion = step.event.message
        pending = action and action.phase == "reviewing" and action.asked_under == step.policy
        if not (pending and self.now < action.deadline and action.votes.get(opinion.token, "unasked") is None):
            assert not verdict, "an opinion counted that should not"
            return
        action.votes[opinion.token] = ANSWERS[opinion.answer]
        votes = set(action.votes.values())
        if "no" in votes:
            may_revise = self.terms.revise and not action.verdict
            ends = {("revise", "critic_rejected"), ("escalate", "revisions_exhausted")}
            assert said(verdict) in (ends if may_revise else {("escalate", "critic_rejected")})
        elif None in votes:
            assert not verdict
        elif votes != {"yes"}:
            assert said(verdict) == ("escalate", "low_confidence" if "doubt" in votes else "critic_unparseable")
        elif self._stops(action, action.amount):
            assert verdict.outcome == "escalate"
        elif not (self._may_stop(action, action.amount) or action.proposal.revises):
            assert said(verdict) == ("execute", "approved")
        if verdict and votes & {"no", "doubt"}:
            self.stopped[action.question] = self.now

    def _on_timer(self, step, action, verdict):
        if self.now >= action.expires:
            assert said(verdict) == ("expired", "expired")
        elif action.phase == "escalated":
            assert step.notice.event == "sla_breach" and said(verdict) in (None, said(action.verdict))
        elif action.phase == "reviewing" and action.asked_under == step.policy:
            assert self.now >= action.deadline and verdict.outcome == "escalate"
            if "doubt" in action.votes.values():
                self.stopped[action.question] = self.now
        else:
            self._screened(action, verdict)

    def _on_resolution(self, step, action, verdict):
        asked, status = step.event.message, step.notice.status
        current = action and action.phase == "escalated" and self.now < action.expires
        if not current or asked.digest != action.verdict.digest or asked.request_id in action.requests:
            assert not verdict and not step.reviews and (status == "refused" or action.phase == "ended")
        elif asked.decision == "reject":
            assert said(verdict) == ("reject", "human")
        elif asked.decision == "review" and status == "applied":
            assert action.verdict.reason in UNJUDGED and {f.id for f in action.verdict.findings} <= {"paused"}
            action.since = self.now
            self._screened(action, verdict)
        elif asked.decision == "approve" and action.proposal and asked.revision == action.verdict.revision:
            self._on_approval(asked, action, status)
        else:
            assert status == "refused" and not verdict
        if action and status != "refused":
            action.requests.add(asked.request_id)

    def _on_approval(self, asked, action, status):
        amount = asked.arguments["amount"] if asked.arguments else action.amount
        seen, must = {finding.id for finding in action.verdict.findings}, self._stops(action, amount)
        approvers = action.approvers if amount == action.amount else set()
        plain = "applied" if len(approvers) + 1 >= self.terms.approvers else "needs_approver"
        if "invalid_arguments" in must or "never" in must & seen:
            assert status == "refused"
        elif must - seen:
            assert status == "escalated", "approved past a finding that nobody saw"
        elif status == "escalated":
            assert "cap" in self._may_stop(action, amount)
        else:
            assert status == ("refused" if asked.by in approvers else plain)
        if status != "refused":
            action.amount, action.approvers = amount, set() if status == "escalated" else approvers | {asked.by}

    def _on_result(self, step, action, verdict):
        assert not verdict
        if action.result == "unknown":
            action.result = step.event.message.status

    def _on_brake(self, step, action, verdict):
        self.paused = step.event.message.brake == "pause"

    def _on_policy(self, step, action, verdict):
        assert not verdict

    def _decided(self, action, verdict):
        assert action.phase != "ended", "a second final outcome"
        assert verdict.revision == (action.verdict.revision + 1 if action.verdict else 1)
        if verdict.outcome == "escalate":
            if action.verdict is None:
                action.expires = to_millis(verdict.expires_at)
                assert action.expires <= self.now + EXPIRY
            assert to_millis(verdict.expires_at) == action.expires, "an escalation was extended"
            action.phase = "escalated"
        else:
            assert verdict.outcome != "execute" or not self._outlived(action)
            assert verdict.outcome != "revise" or (verdict.round <= 2 and action.verdict is None)
            action.phase, action.ended_at = "ended", self.now
            self.final.append(verdict)
        action.verdict = verdict
