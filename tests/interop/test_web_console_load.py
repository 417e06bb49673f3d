"""The web console with very many topics, and very many or very large messages."""

import re
import socket
import struct
import threading

from playwright.sync_api import expect

import browser
from cluster import HOST, PATIENCE, eventually
from web_page import rest, store, topic_path

CREATE_TOPICS = b"\x08\x07"
ERROR = b"\x1a"
MOST_ELEMENTS = 1500


def field(number, value):
    """A protobuf field that has a length."""
    length, left = bytearray(), len(value)
    while left >= 0x80:
        length.append(left & 0x7F | 0x80)
        left >>= 7
    return bytes([number << 3 | 2, *length, left]) + value


def create_topics(link, ids):
    """Creates owned topics in bulk, on the native protocol. They last as long as the link."""
    answers = link.makefile("rb")

    def ask(request):
        link.sendall(struct.pack(">I", len(request)) + request)
        answer = answers.read(*struct.unpack(">I", answers.read(4)))
        assert not answer.startswith(ERROR), answer

    ask(field(2, b"\x08\x01" + field(2, b"test") + field(3, b"factory")))
    for start in range(0, len(ids), 1000):
        topics = (field(1, field(1, id.encode())) for id in ids[start : start + 1000])
        ask(field(1, CREATE_TOPICS + field(2, b"".join(topics))))


def elements(page):
    return page.locator("*").count()


def test_100_000_topics_are_paged_and_searched(web, stack, own_cluster):
    a, b, _ = own_cluster
    link = stack.enter_context(socket.create_connection((HOST, a.port), PATIENCE))
    create_topics(link, [f"plant/{number:05}" for number in range(100_000)])
    page = web(b).show("topics")
    expect(page.get_by_text("1–50 of 100,000")).to_be_visible()
    assert elements(page) < MOST_ELEMENTS
    page.button("Next").click()
    expect(page.rows.first).to_contain_text("plant/00050factorylive")
    page.sort("Topic")
    expect(page.rows.first).to_contain_text("plant/99999")
    page.sort("Subscribers")
    expect(page.get_by_role("alert")).to_contain_text("Only the first 1,000 by name")
    assert elements(page) < MOST_ELEMENTS
    page.get_by_role("searchbox").fill("PLANT/9999")
    expect(page.rows).to_contain_text([f"plant/9999{digit}" for digit in range(10)])
    page.reload()
    expect(page.get_by_text("10 topics found")).to_be_visible()


def test_the_page_is_usable_during_a_flood_and_counts_all_of_it(web, mqtt, a, name):
    page = web(a).watch("watch", pattern=name)
    publisher = mqtt(a)
    over = threading.Event()
    sent = 0

    def flood():
        nonlocal sent
        while sent < (40_000 if over.is_set() else 1_000_000):
            for _ in range(499):
                publisher.paho.publish(name, "x" * 1000)
            publisher.publish(name, "x")
            sent += 500

    flooding = threading.Thread(target=flood)
    flooding.start()
    try:
        expect(page.get_by_text("the newest shown")).to_be_visible()
        for label, state in [("Pause", "Paused"), ("Resume", re.compile("Live|Behind"))] * 2:
            page.button(label).click()
            expect(page.state).to_have_text(state)
            assert elements(page) < MOST_ELEMENTS
    finally:
        over.set()
        flooding.join()

    def accounted_for():
        text = page.locator("main").inner_text()
        counts = re.findall(r"([\d,]+) (?:messages, the newest|more for this page)", text)
        return sum(int(count.replace(",", "")) for count in counts)

    eventually(lambda: accounted_for() == sent, f"{sent} messages, received or skipped")


@browser.chromium_only("it stops the page with Chromium's own tools")
def test_a_frozen_page_does_not_hold_the_publisher(web, mqtt, a, name):
    page = web(a).watch("watch", pattern=name)
    tools = page.context.new_cdp_session(page.page)
    tools.send("Debugger.enable")
    tools.send("Debugger.pause")
    publisher = mqtt(a)
    for _ in range(200):
        publisher.publish(name, "x" * 500_000)
    tools.send("Debugger.disable")
    expect(page.get_by_text("The broker skipped")).to_be_visible()


def test_a_huge_message_is_cut_short(web, a, name):
    store(a, name)
    rest(a, "POST", topic_path(name), {"message": "x" * 1_000_000})
    page = web(a).show("topic", id=name, tab="stored")
    assert len(page.bodies.inner_text()) < 300
    page.bodies.click()
    expect(page.dialog).to_contain_text("Only the beginning is shown")
    assert len(page.dialog.locator("pre").inner_text()) < 70_000
