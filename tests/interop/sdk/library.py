"""What the scenarios know about a client library."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field

from sdk import libraries

FEATURES = {
    "metadata": "a message has a topic, a key, headers, a publisher and a time",
    "owned": "owned topics are created and deleted, and topics are listed",
    "notices": "news of topics and subscriptions",
    "codes": "a refused request gives the broker's error code",
    "key-filter": "a subscription selects by key",
    "groups": "subscribers share a live topic",
    "directory": "a directory names the broker",
    "discovery": "a broker names the others",
    "durable": "durable topics, acknowledged producing, committing groups and keys",
    "authority": "the program chooses the certificate authorities that it trusts",
    "client-certificate": "the program presents a certificate of its own",
}


@dataclass
class Library:
    name: str
    command: Callable[[], list]
    hop: bool = False
    cannot: dict[str, str] = field(default_factory=dict)

    def __post_init__(self):
        assert self.cannot.keys() <= FEATURES.keys(), f"{self.name} names an unknown feature"

    def port(self, node):
        return node.hop_port if self.hop else node.port

    def address(self, node):
        return node.hop_address if self.hop else node.address


def all_libraries():
    found = pkgutil.iter_modules(libraries.__path__, f"{libraries.__name__}.")
    return [each for module in found for each in importlib.import_module(module.name).LIBRARIES]
