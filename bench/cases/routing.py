"""Many subscriptions, members and retained messages, on three brokers."""

import re
from collections.abc import Callable

from . import native
from .flow import READ_BYTES, Source, Tally, pump
from .native import PUB_TOPICS, SUB_TOPICS, UNDECLARED, UNSUB_TOPICS, command, publish
from .run import Failure, Run, case

RETAIN = native.headers({":retain": ""})


def heat(run: Run, device: int) -> str:
    return f"{run.topic}/{device}/heat"


def patterns(run: Run) -> list[bytes]:
    """One for each device, with the wildcard first or last."""
    shapes = (f"{run.topic}/%d/+", f"{run.topic}/%d/#", "+/%d/heat")
    return [command(SUB_TOPICS, shapes[device % 3] % device) for device in range(run.count)]


@case("patterns and topics", 10_000)
def wildcard_subscribe(run: Run) -> None:
    native.connect(run, 0, *(command(PUB_TOPICS, heat(run, it)) for it in range(run.count)))
    reader, requests = native.connect(run, 1), patterns(run)
    with run.timed(run.count):
        native.ask(reader, requests)


@case("durable topics", 100, brokers=1)
def wildcard_beside_durable(run: Run) -> None:
    queues = (native.create_durable(f"{run.topic}/queue/{it}") for it in range(run.count))
    reader = native.connect(run, 0, *queues)
    requests = [command(SUB_TOPICS, f"{run.topic}/{device}/+") for device in range(10_000)]
    with run.timed(len(requests)):
        native.ask(reader, requests)


def to_devices(run: Run, devices: range, each: int) -> list[bytes]:
    frames = [publish(heat(run, device), run.data, UNDECLARED) for device in devices]
    return [b"".join(frames[at : at + each]) for at in range(0, len(frames), each)]


