"""What the clients of all protocols have in common."""

import itertools
import socket

from cluster import HOST, PATIENCE, unique

BAD_LOGIN = "refused for its login"
FORBIDDEN = "refused for its rights"
SERVED = "served"

_addresses = (f"127.1.{n // 250}.{n % 250 + 1}" for n in itertools.count())


class Refused(Exception):
    """Its arguments are BAD_LOGIN or FORBIDDEN, and what the broker said."""


class Visitor:
    """One client with one login. A subclass has a method for each operation of its protocol.

    An operation logs in if need be, and raises `Refused`. Any other failure is an assertion's.
    """

    def __init__(self, secured, node, login, stack):
        self.secured, self.node, self.login, self.stack = secured, node, login, stack
        # What it publishes, and the name of what it makes.
        self.mark = unique()
        # Failures slow their address down, so each visitor that can has one of its own.
        self.source = next(_addresses)
        self.received = b""

    def heard(self, text):
        """Whether the text is in anything that the broker has sent to this client so far."""
        self.catch_up()
        return text.encode() in self.received

    def catch_up(self):
        """Adds what has been pushed to `received`."""

    def dial(self, port):
        plain = socket.create_connection((HOST, port), PATIENCE, (self.source, 0))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self.stack.enter_context(self.node.tls().wrap_socket(plain, server_hostname=HOST))
