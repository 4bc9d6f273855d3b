import shutil
import threading
from pathlib import Path

import pytest

from densecount.review.server import ReviewServer
from densecount.review.session import ReviewSession
from densecount.workspace.settings import Workspace
from tests.review.client import Client

CHROMIUM_NAMES = "chromium", "chromium-browser", "google-chrome"
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def start_server(tmp_path, monkeypatch):
    """Serves the workspace in the working directory, and returns a client."""
    monkeypatch.chdir(tmp_path)
    threads_by_server = {}

    def start(*paths, model=None):
        server = ReviewServer(ReviewSession(Workspace(Path()), list(map(Path, paths)), model and Path(model)))
        threads_by_server[server] = threading.Thread(target=server.serve_requests)
        threads_by_server[server].start()
        return Client(server.url, server)

    yield start
    for server in threads_by_server:
        server.stop_serving()
    for thread in threads_by_server.values():
        thread.join()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None)
    if not executable:
        pytest.skip("there is no chromium on PATH")  # .ci/run installs it
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_page(browser):
    """Opens a client's page. The test fails on a script error, or on a request outside the server's URL."""
    from tests.review.page_driver import PageDriver

    pages, problems = [], []

    def open_url(client, **options):
        page = browser.new_page(**{"viewport": {"width": 1200, "height": 640}} | options)
        page.on("pageerror", problems.append)
        page.on("request", lambda sent: sent.url.startswith((client.server.url, "blob:")) or problems.append(sent.url))
        page.goto(client.server.url)
        pages.append(page)
        return PageDriver(page)

    yield open_url
    for page in pages:
        page.close()
    assert problems == []
