"""Each operation in each protocol that has it, with no, wrong, insufficient and right credentials.

Every row checks the refusals, that the refused attempts had no effect, and that the same check
does see the effect of the allowed one.
"""

import pytest
from confluent_kafka import KafkaException

from access.amqp import Amqp
from access.commands import Cluster, Consoles, Relay, Tool
from access.hop import Hop
from access.kafka import Kafka
from access.mqtt import Mqtt3, Mqtt5, MqttWebSocket
from access.native import Native, Unix, WebSocket
from access.visitor import BAD_LOGIN, FORBIDDEN, SERVED, Refused
from access.web import Events, Metrics, Rest, WebConsole
from cluster import eventually, unique
from secured_cluster import WRONG_PASSWORD

WAYS = [
    *(Native, WebSocket, Unix, Rest, Events, Metrics, WebConsole),
    *(Mqtt5, Mqtt3, MqttWebSocket, Amqp, Kafka, Hop, Tool, Cluster, Consoles, Relay),
]

# The rows work on topics and queues below in/. Every user may do anything below out/.
INSIDE, OUTSIDE = ["in/#", "$queue/in/#"], ["out/#", "$queue/out/#", "$relay/#"]
RIGHTS = {
    "outsider": ([], []),
    "writer": (INSIDE, []),
    "reader": ([], INSIDE),
    "member": (INSIDE, INSIDE),
    "narrow": ([], ["in/+", "in/+/a"]),
}


def each_way(operation):
    ways = [way for way in WAYS if hasattr(way, operation)]
    return pytest.mark.parametrize("way", ways, ids=lambda way: way.__name__)


@pytest.fixture(scope="module")
def users(secured):
    return {"admin": secured.admin} | {
        user: secured.add_user(user, publish=publish + OUTSIDE, subscribe=subscribe + OUTSIDE)
        for user, (publish, subscribe) in RIGHTS.items()
    }


@pytest.fixture
def topic(name):
    return f"in/{name}"


@pytest.fixture
def admin(secured, stack):
    """Sets the scene and watches it, at another broker than the one that is tried."""
    return Native(secured, secured.nodes[1], secured.admin, stack)


@pytest.fixture
def queues(secured, stack):
    """The same for queues and exchanges."""
    return Amqp(secured, secured.nodes[1], secured.admin, stack).channel


@pytest.fixture
def durable(admin, topic):
    """A durable topic with one message."""
    admin.create_durable(topic)
    admin.write(topic, "the content")
    return topic


@pytest.fixture
def trial(way, secured, users, stack):
    """Runs one row, and returns the visitor that was served.

    `lacking` and `allowed` name users. `lacking_is` is SERVED where an answer is only thinned out.
    `then` runs after each attempt. `shared` says that all attempts aim at one and the same effect.
    """

    def run(lacking, allowed, act, happened, *, then=None, lacking_is=FORBIDDEN, shared=False):
        def attempt(login):
            visitor = way(secured, secured.nodes[0], login, stack)
            try:
                act(visitor)
                outcome = SERVED
            except Refused as refusal:
                outcome = refusal.args[0]
            if then:
                then()
            return visitor, outcome

        rows = [(None, BAD_LOGIN), (users[allowed]._replace(password=WRONG_PASSWORD), BAD_LOGIN)]
        rows += [(users[lacking], lacking_is)] if lacking else []
        turned_away = []
        for login, expected in rows:
            visitor, outcome = attempt(login)
            assert (outcome, bool(happened(visitor))) == (expected, False), login and login.user
            turned_away.append(visitor)
        served, outcome = attempt(users[allowed])
        assert outcome == SERVED
        eventually(lambda: happened(served), "the allowed attempt to take effect")
        # An effect that was still on its way at the first look has had the same time as that one.
        assert shared or not any(map(happened, turned_away))
        return served

    return run


@each_way("log_in")
def test_log_in(trial):
    entered = []

    def enter(visitor):
        visitor.log_in()
        entered.append(visitor)

    trial(None, "outsider", enter, lambda visitor: visitor in entered)


@each_way("publish")
def test_publish(trial, admin, topic):
    admin.declare(topic)
    admin.subscribe(topic)
    served = trial(
        "reader", "writer", lambda v: v.publish(topic, v.mark), lambda v: admin.heard(v.mark)
    )
    assert admin.publishers[served.mark] == "writer"


