"""What a compiled policy tells the core: findings, limits, look-ups, history and families of tools."""

import random
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from itertools import product

import pytest

from secondpass.agents.rules import families
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.policy_file import PolicyError
from tests.agents.rules.support import PASSES, STOPS, UNKNOWN, inspect, result, rulebook, schema
from tests.support.data import contract

PLAIN = {"criticality": "low", "critic": "none"}
CAP = {"id": "cap", "window": "1h", "max_count": 1}
HISTORY = {"history": {"window": "1d"}}


def lookups(**paths):
    return {name: {"service": "ledger", "path": path} for name, path in paths.items()}


def test_figures_change_with_what_a_rule_reads_and_with_nothing_else():
    book = rulebook("args.amount > order.total && now > timestamp(-1)", values={"order": "facts.order"})

    def figures(amount=9, total=5, other=0):
        facts = {"order": {"total": total, "seen": other}}
        return inspect(book, {"amount": amount, "note": other}, facts=facts).findings[0].figures

    assert figures() == figures(other=1) == figures(amount=9.0)
    assert len({figures(), figures(amount=10), figures(total=6)}) == 3


@pytest.mark.parametrize(
    ("then", "matched", "unevaluated"),
    [
        ("escalate", ("rule", None, None), (None, None)),
        ("deny", ("rule", "deny", False), (None, False)),
        ("revise", ("rule", "revise", None), (None, None)),
        ("sign_off", ("sign_off", "sign_off", None), (None, None)),
    ],
)
def test_a_consequence_applies_only_to_a_rule_that_matched(then, matched, unevaluated):
    book = rulebook(rules=[{"id": "r", "when": "facts.a", "then": then}])
    found = [inspect(book, facts=facts).findings[0] for facts in ({"a": True}, {})]
    assert [(each.code, each.then, each.overridable) for each in found] == [matched, (UNKNOWN, *unevaluated)]


def test_shown_values_are_json_and_those_that_fail_are_left_out():
    values = {
        "gap": "args.a - 0.1",
        "age": "duration('-90m')",
        "at": "timestamp(0)",
        "lost": "facts.x",
        "big": "args.b",
    }
    shown = inspect(rulebook(values=values, context={"show": list(values)}), {"a": 1, "b": "x" * 40_000}).shown
    assert shown == {"gap": 0.9, "age": "-1:30:00", "at": "1970-01-01T00:00:00Z"}


def test_history_that_is_incomplete_stops_only_a_rule_that_reads_it():
    book = rulebook("args.check && history.exists(p, p.at < now && p.arguments.note.contains('b'))", top=HISTORY)
    past = {"id": "0", "action": "act", "agent": None, "outcome": "open", "result": None}
    past["at"] = datetime(1969, 1, 1, tzinfo=UTC)
    histories = ([], [past | {"arguments": {"note": "a\0b"}}], [past], None)
    assert [result(book, {"check": True}, history=each) for each in histories] == [PASSES, STOPS, UNKNOWN, UNKNOWN]
    assert result(book, {"check": False}) == PASSES
    assert "history was not kept" in inspect(book, {"check": True}).findings[0].claim


@pytest.mark.parametrize("name", ["history", "conversation", "action", "origin"])
def test_a_value_may_have_the_name_of_a_newer_variable(name):
    book = rulebook(f"{name} == 'mine'", values={name: "facts.a"})
    assert (result(book, facts={"a": "mine"}), book.warnings, book.actions["act"].reads_history) == (STOPS, [], False)


def test_values_can_build_on_each_other_to_any_depth():
    values = {"v0": "args.a"} | {f"v{n + 1}": f"v{n} + 1" for n in range(60)}
    assert result(rulebook("v60 == 61", "[7].exists(v0, v1 == v0)", values=values), {"a": 1}) == STOPS


def test_a_limit_keeps_the_key_and_window_that_the_first_release_stored():
    action = Rulebook.load(contract("refunds.yaml")).actions["refund"]
    assert [limit.key for limit in action.limits] == ["58df2dc1f99e", "f67d19ae4e77", "e18452ac7b8e"]


def test_a_top_level_limit_has_one_window_for_its_actions_until_what_it_measures_changes():
    def window(action, actions=("a", "b"), **changes):
        limit = CAP | {"actions": list(actions), "sum": "args.n", "max_sum": 5} | changes
        book = rulebook(top={"actions": dict.fromkeys("abc", PLAIN), "limits": [limit]})
        [claim] = inspect(book, {"n": 1, "m": 1}, action=action).claims
        return claim.key, claim.window

    assert window("a") == window("b") == window("a", "ba", max_sum=9, window="2h")
    assert len({window("a")[0], window("a", "abc")[0], window("a", sum="args.m")[0]}) == 3


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ("A 1/é?x#y%", "/a%20b/A%201%2F%C3%A9%3Fx%23y%25"),
        ("//evil.example", "/a%20b/%2F%2Fevil.example"),
        ("%2e%2e", "/a%20b/%252e%252e"),
        ("1..2", "/a%20b/1..2"),
        *[(value, "/a%20b/98") for value in (98, 98.0)],
        (1e-7, "/a%20b/0.0000001"),
        (True, "/a%20b/true"),
    ],
)
def test_each_value_in_a_path_is_one_segment(value, path):
    lookup = rulebook(lookups=lookups(x="/a b/{args.id}")).actions["act"].lookups["x"]
    assert lookup.path({"id": value}, "s", {}) == path


