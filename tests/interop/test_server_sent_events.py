"""Server-sent events as a browser's EventSource, a plain XHR and curl read them."""

import contextlib
import json
import subprocess
from urllib.request import urlopen

import pytest

from cluster import PATIENCE, Node, eventually, free_ports, programs, running, unique

WATCH = """(path) => new Promise((resolve) => {
    window.seen = [];
    const source = new EventSource(path);
    source.onopen = () => resolve();
    source.onmessage = (event) => seen.push(JSON.parse(event.data).message);
    source.addEventListener("notice", (event) => seen.push(JSON.parse(event.data).kind));
})"""
REQUEST = """(path) => new Promise((resolve) => {
    window.request = new XMLHttpRequest();
    request.onprogress = () => resolve();
    request.open("GET", path);
    request.send();
})"""


def post(node, topic, message=None):
    """Publishes, or with no message creates a durable topic."""
    body = {"partitions": 1} if message is None else {"message": message}
    url = f"http://{node.address}/topics/{topic}"
    urlopen(url, json.dumps(body).encode(), PATIENCE).close()


def messages(text):
    lines = text.split("\n")[:-1]
    return [json.loads(line[6:])["message"] for line in lines if line.startswith("data: ")]


@pytest.fixture
def page(engine, a):
    """A page of the first broker's origin."""
    with engine.new_page() as page:
        page.goto(f"http://{a.address}/healthz")
        yield page


def test_an_event_source_gets_a_topic_that_only_mqtt_uses(page, b, mqtt, name):
    page.evaluate(WATCH, f"/topics/{name}%2F%23/events")
    text = "one\r\n\nevent: two\u2028é"
    mqtt(b).publish(f"{name}/heat", text)
    assert eventually(lambda: page.evaluate("seen"), "the message") == [text]


def test_an_event_source_resumes_by_itself_when_its_broker_is_back(engine, tmp_path):
    options = ["--network", unique(), "--data-dir", tmp_path]
    watched, unwatched = (Node(port, port) for port in free_ports(2))

    @contextlib.contextmanager
    def broker(node):
        with running(programs() / "broker", node.port, *options):
            eventually(node.report, "the broker to listen")
            yield

    with engine.new_page() as page:
        with broker(watched):
            post(watched, "t")
            page.goto(f"http://{watched.address}/healthz")
            page.evaluate(WATCH, "/topics/t/events")
            post(watched, "t", "1")
            eventually(lambda: page.evaluate("seen"), "the first message")
        with broker(unwatched):
            post(unwatched, "t", "2")
        with broker(watched):
            post(watched, "t", "3")
            eventually(lambda: "3" in page.evaluate("seen"), "the last message")
            seen = page.evaluate("seen")
    assert [event for event in seen if event != "closing"] == ["1", "2", "3"]


def test_a_plain_request_streams(page, a, name):
    post(a, name)
    page.evaluate(REQUEST, f"/topics/{name}/events")
    for message in ("1", "2"):
        post(a, name, message)
        eventually(lambda m=message: m in messages(page.evaluate("request.responseText")), message)
    assert page.evaluate("request.readyState") == 3


def test_curl_streams(a, b, name):
    post(a, name)
    url = f"http://{a.address}/topics/{name}/events"
    with running("curl", "-sN", "--noproxy", "*", url, stdout=subprocess.PIPE, text=True) as curl:
        assert curl.stdout.readline() == ": open\n"
        post(b, name, "hi")
        assert next(filter(None, map(messages, curl.stdout))) == ["hi"]
