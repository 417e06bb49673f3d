"""What a secured cluster keeps to beyond one request. These run after the table, on its cluster."""

import base64
import contextlib
import socket
import stat

import pytest
from pika.exceptions import ConnectionClosedByBroker

from access.amqp import Amqp
from access.commands import Consoles
from access.hop import Hop
from access.mqtt import Mqtt3, Mqtt5, MqttWebSocket
from access.native import Native, Unix, WebSocket
from access.visitor import BAD_LOGIN, FORBIDDEN, Refused
from access.web import Events, Rest, WebConsole
from cluster import HOST, eventually
from secured_cluster import WRONG_PASSWORD, request


@pytest.fixture
def visit(secured, stack):
    return lambda way, login, node=0: way(secured, secured.nodes[node], login, stack)


def read_to_the_end(link):
    """Fails, by the socket's timeout, if the broker leaves the connection open."""
    with contextlib.suppress(ConnectionResetError):
        while link.recv(65536):
            pass


def test_a_removed_user_is_disconnected_in_every_protocol_and_others_stay(secured, visit, name):
    topic = f"in/{name}"
    leaver, stayer = (secured.add_user(subscribe=[topic]) for _ in range(2))
    ways = (Native, WebSocket, Unix, Events, Mqtt5, Mqtt3, MqttWebSocket, Amqp, Hop)
    gone, staying = ({way: visit(way, login, 2) for way in ways} for login in (leaver, stayer))
    for visitor in (*gone.values(), *staying.values()):
        visitor.subscribe(topic)
    page = visit(WebConsole, leaver)
    page.log_in()

    secured.remove_user(leaver)

    for way in (Native, WebSocket, Unix):
        while gone[way].frame() is not None:
            pass
    for way in (Mqtt5, Mqtt3, MqttWebSocket):
        gone[way].client.ended()
    gone[Events].stream.read()
    read_to_the_end(gone[Hop].link)
    with pytest.raises(ConnectionClosedByBroker):
        eventually(gone[Amqp].consumer.waiting, "the end of the connection")
    for visitor in (page, visit(Rest, leaver)):
        with pytest.raises(Refused, match=BAD_LOGIN):
            visitor.log_in()
    visit(Native, secured.admin).publish(topic, "still here")
    eventually(lambda: all(v.heard("still here") for v in staying.values()), "the others' message")


def test_a_will_is_not_published_for_a_user_who_has_lost_the_right(secured, visit, name):
    topic = f"in/{name}"
    watcher = visit(Native, secured.admin)
    watcher.subscribe(topic)
    login = secured.add_user(publish=[topic])
    client = visit(Mqtt5, login).connect(will=(topic, "too late", 1))
    secured.add_user(login.user, publish=["out/#"])
    client.ended()
    visit(Mqtt5, secured.admin).die_with_will(topic, "a later will")
    eventually(lambda: watcher.heard("a later will"), "the later will")
    assert not watcher.heard("too late")


def test_a_client_id_does_not_open_another_users_session(secured, visit, name):
    topic = f"in/{name}"
    owner, other = secured.add_user(subscribe=[topic]), secured.add_user(subscribe=[f"out/{name}"])
    session = {"client_id": name, "persistent": True}
    visit(Mqtt5, owner).connect(**session).subscribe(topic).close()
    visit(Mqtt5, secured.admin).publish(topic, "for the owner")

    assert not visit(Mqtt5, other, 1).connect(**session).session_present

    assert visit(Mqtt5, owner, 2).connect(**session).take().payload == b"for the owner"


def test_a_queue_that_the_broker_names_takes_replies_and_is_nobody_elses_to_read(secured, visit):
    asker = visit(Amqp, secured.add_user())
    server = secured.add_user(publish=["$queue/amq.gen/#"], subscribe=["#"])
    queue = asker.call("queue_declare", "", exclusive=True).method.queue
    asker.consume(queue)
    for way in (Native, Events, Mqtt5, Hop):
        for selector in (f"$queue/{queue}", "$queue/#"):
            with pytest.raises(Refused, match=FORBIDDEN):
                visit(way, server, 1).subscribe(selector)
    visit(Amqp, server, 1).enqueue(queue, "the reply")
    eventually(lambda: asker.heard("the reply"), "the reply")


def test_a_bad_users_file_leaves_the_users_as_they_were(secured, visit):
    login = secured.add_user()
    good = secured.users_file.read_text()
    try:
        secured.users_file.write_text(f'{good}\n[users.eve]\npasword = "{WRONG_PASSWORD}"\n')
        secured.reload()
        visit(Native, login).log_in()
    finally:
        secured.users_file.write_text(good)


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/openapi.json", "/"])
def test_what_needs_no_login(secured, path):
    assert request(secured.nodes[0], None, "GET", path).status == 200


def test_udp_is_off(secured):
    with socket.socket(type=socket.SOCK_DGRAM) as unused:
        unused.bind((HOST, secured.nodes[0].port))


def test_keys_users_and_data_are_private(secured, visit, name):
    visit(Native, secured.admin).create_durable(f"in/{name}")
    data = list((secured.folder / "trefoil-data").iterdir())
    assert len(data) == 3
    keys = secured.ca.parent.glob("*.key")
    for path in (*data, *keys, secured.secret_file, secured.users_file):
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO), path


def test_no_password_or_secret_is_in_a_log_a_data_file_or_the_process_list(secured, visit):
    login = secured.add_user(subscribe=["#"])
    wrong = login._replace(password=WRONG_PASSWORD)
    for way in (Native, Rest, WebConsole, Mqtt5, Amqp, Hop):
        visit(way, login).log_in()
        with pytest.raises(Refused):
            visit(way, wrong).log_in()
    visit(Consoles, login).subscribe("#")

    logins = [*secured.logins, *(it._replace(password=WRONG_PASSWORD) for it in secured.logins)]
    secrets = {it.password.encode() for it in logins}
    secrets |= {base64.b64encode(":".join(it).encode()) for it in logins}
    secrets |= {secured.secret_file.read_bytes().strip(), secured.key.read_bytes().splitlines()[1]}
    files = [*secured.folder.glob("*.log"), *secured.folder.glob("trefoil-data/**/*")]
    texts = {path: path.read_bytes() for path in [*files, secured.users_file] if path.is_file()}
    texts["the process list"] = b"".join(secured.command_lines)
    assert login.user.encode() in texts["the process list"]
    assert [place for place, text in texts.items() if any(it in text for it in secrets)] == []
