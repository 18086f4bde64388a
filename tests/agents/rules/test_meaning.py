"""An expression means what its author would expect, and a mismatch of types never passes for "no match"."""

import random

import pytest

from tests.agents.rules.support import PASSES, STOPS, UNKNOWN, inspect, result, rulebook, schema

LISTS = {"lists": {"texts": ["a", "12"], "numbers": [12], "mixed": ["a", 12], "both": ["12", 12]}}


@pytest.mark.parametrize(
    ("when", "a", "b", "expected"),
    [
        ("facts.a == true", "true", None, UNKNOWN),
        ("facts.a == true", 1, None, UNKNOWN),
        ("facts.a == true", None, None, PASSES),
        ("facts.a == 5", "5", None, UNKNOWN),
        ("facts.a == 5", 5.5, None, PASSES),
        ("facts.a == 'x'", ["x"], None, UNKNOWN),
        ("!(facts.a != 'x')", 1, None, UNKNOWN),
        ("facts.a == null", "x", None, PASSES),
        ("facts.a == facts.b", ["1"], [1], UNKNOWN),
        ("facts.a == facts.b", {"id": "1"}, {"id": 1}, UNKNOWN),
        ("facts.a == facts.b", {"id": "1"}, {"id": None}, PASSES),
        ("facts.a == facts.b", [1], [1.0], STOPS),
        ("facts.a == now", "1970-01-01T00:00:00Z", None, UNKNOWN),
        ("facts.?a == optional.of(1)", "1", None, UNKNOWN),
        ("facts.a in facts.b", "1", ["x", 1], UNKNOWN),
        ("facts.a in facts.b", "x", ["x", 1], STOPS),
        ("facts.a in facts.b", "y", ["x", None], PASSES),
        ("facts.a in facts.b", 1, [], PASSES),
        ("facts.a in facts.b", None, ["x"], PASSES),
        ("facts.a in facts.b", 1, {"1": True}, UNKNOWN),
        ("facts.a in facts.b", "2", {"1": True}, PASSES),
        ("facts.a in facts.b", {"id": "1"}, [{"id": 1}], UNKNOWN),
        ("facts.a.exists(x, x in facts.b)", ["1"], [1], UNKNOWN),
        ("facts.a.exists(x, x in facts.b)", [1], {"1": 0}, UNKNOWN),
        ("facts.a.exists(x, x in facts.b)", [2, None], [1.5], PASSES),
        ("facts.b[?facts.a].orValue(false)", 1, {"1": True}, UNKNOWN),
        ("facts.b[?facts.a].orValue(false)", "1", {"1": True}, STOPS),
        ("facts.b[?facts.a].orValue(false)", 3, [True], PASSES),
        ("subset(facts.a, facts.b)", ["1"], [1], UNKNOWN),
        ("facts.a in lists.texts", 12, None, UNKNOWN),
        ("facts.a in lists.numbers", "12", None, UNKNOWN),
        ("facts.a in lists.mixed", "0012", None, UNKNOWN),
        ("facts.a in lists.mixed", "b", None, PASSES),
        ("facts.a in lists.both", "12", None, STOPS),
        ("facts.a in [true, 'true']", False, None, PASSES),
        ("facts.a in [true, 'true']", 1, None, UNKNOWN),
        ("double(facts.a) > 5", "NaN", None, UNKNOWN),
        ("double(facts.a) > 5", "6", None, STOPS),
        ("math.sqrt(facts.a) > 5", -1, None, UNKNOWN),
        ("facts.?a.orValue(false)", None, None, UNKNOWN),
    ],
)
def test_a_comparison_that_could_never_be_true_is_an_error(when, a, b, expected):
    assert result(rulebook(when, top=LISTS), facts={"a": a, "b": b}) == expected


def test_the_finding_names_both_kinds():
    [finding] = inspect(rulebook("facts.frozen == true"), facts={"frozen": "true"}).findings
    assert finding.claim == "Could not be evaluated: it compares text with a boolean."


