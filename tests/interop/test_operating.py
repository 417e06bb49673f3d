"""What an operator sees of clients, groups and queues: `trefoil clients`, and Prometheus."""

import contextlib
import json
import subprocess

import pytest
from pika.exceptions import ConnectionClosedByBroker

import kafka_client
from cluster import eventually, programs
from sites import ask, rest, series, tool, write


def client(node, name, is_ready=lambda _: True):
    def look():
        found = [it for it in ask(node, "clients", "--search", name) if it["name"] == name]
        return found and is_ready(found[0]) and found[0]

    return eventually(look, f"the client {name} to be listed as expected")


def behind(**figures):
    return lambda it: it["backlog"] == {"unacknowledged": 0, "queued": 0, "lag": 0} | figures


def topics(found):
    return [it["topic"] for it in found["subscriptions"]]


@pytest.mark.parametrize("persistent", [False, True])
def test_an_mqtt_client_shows_what_it_has_not_acknowledged_and_is_kicked(
    a, b, c, mqtt, name, persistent
):
    slow = mqtt(b, client_id=name, persistent=persistent, manual_ack=True, ReceiveMaximum=10)
    slow.subscribe(f"{name}/#")
    publisher = mqtt(a)
    for number in range(200):
        publisher.publish(f"{name}/heat", str(number))
    found = client(c, name, behind(unacknowledged=10, queued=190))
    assert (found["protocol"], found["broker"], found["pace"]) == ("mqtt", b.address, "behind")
    assert topics(found) == [f"{name}/#"]
    assert ask(a, "clients")[0]["id"] == found["id"]
    assert ask(a, "clients", "kick", name)["id"] == found["id"]
    assert slow.ended() == "Administrative action"
    assert "no client has" in tool("clients", "kick", found["id"], "-b", a.address, status=1).stderr


def test_a_backlog_counts_the_messages_that_wait_in_the_router_too(a, mqtt, name):
    mqtt(a, client_id=name, manual_ack=True, ReceiveMaximum=10).subscribe(name)
    publisher = mqtt(a)
    for _ in range(600):
        publisher.publish(name, bytes(10_000))
    client(a, name, behind(unacknowledged=10, queued=590))


def test_an_amqp_worker_shows_its_queue_and_the_queue_its_depth_and_age(cluster, a, b, amqp, name):
    worker = amqp(b, client_properties={"connection_name": name})
    queue = f'{name}"\\'
    worker.queue_declare(queue, durable=True)
    worker.send("", queue, *[b"job"] * 25)
    worker.basic_qos(prefetch_count=3)
    worker.listen(queue).bodies(3)
    assert topics(client(a, name, behind(unacknowledged=3, queued=22))) == [f"$queue/{queue}"]
    (member,) = ask(a, "groups", "describe", f"$queue/{queue}", "queue")["members"]
    assert member["client"].startswith(f"amqp {name} at 127.0.0.1:")
    assert member["oldest"]["offset"] == 0 and member["oldest"]["time"]
    labels = f'{{topic="$queue/{name}\\"\\\\",group="queue"}}'
    (figures,) = [it for it in map(series, cluster) if f"queue_depth{labels}" in it]
    assert (figures[f"queue_depth{labels}"], figures[f"queue_unacknowledged{labels}"]) == (22, 3)
    assert 0 < figures[f"queue_oldest_message_age_seconds{labels}"] < 180
    ask(a, "clients", "kick", name)
    with pytest.raises(ConnectionClosedByBroker, match="an admin has ended"):
        eventually(lambda: worker.connection.process_data_events(0.1), "the close")


