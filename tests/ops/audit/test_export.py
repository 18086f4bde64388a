import csv
import io
import json
from datetime import timedelta

import pytest

from secondpass.agents.engine.events import Event
from secondpass.ops.audit.export import Export, Selection
from secondpass.ops.audit.replay import replay
from secondpass.ops.audit.story import scan_for, tell
from secondpass.ops.audit.verify import verify
from secondpass.ops.report import build_report
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.base import to_time
from secondpass.schemas.policy_change import Backfill
from tests.ops.audit.history import History, a_day, objection, refund, rulebook, source


async def lines_of(trail, mask=(), **selection):
    out = io.BytesIO()
    await Export(trail, Selection(**selection), mask).write_lines(out)
    return out.getvalue().splitlines()


async def rows_of(trail, mask=(), **selection):
    out = io.BytesIO()
    await Export(trail, Selection(**selection), mask).write_csv(out)
    return list(csv.DictReader(io.StringIO(out.getvalue().decode("utf-8-sig"), newline="")))


async def test_a_whole_export_keeps_every_byte_and_does_not_heal_a_cut():
    lines = a_day().lines()
    assert await lines_of(source(lines)) == lines
    assert await lines_of(source(lines[1:-1])) == lines[1:-1]
    assert not (await verify(source(await lines_of(source(lines[:-1]))))).whole


async def test_filters_choose_by_subject_outcome_queue_and_time():
    history = a_day()

    async def chosen(**selection):
        return [(row["id"], row["outcome"]) for row in await rows_of(history.source(), **selection)]

    assert await chosen(subjects=["c-needless"]) == [("needless", "escalate"), ("needless", "execute")]
    assert await chosen(outcomes=["execute"]) == [(id, "execute") for id in ("fine", "harmful", "needless", "typo")]
    assert await chosen(queues=["general"], subjects=["c-fraud"]) == [("fraud", "escalate"), ("fraud", "reject")]
    assert {outcome for _, outcome in await chosen(since=to_time(history.now) - timedelta(hours=1))} == {"expired"}
    assert await chosen(until=to_time(1_800_000_000_000)) == []


async def test_the_csv_says_that_an_execution_failed_whatever_the_filter():
    history = History()
    for id, statuses in {"paid": ["unknown", "succeeded"], "failed": ["failed"], "lost": ["unknown"]}.items():
        history.propose(refund(id, 600))
        history.resolve(id, "approve")
        for status in statuses:
            history.report(id, status, detail="The bank said so.")
    for selection in ({}, {"outcomes": ["execute"]}, {"queues": ["finance"]}):
        rows = [row for row in await rows_of(history.source(), **selection) if row["decision"] == "approve"]
        assert {row["id"]: row["result"] for row in rows} == {"paid": "", "failed": "failed", "lost": "unknown"}
    last = (await rows_of(history.source(), subjects=["c-failed"]))[-1]
    assert (last["event"], last["result"], last["detail"]) == ("result", "failed", "The bank said so.")


async def test_a_chosen_verdict_comes_with_its_proposal():
    history, selection = a_day(), {"outcomes": ["execute"], "subjects": ["c-harmful"]}
    assert [json.loads(raw)["event"] for raw in (await lines_of(history.source(), **selection))[1:-1]] == [
        "proposal",
        "opinion",
    ]
    assert [row["arguments"] for row in await rows_of(history.source(), **selection)] == ['{"amount":400}']


@pytest.mark.parametrize(("word", "options"), [("filtered", {"subjects": ["c-fine"]}), ("masked", {"mask": ["facts"]})])
async def test_a_partial_export_says_so_and_goes_on_saying_so(word, options):
    lines = await lines_of(source(await lines_of(a_day().source(), **options)))
    [fault] = (await verify(source(lines))).faults
    assert word in str(fault)
    assert word in (await build_report(source(lines))).caveats[0]
    with pytest.raises(Failure, match=word):
        await replay(source(lines))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1", 'a"\n=1'])
