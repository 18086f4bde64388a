"""A lead draws from the past, people check blind, and the report estimates."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.ops.people.office import naming, unique
from tests.ops.people.test_commands import lines
from tests.support.processes import wait_for

ASKED = [{"role": "user", "content": "The strap broke. Please refund the 98."}]


def drawn(office, tmp_path, verdicts, size=10):
    period = ["--since", min(verdict["decided_at"] for verdict in verdicts), "--index-dir", tmp_path]
    with ThreadPoolExecutor() as thread:  # The browser's event loop may have this one.
        result = thread.submit(office.cli, "queue", "draw", size, "--by", "lea", *period).result()
    assert f"Drew {min(size, len(verdicts))} of {len(verdicts)} " in result.stdout, result.stderr
    return period


def test_a_draw_is_checked_blind_in_a_terminal_and_feeds_the_report(office, tmp_path):
    verdicts = office.propose_many(6, 98, subject=(subject := unique()), conversation=ASKED)
    office.propose()
    period = drawn(office, tmp_path, verdicts, 2)
    listed = [one for one in lines(office.cli("queue", "flagged", "--json")) if one["subject"] == subject]
    assert [one["proposal"]["conversation"] for one in listed] == [ASKED] * 2
    assert not listed[0].keys() & {"reason", "confidence", "findings", "detail", "band", "sample"}
    shown = [part for part in office.cli("queue", "flagged").stdout.split("\n\n") if subject in part]
    for part, mark in zip(shown, ("clear", "incident"), strict=True):
        assert "The strap broke." in part and "0.95" not in part
        assert "Confidence 0.95" in office.cli("queue", mark, "--by", "ann", *shlex.split(part.splitlines()[-1])).stdout
    wrong = lines(office.cli("report", "--json", *period))[0]["wrong"]
    assert (wrong["covered"], wrong["checked"], wrong["estimate"]) == (6, 2, 3)
    assert [one["by"] for one in office.resolutions(listed[0])] == ["lea", "ann"]
    assert "Drew 4 of 4 " in office.cli("queue", "draw", 9, "--by", "lea", *period).stdout
    assert "nothing to draw" in office.cli("queue", "draw", 9, "--by", "lea", *period).stderr


def test_a_drawn_action_has_the_facts_that_the_gate_looked_up(office, tmp_path):
    verdict = office.payment(amount=10, facts={"vendor": "forged"})
    drawn(office, tmp_path, [verdict])
    [listed] = [one for one in lines(office.cli("queue", "flagged", "--json")) if one["id"] == verdict["id"]]
    assert listed["proposal"]["facts"] == {"vendor": office.vendors[verdict["subject"]]}


def test_the_console_tells_what_the_critic_said_only_after_the_mark(office, tmp_path, console, page, person):
    verdict = office.propose(98, conversation=ASKED, facts={"order": {"item": "strap", "price": 98}})
    drawn(office, tmp_path, [verdict])
    wait_for(lambda: console.get("/api/flagged", **naming(verdict)).status == 200)
    answers = [
        console.get("/api/flagged", **naming(verdict)),
        console.get("/api/case", **naming(verdict)),
        console.get("/api/subject", subject=verdict["subject"]),
        console.resolve(verdict, "claim"),
        console.post("/api/preview", naming(verdict)),
    ]
    [row] = [row for row in console.get("/api/flagged").json["cases"] if row["id"] == verdict["id"]]
    for text in (json.dumps(row), *(answer.text for answer in answers)):
        assert not any(said in text for said in ("onfidence", '"approved"', "critic approved")), text
    forged = {name: value for name, value in office.resolutions(verdict)[0].items() if name != "by"}
    assert console.post("/api/resolve", forged).status == 400

    page.goto(f"{console.url}/#view=flagged")
    person.sign_in("ivy")
    page.get_by_role("link", name=verdict["subject"]).click()
    person.sees("article", "Chosen at random.")
    person.finds_no_barrier()
    person.type("f\n")
    person.sees("#toast", "The gate had said: approved, confidence 0.95.")
    expect(page.get_by_role("link", name=verdict["subject"])).to_have_count(0)
    assert "Confidence 0.95" in console.get("/api/subject", subject=verdict["subject"]).text
