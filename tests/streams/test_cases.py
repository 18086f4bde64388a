"""The view of the gate's state, fed with the real core's records."""

import random

from secondpass.streams.views.case_index import CaseIndex, Group, Selection, exactly, terms
from secondpass.streams.views.cases import Cases
from tests.support.core import Gate, answer, policy

OBJECTION = answer("reject", 0.9, "wrong")


def view(gate):
    cases = Cases()
    cases.absorb(0, gate.stored.items())
    return cases


def test_the_index_agrees_with_sorting_and_filtering_everything():
    draw, index, kept = random.Random(6), CaseIndex(), {}
    vocabulary = ["p", "pq", "pqr", "pqrs", "xpqr", "qrst", *(f"r{number}" for number in range(95, 125))]
    for _ in range(1500):
        name = b"%d" % draw.randrange(150)
        if draw.random() < 0.4:
            index.remove(name)
            kept.pop(name, None)
        else:
            words = [draw.choice(vocabulary[:6]), draw.choice(vocabulary)]
            kept[name] = draw.randrange(40), Group(draw.choice("ab"), draw.choice("xy")), [*words, exactly(words[0])]
            index.put(name, *kept[name])
        queues, reasons = draw.choice([None, [], ["a"], ["a", "b"]]), draw.choice([None, ["x"]])
        parts = draw.sample(["p", "pq", "pqr", "qrs", "r10", "100", "absent"], draw.randrange(3))
        selection = Selection(queues=queues, reasons=reasons, search=" ".join(parts))
        expected = sorted(
            (filed[0] != selection.search, due, name)
            for name, (due, group, filed) in kept.items()
            if (queues is None or group.queue in queues) and (reasons is None or group.reason in reasons)
            if all(any(part in word if len(part) > 2 else part == word for word in filed[:2]) for part in parts)
        )
        found = list(index.select(selection))
        assert [name for _, name in found] == [name for *_, name in expected]
        if found:
            at = draw.randrange(len(found))
            assert list(index.select(selection, found[at])) == found[at + 1 :]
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


def test_a_case_read_without_its_edited_proposal_is_not_whole():
    gate = Gate(policy(rules=[{"id": "large", "when": "args.amount > 5000"}]))
    gate.decide("a", 980, OBJECTION)
    cases = view(gate)
    assert gate.resolve("approve", arguments={"amount": 9800}).status == "escalated"
    for table, whole in ((b"c/", False), (b"b/", True)):
        cases.absorb(0, [(key, value) for key, value in gate.stored.items() if key.startswith(table)])
        assert cases.get("s", "a").whole is whole


def test_a_case_that_leaves_its_queue_is_known_by_how_it_ended():
    gate = Gate()
    gate.decide("a", 980, OBJECTION)
    before = dict(gate.stored)
    gate.resolve("reject")
    changes = [(key, gate.stored.get(key)) for key in before | gate.stored if before.get(key) != gate.stored.get(key)]
    for order in (changes, changes[::-1]):
        cases = Cases()
        cases.absorb(0, before.items())
        for change in order:  # A transaction's records may arrive in several batches.
            cases.absorb(0, [change])
        left = cases.departure("s", "a")
        assert (cases.get("s", "a"), left.queue, left.ended.outcome) == (None, "finance", "reject")
