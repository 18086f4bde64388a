"""The console in real Chromium, in front of a real gate."""

import os
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.ops.people.office import judge, naming, token, unique
from tests.ops.people.provider import CLIENT, CLIENT_SECRET, new_key, oidc_provider
from tests.support.processes import start_cli

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails its test on any script error, and on anything that the content policy had to block."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


@pytest.fixture
def look_at(page, console):
    def look_at(verdict, by="ann", **route):
        console.case(verdict)
        page.goto(f"{console.url}/#{urlencode(naming(verdict) | route)}")
        page.get_by_label("Token").fill(token(by))
        page.keyboard.press("Enter")
        expect(page.locator("article h2")).to_be_focused()

    return look_at


def test_a_refund_of_980_corrected_to_98_executes_once_for_98(office, console, page, look_at):
    agent, said = unique(), [{"role": "user", "content": "The 98 dollar strap broke."}]
    verdict = office.propose(arguments={"order_id": "A-1", "amount": 980}, conversation=said, agent=agent)
    claimed, following = office.propose(agent=agent), office.propose(agent=agent)
    console.resolve(claimed, "claim", "bob")
    console.case(following)
    look_at(verdict, q=agent)
    expect(page.locator(".why")).to_contain_text("The model objected.")
    expect(page.locator(".row", has=page.get_by_text("amount", exact=True))).to_contain_text("The strap cost 98.")
    expect(page.locator(".turns")).to_contain_text("The 98 dollar strap broke.")
    page.keyboard.type("e98")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("as corrected")

    [executed] = office.about("execute", verdict)
    assert executed["proposal"]["arguments"] == {"order_id": "A-1", "amount": 98}
    assert executed["original_arguments"] == {"order_id": "A-1", "amount": 980}
    assert (executed["reason"], executed["by"]) == ("human", ["ann"])

    expect(page.locator("article h2")).to_contain_text(following["subject"])
    assert console.case(following)["claimed_by"] == "ann"
    page.keyboard.type("rNot asked for.\n")
    expect(page.locator("#rows li")).to_have_count(1)
    assert office.about("feedback", following)[-1]["detail"] == "Not asked for."


def test_an_edit_keeps_every_digit_and_every_field_that_it_did_not_touch(office, page, look_at):
    untouched = {"account": 9007199254740993, "ids": [18446744073709551615], "rate": 1.0, "text": "a\r\nb", "zip": "01"}
    verdict = office.propose(arguments={"amount": 980, "payee": 1, **untouched})
    look_at(verdict)
    expect(page.locator("#arguments")).to_contain_text("9007199254740993")
    page.keyboard.type("e98,10\n")
    expect(page.locator(".decide .problem")).to_contain_text("amount is not valid JSON")
    page.get_by_label("amount", exact=True).fill("98.10")
    page.get_by_label("payee", exact=True).fill("9007199254740995")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("Approved")
    [executed] = office.about("execute", verdict)
    assert repr(executed["proposal"]["arguments"]) == repr({"amount": 98.1, "payee": 9007199254740995, **untouched})


def test_a_case_that_changed_under_the_reviewer_is_not_approved_unseen(office, console, page, look_at):
    verdict = office.propose()
    look_at(verdict)
    assert console.resolve(verdict, "approve", "bob", arguments={"amount": 9800}).status == 202
    page.keyboard.type("a\n")
    expect(page.locator("#arguments del")).to_contain_text("980")
    expect(page.locator("#arguments ins")).to_have_text("9800")
    expect(page.locator("#arguments")).to_contain_text("Refunds above 5000 need a person.")
    expect(page.locator("#toast")).to_be_empty()
    assert office.about("execute", verdict) == []
    console.resolve(console.case(verdict), "reject", "bob")
    expect(page.locator("#notice")).to_contain_text("was rejected, decided by bob")


def test_a_proposals_text_stays_text_on_a_narrow_screen(office, page, look_at):
    markup = '<img src=x onerror="alert(1)"><b>bold</b>'
    arguments = {"amount": 980, "claim": markup, "at": "arguments.nowhere", markup: "pay \u202e089" + "x" * 400}
    said = [{"role": markup, "content": markup}, {"content": [{"text": markup}]}]
    page.set_viewport_size({"width": 360, "height": 700})
    look_at(office.propose(arguments=arguments, subject=f"../{markup}&id=#", agent=markup, conversation=said))
    expect(page.locator(".why .finding")).to_contain_text(markup)
    expect(page.locator(".why .finding")).to_contain_text("Points at nothing in the proposal")
    expect(page.locator("#arguments")).to_contain_text("pay ⟨U+202E⟩089")
    expect(page.locator("main img, main b")).to_have_count(0)
    expect(page.get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)
    assert page.locator("html").evaluate("element => element.scrollWidth") == 360


