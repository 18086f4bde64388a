"""The console in real Chromium, in front of a real gate."""

import signal

from playwright.sync_api import expect

from tests.ops.people import shop
from tests.ops.people.office import judge, naming, unique
from tests.ops.people.person import Person
from tests.support.processes import start_cli

PHONE = {"width": 390, "height": 844}


def test_a_refund_of_980_corrected_to_98_executes_once_for_98(office, console, page, person):
    agent, said = unique(), [{"role": "user", "content": "The 98 dollar strap broke."}]
    verdict = office.propose(arguments={"order_id": "A-1", "amount": 980}, conversation=said, agent=agent)
    claimed, following = office.propose(agent=agent), office.propose(agent=agent)
    console.resolve(claimed, "claim", "bob")
    console.case(following)
    person.look_at(verdict, q=agent)
    person.sees("#matches", "3 matches")
    person.sees(".why", "The model objected.")
    person.sees(".why", "The strap cost 98.")
    person.sees(".turns", "The 98 dollar strap broke.")
    person.type("e98\n")
    expect(page.locator(".changes tbody tr > *")).to_contain_text(["amount", "980", "98"])
    expect(person.confirm).to_contain_text("Approve as corrected and execute")
    person.press_chord()
    person.sees("#toast", "as corrected")

    [executed] = office.about("execute", verdict)
    assert executed["proposal"]["arguments"] == {"order_id": "A-1", "amount": 98}
    assert executed["original_arguments"] == {"order_id": "A-1", "amount": 980}
    assert (executed["reason"], executed["by"]) == ("human", ["ann"])

    person.sees("article h2", following["subject"])
    assert console.case(following)["claimed_by"] == "ann"
    person.type("rNot asked.\n")
    expect(page.locator("#rows li")).to_have_count(1)
    assert office.about("feedback", following)[-1]["detail"] == "Not asked."


def test_no_typing_and_no_double_click_executes(office, console, page, person):
    """Nobody has judged these, so that an approval needs no reason and has only the confirmation in its way."""
    agent = unique()
    first, second = [office.propose(13, agent=agent) for _ in range(2)]
    console.case(second)
    person.look_at(first, q=agent)

    held = []
    page.route("**/api/case?*", lambda route: held.append(route), times=1)
    person.type("jrno ")  # The next case is still loading when `r` is pressed, and arrives in the middle of the note.
    while not held:
        person.type("o")
    held.pop().continue_()
    person.type("not a bad one\n\n")
    person.sees("#toast", "typing is ignored")
    expect(page.locator("form[aria-label], dialog")).to_have_count(0)

    for gap in (40, 450):
        person.double_click(person.button("Approve"), gap)
        person.wait_until_confirmable()
        person.type("ok \n\n")
        person.sees(".decide .problem", "Nothing was sent")
        page.keyboard.press("Escape")

    person.button("Reject").click()
    person.button("Cancel").click()
    expect(page.locator("article h2")).to_be_focused()
    person.type("\n \nb")
    person.sees("dialog", "executes if it passes")
    person.type("\n\n")
    assert office.resolutions(first) == office.resolutions(second) == []


def test_an_edit_that_makes_a_broken_rule_worse_takes_a_deliberate_override(office, page, person):
    verdict = office.propose(74000)
    person.look_at(verdict)
    person.type("e740000\n")
    expect(page.locator(".changes tbody tr > *")).to_contain_text(["amount", "74000", "740000"])
    person.sees(".outlook .finding", "figures have changed")
    expect(person.confirm).to_contain_text("Override and execute")
    person.finds_no_barrier()
    person.press_chord()
    page.get_by_label("override too-much").check()
    page.get_by_label("Why override?").fill(" ")
    person.confirm.click()
    assert office.resolutions(verdict) == []
    page.get_by_label("Why override?").fill("The CFO agreed.")
    person.double_click(person.confirm)
    person.sees("#toast", "Approved")
    [approval] = [one for one in office.resolutions(verdict) if one["decision"] == "approve"]
    assert (approval["note"], approval["arguments"]) == ("The CFO agreed.", {"amount": 740000})

    page.goto(f"{person.console.url}/#view=subject&q={verdict['subject']}")
    for told in ("Approved to execute", "74000 → 740000", "too-much", "Overridden", "ann approved: The CFO agreed."):
        person.sees(".history", told)
    person.button("Mark as incident").click()
    person.type("Typo.\n")
    person.sees(".history", "ann marked it as an incident: Typo.")
    person.finds_no_barrier()