async def test_no_cell_can_run_as_a_formula_or_break_its_row(text):
    history = History()
    history.propose(refund(text, 600, text, agent=text))
    history.resolve(text, "reject", by=text, note=text)
    rows = await rows_of(history.source())
    cells = [cell for row in rows for cell in row.values()]
    assert len(rows) == 3 and all(cell.isprintable() for cell in cells)
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@\uff1d"))]


async def test_a_masked_value_is_gone_wherever_it_recurs():
    email, history = "zoë@example.com", History()
    said = [{"role": "user", "content": f"I am {email.upper()}"}]
    proposal = refund("a", 431.5, "customer-77", facts={"users": [{"email": email, "plan": "gold"}]}, conversation=said)
    history.propose(proposal, objection(f"{email}, customer-77, asked for less than $431.50."))
    history.resolve("a", "approve", arguments={"amount": 287.25}, note=f"Told {email} that it is 287.25.")
    history.propose(proposal)
    history.propose(proposal | {"agent": "other"})
    history.send("proposed", json.dumps(proposal).encode()[:-1])
    history.send("proposed", proposal | {"oops": 1})
    history.send("opinions", {"opinions": [email]})
    mask = ["facts.users.email", "arguments.amount", "subject"]
    lines, rows = await lines_of(history.source(), mask), await rows_of(history.source(), mask)
    for text in (b"\n".join(lines).decode(), json.dumps(rows)):
        for secret in ("example.com", "431.5", "287.25", "customer-77", history.verdicts["a"].digest):
            assert secret not in text.lower()
    assert b"gold" in lines[2] and b"asked for less than" in lines[3]
    assert len({row["subject"] for row in rows if row["id"] == "a"}) == 1
    assert (await build_report(source(lines))).escalated == 4


async def test_prose_is_withheld_where_the_proposal_is_no_longer_in_the_trail():
    history = History()
    history.propose(refund("a", facts={"email": "z@example.com"}), objection("z@example.com"))
    assert b"example" not in b"".join(await lines_of(source(history.records[2:]), ["facts.email"]))


def test_a_mask_that_can_match_nothing_is_refused():
    with pytest.raises(Failure, match="cannot mask 'email'"):
        Export(source([]), Selection(), ["email"])


async def test_a_story_has_every_record_of_the_action_and_of_what_claimed_its_id():
    trail = a_day().source()
    story = (await scan_for(trail, "fine", "c-fine")).records
    assert [record.event for record in story] == ["proposal", "opinion", "proposal", "proposal", "timer", "timer"]
    assert (await scan_for(trail, "fine", "someone-else")).records == []
    told = "\n".join(tell(await scan_for(trail, "typo", None)))
    for part in (
        '{"amount":98}',
        "wrong-amount: Too much.",
        "escalate to finance",
        '{"amount":9.8}',
        "execute (human)",
    ):
        assert part in told


async def test_past_actions_that_fill_a_new_window_are_masked_and_replay_while_a_timer_is_due():
    history = History()
    history.propose(refund("a", 10, "customer-77", arguments={"amount": 10, "to": "z@example.com"}))
    history.propose(refund("waiting"), None)
    history.now += 60_000
    history.configure(rulebook("actions:", "history: {window: 1d}\nactions:"), backfill=True)
    past = {"id": "a", "action": "refund", "arguments": {"to": "z@example.com"}, "agent": None, "result": None}
    earlier = {"subject": "customer-77", "id": "a", "number": 1, "at": history.now}
    actions = [earlier | {"past": past | {"outcome": "execute", "at": history.now}}]
    history.write(history.core.apply(Event.of(Backfill(actions=actions, last=True)), history.now))
    history.wait(1)
    assert (await replay(history.source())).same
    assert b"example" not in b"".join(await lines_of(history.source(), ["arguments.to"]))
