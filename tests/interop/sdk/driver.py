"""Talks to a library's driver, as README.md describes."""

import collections
import json
import os
import queue
import subprocess
import threading

from cluster import PATIENCE, ROOT, eventually, unique

INTEROP = ROOT / "tests/interop"


class Refused(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")
        self.code = code
        self.text = text


def message(data, key=b"", headers=()):
    """A message as drivers write it."""
    pairs = [[name, value.hex()] for name, value in headers]
    return {"data": data.hex(), "key": key.hex(), "headers": pairs}


def numbered(start, stop):
    return [str(number).encode() for number in range(start, stop)]


def data_of(messages):
    return [bytes.fromhex(each["data"]) for each in messages]


class Driver:
    """The process. One that is left with a request unanswered serves no further scenario."""

    def __init__(self, command):
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            cwd=INTEROP,
            env={**os.environ, "PYTHONPATH": str(INTEROP)},
        )
        self.busy = False
        self.answers = queue.SimpleQueue()
        self.events = collections.defaultdict(list)
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        with self.process.stdout as lines:
            for line in map(json.loads, lines):
                if "event" in line:
                    self.events[line["client"]].append(line)
                else:
                    self.answers.put(line)
        self.answers.put(None)

    def send(self, request):
        self.busy = True
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def answer(self):
        answer = self.answers.get(timeout=2 * PATIENCE)
        assert answer is not None, "the driver has exited"
        self.busy = False
        if "error" in answer:
            raise Refused(answer["error"].get("code"), answer["error"].get("text"))
        return answer["ok"]

    def close(self):
        try:
            self.process.stdin.close()
            self.process.wait(1 if self.busy else PATIENCE)
        except (BrokenPipeError, subprocess.TimeoutExpired):
            self.process.kill()
            self.process.wait()


class Client:
    """One of a driver's clients."""

    def __init__(self, driver, addresses, **options):
        self.driver = driver
        self.name = unique()
        self.events = driver.events[self.name]
        self.call("connect", addresses=addresses, name=self.name, **options)
        self.open = True

    def send(self, op, **arguments):
        self.driver.send({"op": op, "client": self.name, **arguments})

    def call(self, op, **arguments):
        self.send(op, **arguments)
        return self.driver.answer()

    def close(self):
        if self.open and not self.driver.busy:
            self.open = False
            self.call("close")

    def publish(self, topic, *data):
        self.call("publish", topic=topic, messages=[message(each) for each in data])

    def produce(self, topic, data):
        return self.call("produce", topic=topic, messages=[message(d) for d in data])["positions"]

    def join(self, topic, group="group"):
        consumer = unique()
        self.call("join", topic=topic, group=group, consumer=consumer)
        return consumer

    def poll(self, consumer, most=1000):
        return self.call("take", consumer=consumer, max=most, wait_ms=100)["records"]

    def take(self, consumer, count):
        records = []

        def enough():
            records.extend(self.poll(consumer, count - len(records)))
            return len(records) >= count

        eventually(enough, f"{count} records")
        return records

    def seen(self, event, **fields):
        wanted = {"event": event, **fields}.items()
        return [each for each in self.events if wanted <= each.items()]

    def expect(self, event, count=1, **fields):
        """Waits for so many such events since connecting, and returns all that there are."""
        eventually(lambda: len(self.seen(event, **fields)) >= count, f"{count} {event} {fields}")
        return self.seen(event, **fields)

    def received(self, count):
        return data_of(self.expect("message", count))
