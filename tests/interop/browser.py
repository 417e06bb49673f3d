"""Starts the installed Chromium, or the Firefox that FIREFOX names, for Playwright to drive."""

import contextlib
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from cluster import PATIENCE

FIREFOX = os.environ.get("FIREFOX")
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


def chromium_only(reason):
    return pytest.mark.skipif(bool(FIREFOX), reason=reason)


def options():
    """What launches it. CHROMIUM may name that program, and else the usual names are tried."""
    given = FIREFOX or os.environ.get("CHROMIUM")
    names = [given] if given else NAMES
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, f"none of {', '.join(names)} is on PATH; install it, or set CHROMIUM"
    # This channel drives an unpatched Firefox, by WebDriver BiDi.
    return {"executable_path": found} | ({"channel": "moz-firefox"} if FIREFOX else {"args": QUIET})


@contextlib.contextmanager
def launched():
    """A Playwright `Browser`. While it is open, this thread cannot call `asyncio.run`."""
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        kind = playwright.firefox if FIREFOX else playwright.chromium
        with contextlib.closing(kind.launch(**options())) as browser:
            yield browser


def trusting(browser, authority, home):
    """A context of another Chromium, whose user has imported a certificate authority."""
    profile, database = home / "profile", home / ".pki/nssdb"
    database.mkdir(parents=True)
    certutil = ["certutil", "-d", f"sql:{database}"]
    subprocess.run([*certutil, "-N", "--empty-password"], check=True)
    subprocess.run([*certutil, "-A", "-n", "trefoil", "-t", "C,,", "-i", authority], check=True)
    environment = os.environ | {"HOME": str(home)}
    return browser.browser_type.launch_persistent_context(profile, env=environment, **options())