def test_no_policy_that_loads_lets_a_mismatch_of_types_pass():
    rng = random.Random(13)
    samples = {"string": ["7", "true", ""], "number": [7, 0, 1.5], "boolean": [True, False], "array": [[7]]}
    literals = {"string": "'7'", "number": "7", "boolean": "true", "array": "dyn([7])"}
    tests = ["X == Y", "Y == X", "!(X != Y)", "X in [Y]", "Y in [X]", "[X] == [Y]", "{'k': X} == {'k': Y}"]
    tests += ["[X].exists(i, i == Y)", "[X].exists(i, i in [Y])", "[Y].filter(i, X == i).size() > 0", "X > Y"]
    settings = ["T", "T || false", "true && T", "T ? true : false", "cel.bind(t, T, t)", "[1, 2].exists(n, T)"]
    for _ in range(100):
        one, other = rng.sample(sorted(samples), 2)
        left = rng.choice(["args.x", "facts.x", "named", "args.?x.orValue(facts.x)"])
        right = rng.choice([literals[other], "facts.y"])
        when = rng.choice(settings).replace("T", f"({rng.choice(tests).replace('X', left).replace('Y', right)})")
        typed = {"arguments": schema(x={"type": one})} if rng.random() < 0.5 else {}
        x, y = rng.choice(samples[one]), rng.choice(samples[other])
        book = rulebook(when, values={"named": "args.x"}, **typed)
        assert result(book, {"x": x}, facts={"x": x, "y": y}) == UNKNOWN, (when, typed, x, y)


@pytest.mark.parametrize(
    "true",
    [
        "args.mixed.sort() == [1, 19.5, 20]",
        "args.mixed.sortBy(x, -x) == [20, 19.5, 1]",
        "args.words.sort() == ['a', 'b']",
        "math.ceil(args.two) == 2 && math.floor(args.mixed[1]) == 19 && math.round(args.mixed[0]) == 20",
        "math.trunc(args.mixed[0]) == 20 && math.isFinite(args.mixed[0]) && math.ceil(2) == 2",
        "'abcd'.substring(args.two) == 'cd' && 'abc'.charAt(args.two) == 'c' && 'aba'.indexOf('a', args.two) == 2",
        "args.mixed.slice(0, args.two).size() == 2 && lists.range(args.two) == [0, 1]",
        "round(2.675, args.two) == 2.68 && math.bitAnd(args.two, 3) == 2",
        "string(args.million) == '1000000' && '%d'.format([args.two]) == '2' && string(1.5) == '1.5'",
        "timestamp(args.two) == timestamp(2)",
        "2 in [2.0] && (true ? 1 : 2.5) == 1",
        "args.keyed.map(key, key) == ['a', 'b', 'c', 'd', 'e', 'f']",
    ],
)
def test_numbers_mix_in_every_function_and_keys_come_in_order(true):
    args = {"mixed": [20, 19.5, 1], "two": 2.0, "million": 1e6, "words": ["b", "a"], "keyed": dict.fromkeys("fbdace")}
    assert result(rulebook(true), args) == STOPS


@pytest.mark.parametrize(
    ("when", "note", "expected"),
    [
        ("size(args.?note.orValue('')) > 2", None, PASSES),
        ("size(args[?'note'].orValue('')) > 2", None, PASSES),
        ("size(args.?note.orValue('')) > 2", "long", STOPS),
        ("has(args.note) && size(args.note) > 2", None, PASSES),
        ("!has(args.note)", None, STOPS),
        ("args.?note.?text.orValue('') == 'x'", None, PASSES),
        ("args.note.exists(line, line.?text.orValue('').size() > 2)", [{"text": None}], PASSES),
        ("size(args.note) > 2", None, UNKNOWN),
        ("args.note == null", None, STOPS),
        ("has(args.note) && args.note == null", None, STOPS),
        ("'note' in args", None, STOPS),
    ],
)
def test_null_for_an_argument_is_absent_unless_the_rule_asks_about_null(when, note, expected):
    assert result(rulebook(when), {"note": note}) == expected


@pytest.mark.parametrize(
    "note",
    [
        {"type": "string", "nullable": True},
        {"type": "string", "enum": ["a"], "nullable": True},
        {"allOf": [{"type": "string"}], "nullable": True},
        {"$ref": "#/$defs/text", "nullable": True},
        {"anyOf": [{"type": "string"}, {"type": "null"}]},
    ],
)
def test_a_nullable_argument_takes_null_and_nothing_else_new(note):
    arguments = schema(rows={"type": "array", "items": schema(note=note)}) | {"$defs": {"text": {"type": "string"}}}
    book = rulebook(arguments=arguments)
    results = [result(book, {"rows": [{"note": value}]}) for value in (None, "a", 1)]
    assert results == [PASSES, PASSES, "invalid_arguments"]


@pytest.mark.parametrize(
    "when",
    [
        "dyn(args.?a) == 1",
        "dyn({'k': args.?a}) == {'k': 2}",
        "1 in dyn([args.?a, {'k': 1}])",
        "sum(args.b.map(x, x.?n)) > 0",
        "subset([{'k': args.b.first()}], [])",
        "dyn({'k': optional.of(args.?a).value()})",
    ],
)
def test_an_optional_that_is_used_as_a_value_is_an_error_and_no_crash(when):
    [finding] = inspect(rulebook(when), {"a": 1, "b": [{"n": 1}]}).findings
    assert finding.code == UNKNOWN and "orValue" in finding.claim


