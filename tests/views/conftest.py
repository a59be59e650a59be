import os
import shutil

import pytest

QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def _lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    chromium = next(found, None) or _lacking("no chromium on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. The test fails if that logs anything, throws, or asks for another file."""
    context, problems = browser.new_context(viewport={"width": 1200, "height": 900}), []
    context.set_default_timeout(60_000)

    def show(html, ready="html.ready"):
        path = tmp_path / f"page{len(context.pages)}.html"
        path.write_text(html, encoding="utf-8")
        page = context.new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("request", lambda asked: asked.url == path.as_uri() or problems.append(asked.url))
        page.goto(path.as_uri())
        page.wait_for_selector(ready)
        return page

    yield show
    context.close()
    assert not problems