@case("patterns", 10_000, 10_000)
def wildcard_publish(run: Run) -> None:
    writer, reader = native.connect(run), native.connect(run, 1, *patterns(run))
    total, each = run.pick(4 * run.count, 1000), run.pick(2000, 5)
    devices = range(0, run.count, max(1, run.count // total))
    blocks = to_devices(run, devices, each) * (total // len(devices))
    with run.timed(total):
        pump(writer.sendall, blocks, Tally([reader]), each)


@case("patterns", 10_000)
def wildcard_churn(run: Run) -> None:
    """An operation is a subscription that comes and goes, and 100 messages for others."""
    writer, reader = native.connect(run), native.connect(run, 1, *patterns(run))
    visitor, tally = native.connect(run, 1), Tally([reader])
    blocks = to_devices(run, range(1000), 100) * 30
    with run.timed(len(blocks)):
        for number, block in enumerate(blocks):
            pattern = f"+/{number}/speed"
            native.ask(visitor, [command(SUB_TOPICS, pattern), command(UNSUB_TOPICS, pattern)])
            pump(writer.sendall, [block], tally, 100)


@case("members", 30, 30)
def live_group(run: Run) -> None:
    writer, options = native.publisher(run), native.in_group("workers")
    tally = Tally([native.subscriber(run, number % 3, options) for number in range(run.count)])
    # A block has as much for each member, however many there are.
    each = run.pick(20 * run.count, 5)
    blocks = [publish(run.topic, run.data) * each] * (run.pick(600_000, 1000) // each)
    with run.timed(len(blocks) * each):
        pump(writer.sendall, blocks, tally, each)


def followed(run: Run, writer: native.Stream, follow: Callable[[int], Source]) -> None:
    """An operation is a delivery. Messages come a few at a time, as they do to a tail."""
    tally = Tally([follow(number % 3) for number in range(run.count)])
    each = run.pick(10, 1)
    blocks = [publish(run.topic, run.data) * each] * (run.pick(30_000, 3000) // run.count)
    with run.timed(len(blocks) * each * run.count):
        pump(writer.sendall, blocks, tally, each * run.count, ahead=2)


def subscribed(run: Run, writer: native.Stream) -> None:
    followed(run, writer, lambda broker: native.subscriber(run, broker, b""))


@case("subscribers", 100, 30)
def live_tail(run: Run) -> None:
    subscribed(run, native.publisher(run))


@case("subscribers", 100, 30)
def memory_tail(run: Run) -> None:
    subscribed(
        run, native.connect(run, 0, command(PUB_TOPICS, run.topic, native.in_memory(64 << 20)))
    )


@case("subscribers", 1000, brokers=1)
def memory_replay(run: Run) -> None:
    """An operation is a new subscriber, which gets the history from a log that is nearly full."""
    history, limits = 100, native.in_memory(16_000, retention_ms=3_600_000)
    messages = (publish(run.topic, run.data, request=native.answered()) for _ in range(history))
    native.connect(run, 0, command(PUB_TOPICS, run.topic, limits), *messages)
    readers = [native.connect(run) for _ in range(run.count)]
    request = command(SUB_TOPICS, run.topic, native.FROM_OLDEST)
    tally = Tally(readers)
    with run.timed(run.count):
        for reader in readers:
            reader.sendall(request)
            tally.expect(history)


@case("subscribers", 100, 30)
def durable_tail(run: Run) -> None:
    run.trefoil("topics", "create", run.topic)
    subscribed(run, native.publisher(run))


@case("requesters", 30, 10)
def request_reply(run: Run) -> None:
    """Each requester has one request in flight, to a server at another broker."""
    server, requests, replies = native.subscriber(run), {}, {}
    for number in range(run.count):
        inbox, correlation = f"$reply/{run.topic}-{number}.", {"correlation-id": "1"}
        requester = native.connect(run, 0, command(SUB_TOPICS, inbox, native.WAIT))
        options = native.headers({"reply-to": inbox} | correlation) + UNDECLARED
        options += native.REQUIRE_SUBSCRIBER
        requests[requester] = publish(run.topic, run.data, options, native.answered())
        replies[inbox.encode()] = publish(inbox, run.data, native.headers(correlation) + UNDECLARED)
    tally, rounds = Tally(requests), run.pick(15_000, 1000) // run.count
    reply_to = re.compile(rb"\$reply/[^.]*\.")
    with run.timed(rounds * run.count):
        for _ in range(rounds):
            for requester, request in requests.items():
                requester.sendall(request)
            left, unread = run.count, b""
            while left:
                if not (chunk := server.recv(READ_BYTES)):
                    raise Failure("the broker closed the server's connection")
                unread += chunk
                found = list(reply_to.finditer(unread))
                server.sendall(b"".join(replies[it[0]] for it in found))
                left, unread = left - len(found), unread[found[-1].end() if found else 0 :]
            tally.expect(run.count)


def retentions(run: Run) -> list[bytes]:
    """Ten sites, each with a tenth of the devices."""
    topics = (f"{run.topic}/{number % 10}/{number // 10}" for number in range(run.count))
    return [publish(topic, run.data, RETAIN, native.answered()) for topic in topics]


@case("retained", 10_000, 100)
def retained_set(run: Run) -> None:
    # The first one founds storage.
    writer = native.connect(run, 0, publish("first", b"x", RETAIN, native.answered()))
    requests = retentions(run)
    with run.timed(run.count):
        native.ask(writer, requests)


def look_up(run: Run, filters: list[str], matches: int) -> None:
    """An operation is a message found. Ten subscriptions are under way at a time."""
    native.connect(run, 0, *retentions(run))
    reader = native.connect(run, 1)
    frames = [command(SUB_TOPICS, f"{run.topic}/{it}", native.RETAINED) for it in filters]
    with run.timed(len(frames) * matches):
        pump(reader.sendall, frames, Tally([reader]), matches, ahead=10)


@case("retained", 10_000, 100)
def retained_one(run: Run) -> None:
    numbers = range(min(run.count, 2000))
    look_up(run, [f"{number % 10}/{number // 10}" for number in numbers], 1)


@case("retained", 10_000, 100)
def retained_pattern(run: Run) -> None:
    look_up(run, [f"+/{device}" for device in range(min(run.count // 10, 200))], 10)


@case("retained", 10_000, 100)
def retained_all(run: Run) -> None:
    look_up(run, ["#"], run.count)
