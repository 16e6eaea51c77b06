import os
import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """The chromium on PATH, driven by Playwright. CI must have one."""
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()


@pytest.fixture
def open_page(browser):
    """Open a local file. Any script error, or request for anything else, fails the test."""
    problems, pages = [], []

    def open_file(path, width=1200):
        address = path.resolve().as_uri()

        def note_request(request):
            if request.url != address and not request.url.startswith(("data:", "blob:")):
                problems.append(f"requested {request.url}")

        def note_message(message):
            if message.type == "error":  # A request that the page's policy blocks shows here.
                problems.append(message.text)

        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
        pages.append(page)
        page.on("request", note_request)
        page.on("console", note_message)
        page.on("pageerror", lambda error: problems.append(error.message))
        page.goto(address)
        return page

    yield open_file
    for page in pages:
        page.close()
    assert not problems
