"""Starts the Chromium that is installed, headless, for Playwright to drive."""

import contextlib
import os
import shutil

from playwright.sync_api import expect, sync_playwright

from cluster import PATIENCE

NAMES = ("chromium", "chromium-browser", "google-chrome")
# Without these, Chromium calls its maker's servers at every start.
QUIET = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)


def executable():
    """The program that CHROMIUM names, or else the first of the usual names on PATH."""
    names = [os.environ["CHROMIUM"]] if "CHROMIUM" in os.environ else NAMES
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, f"none of {', '.join(names)} is on PATH; install it, or set CHROMIUM"
    return found


@contextlib.contextmanager
def chromium():
    """A Playwright `Browser`. While it is open, this thread cannot call `asyncio.run`."""
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable(), args=QUIET)
        with contextlib.closing(browser):
            yield browser
