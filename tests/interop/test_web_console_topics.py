"""The web console's topics: the tree, settings, keys, messages, watches, forms and exchanges."""

import re
import time

from playwright.sync_api import expect

from cluster import eventually
from web_page import rest, store, topic_path


def settings(node, topic):
    return rest(node, "GET", f"{topic_path(topic)}/details")["topic"]


def test_undeclared_and_retained_topics_of_every_broker_are_a_tree(web, mqtt, a, b, c, name):
    mqtt(b).publish(f"{name}/oven/heat", "231", qos=0)
    mqtt(c).publish(f"{name}/door/state", "<b>open", retain=True)
    page = web(a).show("topics", search=name)
    lines = page.locator(".tree li > div")
    expect(lines).to_have_text([name, "door", "oven"])
    page.button(f"{name}/oven/").click()
    page.button(f"{name}/door/").click()
    leaves = [re.compile(r"^stateretained<b>open\d+ s ago$"), re.compile(r"^heat\d+ s ago$")]
    expect(page.locator(".tree .leaf")).to_have_text(leaves)
    page.get_by_role("link", name="state").click()
    expect(page.bodies).to_have_text(["<b>open"])


def test_a_wide_level_of_the_tree_is_cut_and_searched(web, mqtt, a, name):
    publisher = mqtt(a)
    for number in range(300):
        publisher.publish(f"{name}/{number:03}", "x", qos=0)
    page = web(a).show("topics", search=name)
    expect(page.get_by_text("Not all are shown")).to_be_visible()
    expect(page.locator(".tree .leaf")).to_have_count(200)
    page.get_by_role("searchbox").fill(f"{name}/299")
    expect(page.locator(".tree .leaf a")).to_have_text(["299"])


def test_a_table_sorts_and_keeps_its_order_in_the_address(web, a, name):
    for letter, count in zip("abc", (2, 10, 1), strict=True):
        store(a, f"{name}{letter}", *["m"] * count)
    page = web(a).show("storage", search=name)
    page.sort("Topic")
    expect(page.cells("Topic")).to_have_text([f"{name}{letter}" for letter in "cba"])
    page.sort("Messages")
    expect(page.cells("Messages")).to_have_text(["10", "2", "1"])
    page.sort("Messages")
    page.reload()
    expect(page.cells("Messages")).to_have_text(["1", "2", "10"])

    page.rows.first.hover()
    rest(a, "POST", topic_path(f"{name}c"), [{"message": "m"}] * 20)
    expect(page.cells("Messages")).to_have_text(["21", "2", "10"])
    page.heading.hover()
    expect(page.cells("Messages")).to_have_text(["2", "10", "21"])


def test_a_topic_is_made_to_capture_and_is_altered_and_trimmed(web, mqtt, a, name):
    page = web(a).show("topics")
    page.button("New topic").click()
    page.submit("Create", Name=f"  {name} ", Partitions="1", Capture=f" {name}/in/# \n\n")
    expect(page.get_by_text(f"It keeps the messages of {name}/in/#")).to_be_visible()
    mqtt(a).publish(f"{name}/in/x", "captured")
    page.get_by_role("link", name="Stored").click()
    expect(page.bodies).to_have_text(["captured"])

    page.button("Settings").click()
    page.submit("Save", Partitions="2", Retention="12h", Size_limit="1.5", Capture="")
    expect(page.locator(".figures")).to_contain_text("Partitions2Retention12hor 1.5 MiB")
    assert "capture" not in settings(a, name)
    page.button("Trim").click()
    page.submit("Trim", Older_than="7")
    expect(page.problem).to_have_text('"7" is not a time such as 12h or 7d.')
    page.submit("Trim", Older_than="0s")
    expect(page.get_by_text("No messages here")).to_be_visible()


def test_keys_are_set_found_changed_and_deleted(web, a, name):
    page = web(a).show("topics")
    page.button("New topic").click()
    page.dialog.get_by_label("Compacted").check()
    page.submit("Create", Name=name, Partitions="1")
    page.get_by_role("link", name="Keys").click()
    assert settings(a, name)["retention"] == "forever"
    rest(a, "PUT", f"{topic_path(name)}/keys/door", {"message": "shut"})
    page.button("New key").click()
    page.submit("Set", Key="door", Value="open")
    expect(page.problem).to_have_text("It has a value already.")
    page.submit("Set", Key="mode", Value="eco")
    expect(page.cells("Value")).to_have_text(["shut", "eco"])

    page.button("Change mode").click()
    page.submit("Set", Value="full")
    expect(page.cells("Value")).to_have_text(["shut", "full"])
    page.button("Delete door").click()
    page.submit("Delete")
    expect(page.cells("Key")).to_have_text(["mode"])
    page.get_by_role("searchbox").fill("door")
    expect(page.get_by_text("No values")).to_be_visible()
    page.get_by_role("link", name="Stored").click()
    expect(page.bodies).to_have_text(["shut", "eco", "full", "(null)"])


