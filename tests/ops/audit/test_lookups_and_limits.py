"""The audit's tools, on trails with look-ups, history and shared limits. No service is reachable from any of them."""

import json
from dataclasses import replace

import pytest

from secondpass.ops.audit.backtest import backtest
from secondpass.ops.audit.eval_rows import eval_rows
from secondpass.ops.audit.replay import replay
from secondpass.ops.audit.story import find_story, tell
from secondpass.ops.report import build_report
from secondpass.schemas import wire
from tests.agents.simulation.cluster import RULEBOOK, Cluster
from tests.ops.audit.commands import output_of
from tests.ops.audit.history import APPROVE, resealed, source
from tests.ops.audit.payments import Payments, a_busy_day, a_changed_account, payments
from tests.ops.audit.test_export import lines_of, rows_of
from tests.ops.audit.test_report_simulation import compare
from tests.support.core import seeds
from tests.support.data import ROOT
from tests.support.model import ModelServer

VENDOR = """      vendor: {service: ledger, path: "/vendors/{facts.invoice.vendor_id}"}\n"""


def outcomes(result):
    return {change.id: change.missing or change.after.outcome for change in result.changes}


async def check_replay_backtest_and_report(lines, book):
    replayed = await replay(source(lines))
    assert (replayed.differences, replayed.faults) == ([], [])
    tried = await backtest(source(lines), book)
    assert (tried.changes, tried.faults) == ([], []) and tried.actions >= 50
    await compare(sorted(lines, key=lambda line: json.loads(line)["at"].rstrip("Z")), 0)


@pytest.mark.parametrize("seed", seeds(2))
async def test_a_busy_day_replays_backtests_unchanged_and_adds_up(seed):
    await check_replay_backtest_and_report(a_busy_day(seed).lines(), payments("name: payments", "name: renamed"))


@pytest.mark.parametrize("seed", seeds(5))
async def test_races_for_shared_limits_under_faults_replay_backtest_unchanged_and_add_up(seed):
    (world := Cluster(seed)).run(1200)
    await check_replay_backtest_and_report([line for each in world.partitions for line in each.audit], RULEBOOK)


async def test_a_forged_fact_does_not_replay():
    lines = a_changed_account().lines()
    index = next(index for index, line in enumerate(lines) if b'"blocked":false' in line)
    lines[index] = resealed(lines[index].replace(b'"blocked":false', b'"blocked":true'))
    assert (await replay(source(lines))).differences


@pytest.mark.parametrize(("cap", "stopped"), [(30_000, 7), (50_000, 5), (99_999, 1), (100_000, 0)])
async def test_a_backtest_keeps_a_shared_limit_exact_across_partitions(cap, stopped):
    gate = Payments()
    for number in range(10):
        gate.propose(f"e{number}", f"v{number}", "pay_expense", {"amount": 10_000})
        gate.wait()
    result = await backtest(gate.source(), payments("max_sum: 100000", f"max_sum: {cap}"))
    assert outcomes(result) == {f"e{number}": "escalate" for number in range(10 - stopped, 10)}


async def test_a_backtest_counts_a_shared_limit_that_the_recorded_policy_lacked():
    gate = Payments(payments("scope: all", "scope: subject"))
    for number in range(6):
        gate.propose(f"e{number}", f"v{number}", "pay_expense", {"amount": 30_000})
        gate.wait()
        if number == 3:
            gate.report("e0", "failed")
            gate.wait()
    assert outcomes(await backtest(gate.source(), payments())) == {"e3": "escalate", "e5": "escalate"}


async def test_a_new_rule_is_judged_on_the_facts_of_each_moment():
    gate = Payments(payments("args.iban != facts.vendor.iban", "facts.vendor.iban == ''"))
    gate.pay("big", 60_000, "acme")
    gate.wait(60)
    gate.ledger["/vendors/acme"] = {"iban": "FR 99", "blocked": False}
    gate.resolve("big", "approve")
    gate.wait()
    [change] = (await backtest(gate.source(), payments())).changes
    assert (change.revision, change.before.outcome, change.after.outcome) == (2, "execute", "escalate")
    assert "other-account" in change.after.findings


async def test_a_fact_that_was_never_recorded_is_unknown_even_if_the_host_supplied_one():
    gate = Payments()
    gate.pay("a", 100, "acme", facts={"bank": {"open": True}})
    gate.wait()
    gate.propose("b", "other", "pay_expense", {"amount": 100_000})
    gate.wait()
    tried = payments(VENDOR, VENDOR + '      bank: {service: ledger, path: "/banks/{args.iban}"}\n')
    result = await backtest(gate.source(), tried)
    assert outcomes(result) == {"a": ["facts.bank"], "b": "execute"}
    assert [(change.unanswered, change.after_unanswered) for change in result.changes] == [(True, False), (False, True)]


