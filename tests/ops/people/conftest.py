import os
import shutil

import pytest

from tests.ops.people.office import access_file, open_office


@pytest.fixture(scope="package")
def office(broker):
    with open_office(broker) as office:
        yield office


@pytest.fixture(scope="package")
def access(tmp_path_factory):
    return access_file(tmp_path_factory.mktemp("console") / "access.yaml")


@pytest.fixture(scope="package")
def console(office, access):
    with office.console("--access", access) as console:
        yield console


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails its test on any script error, and on anything that the content policy had to block."""
    faults = []
    with browser.new_context(viewport={"width": 1440, "height": 900}, ignore_https_errors=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


@pytest.fixture
def person(page, console):
    from tests.ops.people.person import Person

    return Person(page, console)