def test_an_edit_keeps_every_digit_and_every_field_that_it_did_not_touch(office, page, person):
    untouched = {"account": 9007199254740993, "ids": [18446744073709551615], "rate": 1.0, "text": "a\r\nb", "zip": "01"}
    untouched |= {"nothing": None, "empty": [{}, [], None]}
    verdict = office.propose(arguments={"amount": 980, "payee": 1, **untouched})
    person.look_at(verdict)
    person.sees("#arguments", "9007199254740993")
    person.type("e98,10\n")
    person.sees(".decide .problem", "amount must be a number")
    page.get_by_label("amount", exact=True).fill("98.10")
    page.get_by_label("payee", exact=True).fill("9007199254740995")
    page.keyboard.press("Enter")
    person.press_chord()
    person.sees("#toast", "Approved")
    [executed] = office.about("execute", verdict)
    assert repr(executed["proposal"]["arguments"]) == repr({"amount": 98.1, "payee": 9007199254740995, **untouched})


def test_a_long_case_is_decided_from_its_first_screen_and_edited_through_fields(office, page, person):
    verdict = office.propose(**shop.exchange())
    person.look_at(verdict)
    for selector, text in (
        (".why .finding", "not-delivered"),
        ("#arguments .names", "Tent · price 12.5 · teal, L"),
        ("#facts .row", "in transit"),
        ("#turns li", "swap the tent"),
        ("#turns li", "Yes, go ahead."),
    ):
        expect(page.locator(selector, has_text=text)).to_be_in_viewport(ratio=1)
    person.sees("#arguments .row", "seen in: user, facts")
    person.finds_no_barrier()

    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("#arguments")).to_be_in_viewport(ratio=1)
    person.button("Edit").click()
    expect(page.get_by_label("order_id", exact=True)).to_be_disabled()
    person.button("Remove item_ids 2").click()
    person.button("Add to item_ids").click()
    person.type("108017")
    person.sees(".editor .item:last-child", "Lamp")
    page.get_by_label("reason", exact=True).select_option("too small")
    page.get_by_label("express", exact=True).select_option("true")
    page.get_by_label("address city").fill("Oslo")
    person.finds_no_barrier()
    person.confirm.click()
    person.sees(".changes", "Lamp")
    person.wait_until_confirmable()
    expect(person.confirm).to_be_in_viewport(ratio=1)
    for override in page.get_by_label("I have read this").all():
        override.check()
    page.get_by_label("Why override?").fill("It has arrived.")
    person.confirm.click()
    person.sees("#toast", "Approved")
    changes = {"item_ids": ["108027", "108017"], "reason": "too small", "express": True, "address": {"city": "Oslo"}}
    assert office.about("execute", verdict)[0]["proposal"]["arguments"] == {"order_id": "#W108"} | changes


def test_a_case_that_changed_is_not_approved_unseen_and_a_note_survives_everything(office, console, page, person):
    verdict = office.propose()
    person.look_at(verdict)
    person.type("rToo much")
    page.route("**/api/resolve", lambda route: route.abort(), times=1)
    page.keyboard.press("Enter")
    person.sees(".decide .problem", "outcome is unknown")
    page.keyboard.press("Escape")

    assert console.resolve(verdict, "approve", "bob", arguments={"amount": 9800}).status == 202
    person.type("a")
    person.sees("#arguments ins", "9800")
    person.sees(".why", "Refunds above 5000 need a person.")
    page.reload()
    person.sees(".decide", "Your unsent note to reject: Too much")
    person.button("Approve").click()
    expect(page.get_by_label("Why override?")).to_have_value("")
    person.button("Cancel").click()
    person.button("Reject").click()
    expect(page.get_by_label("Why?")).to_have_value("Too much")
    console.resolve(console.case(verdict), "reject", "bob")
    person.sees("#notice", "was rejected, decided by bob")
    assert office.about("execute", verdict) == []


def test_the_first_of_two_approvers_is_not_told_that_it_executes_and_the_second_sees_why(office, page, person):
    verdict = office.propose(5, action="transfer")
    person.look_at(verdict, q=verdict["subject"])
    person.button("Approve, 1 of 2").click()
    expect(person.confirm).to_contain_text("for a second approver")
    expect(person.confirm).not_to_contain_text("execute")
    person.type("Rang them.")
    person.press_chord()
    person.sees("#toast", "needs a second approver")
    page.context.clear_cookies()
    page.goto("about:blank")
    person.look_at(verdict, "bob")
    person.sees(".approval", "ann has approved, and it needs a second approver: Rang them.")
    person.type("a")
    expect(person.confirm).to_contain_text("and execute")


