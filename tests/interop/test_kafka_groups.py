"""Kafka's consumer groups and its admin requests, through librdkafka."""

import json
import subprocess
import urllib.request

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from cluster import PATIENCE, eventually, programs
from kafka_client import Producer, admin, create, only, refused
from sdk.rest import call

# So that a scenario need not wait 3 s for each rebalance.
BRISK = {"heartbeat_interval_ms": 200}


def await_shares(members, count):
    def is_shared():
        held = [member.held() for member in members]
        return all(held) and sum(map(len, held)) == len(set().union(*held)) == count

    eventually(is_shared, "every partition to have one owner")


def gathered(members, count):
    eventually(lambda: sum(member.gather() for member in members) >= count, f"{count} messages")
    return sorted(it.value() for member in members for it in member.take(len(member.messages)))


def page(node, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{node.address}{path}", timeout=PATIENCE) as answer:
        return answer.read().decode()


def tool(node, *words):
    command = [programs() / "trefoil", "groups", *words, "--broker", node.address, "--json"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
@pytest.mark.parametrize("victim", range(3))
def test_a_group_shares_two_topics_through_the_death_of_any_broker(
    own_cluster, kafka, name, assignor, victim
):
    topics, survivor = [name, f"{name}.more"], own_cluster[victim - 1]
    for topic in topics:
        create(survivor, topic, 3)
    options = BRISK | {"partition_assignment_strategy": assignor, "enable_auto_commit": False}
    members = [kafka(node, name, *topics, **options) for node in own_cluster]
    producer = Producer(survivor, enable_idempotence=True)

    def exchange(members, mark):
        await_shares(members, 6)
        sent = [(topic, partition) for topic in topics for partition in range(3)]
        for topic, partition in sent:
            producer.send(topic, f"{mark} {topic} {partition}".encode(), partition=partition)
        assert gathered(members, 6) == sorted(f"{mark} {t} {p}".encode() for t, p in sent)
        for member in members:
            member.commit(asynchronous=False)

    exchange(members, "first")
    before = [member.revocations for member in members]
    own_cluster[victim].kill()
    exchange(members, "second")
    assert [member.revocations for member in members] == before
    members[0].close()
    exchange([*members[1:], kafka(survivor, name, *topics, **options)], "third")


def test_a_static_member_returns_with_no_rebalance_and_fences_its_former_self(kafka, a, b, name):
    create(a, name, 2)
    steady, former = (kafka(a, name, name, group_instance_id=it, **BRISK) for it in ("x", "y"))
    await_shares([steady, former], 2)
    held, before = former.held(), steady.revocations
    later = kafka(b, name, name, group_instance_id="y", **BRISK)
    eventually(lambda: steady.held() and later.held() == held, "the instance to return")
    assert steady.revocations == before
    with pytest.raises(Exception, match="[Ff]enced"):
        former.take(1)


def test_commits_are_fenced_and_shown_with_their_lag_everywhere(kafka, cluster, a, b, name):
    group = f'{name} "g"'
    create(a, name, 2)
    Producer(a).send(name, *[b"x"] * 5, partition=0)
    member, outsider = kafka(a, group, name, enable_auto_commit=False), kafka(b, group)
    member.take(5)
    member.commit(offsets=[TopicPartition(name, 0, 3, "note")], asynchronous=False)
    with refused("UNKNOWN_MEMBER_ID"):
        outsider.commit(offsets=[TopicPartition(name, 0, 0)], asynchronous=False)

    def committed():
        found = outsider.committed([TopicPartition(name, it) for it in range(2)], PATIENCE)
        return [(it.offset, it.metadata) for it in found]

    assert committed() == [(3, "note"), (-1001, None)]
    assert [(it["group"], it["lag"]) for it in json.loads(tool(b, "list", name))] == [(group, 2)]
    (shown,) = json.loads(page(b, f"/console/api/stored?search={name}"))["items"]
    assert [it["lag"] for it in shown["groups"]] == [2]
    series = f'trefoil_group_lag{{topic="{name}",group="{name} \\"g\\""}} 2'
    assert sum(series in page(node, "/metrics").splitlines() for node in cluster) == 1
    tool(b, "reset", name, group, "--to", "1")
    assert committed() == [(1, None), (0, None)]


def test_groups_are_listed_described_and_deleted(kafka, a, b, name):
    Producer(a).send(name, b"x")
    member, client = kafka(a, name, name, client_id="ada"), admin(b)
    member.take(1)
    member.commit(asynchronous=False)

    def listed():
        return [it.group_id for it in client.list_consumer_groups().result(PATIENCE).valid]

    assert listed().count(name) == 1
    group = only(client.describe_consumer_groups([name]))
    (described,) = group.members
    assert (group.state.name, group.partition_assignor, described.client_id) == (
        "STABLE",
        "range",
        "ada",
    )
    assert described.assignment.topic_partitions == [TopicPartition(name, 0)]
    offsets = only(client.list_consumer_group_offsets([ConsumerGroupTopicPartitions(name)]))
    assert [(it.topic, it.offset) for it in offsets.topic_partitions] == [(name, 1)]
    with refused("NON_EMPTY_GROUP"):
        only(client.delete_consumer_groups([name]))
    member.close()
    only(client.delete_consumer_groups([name]))
    assert name not in listed()
    assert call(a, "GET", name, "/groups") == []
    with refused("GROUP_ID_NOT_FOUND"):
        only(client.delete_consumer_groups([name]))


def test_topics_are_made_changed_trimmed_and_deleted(a, b, name):
    client = admin(b)
    create(a, name, 2, retention_ms="60000", segment_bytes="1000000")
    with refused("TOPIC_ALREADY_EXISTS"):
        create(b, name)
    with refused("INVALID_CONFIG"):
        create(b, f"{name}2", min_compaction_lag_ms="5")

    def configs():
        found = only(client.describe_configs([ConfigResource("topic", name)]))
        return [found[it].value for it in ("cleanup.policy", "retention.ms", "retention.bytes")]

    def alter(operation, setting, value):
        entry = ConfigEntry(setting, value, incremental_operation=operation)
        only(
            client.incremental_alter_configs(
                [ConfigResource("topic", name, incremental_configs=[entry])]
            )
        )
        return configs()

    assert configs() == ["delete", "60000", "-1"]
    assert alter(AlterConfigOpType.SET, "retention.bytes", "5000000") == [
        "delete",
        "60000",
        "5000000",
    ]
    assert alter(AlterConfigOpType.APPEND, "cleanup.policy", "compact")[:2] == [
        "compact,delete",
        "60000",
    ]
    assert alter(AlterConfigOpType.SUBTRACT, "cleanup.policy", "delete") == ["compact", "-1", "-1"]
    with refused("INVALID_CONFIG"):
        alter(AlterConfigOpType.SET, "retention.ms", "1000")
    assert alter(AlterConfigOpType.SET, "cleanup.policy", "delete") == [
        "delete",
        "2592000000",
        "-1",
    ]
    only(client.alter_configs([ConfigResource("topic", name, {"retention.ms": "-1"})]))
    assert configs() == ["delete", "-1", "-1"]

    only(client.create_partitions([NewPartitions(name, 4)]))
    with refused("INVALID_PARTITIONS"):
        only(client.create_partitions([NewPartitions(name, 3)]))
    with refused("INVALID_PARTITIONS"):
        only(client.create_partitions([NewPartitions(name, 1025)], validate_only=True))
    described = client.list_topics(timeout=PATIENCE)
    assert [set(it.replicas) for it in described.topics[name].partitions.values()] == [
        set(described.brokers)
    ] * 4
    Producer(a).send(name, b"0", b"1", b"2", partition=3)
    assert only(client.delete_records([TopicPartition(name, 3, 2)])).low_watermark == 2
    assert [it["message"] for it in call(a, "GET", name)["messages"]] == ["2"]
    only(client.delete_topics([name]))
    assert name not in client.list_topics(timeout=PATIENCE).topics


def test_node_ids_outlast_a_restart(own_cluster, stack, name):
    a, b, _ = own_cluster
    create(a, name)

    def ports(node):
        client = admin(node)
        return {it.id: it.port for it in client.list_topics(timeout=PATIENCE).brokers.values()}

    before = ports(b)
    assert sorted(before.values()) == sorted(node.port for node in own_cluster)
    a.restart(stack)
    eventually(lambda: ports(a) == before == ports(b), "the same ids")


def test_a_first_kafka_commit_keeps_what_other_protocols_have_committed(kafka, a, b, name):
    create(a, name, 2)
    Producer(a).send(name, b"x", b"y", partition=1)
    tool(a, "create", name, name, "--from", "latest")
    consumer = kafka(b, name)
    consumer.commit(offsets=[TopicPartition(name, 0, 0)], asynchronous=False)
    assert consumer.committed([TopicPartition(name, 1)], PATIENCE)[0].offset == 2


def test_a_name_with_an_underscore_is_escaped_and_its_group_goes_with_it(kafka, a, name):
    client = admin(a)
    Producer(a).send(f"_{name}", b"x")
    assert f"_{name}" in client.list_topics(timeout=PATIENCE).topics
    assert call(a, "GET", f"+_{name}")["messages"][0]["message"] == "x"
    kafka(a, name).commit(offsets=[TopicPartition(f"_{name}", 0, 1)], asynchronous=False)
    only(client.delete_topics([f"_{name}"]))
    assert name not in [it.group_id for it in client.list_consumer_groups().result(PATIENCE).valid]
