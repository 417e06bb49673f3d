"""Users that the network stores, their certificates and limits, and imported ones."""

import base64
import dataclasses
import hashlib
import json
import os
import shutil
import socket
import subprocess
import time

import pika
import pytest

import kafka_client
import secured_cluster
from cluster import eventually
from secured_cluster import Login, client_options, environment
from sites import rest, series, tool


@pytest.fixture(scope="module")
def net():
    with secured_cluster.start(asks_certificates=True) as started:
        yield started


def admin(net, *words, at=0, **options):
    node = net.nodes[at]
    words = [*words, "-b", node.address, *client_options(node, net.admin)]
    return tool(*words, **environment(net.admin), **options)


def add(net, name, *options):
    admin(net, "user", "add", name, *options, input="secret")
    return Login(name, "secret")


def statuses(net, login, topic):
    """Of a retained publish at each broker."""
    return [
        rest(it, "PUT", f"/retained/{topic}", {"message": "x"}, login, None).status
        for it in net.nodes
    ]


def certified(net, name, *options):
    """The brokers, for a client that has a new certificate."""
    tool("cert", "--out", net.ca.parent, "--client", name, *options)
    identity = tuple(net.ca.parent / f"client-{name}.{end}" for end in ("pem", "key"))
    return [dataclasses.replace(node, identity=identity) for node in net.nodes]


def test_each_change_is_in_force_at_every_broker_when_it_is_answered(net, mqtt, name):
    login = add(net, name, "--publish", "a/#")
    assert (statuses(net, login, "a/1"), statuses(net, login, "b/1")) == ([200] * 3, [403] * 3)
    admin(net, "user", "grant", name, "--publish", "b/#", at=1)
    assert statuses(net, login, "b/1") == [200] * 3
    admin(net, "user", "revoke", name, "--publish", "a/#", at=2)
    assert statuses(net, login, "a/1") == [403] * 3
    assert (
        "does not have" in admin(net, "user", "revoke", name, "--publish", "b/1", status=1).stderr
    )
    admin(net, "user", "passwd", name, input="other")
    assert statuses(net, login, "b/1") == [401] * 3
    login = Login(name, "other")
    listed = {it["name"]: it for it in json.loads(admin(net, "user", "list", "--json").stdout)}
    assert listed[name]["publish"] == ["b/#"] and listed["root"]["from_file"]
    assert (
        "may not"
        in tool(
            "user",
            "list",
            "-b",
            net.nodes[0].address,
            *client_options(net.nodes[0], login),
            status=1,
            **environment(login),
        ).stderr
    )
    device = mqtt(net.nodes[2], login=login)
    admin(net, "user", "remove", name)
    assert device.ended() == "Not authorized"
    assert statuses(net, login, "b/1") == [401] * 3
    assert "no admin" in admin(net, "user", "remove", "root", status=1).stderr


def test_a_user_of_the_file_follows_whichever_was_changed_last(net, name):
    login = net.add_user(name, publish=["a/#"])
    admin(net, "user", "grant", name, "--publish", "b/#")
    net.reload()
    assert statuses(net, login, "b/1") == [200] * 3
    login = net.add_user(name, publish=["c/#"])
    assert (statuses(net, login, "b/1"), statuses(net, login, "c/1")) == ([403] * 3, [200] * 3)


def test_brokers_say_that_their_files_differ_and_stored_users_outlast_them_and_a_backup(
    name, tmp_path
):
    with secured_cluster.start() as net, secured_cluster.start() as other:
        login = add(net, name, "--publish", "#")
        tool("user", "add", "late", "--file", net.users_file, input="secret")
        net.nodes[2].kill()
        net.launch(net.nodes[2])
        eventually(lambda: "differs from this one's" in net.log(net.nodes[0]), "the warning")
        assert "users files of" in admin(net, "cluster", "check", status=1).stdout
        assert statuses(net, login, "a") == [200] * 3
        admin(net, "backup", tmp_path / "file")
        admin(other, "restore", tmp_path / "file")
        assert statuses(other, login, "a") == [200] * 3
        assert series(net.nodes[0], login)["certificate_expiry_timestamp_seconds"] > time.time()


def test_a_broker_on_a_new_disk_calls_no_stored_user_wrong(name):
    with secured_cluster.start() as net:
        login, renewed = add(net, name, "--publish", "#"), net.nodes[2]

        def status(login):
            return rest(renewed, "GET", "/topics", None, login, None).status

        for node in net.nodes:
            node.kill()
        shutil.rmtree(net.folder / "trefoil-data" / str(renewed.port))
        net.launch(renewed)
        eventually(lambda: net.log(renewed).count("the data folder is") == 2, "its start")
        assert status(login) == 503
        for node in net.nodes[:2]:
            net.launch(node)
        eventually(lambda: status(login) == 200, "the stored users")
        assert status(Login(name, "wrong")) == 401