@each_way("subscribe")
def test_subscribe(trial, admin, topic):
    admin.declare(topic)
    trial(
        "writer",
        "reader",
        lambda v: v.subscribe(topic),
        lambda v: v.heard("the content"),
        then=lambda: admin.publish(topic, "the content"),
    )


@each_way("subscribe")
def test_subscribe_wider_than_the_right(trial, admin, topic):
    trial(
        "narrow",
        "reader",
        lambda v: v.subscribe(f"{topic}/#"),
        lambda v: v.heard("the content"),
        then=lambda: admin.publish(f"{topic}/b", "the content"),
    )


@each_way("subscribe_shared")
def test_subscribe_in_a_live_group(trial, admin, topic):
    trial(
        "writer",
        "reader",
        lambda v: v.subscribe_shared(topic),
        lambda v: v.heard("the content"),
        then=lambda: admin.publish(topic, "the content"),
    )


@each_way("list")
def test_list(trial, durable):
    trial("outsider", "reader", lambda v: v.list(), lambda v: v.heard(durable), lacking_is=SERVED)


@each_way("list_clients")
def test_list_clients(trial, secured, users, stack):
    Native(secured, secured.nodes[0], users["narrow"], stack).log_in()
    trial("member", "admin", lambda v: v.list_clients(), lambda v: v.heard("narrow"))


@each_way("create")
def test_create(trial, admin):
    trial(
        "reader",
        "writer",
        lambda v: v.create(f"in/{v.mark}"),
        lambda v: f"in/{v.mark}" in admin.list(),
    )


@each_way("create_durable")
def test_create_durable(trial, admin):
    trial(
        "reader",
        "writer",
        lambda v: v.create_durable(f"in/{v.mark}"),
        lambda v: f"in/{v.mark}" in admin.list(),
    )


@each_way("delete_durable")
def test_delete_durable(trial, admin, durable):
    trial(
        "member",
        "admin",
        lambda v: v.delete_durable(durable),
        lambda _: durable not in admin.list(),
        shared=True,
    )


@each_way("write")
def test_write_stored(trial, admin, durable):
    trial(
        "reader",
        "writer",
        lambda v: v.write(durable, v.mark),
        lambda v: v.mark in admin.read(durable),
    )


@each_way("read")
def test_read_stored(trial, durable):
    trial("writer", "reader", lambda v: v.read(durable), lambda v: v.heard("the content"))


@each_way("join")
def test_join_a_group(trial, admin, durable):
    trial(
        "writer",
        "reader",
        lambda v: v.join(durable, v.mark),
        lambda v: v.mark in admin.list_groups(durable),
    )


@each_way("commit")
def test_commit(trial, admin, durable):
    admin.create_group(durable, "billing")
    trial(
        "writer",
        "reader",
        lambda v: v.commit(durable, "billing"),
        lambda _: admin.list_groups(durable) != {"billing": 0},
        shared=True,
    )


@each_way("list_groups")
def test_list_groups(trial, admin, durable):
    admin.create_group(durable, "billing")
    trial("outsider", "reader", lambda v: v.list_groups(durable), lambda v: v.heard("billing"))


@each_way("delete_group")
def test_delete_a_group(trial, admin, durable):
    admin.create_group(durable, "billing")
    trial(
        "writer",
        "reader",
        lambda v: v.delete_group(durable, "billing"),
        lambda _: not admin.list_groups(durable),
        shared=True,
    )


@each_way("create_work_queue")
def test_dead_letters_of_a_group(trial, admin, durable):
    admin.create_durable(dead_letters := f"{durable}/dead")
    trial(
        "reader",
        "member",
        lambda v: v.create_work_queue(durable, v.mark, dead_letters),
        lambda v: v.mark in admin.list_groups(durable),
    )


@each_way("dead_letter")
def test_dead_letters_of_a_queue(trial, admin, topic):
    admin.subscribe(topic)
    trial("reader", "writer", lambda v: v.dead_letter(topic, v.mark), lambda v: admin.heard(v.mark))


@each_way("die_with_will")
def test_will(trial, admin, topic):
    admin.subscribe(topic)
    trial(
        "reader", "writer", lambda v: v.die_with_will(topic, v.mark), lambda v: admin.heard(v.mark)
    )


