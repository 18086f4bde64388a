"""From the sample to the report's estimate of wrong executions."""

import math
import random
from io import BytesIO

import pytest

from secondpass.ops.audit.backtest import backtest
from secondpass.ops.audit.export import Export, Selection
from secondpass.ops.audit.replay import replay
from secondpass.ops.audit.story import scan_for, tell
from secondpass.ops.report import build_report
from secondpass.ops.report.wrong import Stratum, _gamma_quantile, checks_to_halve, interval
from secondpass.schemas.audit import Pushed
from secondpass.schemas.base import to_time
from tests.ops.audit.history import APPROVE, UNSURE, History, refund, rulebook

KEY = "k" * 32


def sampling(rate):
    return rulebook("name: shop", f"name: shop\nsample: {rate}")


def execute(history, prefix, count, answer=APPROVE):
    ids = [f"{prefix}{n}" for n in range(count)]
    for id in ids:
        history.propose(refund(id), answer)
    return ids


def check(history, ids, wrong=0):
    for n, id in enumerate(ids):
        assert history.resolve(id, "incident" if n < wrong else "clear", spot_check=True).spot_check


def draw(history, ids, since, until, proposal=None, **fields):
    order = {"id": f"d{since}", "since": to_time(since), "until": to_time(until), "size": len(ids)}
    drawn = [history.verdicts[id].on_wire() | {"proposal": proposal or refund(id)} for id in ids]
    return [history.resolve(one["id"], "draw", draw=order, verdict=one, **fields) for one in drawn]


async def wrong(history):
    return (await build_report(history.source())).wrong


async def test_each_check_stands_for_the_executions_that_had_its_chance():
    history = History(sampling(1), sample_key=KEY)
    check(history, execute(history, "all", 10), wrong=5)
    history.configure(sampling(0.2))
    sampled = [id for id in execute(history, "some", 100) if history.verdicts[id].sampled]
    check(history, sampled[:10], wrong=1)
    history.configure(rulebook())
    never, since = execute(history, "never", 7), history.now + 1
    later, until = execute(history, "later", 60), history.now + 1
    history.wait(3 * 86_400)
    draw(history, later[:4], since, until)
    check(history, later[:3], wrong=1)
    figures = await wrong(history)
    assert (figures.executions, figures.covered) == (177, 177 - len(never))
    assert (figures.sampled, figures.checked, figures.found) == (14 + len(sampled), 23, 7)
    assert figures.low < figures.estimate == 5 + 100 / 10 + 60 / 3 < figures.high
    assert (await replay(history.source())).same


async def test_neither_a_doubt_nor_an_incident_that_someone_came_across_feeds_the_estimate():
    history = History(rulebook("high", "high\n    sample: 0.3\n    thresholds: {unsure: flag}"), sample_key=KEY)
    ids = execute(history, "r", 30, UNSURE)
    assert all(history.verdicts[id].doubted for id in ids)
    sampled = [id for id in ids if history.verdicts[id].sampled]
    for id in set(ids) - set(sampled):
        assert not history.resolve(id, "incident", spot_check=True).spot_check
    assert "stays on the flagged list" in history.resolve(sampled[0], "incident").detail
    assert history.resolve(sampled[1], "clear").refusal == "invalid"
    assert (await wrong(history)).estimate is None
    check(history, sampled[:2])  # The first is known to be wrong, whatever its check says.
    assert (await wrong(history)).estimate == 15


async def test_what_a_person_approved_is_neither_sampled_nor_drawn():
    history = History(sampling(1), sample_key=KEY)
    history.propose(refund("large", 600))
    assert history.resolve("large", "approve").verdict.sample is None
    assert draw(history, ["large"], 0, history.now) == [None]
    assert (await wrong(history)).executions == 0


def test_a_draw_that_is_delivered_again_does_not_undo_the_mark():
    history = History()
    ids = execute(history, "r", 1)
    draw(history, ids, 0, 1, request_id="same")
    check(history, ids)
    draw(history, ids, 0, 1, request_id="same")
    assert history.resolve(ids[0], "clear", spot_check=True).refusal == "unknown"


