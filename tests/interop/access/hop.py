"""The Hop protocol, form by form."""

import contextlib
import functools
import re

from access.visitor import BAD_LOGIN, FORBIDDEN, Refused, Visitor
from cluster import unique


def encoded(form):
    if isinstance(form, str):
        return b"%d:%s" % (len(form.encode()), form.encode())
    return b"(%s)" % b"".join(map(encoded, form))


class Hop(Visitor):
    """Sends its first forms right behind the login, so that a broker has both."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.is_in = False
        self.name = unique()
        login = encoded(["login", *self.login]) if self.login else b""
        self.unsent = login + encoded(["subscribe", self.name, "", "", self.name, "k"])

    @functools.cached_property
    def link(self):
        return self.dial(self.node.hop_port)

    def send(self, *forms):
        """Returns once the forms have taken effect, which the reply to one more shows."""
        link, start, last = self.link, len(self.received), unique()
        forms = [*forms, ["subscribe", last, "", "", self.name, "k"]]
        link.sendall(self.unsent + b"".join(map(encoded, forms)))
        self.unsent = b""
        with contextlib.suppress(ConnectionResetError):
            while last.encode() not in self.received and (more := link.recv(65536)):
                self.received += more
        answers = self.received[start:]
        self.is_in = b"login-ok" in self.received
        if re.search(rb"5:error|create-failed", answers):
            assert not self.is_in or re.search(rb"may not|not-allowed", answers), answers
            raise Refused(FORBIDDEN if self.is_in else BAD_LOGIN, answers)
        assert self.is_in and last.encode() in answers, answers

    def post(self, node, body):
        self.send(["post", node, body, ""])

    def catch_up(self):
        if self.is_in:
            self.send()

    def log_in(self):
        self.send()

    def publish(self, topic, text):
        self.post(topic, ["post", "", text, ""])

    enqueue = publish

    def subscribe(self, selector):
        self.bind(self.name, selector)

    consume = subscribe

    def declare_queue(self, queue):
        self.post("factory", ["create", "queue", [queue], self.name, "k"])

    def bind(self, sink, source):
        self.post(source, ["subscribe", "", sink, "", self.name, "k"])
