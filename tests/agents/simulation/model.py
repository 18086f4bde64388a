"""What the gate promises, written again as plainly as possible. It sees only committed steps, never the core's state.

For each step it works out what must happen, or the few things that may. Limits are recounted from nothing each time.
"""

from dataclasses import dataclass, field
from decimal import Decimal

from secondpass.schemas.base import to_millis
from tests.agents.simulation.terms import (
    ANSWERS,
    BUDGET_WINDOW,
    CANDIDATES,
    EXPIRY,
    MAX_AGE,
    PARTITIONS,
    TIMEOUT,
    WINDOW,
    Vote,
)
from tests.support.core import DAY, said

UNJUDGED = {"critic_timeout", "critic_unparseable", "overloaded", "paused", "budget"}
FAILURES = {"junk": "critic_unparseable", "late": "critic_timeout"}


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
    due: dict = field(default_factory=dict)
    verdict: object = None
    expires: float = float("inf")
    approvers: set = field(default_factory=set)
    requests: set = field(default_factory=set)
    ended_at: int = 0
    result: str = "unknown"
    paused: int | None = None
    """When the pause began that its findings name."""

    @property
    def question(self):
        return self.subject, self.amount, str(self.proposal.facts), str(self.proposal.sources)

    @property
    def own_confidence(self):
        return 1 if self.proposal.confidence is None else self.proposal.confidence


def money(amount):
    return Decimal(str(amount)) if isinstance(amount, int | float) else 0


