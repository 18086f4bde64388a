import random
from math import comb

import pytest

from secondpass.ops.evaluation.bounds import RISK, Misses
from secondpass.ops.evaluation.calibration import BARS, last_certified

TARGET, RUNS = 0.1, 400


def independent(rows, missed=0):
    return Misses.among((number, number < missed) for number in range(rows))


@pytest.mark.parametrize(("target", "rows"), [(0.1, 29), (0.05, 59), (0.01, 299)])
@pytest.mark.parametrize("size", [1, 5])
def test_the_fewest_groups_that_certify_a_target(target, rows, size):
    def misses(groups):
        return Misses.among((group, False) for group in range(groups) for _ in range(size))

    assert misses(rows).certify(target) and not misses(rows - 1).certify(target)
    assert [misses(groups).needed(target) for groups in (0, 10, rows)] == [rows, rows - 10, 0]


def test_independent_rows_get_the_exact_binomial_test():
    exact = sum(comb(120, k) * 0.05**k * 0.95 ** (120 - k) for k in range(3))
    assert independent(120, 2).p_value(0.05) == pytest.approx(exact)
    assert independent(120, 2).needed(0.05) == 4 and independent(124, 2).certify(0.05)


def test_a_large_group_that_is_missed_throughout_does_not_hide_among_small_ones():
    assert not Misses.among([*((n, False) for n in range(500)), *[("large", True)] * 100]).certify(0.05)


async def share_of_false_certificates(size, shared, grouped=True):
    """Bad rows are approved at a uniform confidence, so a bar of b truly misses 1 - b of them."""
    rng, wrong, lenient = random.Random(7), 0, 0
    for _ in range(RUNS):
        rows = []
        for group in range(105):
            common = rng.random()
            for _ in range(size):
                rows.append((group if grouped else len(rows), common if rng.random() < shared else rng.random()))

        async def certifies(bar, rows=rows):
            return Misses.among((group, confidence > bar) for group, confidence in rows).certify(TARGET)

        bar = await last_certified(BARS, certifies) or 1
        wrong, lenient = wrong + (bar <= 1 - TARGET), lenient + (bar < 0.99)
    assert lenient > RUNS / 2, "a method that certifies nothing is never wrong"
    return wrong / RUNS


@pytest.mark.parametrize(("size", "shared"), [(1, 0), (4, 0.7), (4, 1)])
async def test_a_certificate_is_wrong_no_more_often_than_claimed(size, shared, record_property):
    record_property("wrong", wrong := await share_of_false_certificates(size, shared))
    assert wrong <= RISK


async def test_the_simulation_catches_a_method_that_ignores_groups(record_property):
    record_property("wrong", wrong := await share_of_false_certificates(4, 1, grouped=False))
    assert wrong > 2 * RISK
