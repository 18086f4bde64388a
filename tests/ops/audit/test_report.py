import re
from dataclasses import astuple
from html.parser import HTMLParser

import pytest

from secondpass.ops.report import build_report, render_page
from secondpass.ops.report.text import print_report
from secondpass.ops.report.timeline import Timeline
from secondpass.schemas.base import to_time
from tests.ops.audit.history import APPROVE, History, a_day, objection, refund, rulebook, source


async def test_the_figures_are_those_of_a_known_day():
    report = await build_report(a_day().source())
    assert (report.actions, report.automated, report.escalated, report.incidents) == (9, 2, 7, 1)
    assert report.net_automation_rate == (2 - 100) / 9
    assert [astuple(stage) for stage in report.funnel] == [
        ("intake", 9, 2, 0),
        ("types", 7, 0, 0),
        ("rules", 7, 2, 0),
        ("limits", 5, 0, 0),
        ("critic", 5, 3, 2),
    ]
    assert report.endings == {"expired": 4, "approved": 1, "corrected": 1, "rejected": 1}
    assert [astuple(queue)[:5] for queue in report.queues] == [("finance", 3, 2, 1, 0), ("general", 5, 1, 4, 0)]
    assert [astuple(cause) for cause in report.false_escalations] == [("rule", "large", 1, 2, ["A loyal customer."])]
    assert (report.false_escalation_rate, report.critic_failure_rate) == (1 / 3, 1 / 5)
    assert [(cost.tier, cost.calls, cost.unpriced_calls, cost.cost) for cost in report.costs] == [
        ("standard", 5, 4, 0.01)
    ]


async def test_an_incident_counts_once_and_at_the_time_of_its_action():
    history = History()
    history.propose(refund("a"))
    history.wait(3600)
    noon = to_time(history.now)
    history.propose(refund("b"))
    history.resolve("a", "incident")
    history.resolve("a", "incident")
    for window, incidents in (({"until": noon}, 1), ({"since": noon}, 0)):
        report = await build_report(history.source(), **window)
        assert (report.actions, report.incidents) == (1, incidents)


async def test_findings_are_counted_by_agent_and_sources_against_their_citations():
    history = History()
    for number in range(6):
        cited = [{"id": "returns", "version": "6" if number < 3 else "7"}]
        history.propose(
            refund(f"r{number}", agent=f"bot{number // 4}", sources=cited), APPROVE if number > 1 else objection()
        )
    report = await build_report(history.source())
    assert [astuple(found)[:5] for found in report.recurring_findings] == [("bot0", "refund", "wrong-amount", 2, 0.5)]
    assert [astuple(cited) for cited in report.sources] == [("returns@6", 3, 2, 2 / 3)]


@pytest.mark.parametrize(
    ("actions", "escalated", "answer", "incidents", "advice"),
    [
        (40, 17, objection(), [], "Consider loosening the tier standard"),
        (40, 16, objection(), [], None),
        (10, 9, objection(), [], None),
        (40, 20, None, [], "Look at the critic"),
        (40, 1, objection(), [35], "Consider tightening the tier standard"),
        (40, 1, objection(), [5], None),
        (40, 2, objection(), [35], None),
    ],
)
async def test_advice_follows_its_thresholds(actions, escalated, answer, incidents, advice):
    history = History()
    for number in range(actions):
        history.propose(refund(f"r{number}"), answer if number < escalated else APPROVE)
        history.wait(60)
    for number in incidents:
        history.resolve(f"r{number}", "incident")
    given = [line for line in (await build_report(history.source())).advice if "SLA" not in line]
    assert given[0].startswith(advice) if advice else given == []


async def report_of(history):
    return await build_report(history.source())


def sla(report):
    return {queue.queue: (queue.cases, queue.sla_rate) for queue in report.queues}


async def test_an_overdue_case_counts_once_and_stays_breached_however_often_it_is_sent_back():
    history, ids = History(), [f"r{number}" for number in range(20)]
    for id in ids:
        history.propose(refund(id), None)
    history.wait(4000)
    for _ in range(3):
        for id in ids:
            assert history.resolve(id, "review").status == "applied"
        history.wait(11)
    report = await report_of(history)
    assert (sla(report), report.endings) == ({"general": (20, 0)}, {"open": 20})


