"""Hostile names and messages in the web console."""

from playwright.sync_api import expect

from web_page import rest, store, topic_path

MARKUP = "<img/src=x/onerror=alert(1)>\"'&amp;<script>alert(2)</script>?%2F"


def shown_as_text(page, text):
    expect(page.locator("main, dialog").get_by_text(text).first).to_be_visible()
    expect(page.locator("main, dialog, #toasts").locator("img, script")).to_have_count(0)


def test_markup_in_topics_groups_and_messages_is_text(web, a, name):
    topic = name + MARKUP
    store(a, topic)
    rest(a, "PUT", f"{topic_path(topic)}/commit?group=%3Cimg%3E&partition=0&offset=0")
    page = web(a)
    shown_as_text(page.show("storage", search=topic), "<img>")
    page.show("topics", search=topic).get_by_role("link", name=topic).click()
    expect(page.heading).to_have_text(topic)
    expect(page.state).to_have_text("Live")
    message = {"message": MARKUP, "key": MARKUP, "headers": {MARKUP: MARKUP}}
    rest(a, "POST", topic_path(topic), message)
    expect(page.bodies).to_have_text([MARKUP])
    page.bodies.click()
    expect(page.dialog.get_by_text(MARKUP, exact=True)).to_have_count(4)
    shown_as_text(page, MARKUP)
    shown_as_text(page.show("topic", id=topic, tab="partitions"), "<img>")
    page.button("Delete").click()
    page.submit("Delete")
    expect(page.locator("#toasts")).to_have_text(f"Deleted {topic}")


def test_markup_in_clients_queues_and_the_address_is_text(web, mqtt, amqp, a, name):
    hostile = name + MARKUP
    mqtt(a, client_id=hostile).subscribe(hostile)
    channel = amqp(a)
    channel.exchange_declare(hostile, "direct", auto_delete=True)
    channel.queue_declare(hostile, exclusive=True)
    channel.queue_bind(hostile, hostile, hostile)
    page = web(a)
    for view in ("clients", "queues", "exchanges", "bindings"):
        page.show(view, search=hostile)
        expect(page.heading).to_have_text(view.title())
        shown_as_text(page, hostile)
    shown_as_text(page.show("watch", pattern=MARKUP), MARKUP)
    shown_as_text(page.show("topic", id=MARKUP), MARKUP)


def test_characters_that_disguise_text_are_spelled_out(web, a, name):
    store(a, name, "a\u202eb\x1b[2J\nc")
    page = web(a).show("topic", id=name, tab="stored")
    expect(page.bodies).to_have_text([r"a\u202eb\u001b[2J\nc"])


def test_a_group_named_as_a_parent_path_cannot_delete_its_topic(web, a, name):
    store(a, name, "kept")
    rest(a, "PUT", f"{topic_path(name)}/commit?group=..&partition=0&offset=0")
    page = web(a).show("topic", id=name, tab="partitions")
    page.button("Delete ..").click()
    page.submit("Delete")
    expect(page.dialog.get_by_role("alert")).to_contain_text("cannot put the name")
    assert name in rest(a, "GET", "/topics")


def test_the_policy_stops_markup_even_if_the_page_tried_it(web, a):
    page = web(a).show("")
    attempt = (
        "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
    )
    assert page.evaluate(attempt) == "TypeError"
    expect(page.heading).to_have_text("Network")
    assert page.faults, "the scenarios would not notice a violation"
    page.page.close()
    page.faults.clear()
