"""Someone at the console, who types and clicks as fast as people do."""

from urllib.parse import urlencode

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.ops.people.office import naming, token

KEYSTROKE = 60
"""Milliseconds: a fast typist."""


class Person:
    def __init__(self, page, console):
        self.page, self.console = page, console
        self.confirm = page.locator("form button.solid")

    def sign_in(self, name="ann"):
        self.page.get_by_label("Token").fill(token(name))
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_label("Token")).to_have_count(0)

    def look_at(self, verdict, by="ann", **route):
        """Follows a link to the case, as from a webhook, and signs in."""
        self.console.case(verdict)
        self.page.goto(f"{self.console.url}/#{urlencode(naming(verdict) | route)}")
        self.sign_in(by)
        expect(self.page.locator("article h2")).to_be_focused()

    def type(self, text):
        self.page.keyboard.type(text, delay=KEYSTROKE)

    def double_click(self, target, gap=120):
        """Twice on the same spot, whatever has come to stand there."""
        box, mouse = target.bounding_box(), self.page.mouse
        mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        for count in (1, 2):
            mouse.down(click_count=count)
            self.page.wait_for_timeout(gap / 2)
            mouse.up(click_count=count)
            self.page.wait_for_timeout(gap / 2)

    def wait_until_confirmable(self):
        expect(self.confirm).to_be_enabled()
        expect(self.confirm).not_to_have_attribute("data-settling", "")

    def press_chord(self):
        self.wait_until_confirmable()
        self.page.keyboard.press("Control+Enter")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def sees(self, selector, text):
        expect(self.page.locator(selector).first).to_contain_text(text)

    def finds_no_barrier(self):
        """All of axe-core's default rules."""
        violations = (
            Axe().run(self.page, options={"resultTypes": ["violations"], "preload": False}).response["violations"]
        )
        assert [(found["id"], [node["html"][:200] for node in found["nodes"][:3]]) for found in violations] == []
