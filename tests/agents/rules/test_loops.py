"""A loop that could end early leaves nothing behind for later expressions."""

import random

from secondpass.agents.rules.cel_environment import environment
from secondpass.agents.rules.expressions import Expressions, Unknown

ITEMS = [3, 1, 4, 1, 5]


def evaluate(*sources, **values):
    return Expressions(sources, values).evaluate({"args": {"items": ITEMS, "amount": 980}})


def test_the_library_still_needs_its_loops_finished():
    program = environment().compile("[[7, 8].exists(x, x == 7), cel.bind(y, 5, y)]")
    assert program.eval(data={}).plain_value() == [True, 8], "fixed upstream: cel_rewrite._finished can go"


def test_a_rule_that_searches_a_list_cannot_change_the_next_rules_sum():
    assert evaluate("args.items.exists(x, x == 3)", "args.amount + 1 > 500") == [True, True]
    assert evaluate("args.items.all(x, x == 0)", "args.amount - 1") == [False, 979]


def test_a_match_still_hides_a_later_items_error():
    assert evaluate("[1, 0].exists(x, 1 / x == 1)", "[1, 0].all(x, 1 / x == 2)") == [True, False]


def test_a_loop_that_fails_cannot_change_the_next_rule():
    for broken in ("args.absent.exists(x, x)", "args.items.map(x, x.absent)", "args.amount.all(x, x)"):
        failed, amount = evaluate(broken, "args.amount + (1 + (2 + 3))")
        assert isinstance(failed, Unknown)
        assert amount == 986


def generate(rng, depth, names):
    """A whole-number expression, in CEL and in Python."""
    if depth == 0:
        return (rng.choice([*names, str(rng.randrange(6))]),) * 2
    x = f"x{depth}"
    (a, py_a), (b, py_b), (c, py_c) = (generate(rng, depth - 1, scope) for scope in (names, names, [*names, x]))
    return rng.choice(
        [
            (f"({a} + {b})", f"({py_a} + {py_b})"),
            (f"({a} - {b})", f"({py_a} - {py_b})"),
            (
                f"(args.items.exists({x}, {c} > {x}) ? {a} : {b})",
                f"({py_a} if any({py_c} > {x} for {x} in I) else {py_b})",
            ),
            (
                f"(args.items.all({x}, {c} > {x}) ? {a} : {b})",
                f"({py_a} if all({py_c} > {x} for {x} in I) else {py_b})",
            ),
            (f"sum(args.items.map({x}, {c}))", f"sum({py_c} for {x} in I)"),
            (f"cel.bind({x}, {a}, {c})", f"(lambda {x}: {py_c})({py_a})"),
        ]
    )


def test_loops_values_and_arithmetic_in_any_mix_agree_with_python():
    rng = random.Random(1)
    for _ in range(40):
        values, scope = {}, {"I": ITEMS}
        for name in ("v", "w"):
            values[name], python = generate(rng, 2, list(values))
            scope[name] = eval(python, scope)
        sources, pythons = zip(*(generate(rng, 3, list(values)) for _ in range(3)), strict=True)
        assert evaluate(*sources, **values) == [eval(python, scope) for python in pythons], (sources, values)
