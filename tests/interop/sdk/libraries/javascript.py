"""The JavaScript library, installed from its package: in Node over TCP, and in Chromium."""

import sys

from sdk.library import Library
from sdk.npm_package import project


def node():
    return ["node", project() / "node-driver.js"]


def chromium():
    return [sys.executable, "-m", "sdk.chromium_driver", project()]


PAGE_CANNOT = {
    "directory": "a directory has no WebSocket",
    "authority": "the browser checks certificates, not the page",
    "client-certificate": "the browser presents certificates, not the page",
}

LIBRARIES = [
    Library("javascript-node", node),
    Library("javascript-chromium", chromium, cannot=PAGE_CANNOT),
]
