"""The publisher console writing notes, and the subscriber console reading those and the sensors."""

import itertools
import json
import subprocess
import time

from cluster import programs, running
from plant import sensors
from secured_cluster import client_options, environment

NOTES = "plant/notes/shift"
PATTERNS = [sensors.PATTERN, "plant/notes/#"]
INTERVAL = 0.2


class Consoles:
    def __init__(self, shift, stack):
        self.shift, self.stack = shift, stack
        self.login = shift.secured.add_user("operator", publish=[NOTES], subscribe=PATTERNS)
        self.accepted_notes = []
        # By topic: the last number that was read, and how many notices had come by then.
        self.last = {}
        self.notices = dict.fromkeys(PATTERNS, 0)
        self.delivered = self.reported = 0
        self.unreported = []

    def start(self):
        subscriber = self._open("subscriber", self.shift.secured.nodes[1])
        for pattern in PATTERNS:
            assert self._ask(subscriber, f"sub {pattern}")["type"] == "success"
        self.shift.start(self._read, subscriber)
        self.thread = self.shift.start(
            self._write, self._open("publisher", self.shift.secured.nodes[2])
        )

    def has_read(self, topic, number):
        return self.last.get(topic, (-1, 0))[0] >= number

    def _open(self, program, node):
        words = [programs() / program, "operator", node.address, "--json"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        options = client_options(node, self.login)
        return self.stack.enter_context(
            running(*words, *options, **pipes, **environment(self.login))
        )

    def _ask(self, console, command):
        print(command, file=console.stdin)
        return next(line for line in map(json.loads, console.stdout) if line["type"] != "notice")

    def _write(self, publisher):
        assert self._ask(publisher, f"create {NOTES} Notes")["type"] == "success"
        for number in itertools.count():
            is_last = self.shift.closing.is_set()
            if self._ask(publisher, f"publish {NOTES} {number}")["type"] == "success":
                self.accepted_notes.append(number)
            if is_last:
                return
            time.sleep(INTERVAL)

    def _read(self, subscriber):
        for line in map(json.loads, subscriber.stdout):
            pattern = next(it for it in PATTERNS if line["id"].startswith(it.rstrip("#")))
            if line["type"] == "notice":
                self.notices[pattern] += 1
            else:
                self._account(line["id"], int(line["data"]), self.notices[pattern])

    def _account(self, topic, number, notices):
        """A gap in a topic's numbers needs a notice since that topic's previous message."""
        previous, notices_before = self.last.get(topic, (-1, 0))
        assert number >= previous, f"{topic} is out of order"
        gap = range(previous + 1, number)
        if notices > notices_before:
            self.reported += len(gap)
        else:
            self.unreported += [(topic, lost) for lost in gap]
        self.delivered += number > previous
        self.last[topic] = (number, notices)
