import pytest
from playwright.sync_api import expect

from tests.dashboard.project import FILES
from tests.support.chromium import chromium
from tests.support.dev import Dev

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with Dev(tmp_path_factory.mktemp("shop"), FILES, module="stranger") as dev:
        yield dev


@pytest.fixture
def page(browser):
    """Its test fails if a script breaks, HTML from an event takes effect, or it loads outside."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
        yield page
        assert page.locator("main img, main b").count() == 0
    assert faults == []
