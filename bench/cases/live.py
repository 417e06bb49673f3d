"""One live topic at one broker, through each way in and out."""

import socket
import ssl
import subprocess
from collections.abc import Callable
from pathlib import Path

import rig

from . import native
from .flow import Pipes, Tally, flood, pump, read_through
from .run import PATIENCE_SECONDS, Failure, Run, case

UDP_BYTES = 1000
PROBE = b"@probe@"


@case("messages", 200_000, 500, brokers=1)
def native_tcp(run: Run) -> None:
    message = native.publish(run.topic, run.data)
    flood(run, native.publisher(run).sendall, message, Tally([native.subscriber(run)]))


def certificate(folder: Path) -> dict[str, str]:
    subprocess.check_output(rig.command("trefoil", "cert", "--out", folder))
    files = {"CERT": "localhost.pem", "KEY": "localhost.key", "CA": "ca.pem"}
    return {f"TREFOIL_BROKER_TLS_{name}": str(folder / file) for name, file in files.items()}


@case("messages", 200_000, 500, brokers=1, settings=certificate)
def tls(run: Run) -> None:
    context = ssl.create_default_context(cafile=run.settings["TREFOIL_BROKER_TLS_CA"])

    def connect(kind: int) -> ssl.SSLSocket:
        stream = context.wrap_socket(run.dial(run.servers.ports[0]), server_hostname="localhost")
        native.ask(stream, [native.HANDSHAKE, native.command(kind, run.topic)])
        return run.cleanup.enter_context(stream)

    writer, reader = connect(native.PUB_TOPICS), connect(native.SUB_TOPICS)
    flood(run, writer.sendall, native.publish(run.topic, run.data), Tally([reader]))


def await_route(send: Callable[[bytes], object], topic: str, reader: Pipes | native.Stream) -> None:
    """A command does not say when it has subscribed, so this publishes until one arrives."""
    probes = Tally([reader], PROBE)
    for _ in range(PATIENCE_SECONDS * 50):
        send(native.publish(topic, PROBE))
        if probes.poll(0.02) and probes.count:
            return
    raise Failure("the command has not subscribed")


def piped(run: Run, *options: str) -> None:
    tally = Tally([native.subscriber(run)])
    console = run.spawn("publisher", "bench", run.address(), "--pipe", run.topic, *options)
    flood(run, Pipes(console).sendall, run.data + b"\n", tally)


def following(run: Run, *options: str) -> tuple[native.Stream, Tally]:
    writer = native.publisher(run)
    console = Pipes(
        run.spawn("subscriber", "bench", run.address(), *options, "--follow", run.topic)
    )
    await_route(writer.sendall, run.topic, console)
    return writer, Tally([console])


@case("messages", 100_000, 500, brokers=1)
def pipe(run: Run) -> None:
    piped(run)


@case("messages", 100_000, 500, brokers=1)
def follow(run: Run) -> None:
    writer, tally = following(run)
    flood(run, writer.sendall, native.publish(run.topic, run.data), tally)


@case("messages", 100_000, 500, brokers=1)
def follow_json(run: Run) -> None:
    writer, tally = following(run, "--json")
    flood(run, writer.sendall, native.publish(run.topic, run.data), tally)


@case("messages", 20_000, 4000, brokers=1, large_bytes=UDP_BYTES)
def udp_pipe(run: Run) -> None:
    piped(run, "--udp")


@case("messages", 20_000, 4000, brokers=1, large_bytes=UDP_BYTES)
def udp_follow(run: Run) -> None:
    writer, tally = following(run, "--udp")
    # A datagram that finds its socket's buffer full is lost, so little may be under way.
    each = 20_000 // run.size
    blocks = [native.publish(run.topic, run.data) * each] * (run.count // each)
    with run.timed(run.count):
        pump(writer.sendall, blocks, tally, each, ahead=2)


def free_hop_port(_: Path) -> dict[str, str]:
    with socket.create_server((rig.HOST, 0)) as holder:
        return {"TREFOIL_BROKER_HOP": str(holder.getsockname()[1])}


def form(*items: str | bytes) -> bytes:
    """Text becomes an atom, and bytes are taken as encoded."""
    parts = (f"{len(it)}:{it}".encode() if isinstance(it, str) else it for it in items)
    return b"(" + b"".join(parts) + b")"


def through_hop(run: Run, kind: str) -> None:
    writer, reader = (run.dial(int(run.settings["TREFOIL_BROKER_HOP"])) for _ in range(2))
    node, sink = run.topic, f"{run.topic}-sink"
    for request, answer in (
        (form("subscribe", sink, "", "", sink, "k"), b"subscribe-ok"),
        (form("post", "factory", form("create", kind, form(node), sink, "k"), ""), b"create-ok"),
        (form("post", node, form("subscribe", "", sink, "k", sink, "k"), ""), b"subscribe-ok"),
    ):
        reader.sendall(request)
        read_through(reader, answer)
    message = form("post", node, form("post", "", run.data.decode(), ""), "")
    flood(run, writer.sendall, message, Tally([reader]))


@case("messages", 100_000, 500, brokers=1, settings=free_hop_port)
def hop_fanout(run: Run) -> None:
    through_hop(run, "fanout")


@case("messages", 50_000, 500, brokers=1, settings=free_hop_port)
def hop_queue(run: Run) -> None:
    through_hop(run, "queue")


@case("messages", 100_000, 500, brokers=1)
def relay(run: Run) -> None:
    far = run.second_network()
    writer, reader = native.publisher(run), native.subscriber(far)
    run.spawn("trefoil", "relay", run.address(), far.address(), run.topic)
    await_route(writer.sendall, run.topic, reader)
    flood(run, writer.sendall, native.publish(run.topic, run.data), Tally([reader]))
