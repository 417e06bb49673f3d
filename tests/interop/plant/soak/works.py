"""The plant's programs, and what each of them is owed."""

import collections
import contextlib
import json
import logging
import math
import random
import subprocess
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from amqp_client import Channel
from campaign import machines
from campaign.brokers import RECOVERY, Broker, Brokers, StuckError, within_recovery
from campaign.history import Finding, History
from plant.soak import jobs
from plant.soak.accounts import Account, Arrival, Ledger
from plant.soak.journal import NOTICES, Name, Settings, password
from plant.soak.panels import CAPTURE, GROUP, PANEL
from plant.soak.site import CommandError, Site

# Seconds for which the capture keeps a reading.
RETENTION = 240
MARKS = ["$relay/mark/+", "$relay/network/+"]
# What each may publish to, and subscribe to.
USERS = {
    "device": (["plant/{client}/#"], ["commands/{client}", "commands/all"]),
    "control": (["commands/#"], []),
    PANEL: ([], ["plant/#"]),
    GROUP: ([], [CAPTURE]),
    jobs.USER: ([f"$vhost/{jobs.VHOST}/#"], [f"$vhost/{jobs.VHOST}/#"]),
    "relay": (MARKS, [CAPTURE]),
}


def await_clients(ledger: Ledger, event: str, goal: int) -> None:
    """Thousands of logins can outlast one wait on a busy machine, so only a standstill fails."""

    def count() -> int:
        return len(ledger.update().events[event])

    while (reached := count()) < goal:
        if not within_recovery(lambda: count() > reached):
            raise StuckError(f"only {reached} of {goal} clients have {event}")


def for_reader(reader: str, names: Iterable[Name]) -> list[tuple[str, Name]]:
    return [(reader, name) for name in names]


def as_arrivals(reader: str, log: dict[str, Name]) -> list[Arrival]:
    return [Arrival(0, reader, name, position=position) for position, name in log.items()]