def test_a_model_failure_is_not_an_objection_and_its_group_goes_back_at_once(office, console, page, look_at):
    agent = unique()
    failed, objected = [office.propose(13, agent=agent) for _ in range(3)], office.propose(agent=agent)
    for verdict in (*failed, objected):
        console.case(verdict)
    look_at(failed[0], q=agent)
    expect(page.locator(".why")).to_contain_text("nobody has judged this")
    expect(page.locator(".why")).not_to_contain_text("objected")
    office.model.approve()
    try:
        page.get_by_role("button", name="Send back for review").click()
        page.get_by_role("dialog").get_by_role("button", name="Send back").click()
        expect(page.locator("#toast")).to_contain_text("Sent 3 back")
        for verdict in failed:
            office.wait_for("execute", lambda got, id=verdict["id"]: got["id"] == id)
    finally:
        office.model.respond(judge)
    assert office.resolutions(objected) == []


def test_the_brake_incidents_and_the_report_work_from_the_page(office, page, look_at):
    agent, flagged = unique(), office.propose(action="note", arguments={"text": "Hm."})
    look_at(office.propose(action="transfer", arguments="malformed"))
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    page.get_by_role("button", name="Pause").click()
    page.get_by_label("Agent").fill(agent)
    page.keyboard.press("Enter")
    expect(page.locator("#banners")).to_contain_text(f"Paused: every action of {agent}. By ann.")
    assert office.propose(98, agent=agent)["reason"] == "paused"
    page.get_by_role("button", name="Resume").click()
    page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    expect(page.locator("#banners")).to_be_empty()

    page.get_by_role("link", name="Flagged").click()
    page.get_by_role("link", name=flagged["subject"]).click()
    expect(page.locator("article")).to_contain_text("Already executed")
    page.keyboard.type("iIt was invented.\n")
    expect(page.get_by_role("link", name=flagged["subject"])).to_have_count(0)
    [mark] = office.resolutions(flagged)
    assert (mark["decision"], mark["by"], mark["note"]) == ("incident", "ann", "It was invented.")
    page.get_by_role("link", name="Report").click()
    expect(page.locator("svg").first).to_be_visible()


def test_only_a_sound_id_token_signs_in_and_it_gives_the_name_and_the_rights(office, access, page):
    cy = {"email": "cy@example.com", "email_verified": True, "groups": ["fraud", "other"]}
    verdict, env = office.propose(6000), {"SECONDPASS_OIDC_CLIENT_SECRET": CLIENT_SECRET}
    flags = ["--access", access, "--oidc-client-id", CLIENT, "--oidc-issuer"]
    with oidc_provider() as provider, office.console(*flags, provider.issuer, env=env) as console:

        def refusal(claims, key=provider.key):
            provider.claims, provider.signs_with = cy | claims, key
            landed = page.request.get(f"{console.url}/auth/login").url
            assert page.request.get(f"{console.url}/api/me").status == 401
            return landed.partition("?problem=")[2]

        for claims in ({"aud": "another"}, {"iss": "https://other.example"}, {"nonce": "old"}, {"exp": 1}):
            assert refusal(claims) == "provider"
        assert refusal({}, new_key()) == "provider"
        assert refusal({"email_verified": False}) == "name"
        assert refusal({"groups": ["other"]}) == "rights"

        provider.claims = cy
        asked = page.request.get(f"{console.url}/auth/login", max_redirects=0).headers["location"]
        page.goto(asked.replace("state=", "state=x"))
        expect(page.get_by_role("alert")).to_contain_text("did not start here")
        page.get_by_role("link", name="Continue with single sign-on").click()
        expect(page.locator("#queues .name")).to_have_text(["All queues", "risk"])
        page.get_by_role("link", name=verdict["subject"]).click()
        expect(page.locator("article h2")).to_be_focused()
        page.keyboard.type("a\n")
        expect(page.locator("#toast")).to_contain_text("Approved")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("link", name="Continue with single sign-on")).to_be_visible()
    assert [executed["by"] for executed in office.about("execute", verdict)] == [["cy@example.com"]]


def test_the_demo_leaves_cases_to_work(broker, page):
    with start_cli("demo", "--console", "--broker", broker) as demo:
        page.goto(demo.wait_for_line(r"The console is at (http://[\d.:]+)")[1])
        for reason in ("critic rejected", "critic timeout", "rule", "limit", "malformed", "unknown action"):
            expect(page.locator("#rows").get_by_text(reason, exact=True).first).to_be_attached()
        page.keyboard.press("n")
        expect(page.locator("article h2")).to_be_focused()
        page.keyboard.type("e98\n")
        expect(page.locator("#toast")).to_contain_text("as corrected")
        assert (demo.stop(), "Traceback" in demo.output) == (130, False)