def test_one_rule_with_the_client_id_serves_a_fleet(net, mqtt, name):
    login = add(net, name, "--publish", "{user}/{client}/#", "--subscribe", "{user}/{client}/#")
    oven = mqtt(net.nodes[0], login=login, client_id="oven", persistent=True)
    oven.subscribe(f"{name}/oven/#").close()
    for client_id, topic in [("oven", "pump"), ("+", "oven"), ("#", "oven")]:
        other = mqtt(
            net.nodes[1], login=Login(*login), client_id=client_id + "2" * (client_id == "oven")
        )
        other.paho.subscribe(f"{name}/{topic}/#")
        assert other.answers.get(timeout=30)[1] == [0x87]
    mqtt(net.nodes[2], login=net.admin).publish(f"{name}/oven/order", "bake")
    assert (
        mqtt(net.nodes[1], login=login, client_id="oven", persistent=True).take().payload == b"bake"
    )
    assert statuses(net, login, f"{name}/oven/x") == [403] * 3


def test_a_certificate_logs_a_device_in_by_every_protocol_until_it_is_revoked(
    net, mqtt, stack, name
):
    admin(
        net,
        "user",
        "add",
        name,
        "--no-password",
        "--publish",
        "{client}",
        "--subscribe",
        "{client}",
    )
    device, spared = f"{name}-1", certified(net, f"{name}-2", "--user", name)
    a, b, c = certified(net, device, "--user", name)
    rest(a, "POST", f"/topics/{device}", {}, status=None)
    rest(a, "POST", f"/topics/{name}-2", {}, status=403)
    listener = mqtt(c, client_id="same").subscribe(device)
    neighbour = mqtt(spared[2], client_id="same").subscribe(f"{name}-2")

    rest(b, "POST", f"/topics/{device}", {"message": "http"})
    identity = ["--tls-ca", a.ca, "--tls-cert", a.identity[0], "--tls-key", a.identity[1]]
    tool("topics", "write", device, "-b", a.address, *identity, input="native\n")
    secure = {"security.protocol": "ssl", "ssl.ca.location": str(a.ca)}
    secure |= {
        "ssl.certificate.location": str(a.identity[0]),
        "ssl.key.location": str(a.identity[1]),
    }
    kafka_client.Producer(a, **secure).send(device, b"kafka")
    assert sorted(listener.payloads(3)) == [b"http", b"kafka", b"native"]
    external = pika.credentials.ExternalCredentials()
    options = pika.ConnectionParameters(
        a.host, a.port, credentials=external, ssl_options=pika.SSLOptions(a.tls(), a.host)
    )
    rabbit = pika.BlockingConnection(options)
    hop = stack.enter_context(
        a.tls().wrap_socket(
            socket.create_connection((a.host, a.hop_port), 30), server_hostname=a.host
        )
    )
    assert b"error" not in hop.recv(1000)
    tool("cluster", "-b", a.address, *identity)
    listed = json.loads(admin(net, "clients", "--json", "--search", name).stdout)
    assert {"mqtt", "amqp", "hop"} <= {it["protocol"] for it in listed if it["certificate"]}

    admin(net, "user", "revoke", "--certificate", a.identity[0])
    assert listener.ended() == "Not authorized"
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        eventually(lambda: rabbit.process_data_events(0.1), "the close")
    assert b"revoked" in hop.recv(1000)
    for node in (a, b, c):
        assert "revoked" in rest(node, "GET", "/topics", status=401).text
    neighbour.publish(f"{name}-2", "still here")
    assert neighbour.take().payload == b"still here"
    assert "is a user" in rest(certified(net, f"{name}-3")[0], "GET", "/topics", status=401).text


def test_a_user_is_held_to_its_connections_in_the_whole_network(net, mqtt, name):
    login = add(net, name, "--max-connections", "2")
    first, _ = (mqtt(net.nodes[0], login=login) for _ in range(2))
    assert mqtt(net.nodes[0], login=login).reason == "Quota exceeded"

    def reason():
        client = mqtt(net.nodes[1], login=login)
        client.close()
        return client.reason

    eventually(lambda: reason() == "Quota exceeded", "the other broker to refuse")
    first.close()
    eventually(lambda: reason() == "Success", "it to have room")


def test_a_user_over_its_rate_waits_and_loses_nothing(net, mqtt, name):
    login = add(net, name, "--publish", name, "--max-rate", "50")
    listener, device = (
        mqtt(net.nodes[1], login=net.admin).subscribe(name),
        mqtt(net.nodes[0], login=login),
    )
    began = time.monotonic()
    for number in range(150):
        device.paho.publish(name, str(number))
    assert listener.payloads(150) == [b"%d" % number for number in range(150)]
    # A second's worth goes at once.
    assert time.monotonic() - began > 1.9