async def test_sending_a_case_back_before_it_is_due_buys_no_time():
    history = History()
    history.propose(refund("a"), None)
    for _ in range(12):
        history.wait(400)
        history.resolve("a", "review")
    history.wait(11)
    history.resolve("a", "approve")
    assert sla(await report_of(history)) == {"general": (1, 0)}


async def test_an_edit_in_a_queue_of_two_approvers_adds_no_case():
    history = History(rulebook("sla: 5m,", "sla: 5m, approvers: 2,"))
    history.propose(refund("a", 600))
    history.resolve("a", "approve", by="ann", arguments={"amount": 60})
    history.resolve("a", "approve", by="bob")
    report = await report_of(history)
    assert (sla(report), report.endings) == ({"finance": (1, 1)}, {"corrected": 1})


async def test_a_check_is_ranked_by_all_the_false_escalations_that_it_had_a_part_in():
    rules = "".join(f"\n      - {{id: {name}, when: has(args.{name})}}" for name in ("a", "b", "c", "alone"))
    history = History(rulebook("    rules:", "    rules:" + rules))
    for number, name in enumerate([*"aabbcc", *["alone"] * 3]):
        history.propose(refund(f"r{number}", arguments={"amount": 1 if name == "alone" else 600, name: 1}))
        history.resolve(f"r{number}", "approve")
    report = await report_of(history)
    assert [(check.findings, check.false) for check in report.false_escalations[:2]] == [("large", 6), ("alone", 3)]
    assert report.false_escalation_rate == 1


async def test_a_pause_is_neither_a_false_escalation_nor_a_reason_to_loosen():
    history = History()
    history.brake("pause")
    for number in range(25):
        history.propose(refund(f"r{number}"))
    history.brake("resume")
    history.resolve("r0", "approve")
    history.resolve("r1", "review")
    history.answer("r1", objection())
    history.resolve("r1", "approve")
    report = await report_of(history)
    assert [astuple(check)[:4] for check in report.false_escalations] == [("critic_rejected", "wrong-amount", 1, 1)]
    assert (report.advice, report.recurring_findings) == ([], [])
    assert (report.by_action[0].paused, report.by_action[0].stopped) == (24, 1)


async def test_checks_that_people_uphold_are_not_to_be_loosened():
    history = History()
    for number in range(20):
        history.propose(refund(f"r{number}", 600))
        history.resolve(f"r{number}", "reject")
    assert [line.split(":")[0] for line in (await report_of(history)).advice] == [
        "Look at the agents behind the tier standard",
        "Look at the agents behind the action refund",
    ]


async def test_a_missed_sla_is_told_however_few_the_actions():
    history = History()
    history.propose(refund("a", 600))
    history.wait(400)
    page = render_page(await report_of(history))
    assert "finance missed its SLA in 1 of 1" in page and "too few actions" in page


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes = [], set()
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}


async def test_what_agents_and_models_wrote_stays_text(capsys):
    hostile, history = '<script src="x">[red]\x1b[2J:smile:', History()
    for id in "ab":
        history.propose(refund(id, agent=hostile, sources=[{"id": hostile}]), objection(hostile))
        history.resolve(id, "approve", note=hostile)
    report = await build_report(history.source())
    page = Elements(render_page(report))
    assert (page.tags.count("style"), page.tags.count("svg"), page.tags.count("script")) == (1, 3, 0)
    assert not page.attributes & {"style", "src", "href"}
    print_report(report)
    printed = capsys.readouterr().out
    assert r"[red]\x1b[2J:smile:" in printed and "\x1b" not in printed


async def test_an_empty_trail_has_no_rates():
    report = await build_report(source([]))
    assert report.net_automation_rate is None
    assert not re.search(r"\d%", render_page(report).partition("<main>")[2])


def test_periods_widen_without_losing_a_count():
    timeline = Timeline()
    for hour in (5, 0, 90_000, 17, 400):
        timeline.at(hour * 3_600_000)["actions"] += 1
    assert len(timeline.periods()) <= 60
    assert sum(counts["actions"] for _, counts in timeline.periods()) == 5