@pytest.mark.parametrize("value", ["", ".", "..", "../admin", "a\\..\\b", "..;x", "a\0b", "x" * 5000, None, [1], {}])
def test_a_value_that_could_lead_elsewhere_is_refused(value):
    with pytest.raises(ValueError, match="path"):
        rulebook(lookups=lookups(x="/a/{args.id}")).actions["act"].lookups["x"].path({"id": value}, "s", {})


def test_a_path_may_have_a_query_braces_and_earlier_look_ups():
    paths = lookups(first="/{subject}", second="/b/{ {'k': '}'}.k }?v={owner}&w=1")
    book = rulebook("facts.second.bad", values={"owner": "facts.first.owner"}, lookups=paths)
    action = book.actions["act"]
    assert action.lookups["second"].path({}, "s", {"first": {"owner": "a&b=../c"}}) == "/b/%7D?v=a%26b%3D..%2Fc&w=1"
    assert (action.lookups["second"].needs, book.services, action.reads_host_facts) == ({"first"}, {"ledger"}, False)
    assert rulebook("facts.third.bad", lookups=paths | lookups(second="/b")).actions["act"].reads_host_facts


@pytest.mark.parametrize(
    ("action", "top", "words"),
    [
        ({"lookups": lookups(a="/{facts.host}")}, {}, "reads facts.host"),
        ({"lookups": lookups(a="/{facts.b.id}", b="/b")}, {}, "reads facts.b"),
        ({"lookups": lookups(a="/{v}"), "values": {"v": "facts[args.k]"}}, {}, "reads facts"),
        ({"lookups": lookups(a="/{args.id")}, {}, "never closed"),
        ({"lookups": lookups(a="/{args.}")}, {}, "does not compile"),
        ({"lookups": lookups(a="/{args.idd}"), "arguments": schema(id={})}, {}, "did you mean 'id'"),
        *[({"lookups": lookups(a=path)}, {}, "one slash") for path in ("//{args.id}", "/a/../b", "/%2e%2e/b")],
        ({"lookups": lookups(a="/%2{args.id}")}, {}, "hex digits"),
        ({"fresh_for": "1s"}, {}, "has none"),
        ({"editable": ["amuont"], "arguments": schema(amount={})}, {}, "did you mean 'amount'"),
        ({"context": {"show": ["gap"]}}, {}, "no value 'gap'"),
        ({"values": {"n": "size(history)"}}, {}, "does not keep"),
        ({"revise": {"max_rounds": 1}}, {}, "needs a critic"),
        ({}, {"limits": [CAP | {"actions": ["akt"]}]}, "did you mean 'act'"),
        ({}, {"limits": [CAP | {"actions": ["act"], "queue": "r"}]}, "no queue 'r'"),
        ({}, {"limits": [CAP | {"actions": ["act"]}] * 2}, "used twice"),
        ({"limits": [CAP]}, {"limits": [CAP | {"actions": ["act"]}]}, "also used"),
        ({"arguments": schema(a={})}, {"limits": [CAP | {"actions": ["act"], "per": "args.b"}]}, "for act, the schema"),
        ({}, {"actions": {"git_*": PLAIN, "*_push": PLAIN}}, "such as 'git__push'"),
    ],
)
def test_a_contradiction_stops_start_up(action, top, words):
    with pytest.raises(PolicyError, match=words):
        rulebook(top=top, **action)


def test_a_rule_may_ask_for_revisions_with_no_critic():
    book = rulebook(rules=[{"id": "r", "when": "true", "then": "revise"}], revise={"max_rounds": 1})
    assert inspect(book).findings[0].then == "revise"


def test_a_family_covers_its_tools_and_an_exact_name_wins():
    family = PLAIN | {"rules": [{"id": "r", "when": "action.startsWith('kubectl_delete')"}]}
    book = rulebook(top={"actions": {"kubectl_*": family, "kubectl_delete_pod": PLAIN}})
    names = ("kubectl_get", "kubectl_delete_node", "kubectl_delete_pod", "helm_get")
    assert [result(book, action=name) for name in names] == [PASSES, STOPS, PASSES, "unknown_action"]
    assert [name in book.actions for name in names] == [True, True, True, False]


def test_patterns_are_refused_exactly_when_some_name_matches_both():
    rng = random.Random(16)
    names = ["".join(letters) for length in range(9) for letters in product("ab", repeat=length)]
    for _ in range(100):
        one, other = ("".join(rng.sample(["*", *rng.choices("ab*", k=3)], 4)) for _ in range(2))
        assert all(families.matches(one, name) == fnmatchcase(name, one) for name in names)
        shared = any(fnmatchcase(name, one) and fnmatchcase(name, other) for name in names)
        assert bool(list(families.overlaps([one, other]))) == shared, (one, other)