def test_a_kafka_consumer_shows_its_lag_and_its_group_names_it(a, b, kafka, name):
    kafka_client.create(a, name, partitions=2)
    write(a, name, range(10))
    consumer = kafka(a, name, name, **{"client.id": name, "enable.auto.commit": False})
    consumer.take(10)
    consumer.commit(asynchronous=False)
    consumer.pause(consumer.assignment())
    write(a, name, range(30))
    group = ask(b, "groups", "describe", name, name)
    (member,) = group["members"]
    assert (group["lag"], sorted(member["partitions"])) == (30, [0, 1])
    assert member["client"].startswith(f"kafka {name} at ") and member["oldest"]["offset"] == 5
    listed = ask(b, "clients", "--search", name)
    assert {it["protocol"] for it in listed} == {"kafka"} and name in sum(map(topics, listed), [])
    kicked = ask(b, "clients", "kick", listed[0]["id"])["id"]
    eventually(lambda: kicked not in [it["id"] for it in ask(b, "clients")], "it to be gone")


def test_prometheus_has_the_disk_sessions_refusals_and_limits(cluster, a, mqtt, name):
    with contextlib.closing(mqtt(a, persistent=True)):
        rest(a, "POST", "/topics/_mqtt%2Fsessions", {"message": name}, status=403)
    eventually(lambda: sum(series(node)["sessions"] for node in cluster) >= 1, "the session")
    figures = series(a)
    assert figures['refusals_total{cause="forbidden"}'] >= 1
    assert 0 < figures["disk_free_bytes"] <= figures["disk_size_bytes"]
    assert figures["disk_syncs_total"] > 0 and figures["disk_sync_seconds_total"] > 0
    assert 1 <= figures['limit_used{limit="connections"}'] < figures['limit{limit="connections"}']


def test_the_check_names_a_broker_that_is_down_and_one_that_cannot_be_asked(site):
    brokers = site()
    a, _, c = brokers
    ask(a, "cluster", "init")
    brokers.await_health()
    c.kill()
    eventually(lambda: series(a)["shards_under_replicated"] == 6, "the alarm")
    found = ask(a, "cluster", "check", status=1)
    assert any(
        c.address in it["what"] and "cluster remove" in it["remedy"] for it in found["problems"]
    )
    assert not ask(c, "cluster", "check", status=1)["ok"]
    brokers.start(c)
    brokers.await_health()


def test_a_queue_in_memory_is_listed_with_no_retention(a, amqp, name):
    amqp(a).queue_declare(name)
    (row,) = [
        it for it in tool("topics", "list", "-b", a.address).stdout.splitlines() if name in it
    ]
    assert row.split()[1:4] == ["memory", "1", "none"]
    assert ask(a, "topics", "describe", f"$queue/{name}")["retention_ms"] is None


def test_what_is_refused_before_it_is_routed_is_counted_too(site):
    (node,) = site(1)
    rest(node, "POST", "/topics/t", {"mesage": "x"}, status=400)
    for topic, payload in [("$share/x", b"x"), ("t", bytes(17 << 20))]:
        command = ["mosquitto_pub", "-p", str(node.port), "-q", "1", "-t", topic, "-s"]
        subprocess.run(command, input=payload, capture_output=True, timeout=60, check=False)
    refused = {it: count for it, count in series(node).items() if "refusals" in it and count}
    assert sum(refused.values()) == 3 and refused['refusals_total{cause="too_large"}'] == 1


def test_brokers_that_listen_everywhere_are_named_as_their_peers_reach_them(tmp_path):
    script = """
        ip link set lo up && ip address add 10.9.0.1/32 dev lo
        for port in 7000 7001; do
            timeout 60 "$0/broker" $port --bind 0.0.0.0 -b 10.9.0.1:{7000..7002} >&2 &
        done
        for _ in $(seq 100); do
            found=$("$0/trefoil" cluster check --json)
            [[ $found == *'"10.9.0.1:7000","10.9.0.1:7001"'* ]] && break
            sleep 0.2
        done
        kill $(jobs -p); wait; echo "$found"
    """
    command = ["unshare", "--map-root-user", "--net", "bash", "-c", script, programs()]
    found = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=90))
    seen_at = {address for it in found["problems"] for address in it["brokers"]}
    assert seen_at == {"10.9.0.1:7000", "10.9.0.1:7001"}
