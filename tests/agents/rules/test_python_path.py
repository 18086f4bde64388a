"""What is evaluated as Python is exactly what the CEL library gives, or is left to it."""

import random
from collections import Counter

import pytest

from secondpass.agents.rules.cel_python import UNDECIDED, PythonProgram
from secondpass.agents.rules.expressions import Expressions, Unknown
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.agents.rules.variables import values_of
from secondpass.schemas.proposal import Proposal
from tests.support.core import START, seeds
from tests.support.data import ROOT, tau_proposals

LEAVES = [
    *(0, 1, 2, -1, 98, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), 0.0, -0.0, 1.0, 0.1, 98.0, 98.5, 2.0**53, 2.0**63, 1e300),
    *("", "a", "b", "ab", "1", "é", "\uffff", "😀", "a\0b", "a\u2400b", True, False, None),
]
WRITTEN = ["0", "1", "2", "-1", "1u", "1.0", "98.5", "'a'", "'b'", "''", "'a\\x00b'", "b'a'", "true", "false", "null"]
TESTS = [
    *(f"({{v}} {operator} {{v}})" for operator in ("==", "!=", "<", "<=", ">", ">=", "in")),
    *("({t} && {t})", "({t} || {t})", "!({t})", "has({v}.a)", "({v} in {l})", "(type({v}) == type({v}))"),
    *(f"{{v}}.{method}({{v}})" for method in ("startsWith", "endsWith", "contains")),
    *(f"{{l}}.{macro}(x, {{t}})" for macro in ("exists", "all", "exists_one")),
    *("subset({l}, {l})", "mentions({v}, {l})", "{v}"),
]
VALUES = [
    *(f"({{v}} {operator} {{v}})" for operator in "+-*/%"),
    *("{v}.a", "{v}[{v}]", "{l}[0]", "size({v})", "{l}.size()", "sum({l})", "({t} ? {v} : {v})", "{t}", "{l}"),
    *("{{'a': {v}, 'b': {v}}}", "{{'a': {v}, 'a': 1}}", "{{{v}: 1}}", "{{?'a': {v}.?a}}", "cel.bind(x, {v}, {v})"),
    *("{v}.?a.orValue({v})", "timestamp({v})", "round({v}, 1)"),
]
LISTS = ["[{v}, {v}]", "[]", "{l}.map(x, {v})", "{l}.filter(x, {t})", "{l}.map(x, {t}, {v})", "indexes({l})", "{v}"]


def expression(rng, kind, depth, names):
    if depth == 0:
        return "args.items" if kind == "l" else f"({rng.choice(WRITTEN if rng.random() < 0.3 else names)})"

    class Parts(dict):
        def __missing__(self, part):
            return expression(rng, part, rng.randrange(depth), names)

    return rng.choice({"t": TESTS, "v": VALUES, "l": LISTS}[kind]).format_map(Parts())


def value(rng, leaves, depth=2):
    shape = rng.random() * (depth > 0)
    if shape < 0.7:
        return rng.choice(leaves)
    items = [value(rng, leaves, depth - 1) for _ in range(rng.randrange(3))]
    return items if shape < 0.85 else dict(zip("ab", items, strict=False))


def exactly(found):
    """Tells 1 from 1.0 and from True."""
    if isinstance(found, dict):
        return {key: exactly(item) for key, item in found.items()}
    return [exactly(item) for item in found] if isinstance(found, list) else repr(found)


def both_ways(sources, values):
    ours, reference = Expressions(sources, values), Expressions(sources, values)
    reference.__dict__["_in_python"] = None
    return ours, reference


@pytest.mark.parametrize("seed", seeds(3))
def test_python_and_the_library_agree_on_every_value_and_every_error(seed, monkeypatch):
    rng, decided, evaluate = random.Random(seed), Counter(), PythonProgram.evaluate

    def counting(*arguments):
        decided.update(each is not UNDECIDED for each in evaluate(*arguments))
        return evaluate(*arguments)

    monkeypatch.setattr(PythonProgram, "evaluate", counting)
    for _ in range(25):
        names = ["args.a", "args.b", "facts.a", "facts.absent", "args.items"]
        values = {"x": "args.b", "named": expression(rng, "v", 2, [*names, "x"])}
        sources = [expression(rng, rng.choice("ttvl"), 3, [*names, "x", "x", "named"]) for _ in range(4)]
        ours, reference = both_ways(sources, values)
        for _ in range(15):
            leaves = rng.sample(LEAVES, 3) if rng.random() < 0.5 else rng.choice([[0, 1, 1.0, 98.5], ["a", "b", "ab"]])
            items = [value(rng, leaves, 1) for _ in range(rng.randrange(4))]
            args = {"a": value(rng, leaves), "b": value(rng, leaves), "items": items}
            given = {"args": args, "facts": {"a": value(rng, leaves)}}
            assert exactly(ours.evaluate(given)) == exactly(reference.evaluate(given)), (sources, values, given)
    assert decided[True] > decided.total() / 10, "too few were evaluated as Python for this to show anything"


def test_history_is_read_alike():
    past = {"id": "1", "action": "a", "agent": None, "outcome": "open", "result": None}
    history = [past | {"at": "2026-01-02T03:04:05.006000+00:00"}, past | {"at": "2026-01-02T03:04:06+00:00"}]
    history[1]["arguments"] = {"n": 1}
    sources = ["history", "history.exists(past, has(past.arguments))", "history[0].at < history[1].at"]
    ours, reference = both_ways(sources, {})
    assert ours.evaluate({"history": history}) == reference.evaluate({"history": history})
    assert ours._in_python.evaluate({"history": history}, 10)[1:] == [True, UNDECIDED]


def test_a_policys_words_are_never_run_as_python():
    key = "'] or __import__('os').abort() or v['"
    assert Expressions([f'args["{key}"] == "{key}"'], {}).evaluate({"args": {key: key}}) == [True]
    [found] = Expressions(["args.__class__", "give_up"], {}).evaluate({"args": {}})[:1]
    assert isinstance(found, Unknown)


@pytest.mark.parametrize("name", ["type", "int", "list", "map", "math", "lists", "now", "history"])
def test_a_loops_variable_hides_the_same_names_both_ways(name):
    ours, reference = both_ways([f"args.items.filter({name}, {name}.size() == 1)"], {})
    given = {"args": {"items": ["a", "bc"]}}
    assert ours.evaluate(given) == reference.evaluate(given) == [["a"]]


@pytest.mark.parametrize("around", ["type({}) == type(true)", "{{?'a': {}.?a}}"])
def test_nesting_does_not_double_the_generated_code_at_each_level(around):
    def names_at(depth):
        source = "facts"
        for _ in range(depth):
            source = around.format(source)
        return len(Expressions([source], {})._in_python._names)

    assert names_at(12) <= 2 * names_at(6)


@pytest.mark.parametrize("domain", ["retail", "airline"])
def test_the_example_policies_say_the_same_of_real_calls_both_ways(domain):
    proposals = [Proposal.model_validate(each) for each in tau_proposals(domain)]
    ours, reference = (Rulebook.load(ROOT / "examples" / domain / "policy.yaml") for _ in range(2))
    for action in reference.actions.values():
        action.checks.__dict__["_in_python"] = None
    found = []
    for proposal in proposals:
        one, other = ours.actions[proposal.action], reference.actions[proposal.action]
        given = values_of(ours.policy, one.variables, proposal, START, [])
        found += (values := one.checks.evaluate(given))
        assert exactly(values) == exactly(other.checks.evaluate(given)), proposal.id
    assert {"True", "False"} <= set(map(repr, found))
