"""The Racket library, which speaks Hop."""

import subprocess

from cluster import ROOT
from sdk.library import Library

FOLDER = ROOT / "sdk/racket"


def command(module="tests/driver.rkt"):
    subprocess.run(["raco", "make", FOLDER / module], check=True)
    return ["racket", FOLDER / module]


CANNOT = {
    "metadata": "Hop delivers a message's body alone",
    "owned": "Hop has no form that owns, deletes or lists topics",
    "notices": "Hop tells of no topic's end, and reports losses only as text",
    "directory": "a directory does not know the brokers' Hop ports",
    "discovery": "Hop's greeting names no other broker",
    "durable": "Hop has no offsets, acknowledgements or commits",
    "client-certificate": "it has no option for one",
}

LIBRARIES = [Library("racket", command, hop=True, cannot=CANNOT)]
