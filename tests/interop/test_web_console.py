"""What the web console shows of a network, and what it does to it."""

import re
from pathlib import Path

from playwright.sync_api import expect

import browser
from cluster import eventually
from web_page import rest, store, topic_path

SOME_RATE = re.compile(r"[1-9][\d.]*K?/s")


def test_the_network_shows_brokers_links_and_rates(web, mqtt, a, b, c, name):
    page = web(a).show("")
    expect(page.locator(".mesh .broker")).to_have_count(3)
    expect(page.locator(".mesh .link:not(.broken)")).to_have_count(3)
    expect(page.locator(".mesh .own")).to_contain_text(a.address)

    mqtt(b).subscribe(name)
    publisher = mqtt(a)

    def flowing():
        publisher.publish(name, "x")
        cells = page.row(b.address).locator("td").all_inner_texts()
        return SOME_RATE.search(cells[5]) and not cells[6].startswith(("0 B", "–"))

    eventually(flowing, "the rates of the subscriber's broker and of the link to it")
    assert page.get_by_role("link", name=c.address).get_attribute("href") == f"http://{c.address}/"


def test_the_topic_table_has_subscribers_and_rates(web, mqtt, a, b, name):
    store(a, name)
    mqtt(b).subscribe(name)
    cells = web(b).show("topics", search=name).rows.locator("td")
    expect(cells).to_have_text([name, "open", "durable", "1", "0/s"])

    def flowing():
        rest(a, "POST", topic_path(name), {"message": "x"})
        return SOME_RATE.search(cells.last.inner_text())

    eventually(flowing, "the topic's rate")


def test_lost_peers_and_then_a_lost_broker_are_reported(web, own_cluster, name):
    a, b, c = own_cluster
    store(a, name, *"abcdef", partitions=3)
    rest(a, "PUT", f"{topic_path(name)}/commit?group=billing&partition=0&offset=0")
    page = web(a).show("")
    expect(page.rows).to_have_count(3)
    expect(page.get_by_text("All is well")).to_be_visible()
    c.kill()
    expect(page.locator(".problems")).to_contain_text(c.address)
    expect(page.locator(".mesh .lost")).to_contain_text(c.address)
    expect(page.get_by_role("alert")).to_contain_text(f"Cannot reach {c.address}")
    expect(page.cells("State", c.address)).to_have_text("unreachable")

    expect(page.show("storage").cells("Messages")).to_have_text("6")
    b.kill()
    expect(page.cells("Leaders")).to_have_text("3 without a leader")
    for title in ("Messages", "Size"):
        expect(page.cells(title)).to_have_text("unknown")
    a.kill()
    expect(page.locator("#offline")).to_contain_text("The broker does not answer")


def test_the_page_recovers_when_the_broker_answers_again(web, a, name):
    page = web(a).show("topics", search=name)
    expect(page.get_by_text("No topic matches")).to_be_visible()
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()
    store(a, name)
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.rows).to_have_count(1)


def test_charts_follow_the_metrics(web, mqtt, a):
    page = web(a).show("metrics")
    expect(page.locator(".chart")).to_have_count(6)
    for _ in range(3):
        mqtt(a)
    plot = page.get_by_role("img", name=re.compile("^Clients: Connected ([3-9]|\\d\\d)"))
    expect(plot.locator(".line")).to_have_attribute("d", re.compile("L.*L"))
    plot.press("ArrowLeft")
    expect(page.locator(".legend time")).to_have_count(1)


def test_the_delay_rises_while_a_subscriber_is_stuck(web, mqtt, a, name):
    stuck = mqtt(a, manual_ack=True, ReceiveMaximum=1).subscribe(name)
    publisher = mqtt(a)
    for _ in range(20):
        publisher.publish(name, "x" * 10_000)
    page = web(a).show("metrics")
    waiting = "^Delay: Mean –, Max –, Still waiting "
    expect(page.get_by_role("img", name=re.compile(rf"{waiting}[2-9][\d.]* s$"))).to_be_visible()
    stuck.close()
    expect(page.get_by_role("img", name=re.compile(f"{waiting}0$"))).to_be_visible()


def test_a_topic_is_created_written_read_and_deleted(web, a, b, name):
    page = web(a).show("topics")
    page.button("New topic").click()
    page.submit("Create", Name=name, Partitions="2", Retention="soon")
    expect(page.dialog.get_by_role("alert")).to_contain_text("soon")
    page.submit("Create", Retention="1h")
    expect(page.heading).to_have_text(name)
    expect(page.state).to_have_text("Live")

    page.button("Publish").click()
    page.submit("Publish", Message='{"n":12345678901234567890}', Key="k", Headers="unit: kg")
    page.bodies.click()
    expect(page.dialog.locator("pre")).to_have_text('{\n  "n": 12345678901234567890\n}')
    expect(page.dialog).to_contain_text("unitkg")
    page.button("Close").click()
    [message] = rest(b, "GET", topic_path(name))["messages"]
    assert (message["key"], message["headers"]) == ("k", {"unit": "kg"})

    page.button("Delete").click()
    page.submit("Delete")
    expect(page.heading).to_have_text("Topics")
    assert name not in rest(a, "GET", "/topics")
    expect(page.show("topic", id=name).get_by_text("No such topic")).to_be_visible()