def test_a_user_at_its_stored_bytes_is_refused_until_some_are_freed(net, name):
    login = add(net, name, "--publish", f"{name}/#", "--max-stored", "50KiB")
    node, path = net.nodes[0], f"/topics/{name}%2Flog"
    admin(net, "topics", "create", f"{name}/log")

    def post():
        return rest(node, "POST", path, {"message": "x" * 10_000}, login, None)

    assert post().status == 200
    refusal = eventually(lambda: (it := post()).status == 429 and it, "the refusal")
    assert "limit of 51200 stored bytes" in refusal.text
    rest(node, "POST", path, {"message": "x"}, net.admin)
    admin(net, "topics", "trim", f"{name}/log", "--before", "latest")
    eventually(lambda: post().status == 200, "room")


def test_mosquittos_files_are_imported_with_their_passwords_and_never_widened(
    net, mqtt, name, tmp_path
):
    passwords, acl = tmp_path / "passwd", tmp_path / "acl"
    passwords.touch(0o600)
    for user, how in [(f"{name}-new", "sha512-pbkdf2"), (f"{name}-old", "sha512")]:
        subprocess.run(
            ["mosquitto_passwd", "-H", how, "-b", passwords, user, "pässword"], check=True
        )
    rules = [
        "\ufefftopic read public/#",
        f"user {name}-new",
        "topic write plant/#",
        "topic office/#",
    ]
    rules += ["topic deny office/safe", "", "# For all.", "pattern readwrite own/%u/#"]
    acl.write_bytes("\r\n".join(rules).encode())
    report = admin(net, "import", "mosquitto", passwords, "--acl", acl).stdout
    assert (
        "Imported 2 users" in report
        and '"public/#"' in report
        and '"office/safe" is denied' in report
    )
    new, old = (Login(f"{name}-{it}", "pässword") for it in ("new", "old"))
    tried = ["plant/a", "office/safe", f"own/{new.user}/a", f"own/{old.user}/a"]
    assert [statuses(net, new, it)[0] for it in tried] == [200, 403, 200, 403]
    assert [statuses(net, old, it)[1] for it in tried] == [403, 403, 403, 200]
    for login in (new, old):
        assert mqtt(net.nodes[2], login=Login(login.user, "wrong")).reason == "Not authorized"
    assert "exists here already" in admin(net, "import", "mosquitto", passwords).stdout


def test_rabbitmqs_definitions_are_imported(net, amqp, name, tmp_path):
    def user(suffix, algorithm="sha256"):
        salt = os.urandom(4)
        hashed = base64.b64encode(salt + hashlib.new(algorithm, salt + b"secret").digest()).decode()
        how = f"rabbit_password_hashing_{algorithm}"
        return {
            "name": name + suffix,
            "password_hash": hashed,
            "hashing_algorithm": how,
            "tags": [],
        }

    def at(**fields):
        return {"vhost": name, "durable": True, "arguments": {}} | fields

    definitions = {
        "users": [user("-all"), user("-reader", "sha512"), user("-old", "md5")],
        "permissions": [
            at(user=f"{name}-all", configure=".*", write=".*", read=".*"),
            at(user=f"{name}-reader", configure="", write="^$", read="^jobs"),
        ],
        "policies": [at(name="mirror", pattern=".*")],
        "exchanges": [at(name="events", type="topic"), at(name="odd", type="x-random")],
        "queues": [at(name="jobs", arguments={"x-max-priority": 5}), at(name="other")],
        "bindings": [
            at(source="events", destination="jobs", destination_type="queue", routing_key="job.#")
        ],
    }
    (tmp_path / "definitions.json").write_text(json.dumps(definitions))
    report = json.loads(
        admin(net, "import", "rabbitmq", tmp_path / "definitions.json", "--json").stdout
    )
    assert (len(report["users"]), report["exchanges"], report["queues"], report["bindings"]) == (
        2,
        1,
        2,
        1,
    )
    for left in ("md5", 'policy "mirror"', 'exchange "odd"', "^jobs"):
        assert any(left in it for it in report["not_carried_over"]), left
    writer = amqp(net.nodes[1], login=Login(f"{name}-all", "secret"), virtual_host=name)
    writer.send("events", "job.1", b"low", priority=1)
    writer.send("events", "job.1", b"high", priority=4)
    reader = amqp(net.nodes[2], login=Login(f"{name}-reader", "secret"), virtual_host=name)
    assert reader.listen("jobs").bodies(2) == [b"high", b"low"]
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="may not"):
        reader.basic_get("other")


@pytest.mark.parametrize(
    ("words", "content", "cause"),
    [
        (["mosquitto", "--acl"], "# rules\ruser a\rtopic b\r", "carriage return"),
        (["mosquitto"], "# users\ra:$6$b$c\r", "ends with a line feed"),
        (["mosquitto"], "", "has no users"),
        (
            ["rabbitmq"],
            '{"vhosts":[{"name":"a"}],"queues":[{"name":"q","vhost":"A","durable":true}]}',
            'host "A"',
        ),
    ],
)
def test_a_file_that_would_be_imported_in_part_is_refused(words, content, cause, tmp_path):
    (tmp_path / "file").write_bytes(content.encode())
    assert cause in tool("import", *words, tmp_path / "file", "--dry-run", status=1).stderr