@each_way("retain")
def test_retain(trial, secured, stack, topic):
    def is_retained(visitor):
        later = Mqtt5(secured, secured.nodes[0], secured.admin, stack)
        later.subscribe(f"{topic}/#")
        later.publish(topic, "the end")
        return visitor.mark.encode() in [m.payload for m in later.client.until(b"the end")]

    trial("reader", "writer", lambda v: v.retain(f"{topic}/{v.mark}", v.mark), is_retained)


@each_way("retain")
def test_read_retained(trial, secured, stack, topic):
    Mqtt5(secured, secured.nodes[1], secured.admin, stack).retain(topic, "the content")
    trial("writer", "reader", lambda v: v.subscribe(topic), lambda v: v.heard("the content"))


@each_way("declare_queue")
def test_declare_a_queue(trial, queues):
    trial(
        "outsider",
        "reader",
        lambda v: v.declare_queue(f"in/{v.mark}"),
        lambda v: queues.has("queue", f"in/{v.mark}"),
    )


@each_way("delete_queue")
def test_delete_a_durable_queue(trial, queues, topic):
    queues.queue_declare(topic, durable=True)
    trial(
        "member",
        "admin",
        lambda v: v.delete_queue(topic),
        lambda _: not queues.has("queue", topic),
        shared=True,
    )


@each_way("list_queues")
def test_list_queues(trial, queues, topic, name):
    queues.queue_declare(topic)
    queues.queue_bind(topic, "amq.topic", "in.x")
    trial(
        "outsider",
        "reader",
        lambda v: v.list_queues(name),
        lambda v: v.heard(topic),
        lacking_is=SERVED,
    )


@each_way("enqueue")
def test_publish_to_a_queue(trial, queues, topic):
    queues.queue_declare(topic)
    consumer = queues.listen(topic, auto_ack=True)
    trial(
        "reader",
        "writer",
        lambda v: v.enqueue(topic, v.mark),
        lambda v: consumer.waiting() and v.mark.encode() in [m.body for m in consumer.messages],
    )


@each_way("consume")
def test_consume(trial, queues, topic):
    queues.queue_declare(topic)
    queues.send("", topic, "the content")
    trial("writer", "reader", lambda v: v.consume(topic), lambda v: v.heard("the content"))


@each_way("purge")
def test_purge(trial, queues, topic):
    queues.queue_declare(topic)
    queues.send("", topic, "the content")
    queues.await_state(topic, 1, 0)
    trial(
        "writer",
        "reader",
        lambda v: v.purge(topic),
        lambda _: queues.state(topic) == (0, 0),
        shared=True,
    )


@each_way("bind")
@pytest.mark.parametrize("source, sink", [("in", "out"), ("out", "in")], ids=["source", "queue"])
def test_bind_without_the_right_to_the(trial, queues, source, sink):
    exchange, queue = f"{source}/{unique()}", f"{sink}/{unique()}"
    queues.exchange_declare(exchange, "fanout")
    queues.queue_declare(queue)
    trial(
        "writer",
        "reader",
        lambda v: v.bind(queue, exchange),
        lambda _: queues.state(queue) != (0, 0),
        then=lambda: queues.send(exchange, "", "the content"),
        shared=True,
    )


@each_way("found_storage")
def test_change_the_cluster(trial, secured, users, stack, durable):
    trial("member", "admin", lambda v: v.found_storage(), lambda v: v.process.returncode == 0)
    member = Cluster(secured, secured.nodes[0], users["member"], stack)
    with pytest.raises(Refused, match=FORBIDDEN):
        member.remove_broker(secured.nodes[2].address)


def test_a_kafka_group_is_closed_to_those_who_may_not_read_its_topics(
    secured, users, durable, stack, name
):
    member, stranger = (
        Kafka(secured, secured.nodes[0], users[it], stack) for it in ("reader", "outsider")
    )
    member.consumer(name, durable).take(1)
    stranger.create_durable(f"out/{name}")
    with pytest.raises(KafkaException, match="GROUP_AUTHORIZATION_FAILED"):
        stranger.consumer(name, f"out/{name}").take(1)
    assert name not in [it.group_id for it in stranger.admin.list_consumer_groups().result().valid]
