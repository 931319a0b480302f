import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from kledger_domain.kernelbench.builtin import sample_bundles
from tests.e2e.site.sites import fill, served_site

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def showcase(new_sqlite, tmp_path_factory):
    """A full site, which no test changes."""
    with served_site(new_sqlite()) as site:
        fill(site, tmp_path_factory.mktemp("showcase"))
        yield site


@pytest.fixture
def site(new_sqlite):
    """The sample runs, for a test to change."""
    with served_site(new_sqlite()) as site:
        site.client.ingest(sample_bundles())
        yield site


@pytest.fixture(scope="module")
def shared(new_sqlite):
    """A site that a module's tests share. Each changes only runs of its own."""
    with served_site(new_sqlite()) as site:
        yield site


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        names = (
            "chromium-headless-shell",
            "chromium",
            "chromium-browser",
            "google-chrome",
            playwright.chromium.executable_path,
        )
        program = next(filter(None, map(shutil.which, names)), None)
        if program is None:
            reason = "Chromium is not installed: run `playwright install chromium`"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        with playwright.chromium.launch(executable_path=program) as launched:
            yield launched


@pytest.fixture(scope="module")
def context(browser):
    with browser.new_context() as context:
        yield context


@pytest.fixture
def page(context):
    """It must end with no script error and no breach of the content security policy."""

    def is_fault(said):
        return said.type == "error" and not re.search(r"status of 4\d\d", said.text)

    faults = []
    context.clear_cookies()
    with context.new_page() as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda said: is_fault(said) and faults.append(said.text))
        yield page
    assert faults == []
