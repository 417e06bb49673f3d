"""`trefoil backup` and `trefoil restore`."""

import concurrent.futures
import json
import os
import subprocess
import threading

from cluster import ROOT, eventually, programs, running
from sites import ask, rest, stored, tool, write


def fill(node, mqtt, amqp):
    """Something of every kind that is stored."""
    ask(node, "topics", "create", "orders", "--partitions", "4", "--retention", "none")
    write(node, "orders", range(300))
    ask(node, "topics", "trim", "orders", "--before", "10")
    ask(node, "groups", "create", "orders", "billing", "--from", "40")
    ask(node, "topics", "create", "archive", "--capture", "plant/#", "--retention", "none")
    # Nothing expires, since the file of the first format was made so.
    device = mqtt(node, client_id="display", persistent=True, SessionExpiryInterval=2**32 - 1)
    device.subscribe("plant/#").close()
    oven = mqtt(node)
    oven.publish("plant/oven", "hot", retain=True)
    oven.publish("office/door", "shut", retain=True)
    channel = amqp(node)
    channel.exchange_declare("events", "topic", durable=True)
    channel.queue_declare("jobs", durable=True)
    channel.queue_bind("jobs", "events", "job.*")
    channel.send("events", "job.1", b"done", b"first", b"second")
    channel.basic_ack(channel.get("jobs").method.delivery_tag)
    channel.await_state("jobs", 2, 0)
    channel.close()


def check_filled(node, mqtt, amqp):
    group = ask(node, "groups", "describe", "orders", "billing")
    assert [it["committed"] for it in group["partitions"]] == [40] * 4
    assert mqtt(node).subscribe("office/#").take().payload == b"shut"
    mqtt(node).publish("plant/pump", "on")
    device = mqtt(node, client_id="display", persistent=True)
    assert device.session_present
    assert device.payloads(2) == [b"hot", b"on"]
    assert [it["message"] for it in stored(node, "archive") if it["topic"] == "plant/pump"] == [
        "on"
    ]
    channel = amqp(node)
    channel.send("events", "job.2", b"third")
    assert channel.listen("jobs").bodies(3) == [b"first", b"second", b"third"]


def test_a_backup_of_three_brokers_fills_one_and_a_backup_of_that_fills_three(
    site, mqtt, amqp, tmp_path
):
    (a, b, _), (lone,), second = site(), site(1), site()
    fill(a, mqtt, amqp)
    orders = stored(a, "orders")
    assert ask(b, "backup", tmp_path / "one")["topics"] == 3
    assert (tmp_path / "one").stat().st_mode & 0o077 == 0
    ask(lone, "restore", tmp_path / "one")
    ask(lone, "backup", tmp_path / "two")
    ask(second.nodes[0], "restore", tmp_path / "two")
    for node in second:
        node.kill()
    second.start(*second)
    for node in (lone, second.nodes[1]):
        assert stored(node, "orders") == orders
        check_filled(node, mqtt, amqp)
    refused = tool("restore", tmp_path / "one", "-b", lone.address, status=1)
    assert "this cluster has data" in refused.stderr


def test_a_file_of_the_first_format_is_restored(site, mqtt, amqp):
    (node,) = site(1)
    ask(node, "restore", ROOT / "tests/fixtures/backup-1")
    check_filled(node, mqtt, amqp)


def test_a_pattern_picks_topics_queues_and_retained_messages(site, mqtt, amqp, tmp_path):
    (source,), (first,), (second,) = site(1), site(1), site(1)
    fill(source, mqtt, amqp)
    patterns = ["orders", "office/#", "$queue/jobs"]
    ask(source, "backup", tmp_path / "some", *patterns)
    ask(source, "backup", tmp_path / "all")
    ask(first, "restore", tmp_path / "some")
    ask(second, "restore", tmp_path / "all", *patterns)
    for node in (first, second):
        assert stored(node, "orders") == stored(source, "orders")
        rest(node, "GET", "/topics/archive/details", status=404)
        retained = json.loads(rest(node, "GET", "/retained/%23").text)["messages"]
        assert [it["topic"] for it in retained] == ["office/door"]
        assert not mqtt(node, client_id="display", persistent=True).session_present
        channel = amqp(node)
        channel.send("events", "job.2", b"third")
        assert channel.listen("jobs").bodies(3) == [b"first", b"second", b"third"]