def test_a_memory_topic_is_created(web, a, name):
    page = web(a).show("storage")
    page.button("New topic").click()
    page.dialog.get_by_label("Storage").select_option("memory")
    page.submit("Create", Name=name)
    expect(page.heading).to_have_text(name)
    expect(page.show("topics", search=name, storage="memory").rows).to_contain_text(["memory"])
    page.get_by_label("Storage").select_option("durable")
    expect(page.get_by_text("No topic matches")).to_be_visible()


def test_a_stored_topic_is_paged_with_no_gap_or_repeat(web, a, b, name):
    texts = [f"m{number}" for number in range(100)]
    store(a, name, *texts)
    page = web(b).show("topic", id=name, tab="stored")
    expect(page.bodies).to_have_text(texts[:50])
    page.button("Next").click()
    expect(page.bodies).to_have_text(texts[50:])
    expect(page.button("Next")).to_be_disabled()
    page.button("Previous").click()
    expect(page.bodies).to_have_text(texts[:50])
    page.get_by_label("Start").select_option("offset")
    page.get_by_label("Offset").fill("97")
    page.keyboard.press("Enter")
    expect(page.bodies).to_have_text(texts[97:])


def test_a_pattern_is_watched_and_paused(web, mqtt, a, b, name):
    page = web(a).watch("watch", pattern=f"{name}/+")
    publisher = mqtt(b)
    publisher.publish(f"{name}/x", "first")
    expect(page.bodies).to_have_text(["first"])
    page.button("Pause").click()
    publisher.publish(f"{name}/y", b"\xff\x00")
    expect(page.get_by_text("2 messages")).to_be_visible()
    expect(page.bodies).to_have_text(["first"])
    page.button("Resume").click()
    expect(page.bodies).to_have_text(["ff 00", "first"])
    expect(page.locator(".messages .topic")).to_have_text([f"{name}/y", f"{name}/x"])


@browser.chromium_only("Playwright hears of no download from a script in Firefox")
def test_a_message_is_saved(web, a, name):
    store(a, name, [0xFF, 0])
    page = web(a).show("topic", id=name, tab="stored")
    page.bodies.click()
    with page.expect_download() as download:
        page.button("Save").click()
    assert Path(download.value.path()).read_bytes() == b"\xff\x00"


def test_a_message_is_retained_shown_and_cleared(web, a, b, name):
    def retained():
        return [it["message"] for it in rest(b, "GET", f"/retained/{name}/%23")["messages"]]

    page = web(a).watch("watch", pattern=f"{name}/#")
    page.button("Retain a message").click()
    page.submit("Retain", Topic=f"{name}/mode", Message="eco")
    expect(page.bodies).to_have_text(["eco"])
    assert retained() == ["eco"]

    page = web(b).watch("watch", pattern=f"{name}/#")
    page.button("Show retained").click()
    expect(page.bodies).to_have_text(["eco"])
    page.bodies.click()
    page.button("Clear retained").click()
    page.submit("Clear")
    eventually(lambda: retained() == [], "the retained message to go")


def test_a_bad_pattern_is_explained(web, a):
    page = web(a).show("watch", pattern="a/#/b")
    expect(page.state).to_have_text("Stopped")
    expect(page.get_by_role("alert")).to_contain_text("#")


def test_a_broken_watch_of_a_stored_topic_goes_on_where_it_stopped(web, a, name):
    store(a, name, "0", "1", "2")
    page = web(a)
    # The first answer is a stream that ends after the first message.
    first = rest(a, "GET", f"{topic_path(name)}?limit=1")["next"]
    page.route("**/events?*", lambda route: route.fulfill(body=f"id: {first}\n\n"), times=1)
    page.show("topic", id=name)
    expect(page.bodies).to_have_text(["2", "1"])
    expect(page.locator(".notice")).to_contain_text("go on where it stopped")