@pytest.mark.parametrize(
    "items",
    [
        "[args.?b[?0].?n.orValue(0)]",
        "[?args.?a, ?args.?absent]",
        "[{?'k': args.?a}.k]",
        "[args.?a.optMap(x, x * 1).or(args.?absent).value()]",
    ],
)
def test_an_optional_that_is_unwrapped_is_a_value_like_any_other(items):
    assert result(rulebook(f"sum({items}) == 1"), {"a": 1, "b": [{"n": 1}]}) == STOPS


def test_null_is_refused_where_the_schema_does_not_allow_it():
    assert result(rulebook(arguments=schema(note={"type": "string"})), {"note": None}) == "invalid_arguments"


@pytest.mark.parametrize(
    ("text", "phrase", "expected"),
    [
        ("Посуда пришла разбитой", "суд", PASSES),
        ("Подам в СУД!", "суд", STOPS),
        ("un café", "caf", PASSES),
        ("un cafe\u0301", "CAFÉ", STOPS),
        ("STRASSE", "straße", STOPS),
        ("İADE istiyorum", "iade", STOPS),
        ("कामना", "काम", PASSES),
        ("यह काम है", "काम", STOPS),
        ("我要退款了", "退款", STOPS),
        ("これはscamです", "scam", STOPS),
        ("환불을 원해요", "환불", STOPS),
        ("ขอคืนเงินครับ", "คืนเงิน", STOPS),
        ("a sc\u200bam\ufe0f.", "scam", STOPS),
        ("my_scam", "scam", STOPS),
        ("", "", PASSES),
    ],
)
def test_mentions_knows_the_words_of_every_script(text, phrase, expected):
    assert result(rulebook("mentions(args.text, [args.phrase])"), {"text": text, "phrase": phrase}) == expected


@pytest.mark.parametrize(
    ("when", "a", "old", "new"),
    [
        ("args.a == true", "true", PASSES, UNKNOWN),
        ("mentions(args.a, ['суд'])", "посуда", STOPS, PASSES),
        ("args.?a.orValue('').size() > 0", None, UNKNOWN, PASSES),
        ("math.ceil(args.a) > 5", 1, UNKNOWN, PASSES),
        ("subset(args.a, [1])", ["1"], PASSES, UNKNOWN),
        ("args.a.matches('\\bDROP')", "DROP", PASSES, UNKNOWN),
    ],
)
def test_an_old_trail_is_judged_under_the_old_meaning(when, a, old, new):
    assert [result(rulebook(when, version=version), {"a": a}) for version in (1, 2)] == [old, new]


@pytest.mark.parametrize(
    ("when", "key", "expected"),
    [
        ("args.key in {4815: true}", "4815", UNKNOWN),
        ("args.key in {4815: true}", 1, PASSES),
        ("{4815: true}[?args.key].orValue(false)", "4815", UNKNOWN),
        ("{4815: true}[?args.key].orValue(false)", 4815.0, STOPS),
        ("{4815: true}[?args.key].orValue(false)", 1, PASSES),
        ("[false, true][?args.key].orValue(false)", 1.0, STOPS),
        ("args.key % 2.0 == 1", 3, STOPS),
        ("subset([args.key], [4815, 'DE12'])", "4815", UNKNOWN),
    ],
)
def test_a_key_of_another_kind_is_never_just_absent(when, key, expected):
    assert result(rulebook(when), {"key": key}) == expected


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("I didn\u2019t order it", "didn't order"),
        ("a charge\u2011back", "charge-back"),
        ("KIRIK geldi", "k\u0131r\u0131k"),
        ("ΔΙΚΗΓΟΡΟΣ", "δικηγόρος"),
        ("мой счёт", "счет"),
        ("سأكلم مُحامي", "محامي"),
    ],
)
def test_mentions_finds_a_phrase_as_keyboards_and_capitals_change_it(text, phrase):
    assert result(rulebook("mentions(args.text, [args.phrase])"), {"text": text, "phrase": phrase}) == STOPS


@pytest.mark.parametrize(
    ("when", "limit", "expected"),
    [
        ("args.limit == 'all' || args.limit > 100", 5, PASSES),
        ("args.limit == 'all' || args.limit > 100", "all", STOPS),
        ("args.limit in ['all', 'auto']", 5, PASSES),
        ("args.limit == '5'", 5, UNKNOWN),
        ("args.limit == 5", "5", UNKNOWN),
    ],
)
def test_an_argument_that_may_be_a_number_or_a_word_can_be_compared_with_the_word(when, limit, expected):
    book = rulebook(when, arguments={"properties": {"limit": {"type": ["integer", "string"]}}})
    assert result(book, {"limit": limit}) == expected
