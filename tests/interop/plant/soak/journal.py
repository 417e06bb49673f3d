"""What the plant's processes share: their settings, and the journals in which they note events.

A message is named by its source, such as `reading:d17`, and a number that the source counts up.
"""

import dataclasses
import json
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

from campaign.brokers import PORT
from cluster import Node

BODY_BYTES = 100
NOTICES = "notice:all"


class Name(NamedTuple):
    source: str
    number: int

    def body(self) -> bytes:
        return f"{self.source} {self.number} ".encode().ljust(BODY_BYTES, b".")

    @staticmethod
    def of(body: bytes | bytearray) -> "Name":
        """A damaged body gets a name that nobody has sent."""
        words = body.decode(errors="replace").split()
        if len(words) == 3 and words[1].isdecimal():
            name = Name(words[0], int(words[1]))
            if name.body() == body:
                return name
        return Name(f"damaged:{body.hex()}", 0)


def password() -> str:
    """Every user's."""
    return os.environ["TREFOIL_PASSWORD"]


@dataclasses.dataclass(frozen=True)
class Settings:
    # For the journals, and the files `open` and `closing`, which start and end the publishing.
    folder: str
    hosts: list[str]
    ca: str
    sessions: int
    seed: int

    def nodes(self) -> list[Node]:
        return [Node(PORT, PORT, ca=Path(self.ca), host=host) for host in self.hosts]

    def devices(self) -> list[str]:
        return [f"d{number}" for number in range(self.sessions)]

    def sleepers(self) -> set[str]:
        """The devices that subscribe, and are then away until the closing."""
        return set(self.devices()[51::100])

    def announce(self, phase: str) -> None:
        Path(self.folder, phase).touch()

    def is_open(self) -> bool:
        return Path(self.folder, "open").exists()

    def is_closing(self) -> bool:
        return Path(self.folder, "closing").exists()

    def command(self, module: str, *words: str) -> list[str]:
        settings = json.dumps(dataclasses.asdict(self))
        return [sys.executable, "-u", "-m", f"plant.soak.{module}", settings, *words]

    @staticmethod
    def given() -> "Settings":
        return Settings(**json.loads(sys.argv[1]))


class Journal:
    """One write for each line, so that threads and forked processes can share it."""

    def __init__(self, settings: Settings, name: str) -> None:
        path = Path(settings.folder, f"{name}.journal")
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

    def note(self, *words: object) -> None:
        os.write(self._file, f"{time.monotonic():.3f} {' '.join(map(str, words))}\n".encode())

    def sent(self, name: Name) -> None:
        self.note("sent", *name)

    def acknowledged(self, name: Name) -> None:
        self.note("acknowledged", *name)

    def got(self, reader: str, name: Name, is_marked: bool = False, position: str = "-") -> None:
        """The protocol may have marked it as sent before."""
        self.note("got", *name, reader, int(is_marked), position)

    def connected(self, client: str, host: str, had_session: bool, has_session: bool) -> None:
        self.note("connected", client, host)
        if had_session and not has_session:
            self.note("forgotten", client, host)