def test_an_approval_meant_as_the_first_of_two_does_not_execute_as_the_second(office, console, page, person):
    verdict = office.propose(5, action="transfer")
    person.look_at(verdict)
    person.type("aRang them.")
    expect(person.confirm).to_contain_text("for a second approver")
    page.route("**/api/cases?*id=*", lambda route: route.abort())  # So that no notice of the change comes in time.
    assert console.resolve(verdict, "approve", "bob", note="Check the account.").status == 202
    person.press_chord()
    expect(page.locator("form[aria-label]")).to_have_count(0)
    assert office.about("execute", verdict) == []
    person.sees(".approval", "Check the account.")
    person.sees(".decide", "Your unsent note to approve: Rang them.")


def test_approving_what_someone_has_corrected_is_not_booked_as_a_false_alarm(office, console, page, person):
    verdict = office.propose(50, action="transfer")
    edit = {"arguments": {"amount": 5}}
    seen = console.post("/api/preview", naming(verdict) | edit, "bob").json["seen"]
    first = console.resolve(verdict, "approve", "bob", seen=seen, note="It is 5.", **edit)
    assert first.json["status"] == "needs_approver"
    person.look_at(verdict)
    person.type("aAgreed.")
    person.press_chord()
    person.sees("#toast", "Approved")
    assert office.resolutions(verdict)[-1]["justified"] is True


def test_going_back_closes_a_dialog_about_the_screen_that_was_left(office, console, page, person):
    agent = unique()
    verdicts = office.propose_many(2, 13, agent=agent)
    console.case(verdicts[1])
    person.look_at(verdicts[0], q=agent)
    page.get_by_role("link", name=verdicts[1]["subject"]).click()
    person.sees("article h2", verdicts[1]["subject"])
    person.type("b")
    expect(page.locator("dialog")).to_be_visible()
    page.go_back()
    person.sees("article h2", verdicts[0]["subject"])
    assert page.locator("dialog").count() == 0


def test_a_reviewer_sees_what_was_looked_up_and_what_has_changed_since(office, console, page, person):
    verdict = office.payment(conversation=[{"role": "tool", "content": "Pay to DE01."}])
    person.look_at(verdict)
    for told in ("Needs a sign-off", f"ledger /{verdict['subject']}", "headroom3000", "seen in: tool or document"):
        person.sees("article", told)
    person.type("a")
    expect(person.confirm).to_contain_text("Approve and execute")
    office.vendors[verdict["subject"]]["iban"] = "GB99"
    person.press_chord()
    person.sees("#notice", "Not executed")
    person.sees(".changed", "vendor.ibanwas DE01 → GB99")
    person.sees(".why", "other-account")
    office.vendors[verdict["subject"]]["cap"] = 7000
    person.button("Approve").click()
    expect(page.locator(".changes tbody tr > *")).to_contain_text(["vendor.cap", "5000", "7000"])
    assert office.about("execute", verdict) == []
    page.get_by_role("heading").get_by_role("link", name=verdict["subject"]).click()
    person.sees("article", "ann approved, but it met new findings")


def test_a_proposals_text_stays_text_on_a_narrow_screen(office, page, person):
    markup = '<img src=x onerror="alert(1)"><b>bold</b>'
    arguments = {"amount": 980, "claim": markup, "at": "arguments.nowhere", markup: "pay \u202e089" + "x" * 400}
    arguments["payee"] = "DE01\u3164\U000e0101 \u2764\ufe0f"
    said = [{"role": markup, "content": markup}, {"content": [{"text": markup}]}]
    page.set_viewport_size({"width": 360, "height": 700})
    person.look_at(office.propose(arguments=arguments, subject=f"../{markup}&id=#", agent=markup, conversation=said))
    person.sees(".why .finding", markup)
    person.sees(".why .finding", "Points at nothing in the proposal")
    person.sees("#arguments", "pay ⟨U+202E⟩089")
    assert "DE01⟨U+3164⟩⟨U+E0101⟩ \u2764\ufe0f" in page.locator("#arguments").text_content()
    expect(page.locator("main img, main b")).to_have_count(0)
    expect(person.button("Approve")).to_be_in_viewport(ratio=1)
    assert page.locator("html").evaluate("element => element.scrollWidth") == 360


