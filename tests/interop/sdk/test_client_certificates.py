"""Presenting a certificate, to a TLS proxy that demands one and leads to a plain broker."""

import asyncio
import concurrent.futures
import contextlib
import ssl
import subprocess
import threading

import pytest

from cluster import HOST, PATIENCE
from sdk.driver import Refused

pytestmark = pytest.mark.needs("client-certificate")

KEY_KINDS = {"ec": "ec -pkeyopt ec_paramgen_curve:P-256", "rsa": "rsa:2048", "ed25519": "ed25519"}


@pytest.fixture
def identity(request, tmp_path):
    certificate, key = tmp_path / "ada.pem", tmp_path / "ada.key"
    kind = KEY_KINDS[getattr(request, "param", "ec")]
    command = f"openssl req -x509 -nodes -subj /CN=ada -newkey {kind}".split()
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return {"tls_cert": str(certificate), "tls_key": str(key)}


@pytest.fixture
def gateway(secured, identity, a):
    """Gives its address, and the list of the subjects that it has accepted."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=identity["tls_cert"])
    context.load_cert_chain(secured.certificate, secured.key)
    context.verify_mode = ssl.CERT_REQUIRED
    subjects, stop = [], asyncio.Event()

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def forward(reader, writer):
        subjects.append(writer.get_extra_info("peercert")["subject"])
        far_reader, far_writer = await asyncio.open_connection(HOST, a.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async def serve():
        with contextlib.closing(
            await asyncio.start_server(forward, HOST, 0, ssl=context)
        ) as server:
            started.set_result((asyncio.get_running_loop(), server.sockets[0].getsockname()[1]))
            await stop.wait()

    started = concurrent.futures.Future()
    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    loop, port = started.result(PATIENCE)
    yield f"{HOST}:{port}", subjects
    loop.call_soon_threadsafe(stop.set)
    thread.join()


@pytest.mark.parametrize("identity", KEY_KINDS, indirect=True)
def test_a_client_presents_its_certificate(gateway, connect, secured, identity, topic):
    address, subjects = gateway
    client = connect(address, tls_ca=str(secured.ca), **identity)
    client.call("declare", topic=topic)
    client.call("subscribe", topic=topic)
    client.publish(topic, b"hi")
    assert client.received(1) == [b"hi"]
    assert subjects == [((("commonName", "ada"),),)]
    assert "PRIVATE KEY" not in client.call("describe")["text"]


def test_a_client_without_one_is_turned_away(gateway, connect, secured):
    address, subjects = gateway
    with pytest.raises(Refused):
        connect(address, tls_ca=str(secured.ca))
    assert not subjects