def test_forms_refuse_in_their_own_words(web, a, name):
    page = web(a).show("topics")
    page.button("New topic").click()
    for fields, words in [
        ({"Name": "  "}, "Name: spaces alone are no name."),
        ({"Name": " .. "}, 'A browser cannot put the name ".." in a URL.'),
        ({"Name": "$queue/x"}, "Names that start with $ or _ are the broker's own."),
        (
            {"Name": name, "Retention": "soon"},
            'Retention: "soon" is not a duration such as "30s" or "7d", or "forever".',
        ),
    ]:
        page.submit("Create", **fields)
        expect(page.problem).to_have_text(words)
    page.submit("Create", Retention=" 1h ")
    page.button("Publish").click()
    page.submit("Publish", Delay="later")
    expect(page.problem).to_have_text(re.compile("^Delay: a delay is .* ten years.$"))
    page.button("Cancel").click()
    page.show("queues").button("New queue").click()
    page.submit("Create", Name=".")
    expect(page.problem).to_contain_text("cannot put the name")


def test_the_stored_view_keeps_its_place_and_shows_what_is_published(web, a, name):
    texts = [f"m{number}" for number in range(110)]
    store(a, name, *texts)
    page = web(a).show("topic", id=name, tab="stored")
    page.button("Next").click()
    expect(page.bodies).to_have_text(texts[50:100])
    other = web(a)
    other.goto(page.url)
    expect(other.bodies).to_have_text(texts[50:100])
    page.button("Next").click()
    page.reload()
    expect(page.bodies).to_have_text(texts[100:])
    rest(a, "POST", topic_path(name), {"message": "theirs"})
    expect(page.bodies).to_have_text([*texts[100:], "theirs"])

    page.button("Previous").click()
    expect(page.bodies).to_have_text(texts[50:100])
    page.button("Publish").click()
    page.submit("Publish", Message="mine")
    expect(page.bodies).to_have_text(["mine"])
    page.reload()
    expect(page.get_by_label("Offset", exact=True)).to_have_value("111")


def test_an_incomplete_time_lists_nothing(web, a, name):
    store(a, name, "old")
    page = web(a).show("topic", id=name, tab="stored")
    expect(page.bodies).to_have_count(1)
    page.get_by_label("Start").select_option("time")
    expect(page.get_by_text("Give the whole date and time")).to_be_visible()
    expect(page.bodies).to_have_count(0)
    page.get_by_label("Time", exact=True).fill("2020-01-01T00:00:01")
    expect(page.bodies).to_have_text(["old"])


def test_a_groups_details_stay_current(web, a, name):
    store(a, name, "a", "b", "c")
    rest(a, "PUT", f"{topic_path(name)}/commit?group=billing&offset=1")
    page = web(a).show("topic", id=name, tab="partitions")
    page.button("Details").click()
    lag = page.dialog.locator('td[data-title="Lag"]')
    expect(lag).to_have_text("2")
    rest(a, "PUT", f"{topic_path(name)}/commit?group=billing&offset=3")
    expect(lag).to_have_text("0")
    rest(a, "DELETE", f"{topic_path(name)}/groups/billing")
    expect(page.problem).to_have_text("This group no longer exists.")


def test_a_deleted_topics_watch_stops_and_a_pattern_names_the_topic(web, a, name):
    topic = f"{name}/x"
    store(a, topic)
    page, pattern = web(a).watch("topic", id=topic), web(a).watch("watch", pattern=f"{name}/#")
    rest(a, "DELETE", topic_path(topic))
    expect(page.state).to_have_text("Stopped")
    expect(page.locator(".notice")).to_have_text([re.compile("· the topic was deleted$")])
    expect(pattern.locator(".notice")).to_contain_text([f"{topic}: the topic was deleted"])
    expect(pattern.state).to_have_text("Live")


def test_a_watch_says_when_it_is_behind_and_when_it_has_caught_up(web, mqtt, a, name):
    page = web(a).watch("watch", pattern=name)
    expect(page.locator("#whoami")).to_contain_text("Connected")
    # The page is busy for longer than a watch may be late.
    page.evaluate("setTimeout(() => { for (const end = Date.now() + 4000; Date.now() < end; ); })")
    time.sleep(0.2)
    mqtt(a).publish(name, "late")
    expect(page.state).to_have_text("Behind")
    expect(page.get_by_text(re.compile(r"1 message · \d+ s late"))).to_be_visible()
    expect(page.state).to_have_text("Live")


def test_a_watch_holds_still_under_the_pointer(web, mqtt, a, name):
    page, publisher = web(a).watch("watch", pattern=name), mqtt(a)
    publisher.publish(name, "first")
    page.bodies.hover()
    expect(page.state).to_have_text("Paused")
    publisher.publish(name, "second")
    expect(page.get_by_text("2 messages")).to_be_visible()
    expect(page.bodies).to_have_text(["first"])
    page.heading.hover()
    expect(page.bodies).to_have_text(["second", "first"])