def test_a_compacted_topic_keeps_its_holes(site, tmp_path):
    (source,), (target,) = site(1), site(1)
    ask(source, "topics", "create", "state", "--compact", "--partitions", "1")
    for number in range(40):
        key = "rare" if number == 3 else "often"
        rest(source, "PUT", f"/topics/state/keys/{key}", {"message": f"{number:<900000}"})
    eventually(lambda: len(stored(source, "state")) < 20, "a cleaning")
    ask(source, "backup", tmp_path / "file")
    ask(target, "restore", tmp_path / "file")
    offsets = [it["offset"] for it in stored(target, "state")]
    assert offsets[0] == 3 and offsets[-1] == 39 and len(offsets) < 20
    assert tool("kv", "get", "state", "rare", "-b", target.address).stdout.strip() == "3"


def test_a_damaged_file_leaves_nothing_and_an_interrupted_restore_goes_on(site, tmp_path):
    (source,), target = site(1), site()
    a, b, c = target
    ask(source, "topics", "create", "large")
    write(source, "large", (f"{number:<9000}" for number in range(3000)))
    ask(source, "backup", tmp_path / "file")
    whole = (tmp_path / "file").read_bytes()
    late = len(whole) - 1000
    for content, cause in [
        (whole[:late], "cut short"),
        (whole[:late] + bytes([whole[late] ^ 1]) + whole[late + 1 :], "a checksum is wrong"),
        (b"", "cut short"),
        (b"\x1f\x8b" + whole, "no file of `trefoil backup`"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        assert cause in tool("restore", tmp_path / "bad", "-b", a.address, status=1).stderr
        assert ask(b, "topics", "list") == []

    command = [programs() / "trefoil", "restore", "-", "-b", a.address]
    with running(*command, stdin=subprocess.PIPE, bufsize=0) as restore:
        for start in range(0, late, 4096):
            restore.stdin.write(whole[start : min(start + 4096, late)])
        eventually(lambda: "being restored" in rest(b, "GET", "/readyz").text, "the restore")
        a.kill()
    assert "being restored" in rest(b, "POST", "/topics/other", {}, status=503).text
    target.start(a)
    ask(c, "restore", tmp_path / "file")
    assert stored(a, "large") == stored(source, "large")
    target.await_health()


def test_a_backup_under_load_has_all_that_was_acknowledged_though_a_broker_dies(
    site, amqp, tmp_path
):
    (a, b, c), (target,) = site(), site(1)
    ask(a, "topics", "create", "large", "--partitions", "6")
    write(a, "large", (f"{number:<20000}" for number in range(3000)))
    before = stored(a, "large")
    channel = amqp(a)
    channel.queue_declare("dead", durable=True)
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    channel.queue_declare("work", durable=True, arguments=arguments)
    jobs = [b"%d" % number for number in range(50)]
    channel.send("", "work", *jobs)
    stop = threading.Event()

    def load():
        while not stop.is_set():
            rest(a, "POST", "/topics/large", {"message": "later"}, status=None)

    command = [programs() / "trefoil", "backup", "-", "-b", a.address]
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        running(*command, stdout=subprocess.PIPE) as backup,
    ):
        try:
            loading = pool.submit(load)
            content = os.read(backup.stdout.fileno(), 1 << 16)
            for _ in jobs:
                channel.basic_reject(channel.get("work").method.delivery_tag, requeue=False)
            channel.await_state("dead", len(jobs), 0)
            c.kill()
            content += backup.stdout.read()
        finally:
            stop.set()
        loading.result()
        assert backup.wait() == 0
    (tmp_path / "file").write_bytes(content)
    ask(target, "restore", tmp_path / "file")
    assert [it for it in stored(target, "large") if it["message"] != "later"] == before
    restored = amqp(target)
    assert {it for queue in ("work", "dead") for it in restored.drain(queue)} == set(jobs)
    assert b.process.poll() is None