def test_partitions_leaders_and_lag(web, cluster, a, b, name):
    store(a, name, *"abcdefg", partitions=2)
    rest(a, "PUT", f"{topic_path(name)}/commit?group=billing&partition=0&offset=1")
    page = web(b).show("storage", search=name)
    expect(page.rows.locator("td").last).to_have_text("6")
    page.get_by_role("link", name=name).click()

    leaders = page.get_by_role("table", name="partitions").locator("td:nth-child(2)")
    any_broker = re.compile("|".join(node.address for node in cluster))
    expect(leaders).to_have_text([any_broker] * 2)
    expect(page.row("billing").locator(".badge")).to_have_text("6")
    page.button("Details").click()
    expect(page.dialog.locator("tbody tr")).to_have_count(2)
    page.button("Close").click()
    page.button("Delete billing").click()
    page.submit("Delete")
    expect(page.get_by_text("No groups")).to_be_visible()


def test_clients_come_and_go(web, mqtt, a, name):
    page = web(a).show("clients", search=name)
    client = mqtt(a, client_id=name).subscribe("plant/#")
    expect(page.rows).to_contain_text([re.compile(f"{name}.*mqtt.*plant/#")])
    client.close()
    expect(page.rows).to_have_count(0)


def test_the_slowest_clients_of_every_broker_come_first(web, mqtt, amqp, kafka, a, b, c, name):
    sensor, worker, reader = (f"{name}-{role}" for role in ("sensor", "worker", "reader"))
    slow = mqtt(b, client_id=sensor, persistent=True, manual_ack=True, ReceiveMaximum=10)
    filters = [f"{name}/{number:02}" for number in range(12)]
    for topic in filters:
        slow.subscribe(topic)
    publisher = mqtt(a)
    for _ in range(120):
        publisher.publish(filters[0], "x")

    channel = amqp(c, confirms=False, client_properties={"connection_name": worker})
    channel.queue_declare(name)
    channel.send("", name, *[b"job"] * 300)
    channel.basic_qos(prefetch_count=3)
    channel.listen(name).bodies(3)

    store(a, name, "first")
    member = kafka(a, name, name, **{"client.id": reader, "enable.auto.commit": False})
    member.take(1)
    member.commit(asynchronous=False)
    member.pause(member.assignment())
    rest(a, "POST", topic_path(name), [{"message": "x"}] * 200)

    page = web(a).show("clients", search=f"{name}-")
    expect(page.cells("Behind")).to_contain_text(["300", "200", "120"])
    expect(page.cells("Subscribes to", worker)).to_have_text(f"$queue/{name}")
    expect(page.cells("Pace", worker)).to_have_text("behind")
    expect(page.cells("Broker", sensor)).to_have_text(b.address)
    page.sort("Client")
    expect(page.cells("Client")).to_contain_text([reader, sensor, worker])

    page.button(sensor).click()
    expect(page.dialog.locator('td[data-title="Topic"]')).to_have_text(filters)
    expect(page.dialog).to_contain_text("10 unacknowledged, 110 queued")
    page.button("Close").click()
    page.button(f"Kick {sensor}").click()
    page.submit("Kick")
    assert slow.ended() == "Administrative action"
    expect(page.row(sensor)).to_have_count(0)

    page.show("topic", id=name, tab="partitions").button("Details").click()
    expect(page.dialog.get_by_role("table", name="members")).to_contain_text(f"kafka {reader} at")


def test_an_exchange_is_bound_to_a_queue_that_amqp_reads(web, amqp, a, b, name):
    exchange, queue = f"{name}.x", f"{name}.q"
    page = web(a).show("queues", search=name)
    page.button("New queue").click()
    page.submit("Create", Name=queue)
    expect(page.rows).to_contain_text([queue])
    page.show("exchanges", search=name).button("New exchange").click()
    page.submit("Create", Name=exchange)
    expect(page.rows).to_contain_text([exchange])
    page.show("bindings", queue=queue).button("New binding").click()
    page.submit("Bind", Exchange=exchange, Routing_key="eu")
    expect(page.rows).to_contain_text([f"{exchange}eu{queue}"])

    page.show("exchanges", search=name).button(f"Publish to {exchange}").click()
    page.submit("Publish", Message="routed", Routing_key="eu")
    expect(page.dialog).to_be_hidden()
    expect(page.show("queues", search=name).rows.locator("td").nth(2)).to_have_text("1")
    page.button(f"Publish to {queue}").click()
    page.submit("Publish", Message="direct")
    assert amqp(b).listen(queue, auto_ack=True).bodies(2) == [b"routed", b"direct"]
    page.show("topic", id=f"$queue/{queue}", tab="partitions")
    expect(page.button("Details")).to_be_visible()
    expect(page.button("Delete queue")).to_have_count(0)

    for view, label in [
        ("bindings", f"Unbind {queue} from {exchange}"),
        ("exchanges", f"Delete {exchange}"),
        ("queues", f"Delete {queue}"),
    ]:
        page.show(view, search=name).button(label).click()
        page.submit("Delete")
        expect(page.rows).to_have_count(0)
