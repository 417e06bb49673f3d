"""Losing a majority: the alarms, and `trefoil cluster recover`."""

import json
import shutil

from cluster import eventually
from sites import ask, rest, series, stored, tool, write


def messages(node, topic):
    return sorted(it["message"] for it in stored(node, topic))


def test_a_lost_majority_raises_every_alarm_and_a_survivor_revives_storage(site, mqtt):
    brokers = site()
    a, b, c = brokers
    ask(a, "topics", "create", "orders", "--partitions", "6")
    write(a, "orders", range(100))
    mqtt(a, client_id="display", persistent=True).subscribe("plant/#").close()
    mqtt(b).publish("plant/oven", "before")
    brokers.await_health()
    assert series(a)["storage_writable"] == 1
    assert (
        "nothing to recover"
        in tool("cluster", "recover", "--yes", "-b", a.address, status=1).stderr
    )
    orders = stored(a, "orders")

    brokers.lose(b, c)
    brokers.start(b, c)
    eventually(lambda: "ERROR storage takes no writes" in brokers.log(a), "the error in the log")
    figures = series(a)
    assert (figures["storage_writable"], figures["shards_leaderless"]) == (0, 6)
    assert "storage" in json.loads(rest(a, "GET", "/readyz").text)
    rest(a, "GET", "/readyz?storage", status=503)
    assert "trefoil cluster recover" in tool("cluster", "check", "-b", b.address, status=1).stdout
    assert a.address in tool("cluster", "recover", "-b", b.address, status=1).stderr
    plan = ask(a, "cluster", "recover")
    assert not plan["recovered"] and [it["survivor"] for it in plan["shards"]] == [a.address] * 6
    assert series(a)["storage_writable"] == 0

    assert ask(a, "cluster", "recover", "--yes")["recovered"]
    mqtt(a).publish("plant/oven", "after")
    brokers.await_health()
    eventually(lambda: "takes writes again" in brokers.log(a), "the end of it in the log")
    a.kill()
    assert stored(b, "orders") == orders
    write(c, "orders", ["new"])
    mqtt(c).publish("plant/oven", "last")
    assert mqtt(b, client_id="display", persistent=True).payloads(3) == [
        b"before",
        b"after",
        b"last",
    ]


def test_old_members_that_return_together_join_afresh(site):
    brokers = site()
    a, b, c = brokers
    ask(a, "topics", "create", "orders")
    write(a, "orders", ["before"])
    brokers.await_health()
    b.kill()
    c.kill()
    eventually(lambda: series(a)["storage_writable"] == 0, "the outage")
    ask(a, "cluster", "recover", "--yes")
    write(a, "orders", ["alone"])
    a.kill()
    brokers.start(a)
    brokers.start(b, c)
    brokers.await_health()
    write(b, "orders", ["together"])
    for node in brokers:
        assert messages(node, "orders") == ["alone", "before", "together"]
    assert all(list(brokers.data(node).glob("set-aside-*")) for node in (b, c))


def test_a_group_that_is_ahead_of_a_lost_partition_passes_no_new_message_over(site, tmp_path):
    brokers = site()
    a, b, c = brokers
    ask(a, "topics", "create", "orders", "--partitions", "2")
    brokers.await_health()
    write(a, "orders", range(40))
    ask(a, "groups", "create", "orders", "billing", "--from", "latest")
    commits = [
        it["committed"] for it in ask(a, "groups", "describe", "orders", "billing")["partitions"]
    ]
    a.process.terminate()
    a.process.wait()
    brokers.lose(b, c)
    # The survivor has partition 0 and the group, and no copy of partition 1.
    shutil.move(brokers.data(a) / "shard-1", tmp_path)
    brokers.start(a)
    plan = ask(a, "cluster", "recover")
    assert [(it["shard"], it["topics"]) for it in plan["shards"] if not it["survivor"]] == [
        (1, ["orders"])
    ]
    ask(a, "cluster", "recover", "--yes")
    write(a, "orders", ["x", "y"])
    new = [it for it in stored(a, "orders") if it["message"] in "xy"]
    assert [it["offset"] for it in new] == commits


def test_two_survivors_of_five_keep_what_either_has(site):
    brokers = site(5)
    a, b, *lost = brokers
    ask(a, "topics", "create", "orders", "--partitions", "6")
    brokers.await_health()
    write(a, "orders", range(60))
    brokers.await_health()
    before = stored(a, "orders")
    brokers.lose(*lost)
    eventually(lambda: series(a)["storage_writable"] == 0, "the outage")
    plan = ask(b, "cluster", "recover", "--yes")
    gone = {it["shard"] for it in plan["shards"] if not it["survivor"]}
    assert stored(a, "orders") == [it for it in before if it["partition"] not in gone]
    brokers.start(*lost)
    brokers.await_health()
    write(lost[0], "orders", range(6))
    assert len(stored(b, "orders")) == 66 - 10 * len(gone)
