"""Headless Chromium, offline. A console error, or a request for anything else, fails a test."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from nas_attn.report.page import write_report

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*FLAGS, "--no-first-run", "--disable-gpu"])


@contextmanager
def showing(browser, path):
    context, trouble = browser.new_context(offline=True, reduced_motion="reduce"), []

    def show(studies, width=1280):
        write_report(studies, str(path))
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("request", lambda request: request.url != path.as_uri() and trouble.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("article[data-ready]")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield show
    context.close()
    assert trouble == []


@pytest.fixture
def show(browser, tmp_path):
    with showing(browser, tmp_path / "page.html") as show:
        yield show


@pytest.fixture(scope="module")
def show_for_all(browser, tmp_path_factory):
    """For a page that a file's tests share, since loading one takes seconds."""
    with showing(browser, tmp_path_factory.mktemp("page") / "page.html") as show:
        yield show
