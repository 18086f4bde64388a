"""The view of the gate's state, fed with the real core's records."""

import random

from secondpass.ops.console import access, views
from secondpass.schemas.state import identity
from secondpass.streams.views.case_index import CaseIndex, Lane, Selection, terms
from secondpass.streams.views.cases import Cases
from secondpass.streams.views.recent_actions import History
from tests.support.core import DAY, Gate, answer, policy

OBJECTION = answer("reject", 0.9, "wrong")


def view(gate):
    cases = Cases()
    cases.absorb(0, gate.stored.items())
    return cases


def test_the_index_agrees_with_sorting_and_filtering_everything():
    draw, index, kept = random.Random(6), CaseIndex(), {}
    for _ in range(1500):
        name = b"%d" % draw.randrange(150)
        if draw.random() < 0.3:
            index.remove(name)
            kept.pop(name, None)
        else:
            kept[name] = draw.randrange(40), Lane(draw.choice("ab"), draw.choice("xy")), draw.sample("pqrs", 2)
            index.put(name, *kept[name])
        queues, reasons = draw.choice([None, [], ["a"], ["a", "b"]]), draw.choice([None, ["x"]])
        words, after = draw.sample("pqrst", draw.randrange(3)), draw.choice([None, (20, b"7")])
        expected = sorted(
            (due, name)
            for name, (due, lane, filed) in kept.items()
            if (queues is None or lane.queue in queues) and (reasons is None or lane.reason in reasons)
            if set(words) <= set(filed) and (after is None or (due, name) > after)
        )
        assert list(index.select(Selection(queues=queues, reasons=reasons, search=" ".join(words)), after)) == expected
        assert sum(tally.overdue for tally in index.tallies(10).values()) == sum(due <= 10 for due, *_ in kept.values())


def test_search_ignores_case_and_punctuation():
    assert terms("Customer-77", action="Refund") == ["customer", "77", "action=Refund"]


def test_only_what_waits_for_a_person_is_open():
    gate = Gate()
    gate.decide("executed", 1)
    gate.decide("stopped", 980, OBJECTION)
    gate.propose("with-the-critic", 2)
    cases = view(gate)
    assert [one.case.id for one in cases.select(Selection())] == ["stopped"]
    assert [one.case.id for one in cases.select(Selection(search="980 WRONG"))] == ["stopped"]
    assert list(cases.select(Selection(subject=""))) == []
    assert [past.id for past in cases.history.of("s", gate.now)] == ["executed"]
    assert cases.history.of("s", gate.now + 2 * DAY) == []


def test_a_case_read_without_its_edited_proposal_is_not_whole():
    gate = Gate(policy(rules=[{"id": "large", "when": "args.amount > 5000"}]))
    gate.decide("a", 980, OBJECTION)
    cases = view(gate)
    assert gate.resolve("approve", arguments={"amount": 9800}).status == "escalated"
    for table, whole in ((b"c/", False), (b"b/", True)):
        cases.absorb(0, [(key, value) for key, value in gate.stored.items() if key.startswith(table)])
        assert cases.get("s", "a").whole is whole


def test_a_case_comes_with_its_earlier_rounds():
    gate = Gate(policy(revise={"max_rounds": 2}))
    outcomes = [gate.decide(id, amount, OBJECTION).outcome for amount, id in enumerate("abc", 1)]
    assert outcomes == ["revise", "revise", "escalate"]
    cases = view(gate)
    detail = views.detail(cases, cases.get("s", "c"), access.Reviewer("ann", None, frozenset()), gate.now)
    assert [(past["id"], past["findings"][0]["id"]) for past in detail["rounds"]] == [("a", "wrong"), ("b", "wrong")]


def test_history_stays_within_its_bounds():
    history = History(each=2, most=3)
    for number, (subject, id) in enumerate(["a1", "b1", "b2", "b3", "c1", "c2"]):
        history.put(identity(subject, id), b'[9,[%d,null,null,"reject","human","","",0,null,{}]]' % number)
        if (subject, id) == ("b", "3"):
            assert [past.id for past in history.of("b", 0)] == ["3", "2"]
    assert [len(history.of(subject, 0)) for subject in "abc"] == [0, 0, 2]
