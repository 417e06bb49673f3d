"""Python's two clients, run from the checkout."""

import sys

from cluster import ROOT
from sdk.library import Library

SDK = ROOT / "sdk/python"


def driver(style):
    program = [sys.executable, "-W", "error", SDK / "tests/driver.py", style]
    return lambda: ["env", f"PYTHONPATH={SDK / 'src'}", *program]


LIBRARIES = [Library(f"python-{style}", driver(style)) for style in ("asyncio", "blocking")]
