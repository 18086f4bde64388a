"""No input can stall the checks. Without the limit, each of the large inputs here takes minutes or all the memory."""

import random

import pytest

from secondpass.agents.rules import cost
from secondpass.agents.rules.expressions import Expressions
from tests.agents.rules.support import PASSES, STOPS, UNKNOWN, inspect, result, rulebook, schema

MANY, LONG = list(range(9000)), "ab" * 250_000


@pytest.fixture
def small_limit(monkeypatch):
    """Reaching the real limit takes about a second."""
    monkeypatch.setattr(cost, "LIMIT", cost.LIMIT // 20)


def test_a_search_of_one_long_list_in_another_is_refused_and_other_rules_still_speak():
    book = rulebook("args.items.exists(a, a in facts.blocked)", "size(args.items) > 5", "size(facts.blocked) < 5")
    costly, cheap = inspect(book, {"items": [1] * 9900}, facts={"blocked": [0] * 480_000}).findings
    assert (costly.code, cheap.code) == (UNKNOWN, STOPS) and "limit of 100,000,000 steps" in costly.claim


@pytest.mark.parametrize(
    ("when", "b"),
    [
        ("args.a.exists(x, size(args.b) < 0)", LONG),
        ("args.a.exists(x, args.b.lowerAscii() == 'x')", LONG),
        ("args.a.exists(x, args.b.contains('c' + string(x)))", LONG),
        ("args.a.exists(x, mentions(args.b, ['c']))", LONG),
        ("args.a.exists(x, args.b in {'k': 1})", LONG),
        ("args.a.exists(x, args.a != args.a + [])", 0),
        ("args.a.exists(x, sum(args.a) < 0)", 0),
        ("args.a.exists(x, args.a.sort()[0] < 0)", 0),
        ("args.a.exists(x, !subset(args.a, args.a))", 0),
        ("args.a.exists(x, size(lists.range(args.b)) < 0)", 1_000_000),
        ("args.a.exists(x, 'x'.matches(args.b))", r"\pL{50}"),
        ("args.a.exists(x, 'facts' in origin('c' + string(x)))", LONG),
        ("args.a.map(x, args.b).join().size() < 0", LONG),
        ("args.a.map(x, args.a).flatten().size() < 0", 0),
        ("args.b.replace('a', args.b).size() < 0", LONG),
        ("args.b.matches('[ab]*a[ab]{900}c')", LONG),
        ("args.b.distinct().size() < 0", [[n] for n in range(30_000)]),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("args") else "",
)
def test_every_kind_of_work_is_counted(small_limit, when, b):
    [finding] = inspect(rulebook(when), {"a": MANY, "b": b}, facts={"text": LONG}).findings
    assert finding.code == UNKNOWN and cost.OVER_LIMIT in finding.claim


@pytest.mark.parametrize(
    ("when", "args"),
    [
        ("args.a.exists(x, x in args.b)", {"a": list("abcdefghij") * 10, "b": [f"k{n}" for n in range(50_000)]}),
        ("sum(args.a.map(x, x.price * x.count)) < 0", {"a": [{"price": 1.5, "count": 2}] * 5000}),
        ("args.a.matches(r'(?i)\\b(drop|truncate|alter)\\s+table\\b') || mentions(args.a, ['x'])", {"a": LONG * 2}),
        ("mentions(args.a, ['x'])", {"a": "a" + "\u0301\u0316" * 200_000}),
    ],
    ids=["lists", "sum", "text", "accents"],
)
def test_large_inputs_of_the_ordinary_sort_are_within_the_limit(when, args):
    assert result(rulebook(when), args) == PASSES


def test_a_long_list_is_built_in_pieces_with_every_item_in_its_place():
    items = [[n] for n in range(4001)]
    built = Expressions(["args.a.map(x, x)", "args.a.filter(x, x[0] % 2 == 0)", "args.m.map(key, key)"], {})
    keyed = {f"{n:03}": 0 for n in reversed(range(300))}
    assert built.evaluate({"args": {"a": items, "m": keyed}}) == [items, items[::2], sorted(keyed)]


def test_the_bound_on_iterations_is_named():
    [finding] = inspect(rulebook("args.a.exists(x, x < 0)"), {"a": [1] * 10_001}).findings
    assert "limit of 10,000 iterations" in finding.claim


def test_a_plan_of_too_many_steps_is_refused():
    [finding] = inspect(rulebook(plan={"steps": "args.steps"}), {"steps": [0] * 100_000}).findings
    assert finding.code == UNKNOWN and cost.OVER_LIMIT in finding.claim


def nest(depth, leaf):
    return {"next": nest(depth - 1, leaf)} if depth else leaf


def test_a_schema_that_branches_at_every_level_is_refused_only_for_deep_arguments():
    branch = {"type": "object", "properties": {"next": {"$ref": "#"}}}
    book = rulebook(arguments={"anyOf": [branch, branch | {"title": "again"}]})
    assert [result(book, nest(5, leaf)) for leaf in ({}, 1)] == [PASSES, "invalid_arguments"]
    [finding] = inspect(book, nest(60, 1)).findings
    assert (finding.code, finding.overridable) == (UNKNOWN, False) and "limit of 50,000,000 steps" in finding.claim


def test_a_pattern_that_gives_up_never_lets_the_text_pass():
    book = rulebook(arguments=schema(a={"items": {"not": {"pattern": r"^(a|aa|(?=a)a)+$|b"}}}))
    assert [result(book, {"a": [text] * 50}) for text in ("ac", "ab")] == [PASSES, "invalid_arguments"]
    assert result(book, {"a": ["a" * 40 + "b"]}) == UNKNOWN
    assert result(book, {"a": [f"{'a' * 40}{n}" for n in range(20_000)]}) == UNKNOWN


def test_a_word_boundary_in_a_schema_is_found_in_long_text():
    book = rulebook(arguments=schema(a={"not": {"pattern": r"\bDROP\b"}}))
    assert [result(book, {"a": "select " * 20_000 + end}) for end in ("", "DROP")] == [PASSES, "invalid_arguments"]


def test_many_faults_in_large_arguments_are_not_all_listed():
    book = rulebook(arguments=schema(a={"items": {"type": "string"}}))
    assert [len(inspect(book, {"a": [0] * n}).findings) for n in (20, 200_000)] == [10, 1]


def test_counting_never_changes_a_result():
    rng = random.Random(5)
    sources = [
        "args.a.map(x, x + n).filter(x, x in args.b).size()",
        "args.a.exists(x, args.b.all(y, y != x))",
        "args.b.map(x, {'k': [x, n]}).distinct().size() + n",
        "args.a.sortBy(x, -x).map(x, string(x)).join('-').split('-')[?n].orValue('none')",
        "args.m.filter(key, args.m[key] > n).map(key, key.upperAscii().replace('A', 'bb'))",
        "args.a.exists_one(x, x == args.b[n])",
    ]
    checks = Expressions(sources, {"n": "size(args.a) % 3"})
    for _ in range(60):
        a, b = ([rng.choice([0, 1, 2, 2.5, 3]) for _ in range(rng.randrange(5))] for _ in "ab")
        variables = {"args": {"a": a, "b": b, "m": {key: rng.randrange(4) for key in "abc"}}}
        assert checks.evaluate(variables, counted=True) == checks.evaluate(variables), variables
