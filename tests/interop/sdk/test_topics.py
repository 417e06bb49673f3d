"""Owned topics, refusals and notices."""

import pytest

from sdk.driver import Refused


def listed(client, topic):
    topics = client.call("topics")["topics"]
    return [(each["publisher"], each["subscribers"]) for each in topics if each["id"] == topic]


@pytest.mark.needs("owned")
def test_a_topic_is_listed_everywhere_until_it_is_deleted(connect, a, b, topic):
    owner, other = connect(a), connect(b)
    owner.call("create", topic=topic)
    other.call("subscribe", topic=topic)
    assert listed(other, topic) == [(owner.name, 1)]
    owner.call("delete", topic=topic)
    assert listed(other, topic) == []


@pytest.mark.needs("owned", "codes")
def test_refusals_have_a_code_and_name_the_topic(connect, a, b, topic):
    owner, other = connect(a), connect(b)
    owner.call("create", topic=topic)
    for code, op, arguments in [
        ("TOPIC_EXISTS", "create", {"topic": topic}),
        ("NOT_A_PUBLISHER", "publish", {"topic": topic, "messages": [{"data": "00"}]}),
        ("NOT_A_PUBLISHER", "delete", {"topic": topic}),
        ("TOPIC_DOES_NOT_EXIST", "subscribe", {"topic": f"{topic}/missing"}),
        ("RESERVED_TOPIC_NAME", "create", {"topic": f"_{topic}"}),
    ]:
        with pytest.raises(Refused) as refusal:
            other.call(op, **arguments)
        assert refusal.value.code == code
        assert topic in refusal.value.text


@pytest.mark.needs("owned", "notices")
@pytest.mark.parametrize("kind", ["TOPIC_DELETED", "PUBLISHER_GONE"])
def test_the_end_of_a_topic_follows_its_last_message(connect, a, b, topic, kind):
    owner, subscriber = connect(a), connect(b)
    owner.call("create", topic=topic)
    subscriber.call("subscribe", topic=topic)
    owner.publish(topic, b"last")
    if kind == "TOPIC_DELETED":
        owner.call("delete", topic=topic)
    else:
        owner.close()
    subscriber.expect("notice", kind=kind, topic=topic, ends_subscription=True)
    assert [each["event"] for each in subscriber.events] == ["message", "notice"]


@pytest.mark.needs("notices")
def test_a_publisher_watches_subscribers_come_and_go(connect, a, b, topic):
    publisher, subscriber = connect(a), connect(b)
    publisher.call("declare", topic=topic, watch=True)
    subscriber.call("subscribe", topic=topic)
    publisher.expect("notice", kind="SUBSCRIBERS", topic=topic, subscribers=1)
    subscriber.call("unsubscribe", topic=topic)
    subscriber.expect("notice", kind="UNSUBSCRIBED", topic=topic)
    publisher.expect("notice", kind="SUBSCRIBERS", topic=topic, subscribers=0)