def test_the_brokers_own_headers_and_metrics_are_decoded(web, mqtt, amqp, a, name):
    store(a, name)
    mqtt(a).publish(name, "from mqtt", retain=True)
    channel = amqp(a)
    channel.send("amq.topic", name, b"from amqp", delivery_mode=2, app_id="till", expiration="9000")
    rest(a, "POST", topic_path(name), {"message": "forged", "headers": {":amqp": [255], "n": None}})
    dead = {"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": name}
    channel.queue_declare(name, exclusive=True, arguments=dead)
    channel.send("", name, b"dead")
    channel.basic_reject(channel.get(name).method.delivery_tag, requeue=False)
    page = web(a).show("topic", id=name, tab="stored")
    for body, facts in [
        ("from mqtt", "MQTTQoS 1, retain"),
        ("from amqp", "AMQPpersistent, expiration 9000, app id tillTime to live9 s"),
        ("forged", ":amqpffn(null)"),
        ("dead", f"Dead-letteredrejected in {name}, 1 time"),
    ]:
        page.bodies.filter(has_text=body).click()
        expect(page.dialog).to_contain_text(facts)
        page.button("Close").click()

    page.watch("watch", pattern="_metrics").bodies.first.click()
    expect(page.dialog.locator("pre")).to_contain_text(re.compile(r'"num_clients": [1-9]'))


def test_deleting_a_topic_that_is_an_exchange_says_what_stays(web, amqp, a, name):
    channel, page = amqp(a), web(a)
    channel.exchange_declare(name, "fanout", durable=True)
    for goes, words in [(False, "while it is an exchange"), (True, f"Deleted {name}")]:
        channel.exchange_delete(name)
        store(a, name)
        channel.exchange_declare(name, "fanout", durable=True)
        page.show("topic", id=name).button("Delete").click()
        page.dialog.get_by_label("It is also an exchange").set_checked(goes)
        page.submit("Delete")
        expect(page.toast).to_contain_text(words)
        assert (name in rest(a, "GET", "/topics")) == channel.has("exchange", name) == (not goes)


def test_a_publish_to_an_exchange_says_whether_a_queue_took_it(web, amqp, a, name):
    channel = amqp(a)
    channel.exchange_declare(name, "direct", auto_delete=True)
    queue = channel.bound(name, "eu")
    # The page's own watch takes the message, and is no queue.
    page = web(a).watch("topic", id=name)
    page.button("Publish").click()
    page.submit("Publish", Message="order", Routing_key="us")
    expect(page.problem).to_contain_text("No queue took the message")
    channel.queue_bind(queue, name, "us")
    page.submit("Publish")
    expect(page.toast).to_have_text("Published to 1 queue")
    assert channel.drain(queue) == [b"order"]

    channel.queue_bind(queue, "amq.topic", f"{name}.*")
    page.show("exchanges", search="amq.topic").button("Publish to amq.topic").click()
    page.submit("Publish", Message="by topic", Routing_key=f"{name}.x")
    assert channel.get(queue).body == b"by topic"


def test_delayed_messages_are_published_and_counted(web, amqp, a, name):
    page, channel = web(a).show("exchanges", search=name), amqp(a)
    page.button("New exchange").click()
    page.dialog.get_by_label("Delayed").check()
    page.submit("Create", Name=name)
    expect(page.cells("Features")).to_contain_text("delayed")
    channel.queue_declare(name, durable=True)
    channel.queue_bind(name, name, "")
    for delay in ("1h", "200ms"):
        page.button(f"Publish to {name}").click()
        page.submit("Publish", Message=delay, Delay=delay)
        expect(page.dialog).to_be_hidden()
    assert channel.get(name, auto_ack=True).body == b"200ms"
    expect(page.cells("Delayed")).to_have_text("1")

    page.show("queues", search=name).button(f"Publish to {name}").click()
    page.submit("Publish", Message="held", Delay="1h")
    consumer = channel.listen(name)
    expect(page.cells("Delayed")).to_have_text("1")
    expect(page.cells("Ready")).to_have_text("0")
    assert consumer.waiting() == 0
    page.show("topic", id=f"$queue/{name}", tab="stored")
    expect(page.get_by_text("delay 1 h")).to_be_visible()


def test_each_virtual_host_has_its_own_queues_exchanges_and_bindings(web, amqp, a, name):
    host = f"{name}/shop"
    channel = amqp(a, virtual_host=host)
    channel.exchange_declare(name, "fanout")
    page = web(a).show("exchanges", search=name)
    expect(page.get_by_text("No exchange matches")).to_be_visible()
    page.get_by_label("Virtual host").select_option(host)
    expect(page.row(name)).to_be_visible()
    page.get_by_role("navigation", name="Views").get_by_text("Queues").click()
    page.button("New queue").click()
    page.submit("Create", Name="jobs")
    expect(page.cells("Queue")).to_have_text(["jobs"])
    page.get_by_role("link", name="Bindings").click()
    page.button("New binding").click()
    page.submit("Bind", Exchange=f" {name}", Queue="jobs ")
    expect(page.rows).to_have_count(1)
    page.show("exchanges", host=host).button(f"Publish to {name}").click()
    page.submit("Publish", Message="order")
    assert channel.get("jobs").body == b"order"
    page.show("queues", host=host).button("Delete jobs").click()
    page.submit("Delete")
    eventually(lambda: not channel.has("queue", "jobs"), "the queue to go")
