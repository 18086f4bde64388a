from secondpass.agents.critic import CriticSettings, FunctionCritic
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit.backtest import against_policy_in_force, backtest, backtest_asking
from secondpass.ops.audit.compare import compare
from secondpass.schemas.base import to_time
from tests.ops.audit.history import APPROVE, UNSURE, History, a_day, objection, refund, rulebook

LOOSER = rulebook("> 500", "> 900")


def summary(result):
    return {c.id: ("unanswered" if c.unanswered else c.after and c.after.outcome, c.said) for c in result.changes}


async def test_a_stricter_rule_shows_the_incident_that_it_would_have_stopped():
    result = await backtest(a_day().source(), rulebook("> 500", "> 300"))
    assert summary(result) == {"harmful": ("escalate", "incident")}
    assert result.changes[0].newly_stopped and result.incidents == 1


async def test_new_thresholds_are_judged_on_the_recorded_answers():
    result = await backtest(a_day().source(), rulebook("criticality: high", "criticality: medium"))
    assert summary(result) == {"unsure": ("execute", "nothing")}


async def test_an_answer_that_was_never_recorded_is_unknown_and_a_real_timeout_stays_one():
    result = await backtest(a_day().source(), LOOSER)
    assert summary(result) == {"needless": ("unanswered", "wrong"), "fraud": ("unanswered", "right")}


async def test_an_answer_to_another_checklist_is_not_reused():
    result = await backtest(a_day().source(), rulebook("is not what was asked for", "is odd"))
    assert {change.id for change in result.changes if change.unanswered} == {
        "fine",
        "harmful",
        "typo",
        "unsure",
        "silent",
    }


async def test_no_answer_is_not_a_failure_that_a_policy_may_let_through():
    history = History()
    history.propose(refund("a", 600))
    policy = "criticality: low\n    thresholds: {failed: flag}\n    rules:\n      - {id: large, when: args.amount > 900"
    lenient = rulebook("criticality: high\n    rules:\n      - {id: large, when: args.amount > 500", policy)
    assert summary(await backtest(history.source(), lenient)) == {"a": ("unanswered", "nothing")}


async def test_a_vote_that_nobody_cast_matters_only_if_the_recorded_one_approved():
    history = History()
    history.propose(refund("approved"))
    history.propose(refund("rejected"), objection())
    result = await backtest(history.source(), rulebook("criticality: high", "criticality: high\n    votes: 2"))
    assert summary(result) == {"approved": ("unanswered", "nothing")}


async def test_what_follows_an_unanswered_action_of_the_subject_is_marked():
    history = History()
    history.propose(refund("first", 600, "c"))
    history.propose(refund("second", 10, "c"))
    policy = rulebook("500, message: Large refunds need a person., queue: finance}", "900}").policy
    book = Rulebook.parse(policy.model_dump_json(exclude_unset=True).replace('"max_count":3', '"max_count":1'))
    changes = (await backtest(history.source(), book)).changes
    assert [(change.id, change.after_unanswered) for change in changes] == [("first", False), ("second", True)]


async def test_asking_sends_only_what_is_lacking_and_no_more_than_allowed():
    asked = []

    def model(brief, review):
        asked.append(review.id)
        return APPROVE if review.id == "needless" else UNSURE

    result = await backtest_asking(a_day().source(), LOOSER, FunctionCritic(model), CriticSettings(), 10)
    assert summary(result) == {"needless": ("execute", "wrong"), "fraud": ("escalate", "right")}
    assert sorted(asked) == ["fraud", "needless"]
    result = await backtest_asking(a_day().source(), LOOSER, FunctionCritic(model), CriticSettings(), 1)
    assert (result.asked, len(asked), sum(change.unanswered for change in result.changes)) == (1, 3, 1)


async def test_a_model_that_fails_today_leaves_the_answer_unknown():
    result = await backtest_asking(a_day().source(), LOOSER, FunctionCritic(lambda *_: 1 / 0), CriticSettings(), 10)
    assert [change.unanswered for change in result.changes] == [True, True]
    assert result.ask_failures.total() == 2


async def test_a_shadow_is_compared_on_the_actions_that_both_judged():
    shadow = History(rulebook("> 500", "> 300"))
    for proposal in (refund("fine"), refund("harmful", 400), refund("new")):
        shadow.propose(proposal)
    result = await compare(a_day().source(), shadow.source())
    assert (summary(result), result.compared, result.only_shadow) == ({"harmful": ("escalate", "incident")}, 2, 1)


async def test_a_deferred_review_is_judged_on_the_answer_that_came_in_the_end():
    history = History()
    history.propose(refund("a"), None)
    for _ in range(2):
        history.wait(9)
        history.answer("a", None, status="timeout", deferred=True)
    history.wait(9)
    history.answer("a", UNSURE)
    assert history.verdicts["a"].reason == "low_confidence"
    assert summary(await backtest(history.source(), rulebook())) == {}
    lenient = rulebook("criticality: high", "criticality: medium")
    assert summary(await backtest(history.source(), lenient)) == {"a": ("execute", "nothing")}


async def test_a_period_is_judged_with_the_limits_and_pauses_that_it_began_with():
    history = History()
    history.propose(refund("ancient", 400))
    history.brake("pause", agent="runaway")
    history.wait(90 * 86_400)
    history.propose(refund("before", 10, "c"))
    history.wait(60)
    since = to_time(history.now)
    history.propose(refund("within", 20, "c"))
    history.propose(refund("paused", agent="runaway"))
    for id in ("before", "within"):
        history.resolve(id, "incident")
    result = await backtest(history.source(), rulebook("max_count: 3", "max_count: 1"), since)
    assert (summary(result), result.actions, result.incidents) == ({"within": ("escalate", "incident")}, 2, 1)


async def test_against_the_policy_in_force_its_own_changes_are_left_out():
    history = History()
    for id, amount in (("both", 450), ("tried", 250), ("neither", 50)):
        history.propose(refund(id, amount))
    history.configure(rulebook("> 500", "> 400"))

    async def changes(book):
        result = await against_policy_in_force(history.source(), await backtest(history.source(), book))
        return [(change.id, change.before.outcome, change.after.outcome) for change in result.changes]

    assert await changes(rulebook("> 500", "> 200")) == [("tried", "execute", "escalate")]
    assert await changes(rulebook()) == [("both", "escalate", "execute")]
