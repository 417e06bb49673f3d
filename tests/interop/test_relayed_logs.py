"""`trefoil relay` on durable topics: once and in order, whatever is killed."""

import concurrent.futures
import json
import random
import subprocess
import threading
import time

import pytest

from cluster import eventually, programs, running
from sites import ask, rest, stored, write


@pytest.fixture
def relay(stack):
    def start(source, destination, *words, **options):
        command = [programs() / "trefoil", "relay", source.addresses, destination.addresses]
        return stack.enter_context(running(*command, *words, **options))

    return start


def lag(node, topic):
    groups = ask(node, "groups", "list", topic)
    return sum(it["lag"] for it in groups) if groups else None


def await_carried(node, topic):
    eventually(lambda: lag(node, topic) == 0, f"{topic} to be carried")


def messages(node, topic):
    return [it["message"] for it in stored(node, topic)]


def test_a_log_arrives_once_and_in_order_while_both_sides_and_the_relay_are_killed(site, relay):
    plant, office = site(1), site()
    (source,), far = plant, office.nodes
    ask(source, "topics", "create", "orders")
    ask(far[0], "topics", "create", "orders", "--partitions", "2")
    stop, chance = threading.Event(), random.Random(1)

    def publish():
        count = 0
        while not stop.is_set():
            batch = [{"key": f"k{it % 7}", "message": str(it)} for it in range(count, count + 20)]
            rest(source, "POST", "/topics/orders", batch)
            count += 20
        return count

    carrier = relay(plant, office, "orders")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        publishing = pool.submit(publish)
        try:
            for turn in range(9):
                time.sleep(chance.uniform(0.2, 0.7))
                if turn % 3 == 2:
                    far[turn // 3].kill()
                    office.start(far[turn // 3])
                else:
                    carrier.kill()
                    carrier = relay(plant, office, "orders")
            for node in far:
                node.kill()
            time.sleep(1)
        finally:
            stop.set()
        count = publishing.result()
    source.kill()
    plant.start(source)
    office.start(*far)
    await_carried(source, "orders")
    arrived = stored(far[1], "orders")
    for key in range(7):
        assert [int(it["message"]) for it in arrived if it["key"] == f"k{key}"] == list(
            range(key, count, 7)
        )


def test_a_capture_is_store_and_forward_for_mqtt_with_retained_flags(site, relay, mqtt):
    plant, office = site(1), site(1)
    (source,), (far,) = plant, office
    ask(source, "topics", "create", "outbox", "--capture", "plant/#", "--partitions", "1")
    ask(far, "topics", "create", "archive", "--capture", "plant/#", "--partitions", "1")
    mqtt(far, client_id="display", persistent=True).subscribe("plant/#").close()
    relay(plant, office, "#")
    oven, live = mqtt(source), mqtt(far).subscribe("#", 0)
    oven.publish("plant/oven/mode", "eco", retain=True)
    assert live.take().topic in ("plant/oven/mode", "archive")
    oven.publish("door", "shut", retain=True)
    eventually(
        lambda: "shut" in rest(far, "GET", "/retained/door").text, "the live retained message"
    )
    far.kill()
    for number in range(300):
        oven.publish(f"plant/{number % 3}", str(number))
    office.start(far)
    await_carried(source, "outbox")
    expected = ["eco", *map(str, range(300))]
    assert messages(far, "archive") == expected
    times = [it["timestamp"] for it in stored(source, "outbox") if it["topic"].startswith("plant/")]
    assert [int(dict(it["headers"])[":created"]) for it in stored(far, "archive")] == times
    mqtt(far).publish("plant/end", "end")
    display = mqtt(far, client_id="display", persistent=True)
    assert [it.payload.decode() for it in display.until(b"end")] == expected
    retained = json.loads(rest(far, "GET", "/retained/plant/%23").text)["messages"]
    assert [(it["topic"], it["message"]) for it in retained] == [("plant/oven/mode", "eco")]


def test_logs_cross_both_ways_once_also_after_a_network_has_been_down(site, relay):
    one, other = site(1), site(1)
    (a,), (b,) = one, other
    for node in (a, b):
        ask(node, "topics", "create", "chat", "--partitions", "1")
        write(node, "chat", [f"from {node.port}"])
    carrier = relay(one, other, "chat")
    await_carried(a, "chat")
    carrier.kill()
    a.kill()
    one.start(a)
    relay(one, other, "chat", "--both")
    await_carried(b, "chat")
    await_carried(a, "chat")
    assert messages(a, "chat") == [f"from {a.port}", f"from {b.port}"]
    assert messages(b, "chat") == [f"from {b.port}", f"from {a.port}"]


def test_it_can_start_from_now_follows_a_new_topic_of_the_same_id_and_reports_what_is_gone(
    site, relay, mqtt
):
    plant, office = site(1), site(1)
    (source,), (far,) = plant, office
    for node in (source, far):
        ask(node, "topics", "create", "log", "--partitions", "1")
    write(source, "log", ["old"])
    carrier = relay(plant, office, "log", "--from-now")
    await_carried(source, "log")
    write(source, "log", ["new"])
    await_carried(source, "log")
    carrier.kill()
    write(source, "log", ["trimmed", "kept"])
    ask(source, "topics", "trim", "log", "--before", "3")
    reports = mqtt(far).subscribe("$relay/missed", 0)
    relay(plant, office, "log")
    assert json.loads(reports.take().payload)["missed"] == 1
    await_carried(source, "log")
    rest(source, "DELETE", "/topics/log")
    ask(source, "topics", "create", "log", "--partitions", "1")
    write(source, "log", ["again"])
    await_carried(source, "log")
    assert messages(far, "log") == ["new", "kept", "again"]


def test_a_source_that_is_restored_from_an_older_backup_goes_on_without_a_gap(
    site, relay, tmp_path
):
    plant, office = site(1), site(1)
    (source,), (far,) = plant, office
    for node in (source, far):
        ask(node, "topics", "create", "log", "--partitions", "1")
    relay(plant, office, "log")
    write(source, "log", ["first"])
    await_carried(source, "log")
    ask(source, "backup", tmp_path / "file")
    write(source, "log", ["second", "third"])
    await_carried(source, "log")
    plant.lose(source)
    plant.start(source)
    ask(source, "restore", tmp_path / "file")
    write(source, "log", ["fourth", "fifth", "sixth"])
    await_carried(source, "log")
    assert messages(far, "log") == ["first", "second", "third", "fourth", "fifth", "sixth"]


def test_the_totals_tell_live_topics_from_durable_ones(site, relay):
    plant, office = site(1), site(1)
    (source,) = plant
    ask(source, "topics", "create", "log")
    write(source, "log", range(7))
    carrier = relay(plant, office, "log", "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    await_carried(source, "log")
    carrier.terminate()
    printed, logged = carrier.communicate(timeout=30)
    totals = {it["topics"]: it["carried"] for it in map(json.loads, printed.splitlines())}
    assert totals == {"live": 0, "durable": 7}
    assert b"of durable topics, in all 7 carried" in logged
