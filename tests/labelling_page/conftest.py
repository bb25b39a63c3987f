import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.browser import FLAGS
from tests.toy import write_domain


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    """No test may end with a console error, a dialog or a request for another file."""
    monkeypatch.chdir(tmp_path)
    write_domain(Path("b"), 1, names=["hint1", "hint2"])
    context, problems = browser.new_context(), []
    page = context.new_page()
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: problems.append(dialog.dismiss()))
    page.on("request", lambda r: r.url.endswith("labels.html") or problems.append(r.url))
    yield page
    context.close()
    assert problems == []