def test_sending_back_says_what_became_of_the_cases(office, console, page, person):
    agent = unique()
    failed, objected = [office.propose(13, agent=agent) for _ in range(3)], office.propose(agent=agent)
    for verdict in (*failed, objected):
        console.case(verdict)
    person.look_at(failed[0], q=agent)
    person.sees(".why", "nobody has judged this")
    expect(page.locator(".why")).not_to_contain_text("objected")
    try:
        for outcome in ("3 still not judged. The model's answer could not be read", "3 executed."):
            person.button("Send back for review").click()
            person.confirm.click()
            person.sees(".outcomes", outcome)
            page.get_by_role("dialog", name="Sent").get_by_role("button", name="Close").click()
            office.model.approve()
    finally:
        office.model.respond(judge)
    assert [len(office.about("execute", verdict)) for verdict in failed] == [1, 1, 1]
    assert office.resolutions(objected) == []


def test_a_pause_offers_known_names_and_warns_of_a_misspelt_one(office, console, page, person):
    agent, subject = f"bot-{unique()}", unique()
    office.propose(98, agent=agent, subject=subject)
    person.look_at(office.propose(action="transfer", arguments="malformed"))
    expect(person.button("Approve")).to_be_disabled()
    person.button("Pause…").click()
    expect(page.locator("#known-action option[value=refund]")).to_be_attached()
    page.get_by_label("Agent").fill(agent.upper())
    person.sees("dialog", f"Did you mean '{agent}'?")
    person.finds_no_barrier()
    page.get_by_label("Agent").fill("")
    page.get_by_label("Subject").fill(subject)
    page.keyboard.press("Enter")
    person.sees("#banners", f"Paused: every action for the subject {subject}. By ann.")
    assert [office.propose(98, subject=one)["reason"] for one in (subject, unique())] == ["paused", "approved"]
    person.button("Resume").click()
    person.confirm.click()
    expect(page.locator("#banners")).to_be_empty()


def test_flagged_and_unfinished_actions_are_listed_until_someone_has_looked(office, page, person):
    flagged = office.propose(action="note", arguments={"text": "Hm."})
    silent = office.propose(action="send_mail", caller="c" * 16)
    page.goto(f"{person.console.url}/#view=flagged")
    person.sign_in()
    page.get_by_role("link", name=flagged["subject"]).click()
    person.sees("article", "Already executed")
    person.type("iInvented.\n")
    expect(page.get_by_role("link", name=flagged["subject"])).to_have_count(0)
    [mark] = office.resolutions(flagged)
    assert (mark["decision"], mark["by"], mark["note"]) == ("incident", "ann", "Invented.")

    page.get_by_role("link", name="Unfinished").click()
    entry = page.locator(".history li", has_text=silent["id"])
    expect(entry).to_contain_text("Collected, with no result")
    person.finds_no_barrier()
    entry.get_by_role("button", name="Dismiss").click()
    person.type("Sent.\n")
    expect(entry).to_have_count(0)


def test_a_misspelt_queue_is_told_to_its_owner_and_to_the_operator(console, page, person):
    page.goto(console.url)
    person.sign_in("max")
    person.sees("#banners", "“finanse”, which does not exist")
    assert "did you mean 'finance'?" in console.process.output


def test_while_the_gate_is_down_decisions_show_as_pending_and_the_later_one_stands(office, page, person):
    verdict = office.propose(13)
    person.look_at(verdict)
    person.type("a")
    person.wait_until_confirmable()
    office.gate.signal(signal.SIGSTOP)
    try:
        person.press_chord()
        person.sees("#pending", "You approved, and the gate has not applied it yet.")
        person.button("Close").click()
        person.type("rNo.\n")
        person.sees("#pending", "You rejected")
        person.sees("#banners", "The gate is not answering. 1 decision is pending")
    finally:
        office.gate.signal(signal.SIGCONT)
    ended = office.wait_for("feedback", lambda got: got["id"] == verdict["id"] and got["outcome"] != "escalate")
    assert (ended["outcome"], ended["detail"]) == ("reject", "No.")
    expect(page.locator("#banners")).to_be_empty()


def test_the_demo_leaves_cases_to_work(broker, page):
    with start_cli("demo", "--console", "--broker", broker) as demo:
        page.goto(demo.wait_for_line(r"The console is at (http://[\d.:]+)")[1])
        for reason in ("critic rejected", "critic timeout", "rule", "limit", "malformed", "unknown action"):
            expect(page.locator("#rows").get_by_text(reason, exact=True).first).to_be_attached()
        page.keyboard.press("n")
        expect(page.locator("article h2")).to_be_focused()
        person = Person(page, None)
        person.type("e98\n")
        person.press_chord()
        person.sees("#toast", "as corrected")
        assert (demo.stop(), "Traceback" in demo.output) == (130, False)
