"""Signing in and out in real Chromium: through a provider, behind a TLS proxy, and on two consoles."""

from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.ops.people.office import naming
from tests.ops.people.person import Person
from tests.ops.people.provider import CLIENT, CLIENT_SECRET, new_key, oidc_provider
from tests.ops.people.tls_proxy import tls_proxy
from tests.support.processes import free_port, wait_for


def test_only_a_sound_id_token_signs_in_and_it_gives_the_name_and_the_rights(office, access, page):
    cy = {"email": "cy@example.com", "email_verified": True, "groups": ["fraud", "other"]}
    verdict, env = office.propose(6000), {"SECONDPASS_OIDC_CLIENT_SECRET": CLIENT_SECRET}
    flags = ["--access", access, "--oidc-client-id", CLIENT, "--oidc-issuer"]
    with oidc_provider() as provider, office.console(*flags, provider.issuer, env=env) as console:
        person = Person(page, console)

        def refusal(claims, key=provider.key):
            provider.claims, provider.signs_with = cy | claims, key
            landed = page.request.get(f"{console.url}/auth/login").url
            assert page.request.get(f"{console.url}/api/me").status == 401
            return landed.partition("?problem=")[2]

        for claims in ({"aud": "another"}, {"iss": "https://other.example"}, {"nonce": "old"}, {"exp": 1}):
            assert refusal(claims) == "provider"
        assert refusal({}, new_key()) == "provider"
        assert refusal({"email_verified": False}) == "name"
        assert refusal({"email_verified": False, "xms_edov": True}) == "name"
        assert refusal({"groups": ["other"]}) == "rights"

        # Microsoft Entra sends no email_verified, and past 200 groups only a pointer to them.
        del cy["email_verified"]
        assert [refusal({}), refusal({"xms_edov": False})] == ["name", "name"]
        cy["xms_edov"] = True
        assert refusal({"groups": None, "_claim_names": {"groups": "src1"}}) == "groups"

        provider.claims = cy
        asked = page.request.get(f"{console.url}/auth/login", max_redirects=0).headers["location"]
        page.goto(asked.replace("state=", "state=x"))
        expect(page.get_by_role("alert")).to_contain_text("did not start here")
        page.goto(f"{console.url}/#{urlencode(naming(verdict))}")
        page.get_by_role("link", name="Continue with single sign-on").click()
        expect(page.locator("#queues .name")).to_have_text(["All queues", "risk"])
        expect(page.locator("article h2")).to_be_focused()
        person.type("aOK")
        person.press_chord()
        expect(page.locator("#toast")).to_contain_text("Approved")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("link", name="Continue with single sign-on")).to_be_visible()
    assert [executed["by"] for executed in office.about("execute", verdict)] == [["cy@example.com"]]


def test_behind_a_tls_proxy_a_session_is_secure_and_sign_out_ends_it_on_every_console(office, console, access, page):
    verdict, held, port = office.propose(), office.propose(), free_port()
    with tls_proxy(port) as url, office.console("--access", access, "--url", url, "--port", port) as behind:
        person = Person(page, behind)
        console.case(verdict)
        page.goto(f"{url}/#{urlencode(naming(held))}")
        person.sign_in()
        person.button("Claim").click()
        expect(person.button("Release")).to_be_visible()
        [cookie] = page.context.cookies()
        assert (cookie["name"], cookie["secure"], cookie["httpOnly"]) == ("__Host-secondpass", True, True)

        # The signature covers the cookie's value, so a copy of it serves on the other console too.
        saved = {"Cookie": f"secondpass={cookie['value']}"}
        saved["X-CSRF-Token"] = console.get("/api/me", None, saved).json["csrf"]
        page.route("**/auth/logout", lambda route: route.abort(), times=1)
        person.button("Sign out").click()
        person.sees("dialog", "You are not signed out")
        person.button("Try again").click()
        expect(page.get_by_label("Token")).to_be_visible()
    wait_for(lambda: console.get("/api/me", None, saved).status == 401)
    assert console.resolve(verdict, "approve", None, saved).status == 401
    wait_for(lambda: console.case(held)["claimed_by"] is None)


def test_the_report_asks_for_a_sign_in_follows_the_theme_and_leads_back(office, console, page, person):
    office.propose()
    page.goto(f"{console.url}/report")
    expect(page.get_by_label("Token")).to_be_visible()
    person.finds_no_barrier()
    person.sign_in()
    person.sees(".frame", "Figures from")
    expect(page.locator("main svg").first).to_be_visible()
    page.get_by_role("link", name="Back to the queues").click()
    person.button("Theme").click()
    page.get_by_role("link", name="Report").click()
    page.get_by_role("link", name="Last 24 hours").click()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    person.finds_no_barrier()