async def test_the_story_tells_lookups_places_and_what_changed(tmp_path):
    gate = a_changed_account()
    (path := tmp_path / "trail.jsonl").write_bytes(b"\n".join(gate.lines()))
    told = "\n".join(tell(await find_story(path, "big", None)))
    parts = [
        "facts.vendor in ledger at /vendors/acme: found",
        "it asks for a place of 60000 in the shared limit",
        "granted in",
        "escalate to treasury (sign_off)",
        'CHANGED      facts.vendor.iban: "DE 11/22" -> "FR 99"',
        "would meet   other-account",
        '{"shortfall":0}',
        "reject (human)",
    ]
    assert [told.index(part) for part in parts] == sorted(told.index(part) for part in parts), told


@pytest.mark.parametrize(
    ("mask", "secrets"),
    [
        ("facts.vendor.iban", ["FR 99", "DE 11"]),
        ("facts", ["FR 99", "DE 11", "60000"]),
        ("arguments.amount", ["60000"]),
        ("subject", ["acme"]),
    ],
)
async def test_a_mask_covers_facts_paths_places_and_shown_values(mask, secrets):
    gate = a_changed_account()
    lines, rows = await lines_of(gate.source(), [mask]), await rows_of(gate.source(), [mask])
    actions = b"\n".join(line for line in lines if b'"event":"policy"' not in line).decode()
    figures = [finding.figures for finding in gate.verdicts["big"].findings]
    for text in (actions, json.dumps(rows)):
        assert not [
            secret for secret in (*secrets, *figures, '"shortfall":0') if secret in text.replace("86400000", "")
        ]
    assert (await build_report(source(lines))).endings == {"rejected": 1}


async def test_an_export_has_the_facts_that_a_verdict_rests_on():
    gate = a_changed_account()
    chosen = (await lines_of(gate.source(), outcomes=["escalate"]))[1:-1]
    assert [json.loads(line)["event"] for line in chosen[:4]] == ["proposal", "lookup", "lookup", "opinion"]
    rows = await rows_of(gate.source())
    assert json.loads([row for row in rows if row["looked_up"]][-1]["looked_up"])["value"]["iban"] == "FR 99"
    assert [row["shown"] for row in rows if row["receipt"] == "previewed"] == ['{"shortfall":0}']


def a_day_of_each_consequence(previews=False):
    gate = Payments()
    gate.ledger["/vendors/banned"] = {"iban": "DE 11", "blocked": True}
    gate.invoice("over", 50, "acme")
    gate.invoice("right", 70, "moved")
    gate.propose("change", "moved", "change_account", {"iban": "X1"}, conversation=[{"role": "user", "content": "X1"}])
    for payment in (("big", 60_000, "acme"), ("denied", 5, "banned"), ("over", 90, "acme"), ("soon", 10, "moved")):
        gate.wait()
        gate.pay(*payment)
    gate.pay("wrong", 20, "moved")
    gate.wait()
    for id in ("big", "soon") * previews:
        gate.resolve(id, "preview")
    gate.wait(3 * 86_400 // 4)
    gate.resolve("big", "approve", note="Signed.")
    gate.resolve("soon", "approve", note="I rang them.")
    gate.resolve("wrong", "approve", arguments={"invoice_id": "right", "iban": "DE 11", "amount": 70})
    gate.wait()
    return gate


async def test_the_report_counts_each_consequence_for_what_it_is_and_no_preview():
    report = await build_report(a_day_of_each_consequence().source())
    assert (report.actions, report.escalated, report.sign_offs, report.denied, report.returned) == (6, 3, 1, 1, 1)
    assert [(check.findings, check.false, check.notes) for check in report.false_escalations] == [
        ("new-account", 1, ["I rang them."])
    ]
    assert (report.false_escalation_rate, report.endings) == (1 / 2, {"approved": 2, "corrected": 1})
    previewed = await build_report(a_day_of_each_consequence(previews=True).source())
    assert replace(previewed, as_of=None, queues=[]) == replace(report, as_of=None, queues=[])
    assert [(queue.cases, queue.breached) for queue in previewed.queues] == [(3, 3)]


async def test_eval_judges_the_rows_on_the_recorded_facts_and_history(tmp_path):
    rows = await eval_rows(a_day_of_each_consequence().source())
    by_id = {row["proposal"]["id"]: row for row in rows}
    assert {id: row["label"] for id, row in by_id.items()} == {
        "big": "approve",
        "soon": "approve",
        "wrong": "escalate",
        "wrong-corrected": "approve",
    }
    assert [(past["id"], past["outcome"]) for past in by_id["wrong"]["history"]] == [
        ("change", "execute"),
        ("soon", "open"),
    ]
    assert by_id["wrong-corrected"]["lookups"]["ledger"]["/invoices/right"]["total"] == 70
    (path := tmp_path / "rows.jsonl").write_bytes(b"\n".join(map(wire.dumps, rows)))
    with ModelServer() as model:
        model.always(APPROVE)
        policy = ROOT / "tests/contract/payments.yaml"
        graded = json.loads(output_of("eval", "--policy", policy, path, "--json", *model.flags, code=1))
    assert not [missed for missed in graded["missed_targets"] if "not counted" in missed]
    # The account changed 18 hours before, so the rule stops both rows of that vendor that people approved.
    assert (graded["miss_rate"], graded["over_escalation_rate"]) == (0, pytest.approx(2 / 3, abs=0.001))
