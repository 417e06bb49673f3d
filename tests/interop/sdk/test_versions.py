"""Every library has the version of the workspace."""

import re

import pytest

from cluster import ROOT

# Racket forbids a last part of 0.
RACKET = "sdk/racket/info.rkt"
PLACES = {
    "sdk/java/src/trefoil/Dialer.java": r'VERSION = "(.+)"',
    "sdk/javascript/README.md": r"trefoil-(.+)\.tgz",
    "sdk/javascript/package-lock.json": r'"version": "(.+)"',
    "sdk/javascript/package.json": r'"version": "(.+)"',
    "sdk/javascript/src/connection.ts": r'VERSION = "(.+)"',
    "sdk/python/src/trefoil/_version.py": r'__version__ = "(.+)"',
    RACKET: r'\(define version "(.+)"\)',
}


def found(path, pattern):
    return re.search(pattern, (ROOT / path).read_text(), re.MULTILINE)[1]


@pytest.mark.parametrize("path", PLACES)
def test_the_version_is_the_workspaces(path):
    version = found("Cargo.toml", r'^version = "(.+)"')
    assert found(path, PLACES[path]) == (version.removesuffix(".0") if path == RACKET else version)
