import random

import pytest

from secondpass.ops.evaluation.intervals import rate


def test_no_misses_is_not_certainty():
    assert rate((group, False) for group in range(100)).high == pytest.approx(0.037, abs=0.001)
    assert (rate(()).rate, rate(()).high) == (None, 1)


@pytest.mark.parametrize("hits", [0, 5])
def test_copies_of_rows_add_no_evidence(hits):
    rows = [(group, group < hits) for group in range(30)]
    assert rate(rows * 20).high == pytest.approx(rate(rows).high)


@pytest.mark.parametrize(("truth", "spread"), [(0.03, 1), (0.2, 1), (0.2, 100)])
def test_intervals_cover_the_true_rate_of_correlated_rows(truth, spread):
    draw, covered = random.Random(1), 0
    for _ in range(400):
        chances = [draw.betavariate(truth * spread, (1 - truth) * spread) for _ in range(25)]
        found = rate(
            (g, draw.random() < chance) for g, chance in enumerate(chances) for _ in range(draw.randint(1, 12))
        )
        covered += found.low <= truth <= found.high
    assert covered / 400 >= 0.92