class Plant:
    def __init__(
        self, site: Site, office: Site, history: History, sessions: int, seed: int
    ) -> None:
        self._site, self._office, self._history = site, office, history
        self._settings = self._settings_at(site, sessions, seed)
        self._devices = self._settings.devices()
        self._ledger = Ledger(Path(self._settings.folder), history)
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        # When the backup began and ended, and when its capture had been read back.
        self._backup_times = (0.0, 0.0, 0.0)
        self._restored_capture: dict[str, Name] = {}

    def start(self) -> None:
        site, office, settings = self._site, self._office, self._settings
        site.ops("topics", "create", CAPTURE, "--capture=plant/#", f"--retention={RETENTION}s")
        office.ops("topics", "create", CAPTURE, "--retention=none")
        for user, (publish, subscribe) in USERS.items():
            site.add_user(user, publish, subscribe)
        office.add_user("relay", [CAPTURE, "$relay/missed"], MARKS)
        self._start_relay()
        for number in (1, 2):
            self._launch(f"worker-{number}", settings.command("jobs", "work", str(number)))
        self._launch("caller", settings.command("jobs", "call", "1"))
        for module in ("panels", "fleet"):
            self._launch(module, settings.command(module))
        await_clients(self._ledger, "subscribed", len([*self._devices, PANEL]))
        settings.announce("open")

    @contextlib.contextmanager
    def kill_relay(self, _brokers: Brokers, _victim: Broker, _: random.Random) -> Iterator[str]:
        self._kill("relay")
        yield "kill the relay"
        self._start_relay()

    def back_up(self, spare: Site) -> None:
        """The capture is read back at once, because its retention goes on at the spare."""
        file = str(self._site.folder / "plant.bak")
        deadline = time.monotonic() + RECOVERY
        while True:
            began = self._history.now()
            try:
                logging.warning("%s", self._site.ops("backup", file).strip())
                break
            except CommandError as error:
                # A fault may have taken the majority away.
                logging.warning("%s", str(error).strip())
                if time.monotonic() > deadline:
                    raise
                time.sleep(5)
        ended = self._history.now()
        logging.warning("%s", spare.ops("restore", file).strip())
        self._restored_capture = spare.read(CAPTURE)
        self._backup_times = (began, ended, self._history.now())

    def close(self) -> list[Account]:
        """Gives all that is owed the time to arrive."""
        self._settings.announce("closing")
        ledger = self._ledger
        # Publishers take a moment to notice.
        time.sleep(2)
        within_recovery(lambda: ledger.update().sends.keys() == ledger.acknowledged.keys())
        accounts: list[Account] = []

        def has_all_arrived() -> bool:
            ledger.update()
            accounts[:] = self._accounts()
            return not any(it.count("lost") for it in accounts)

        within_recovery(has_all_arrived)
        self.stop()
        incidents = self._history.incidents
        incidents += ledger.unanswered()
        incidents += [Finding("session lost", it, "") for it in ledger.events["forgotten"]]
        for kind in ("reading", "command", "notice", "job"):
            print(f"{len(names := ledger.names(kind)):9} {kind}s were acknowledged")
            if not names:
                incidents.append(Finding("too little work", kind, "none was acknowledged"))
        print(f"{ledger.sends.total() - len(ledger.sends):9} were sent again")
        print(f"{len(ledger.unanswered()):9} waited too long for that, or for ever")
        print(f"{ledger.events['connected'].total():9} MQTT connections were made")
        print(f"{len(ledger.events['forgotten']):9} sessions were lost")
        return accounts

    def check_restored(self, spare: Site) -> list[Account]:
        """It owes what was acknowledged before the backup, and not delivered until after it."""
        ledger, (began, ended, read) = self._ledger, self._backup_times
        kept = for_reader(GROUP, ledger.names("reading", read - RETENTION, began))
        capture = ledger.account(
            "restored capture", kept, as_arrivals(GROUP, self._restored_capture)
        )
        seen = {it.position: it.name for it in ledger.arrivals_at(GROUP)}
        for position, name in self._restored_capture.items():
            if seen.get(position) != name:
                capture.blame("stray", f"{name} is at {position}, where {seen.get(position)} was")

        # A worker acknowledges a job just before it notes it.
        done = {(it.reader, it.name) for it in ledger.arrivals if it.at < ended + 1}
        login = (jobs.USER, password())
        channel = Channel(spare.first.node, login=login, virtual_host=jobs.VHOST)
        with contextlib.closing(channel):
            names = [Name.of(json.loads(it)[0][0].encode()) for it in channel.drain("celery")]
        owed = set(for_reader(jobs.READER, ledger.names("job", until=began))) - done
        queue = ledger.account("restored jobs", owed, [Arrival(0, jobs.READER, it) for it in names])

        settings = self._settings_at(spare, len(self._devices), 0)
        restored = Ledger(Path(settings.folder), self._history)
        self._launch("restored-fleet", settings.command("fleet"))
        await_clients(restored, "connected", len(self._devices))
        owed = set(self._commands(began)) - done
        within_recovery(lambda: owed <= {(it.reader, it.name) for it in restored.update().arrivals})
        self.stop()
        sessions = ledger.account("restored sessions", owed, restored.arrivals, is_prompt=False)
        for device in restored.events["forgotten"]:
            sessions.blame("lost", f"the session of {device}")
        return [capture, queue, sessions]

    def stop(self) -> None:
        for name in list(self._processes):
            self._kill(name)

    def _accounts(self) -> list[Account]:
        ledger = self._ledger
        readings = ledger.names("reading")
        # Kafka's consumers may read an offset again, but it must hold the same message.
        seen: dict[str, Name] = {}
        reads = []
        for it in ledger.arrivals_at(GROUP):
            reads.append(it._replace(is_marked=it.position in seen))
            seen.setdefault(it.position, it.name)
        group = ledger.account("readings at the Kafka group", for_reader(GROUP, readings), reads)
        for it in reads:
            if seen[it.position] != it.name:
                group.blame("stray", f"{it} is where {seen[it.position]} was")

        log = self._office.read(CAPTURE)
        relayed = as_arrivals("office", log)
        office = ledger.account("readings at the office", for_reader("office", readings), relayed)
        for name in collections.Counter(log.values()) - collections.Counter(seen.values()):
            office.blame("repeated", f"{name} is there more often than in the capture")

        panel = for_reader(PANEL, readings), ledger.arrivals_at(PANEL)
        commands, sleepers = list(self._commands()), self._settings.sleepers()
        awake, asleep = (
            ([it for it in commands if it[0] in devices], ledger.arrivals_at(*devices))
            for devices in (set(self._devices) - sleepers, sleepers)
        )
        tasks = for_reader(jobs.READER, ledger.names("job")), ledger.arrivals_at(jobs.READER)
        return [
            group,
            office,
            ledger.account("readings at the paho panel", *panel),
            ledger.account("commands and notices at devices", *awake),
            ledger.account("those at devices that slept", *asleep, is_prompt=False),
            ledger.account("jobs at Celery's workers", *tasks, is_ordered=False),
        ]

    def _commands(self, until: float = math.inf) -> Iterator[tuple[str, Name]]:
        for name in self._ledger.names("command", until=until):
            yield name.source.partition(":")[2], name
        for name in self._ledger.names(NOTICES, until=until):
            yield from ((device, name) for device in self._devices)

    def _settings_at(self, site: Site, sessions: int, seed: int) -> Settings:
        (folder := site.folder / "journals").mkdir()
        hosts = [node.host for node in site.brokers.nodes()]
        return Settings(str(folder), hosts, str(site.ca), sessions, seed)

    def _start_relay(self) -> None:
        # The first broker is spared, and the relay should see faults.
        sources = ",".join(node.address for node in reversed(self._site.brokers.nodes()))
        command = [str(self._site.first.programs / "trefoil"), "relay", sources]
        command += [self._office.first.node.address, CAPTURE, "--user=relay"]
        command += [f"--from-tls-ca={self._site.ca}", f"--to-tls-ca={self._office.ca}"]
        self._launch("relay", command)

    def _launch(self, name: str, command: list[str]) -> None:
        self._processes[name] = machines.launch(command, self._site.folder / f"{name}.log")

    def _kill(self, name: str) -> None:
        process = self._processes.pop(name)
        # Only the caller ends by itself. A Celery worker that gives up does so with status 0.
        status = process.poll()
        if status or (status == 0 and name != "caller"):
            self._history.incidents.append(Finding("a program failed", name, f"status {status}"))
        process.kill()
        process.wait()