class Model:
    def __init__(self):
        self.actions, self.stopped, self.final = {}, {}, []
        self.paused, self.now, self.costs, self.applied = None, 0, [], set()

    def check(self, step, terms):
        assert step.at >= self.now, "the gate's clock went back"
        self.now, self.terms = step.at, terms
        action = self.actions.get((step.subject, step.id))
        verdict = step.verdict if step.verdict and not step.verdict.repeat else None
        getattr(self, f"_on_{step.event.kind if step.event else 'timer'}")(step, action, verdict)
        action = self.actions.get((step.subject, step.id))
        assert (step.outlet == "execute") == bool(verdict and verdict.outcome == "execute")
        if verdict:
            if not (step.notice and step.notice.event == "sla_breach"):
                action.paused = self.paused
            self._decided(action, verdict)
        elif step.reviews and not (step.event and step.event.kind == "opinion"):
            assert not self._budget_is_spent(BUDGET_WINDOW), "a review was asked with the budget spent"
            assert not self._stops(action, action.amount), "the critic was asked about what is stopped"
            assert self.now - self.stopped.get(action.question, 0) >= DAY, "the critic was asked twice"
            assert not any(other.question == action.question for other in self._others(action, "reviewing"))
            assert len(step.reviews) == terms.votes and self.now < step.reviews[0].deadline <= self.now + TIMEOUT
            action.phase, action.deadline, action.asked_under = "reviewing", step.reviews[0].deadline, step.policy
            action.due = {review.token: review.deadline for review in step.reviews}
            action.votes = dict.fromkeys(action.due)
        elif step.waits:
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
        held = [other for other in self.actions.values() if other is not action and self._counts(other, counted)]
        own = money(amount) + sum(money(other.amount) for other in held if other.subject == action.subject)
        stops = {
            "large": amount > self.terms.largest,
            "never": amount == 666,
            "cap": own > self.terms.cap,
            "handbook": any(source.version != self.terms.handbook for source in action.proposal.sources),
            "paused": self.paused,
        }
        return {id for id, stop in stops.items() if stop} | ({action.proposal.facts["plan"]} - {"sound"})

    def _counts(self, action, phases):
        if action.phase != "ended":
            return action.phase in phases
        return action.verdict.outcome == "execute" and action.result != "failed" and self.now < action.ended_at + WINDOW

    def _budget_is_spent(self, span):
        return sum(paid.cost for at, paid in self.costs if self.now < at + span) * PARTITIONS >= self.terms.budget

    def _earned(self, action):
        """What the approvals so far earn, at the lowest confidence of theirs and the agent's."""
        approvals = [vote for vote in action.votes.values() if vote and vote.kind == "yes"]
        if not approvals:
            return None
        least_sure = min(approvals, key=lambda vote: vote.confidence)
        band = self.terms.grade(min(least_sure.confidence, action.own_confidence))
        return "escalate" if band == "clarify" and not least_sure.has_candidates else band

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
            assert self.terms.grade(action.own_confidence) == "execute", "a fast track despite the agent's doubt"
            assert self.now - self.stopped.get(action.question, 0) >= DAY
        elif verdict and verdict.reason == "resubmitted":
            assert action.question in self.stopped
        elif verdict and verdict.reason == "budget":  # A cost may count for a 24th of the window longer.
            assert self._budget_is_spent(BUDGET_WINDOW * 25 // 24), "refused a review that the budget allows"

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

    def _last_chance(self, action, open_votes):
        """No vote is asked again with a deadline past this."""
        if any(action.due[token] <= self.now for token in open_votes):
            return 0
        own = [to_millis(bound) for bound in (action.proposal.deadline, action.proposal.expires_at) if bound]
        return min([action.since + MAX_AGE, *([action.expires] if action.verdict else own)])

    def _on_opinion(self, step, action, verdict):
        opinion = step.event.message
        if not any(paid == opinion and self.now < at + BUDGET_WINDOW for at, paid in self.costs):
            self.costs.append((self.now, opinion))  # A late opinion was paid for too, but a copy was not.
        pending = action and action.phase == "reviewing" and action.asked_under == step.policy
        if not (
            pending and action.votes.get(opinion.token, "unasked") is None and self.now < action.due[opinion.token]
        ):
            assert not verdict and not step.reviews, "an opinion counted that should not"
            return
        open_votes = [token for token, vote in action.votes.items() if vote is None]
        if opinion.deferred and action.due[opinion.token] < self._last_chance(action, open_votes):
            if verdict:
                assert said(verdict) == ("escalate", "budget") and self._budget_is_spent(BUDGET_WINDOW * 25 // 24)
                return
            assert not self._budget_is_spent(BUDGET_WINDOW), "a review was asked again with the budget spent"
            [again] = step.reviews
            assert not verdict and again.token not in action.due and self.now < again.deadline <= self.now + TIMEOUT
            del action.votes[opinion.token]
            action.votes[again.token], action.due[again.token] = None, again.deadline
            action.deadline = max(action.due[token] for token in action.votes)
            return
        assert not step.reviews, "an answer was asked for again"
        action.votes[opinion.token] = Vote("late") if opinion.deferred else ANSWERS[opinion.answer]
        votes, earned = {vote and vote.kind for vote in action.votes.values()}, self._earned(action)
        if "no" in votes:
            may_revise = self.terms.revise and not action.verdict
            ends = {("revise", "critic_rejected"), ("escalate", "revisions_exhausted")}
            assert said(verdict) in (ends if may_revise else {("escalate", "critic_rejected")})
        elif None in votes:
            assert not verdict
        elif earned == "escalate":
            assert said(verdict) == ("escalate", "low_confidence")
        elif failed := votes & FAILURES.keys():
            assert said(verdict) in {("escalate", FAILURES[kind]) for kind in failed}
        elif earned == "clarify":
            ends = {("clarify", "low_confidence"), ("escalate", "revisions_exhausted")}
            assert said(verdict) in ({("escalate", "low_confidence")} if action.verdict else ends)
        elif self._stops(action, action.amount):
            assert verdict.outcome == "escalate"
        elif not (self._may_stop(action, action.amount) or action.proposal.revises):
            assert said(verdict) == ("execute", "approved")
        if verdict and ("no" in votes or earned == "escalate" or (earned == "clarify" and not votes & FAILURES.keys())):
            self.stopped[action.question] = self.now

    def _on_timer(self, step, action, verdict):
        if self.now >= action.expires:
            assert said(verdict) == ("expired", "expired")
        elif action.phase == "escalated":
            assert step.notice.event == "sla_breach" and said(verdict) in (None, said(action.verdict))
        elif action.phase == "reviewing" and action.asked_under == step.policy:
            assert self.now >= action.deadline and verdict.outcome == "escalate"
            if self._earned(action) == "escalate":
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
            assert not self.paused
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
        if amount != action.amount:  # These read the amount, so they have new figures.
            seen -= {"large", "never", "cap"}
        if self.paused != action.paused:
            seen -= {"paused"}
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
        if (order := step.event.message).request_id not in self.applied:
            self.paused = self.now if order.brake == "pause" else None
        self.applied.add(order.request_id)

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
            assert verdict.outcome not in ("revise", "clarify") or (verdict.round <= 2 and action.verdict is None)
            if verdict.outcome == "execute" and verdict.reason != "human":
                assert not self._stops(action, action.amount), "executed past a finding without a person"
            if verdict.reason == "approved":
                assert self._earned(action) == ("flag" if verdict.flagged else "execute"), "executed outside its band"
            if verdict.outcome == "clarify":
                assert self._earned(action) == "clarify" and verdict.candidates == CANDIDATES
                assert all(candidate in verdict.question for candidate in CANDIDATES)
            action.phase, action.ended_at = "ended", self.now
            self.final.append(verdict)
        action.verdict = verdict