async def test_a_backtest_takes_another_sample_for_no_change():
    history = History(sampling(0.5), sample_key=KEY)
    execute(history, "r", 20)
    assert (await backtest(history.source(), sampling(0.1))).changes == []


async def test_a_mask_hides_the_key_and_covers_a_drawn_proposal():
    history = History(sampling(0.001), sample_key=KEY)
    evidence = {"facts": {"email": "ann@example.org"}, "conversation": [{"content": "I am ann@example.org"}]}
    history.propose(refund("r"))
    draw(history, ["r"], 0, 1, refund("r", **evidence))
    await Export(history.source(), Selection(), ["facts.email"]).write_lines(out := BytesIO())
    assert b"I am [masked]" in out.getvalue() and b'"sample_key":"[masked]"' in out.getvalue()
    assert b"ann@" not in out.getvalue()


async def test_the_report_and_a_story_say_who_pushed_the_policy():
    history = History()
    history.propose(refund("large", 600))
    history.configure(rulebook("> 500", "> 550"), pushed=Pushed(request_id="p", by="ana", note="Fewer cases."))
    history.resolve("large", "approve")
    origins = ["from a worker's policy file", "pushed by ana: Fewer cases."]
    for since, expected in ((None, origins), (to_time(history.now), origins[1:])):
        assert [each.origin for each in (await build_report(history.source(), since)).policies] == expected
    told = [line for line in tell(await scan_for(history.source(), "large", None)) if line.startswith("  policy")]
    assert [line.split(", ", 2)[2] for line in told] == origins


@pytest.mark.parametrize(("count", "low", "high"), [(1, 0.0253, 5.572), (10, 4.795, 18.390), (100, 81.364, 121.627)])
def test_the_gamma_quantiles_give_the_exact_poisson_limits(count, low, high):
    limits = _gamma_quantile(0.025, count, count), _gamma_quantile(0.975, count + 1, count + 1)
    assert limits == pytest.approx((low, high), abs=1e-3)


WEEKS = {  # For each stratum: its executions, the chance of a check, and the share that is wrong.
    "rare mistakes": [(20_000, 0.01, 0.005)],
    "common mistakes": [(2000, 0.1, 0.2)],
    "mistakes where few are checked": [(20_000, 0.002, 0.02), (500, 0.5, 0.002)],
    "mistakes where many are checked": [(20_000, 0.002, 0.0005), (500, 0.5, 0.2)],
    "nearly all checked": [(300, 0.9, 0.05)],
    "ten actions": [(300 * n, 0.2 / n, 0.004 * n) for n in range(1, 11)],
}


def successes(chance, trials, rate):
    count, at = 0, 0
    while (at := at + 1 + int(chance.expovariate(-math.log1p(-rate)))) <= trials:
        count += 1
    return count


@pytest.mark.parametrize("week", WEEKS)
def test_the_interval_holds_the_true_count_in_95_of_100_weeks(week):
    chance, held, estimates, runs = random.Random(week), 0, 0, 1000
    truth = sum(round(size * share) for size, _, share in WEEKS[week])
    for _ in range(runs):
        strata = []
        for size, rate, share in WEEKS[week]:
            found = successes(chance, bad := round(size * share), rate)
            strata.append(Stratum(size, found + successes(chance, size - bad, rate), found))
        low, high = interval(strata)
        held += math.floor(low) <= truth <= math.ceil(high)
        estimates += sum(each.wrong * each.executions / each.checked for each in strata)
    print(f"{week}: {held / runs:.1%}")
    assert held / runs >= 0.95
    assert estimates / runs == pytest.approx(truth, rel=0.1)


def test_the_checks_that_are_asked_for_do_halve_the_interval():
    def width(checked):
        low, high = interval([Stratum(100_000, checked, checked / 50)])
        return high - low

    more = checks_to_halve([Stratum(100_000, 500, 10)])
    assert width(500 + more) <= width(500) / 2 < width(490 + more)
    assert (interval([Stratum(9, 9, 2)]), checks_to_halve([Stratum(9, 9, 2)])) == ((2, 2), 0)
