"""REST, server-sent events and WebSocket."""

import http.client
import json
import socket

import rig

from . import native, stored
from .flow import Tally, flood, read_exactly, read_through
from .routing import followed
from .run import MARK, PATIENCE_SECONDS, Failure, Run, case

SUCCESS = b"HTTP/1.1 200 "
MASK = b"mask"


def request(method: str, path: str, body: object = None, headers: str = "") -> bytes:
    text = "" if body is None else json.dumps(body)
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(text)}"
    return f"{head}\r\n\r\n{text}".encode()


def opened(run: Run, broker: int, asked: bytes, status: bytes = SUCCESS) -> socket.socket:
    connection = run.dial(run.servers.ports[broker])
    connection.sendall(asked)
    if not (head := read_through(connection, b"\r\n\r\n")).startswith(status):
        raise Failure(f"the broker refused: {head!r}")
    return connection


def masked(data: bytes) -> bytes:
    key = int.from_bytes((MASK * (len(data) // 4 + 1))[: len(data)], "big")
    body = (int.from_bytes(data, "big") ^ key).to_bytes(len(data), "big")
    if len(data) < 126:
        return bytes([0x82, 0x80 | len(data)]) + MASK + body
    return b"\x82\xfe" + len(data).to_bytes(2, "big") + MASK + body


class WebSocket:
    """`recv` gives what the frames carry. `sendall` makes one frame, of under 64 KiB."""

    def __init__(self, run: Run, kind: int) -> None:
        upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        upgrade += "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
        self.socket = opened(run, 0, request("GET", "/ws", headers=upgrade), b"HTTP/1.1 101 ")
        self._left = 0
        native.ask(self, [native.HANDSHAKE, native.command(kind, run.topic)])

    def fileno(self) -> int:
        return self.socket.fileno()

    def sendall(self, data: bytes) -> None:
        self.socket.sendall(masked(data))

    def recv(self, size: int) -> bytes:
        if not self._left:
            self._left = read_exactly(self.socket, 2)[1]
            if width := {126: 2, 127: 8}.get(self._left):
                self._left = int.from_bytes(read_exactly(self.socket, width), "big")
        data = self.socket.recv(min(size, self._left))
        self._left -= len(data)
        return data


@case("messages", 100_000, 500, brokers=1)
def websocket(run: Run) -> None:
    writer, reader = WebSocket(run, native.PUB_TOPICS), WebSocket(run, native.SUB_TOPICS)
    message = masked(native.publish(run.topic, run.data))
    flood(run, writer.socket.sendall, message, Tally([reader]))


def events(run: Run, broker: int = 0, query: str = "") -> socket.socket:
    return opened(run, broker, request("GET", f"/topics/{run.topic}/events{query}"))


@case("messages", 100_000, 500, brokers=1)
def sse(run: Run) -> None:
    message = native.publish(run.topic, run.data)
    flood(run, native.publisher(run).sendall, message, Tally([events(run)]))


@case("streams", 100, 30)
def sse_tail(run: Run) -> None:
    run.trefoil("topics", "create", run.topic)
    followed(run, native.publisher(run), lambda broker: events(run, broker))


@case("messages", 50_000, 200)
def sse_read(run: Run) -> None:
    stored.fill(run)
    with run.timed(run.count):
        Tally([events(run, 1, "?offset=earliest")]).expect(run.count)


def posted(run: Run, connections: int, batch: int) -> None:
    """Each connection has one request in flight, as most HTTP clients do."""
    message = {"message": run.data.decode()}
    post = request("POST", f"/topics/{run.topic}", message if batch == 1 else [message] * batch)
    writers = [run.dial(run.servers.ports[0]) for _ in range(connections)]
    answers, deliveries, each = (
        Tally(writers, SUCCESS),
        Tally([native.subscriber(run)]),
        connections * batch,
    )
    with run.timed(run.count // each * each):
        for _ in range(run.count // each):
            for writer in writers:
                writer.sendall(post)
            answers.expect(connections)
            deliveries.expect(each)


@case("messages", 2000, 200, brokers=1)
def rest_post(run: Run) -> None:
    native.publisher(run)
    posted(run, 20, 1)


@case("messages", 1000, 100)
def rest_post_durable(run: Run) -> None:
    run.trefoil("topics", "create", run.topic)
    posted(run, 20, 1)


@case("messages", 20_000, 200)
def rest_post_batch(run: Run) -> None:
    run.trefoil("topics", "create", run.topic)
    posted(run, 2, run.pick(1000, 10))


@case("messages", 20_000, 200)
def rest_read(run: Run) -> None:
    stored.fill(run)
    client = http.client.HTTPConnection(rig.HOST, run.servers.ports[1], timeout=PATIENCE_SECONDS)
    run.cleanup.callback(client.close)
    offset, count = "earliest", 0
    with run.timed(run.count):
        while count < run.count:
            client.request("GET", f"/topics/{run.topic}?offset={offset}")
            page = client.getresponse().read()
            if MARK not in page:
                raise Failure(f"only {count} of {run.count} arrived: {page!r}")
            offset = json.loads(b"{" + page[page.rindex(b'"next"') :])["next"]
            count += page.count(MARK)
    if count != run.count:
        raise Failure(f"{count} arrived, of {run.count} that were sent")
