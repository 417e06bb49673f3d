"""HTTP: the REST API, server-sent events, /metrics, and what the web console uses."""

import contextlib
import functools
import json
import secrets
import select
from urllib.parse import quote

from access.visitor import BAD_LOGIN, FORBIDDEN, Refused, Visitor
from secured_cluster import basic, https


def segment(name):
    return quote(name, safe="")


class Http(Visitor):
    def credentials(self):
        return basic(self.login)

    def start(self, method, path, body=None, headers=None):
        connection = self.stack.enter_context(contextlib.closing(https(self.node)))
        connection.sock = self.dial(self.node.port)
        headers = self.credentials() if headers is None else headers
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        answer = connection.getresponse()
        if answer.status >= 300:
            self.received += (text := answer.read())
            assert answer.status in (401, 403), text
            raise Refused(BAD_LOGIN if answer.status == 401 else FORBIDDEN, text)
        return connection, answer

    def call(self, method, path, body=None):
        self.received += (text := self.start(method, path, body)[1].read())
        return text


class Metrics(Http):
    def log_in(self):
        assert b"trefoil_clients" in self.call("GET", "/metrics")


class Events(Http):
    stream = None

    def subscribe(self, selector, query=""):
        connection, self.stream = self.start("GET", f"/topics/{segment(selector)}/events{query}")
        self.link = connection.sock

    def read(self, topic):
        self.subscribe(topic, "?offset=earliest")
        while b"data:" not in self.received:
            self.received += self.stream.readline()

    def catch_up(self):
        while self.stream and select.select([self.link], [], [], 0)[0]:
            self.received += (more := self.stream.read1())
            assert more, "the stream has ended"


class Rest(Http):
    def log_in(self):
        self.list()

    def publish(self, topic, text):
        self.call("POST", f"/topics/{segment(topic)}", {"message": text})

    write = publish

    def list(self):
        self.call("GET", "/topics")
        self.call("GET", "/topics?detail=true")

    def create_durable(self, topic):
        self.call("POST", f"/topics/{segment(topic)}", {"partitions": 1})

    def delete_durable(self, topic):
        self.call("DELETE", f"/topics/{segment(topic)}")

    def read(self, topic):
        self.call("GET", f"/topics/{segment(topic)}")

    def join(self, topic, group, settings=None):
        self.call("POST", f"/subscriptions/{segment(topic)}?group={group}", settings)

    def commit(self, topic, group):
        self.call("PUT", f"/topics/{segment(topic)}/commit?group={group}&partition=0&offset=1")

    def list_groups(self, topic):
        self.call("GET", f"/topics/{segment(topic)}/groups")

    def delete_group(self, topic, group):
        self.call("DELETE", f"/topics/{segment(topic)}/groups/{group}")

    def create_work_queue(self, topic, group, dead_letters):
        self.join(topic, group, {"queue": {"deadLetterTopic": dead_letters}})


class WebConsole(Http):
    """Logs in for a cookie. If that is refused, it goes on with one that it has made up."""

    @functools.cached_property
    def cookie(self):
        try:
            _, answer = self.start("POST", "/console/login", self.login._asdict(), {})
        except Refused:
            return f"trefoil-{self.node.port}={secrets.token_hex(32)}"
        cookie, *attributes = answer.headers["Set-Cookie"].split("; ")
        assert {"HttpOnly", "SameSite=Strict", "Secure"} <= set(attributes)
        return cookie

    def credentials(self):
        return {"Cookie": self.cookie} if self.login else {}

    def api(self, method, path, body=None):
        return self.call(method, f"/console/api/{path}", body)

    publish, read, delete_durable = Rest.publish, Rest.read, Rest.delete_durable

    def log_in(self):
        self.api("GET", "overview")

    def list(self):
        self.api("GET", "topics?search=in%2F&limit=200")
        self.api("GET", "stored?search=in%2F&limit=200")

    def list_clients(self):
        self.api("GET", "clients")

    def list_queues(self, search):
        self.api("GET", f"queues?search={segment(search)}")
        self.api("GET", f"bindings?search={segment(search)}")

    def create(self, topic):
        self.api("PUT", f"memory-topics/{segment(topic)}", {})

    def declare_queue(self, queue):
        self.api("PUT", f"queues/{segment(queue)}", {"durable": False})

    def delete_queue(self, queue):
        self.api("DELETE", f"queues/{segment(queue)}")

    def bind(self, queue, exchange):
        self.api("POST", "bindings", {"exchange": exchange, "queue": queue})
