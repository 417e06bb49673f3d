"""Finds a broker and shakes hands with it."""

import asyncio
import contextlib
import ipaddress
import ssl
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError

from . import _bus_pb2 as bus
from ._connection import READ_BYTES, Connection
from ._errors import DisconnectedError, ErrorCode, RefusedError, refusal
from ._frames import frame
from ._version import __version__

# A starting broker may take 4 s to answer.
HANDSHAKE_SECONDS = 6
MAX_SHAKEHAND = 1 << 20
FEATURES = {"headers", "key-filter", "groups", "watch-subscribers", "unpub", "stored"}


@dataclass(frozen=True)
class Options:
    name: str
    timeout: float
    reconnect_for: float
    tls: ssl.SSLContext | None = None
    user: str = ""
    password: str = field(default="", repr=False)
    allow_plaintext_password: bool = False


def split(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ValueError(f"{address!r} is not HOST:PORT")


def _check_privacy(address: str, options: Options) -> None:
    """Names are not resolved, since the answer could be another by the time of the dial."""
    if not options.password or options.tls or options.allow_plaintext_password:
        return
    host, _ = split(address)
    with contextlib.suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    raise ValueError(
        "the password would go there unencrypted; use TLS, or allow_plaintext_password=True"
    )


async def dial(addresses: Iterable[str], options: Options, instance: bytes) -> Connection:
    """Connects to the first that accepts. A directory stands for the brokers that it names.

    A refused login ends the search: each further try would count as another failure.
    """
    handshake = bus.Handshake(
        proto_version=1,
        client_version=f"python-{__version__}",
        peer_name=options.name,
        timeout_ms=round(options.timeout * 1000),
        instance=instance,
        user=options.user,
        password=options.password,
    )
    untried = deque(addresses)
    failures: dict[str, object] = {}
    while untried:
        if (address := untried.popleft()) in failures:
            continue
        try:
            _check_privacy(address, options)
            greeting = _greet(address, options.tls, handshake)
            outcome = await asyncio.wait_for(greeting, HANDSHAKE_SECONDS)
        except asyncio.TimeoutError:
            failures[address] = f"no answer within {HANDSHAKE_SECONDS} s"
        except (EOFError, DecodeError):
            failures[address] = "it does not answer as a broker would"
        except RefusedError as error:
            if error.code is ErrorCode.NOT_ALLOWED:
                raise RefusedError(error.code, f"{address}: {error}") from None
            failures[address] = error
        except (OSError, ValueError) as error:
            failures[address] = str(error) or "it closed the connection; does it have TLS?"
        else:
            if isinstance(outcome, Connection):
                return outcome
            failures[address] = f"a directory that names {len(outcome)} brokers"
            untried.extendleft(reversed(outcome))
    causes = "; ".join(f"{address}: {cause}" for address, cause in failures.items())
    raise DisconnectedError(f"no broker accepts the connection ({causes})")


async def _greet(
    address: str, tls: ssl.SSLContext | None, handshake: bus.Handshake
) -> Connection | list[str]:
    reader, writer = await asyncio.open_connection(*split(address), ssl=tls, limit=READ_BYTES)
    connection = None
    try:
        writer.write(frame(bus.Request(handshake=handshake)))
        length = int.from_bytes(await reader.readexactly(4), "big")
        if length > MAX_SHAKEHAND:
            raise DecodeError
        answer = bus.Response.FromString(await reader.readexactly(length))
        terms = answer.shakehand
        if terms.error.code == bus.USE_A_BROKER:
            return list(terms.brokers)
        if answer.HasField("err") or terms.HasField("error"):
            raise refusal(answer.err if answer.HasField("err") else terms.error)
        if not terms.HasField("client_id"):
            raise DecodeError
        if lacking := FEATURES.difference(terms.features):
            raise RefusedError(ErrorCode.BAD_PEER_VERSION, f"the broker lacks {sorted(lacking)}")
        connection = Connection(address, reader, writer, terms, handshake.timeout_ms / 1000)
        return connection
    finally:
        if connection is None:
            writer.transport.abort()
