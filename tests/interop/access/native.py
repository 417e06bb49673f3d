"""The native protocol, frame by frame, since a library would stop at a refused handshake."""

import contextlib
import functools
import importlib.util
import itertools
import socket

import websocket

from access.visitor import BAD_LOGIN, FORBIDDEN, Refused, Visitor
from cluster import PATIENCE, ROOT

_spec = importlib.util.spec_from_file_location("bus", ROOT / "sdk/python/src/trefoil/_bus_pb2.py")
bus = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(bus)


def framed(**fields):
    body = bus.Request(**fields).SerializeToString()
    return len(body).to_bytes(4, "big") + body


class Native(Visitor):
    """Sends its first request right behind the handshake, so that a broker has both."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.ids = itertools.count(2)
        self.unread = b""
        self.is_in = False
        self.publishers = {}

    @functools.cached_property
    def link(self):
        return self.dial(self.node.port)

    def send(self, data):
        self.link.sendall(data)

    def receive(self):
        return self.link.recv(65536)

    def frame(self):
        """The next response, or None at the end of the connection."""
        while len(self.unread) < (end := 4 + int.from_bytes(self.unread[:4], "big")):
            if not (more := self.receive()):
                return None
            self.unread += more
            self.received += more
        response = bus.Response.FromString(self.unread[4:end])
        self.unread = self.unread[end:]
        if response.HasField("data"):
            self.publishers[response.data.data.decode()] = response.data.publisher
        return response

    def ask(self, **payload):
        request = framed(id=(id := next(self.ids)), **payload)
        self.send(request) if self.is_in else self.shake_hands(request)
        while (response := self.frame()).id != id:
            pass
        if response.err.code == bus.NOT_ALLOWED:
            raise Refused(FORBIDDEN, response.err.description)
        return response

    def shake_hands(self, request):
        login = self.login._asdict() if self.login else {}
        handshake = {"proto_version": 1, "client_version": "1", "peer_name": "root", **login}
        self.send(framed(id=1, handshake=handshake) + request)
        answer = self.frame().shakehand
        if not answer.HasField("client_id"):
            assert answer.error.code == bus.NOT_ALLOWED, answer
            assert not answer.brokers, "a stranger is told of the network"
            with contextlib.suppress(ConnectionResetError):
                assert self.frame() is None
            raise Refused(BAD_LOGIN, answer.error.description)
        self.is_in = True

    def do(self, **payload):
        response = self.ask(**payload)
        assert not response.HasField("err"), response
        return response

    def command(self, cmd, *topics, **options):
        named = {"topics": [{"id": topic, "name": topic} for topic in topics]}
        return self.do(command={"cmd": cmd, "topics": named, **options}).topics.topics

    def stored(self, topic, **action):
        return self.do(stored={"topic": topic, **action}).stored

    def catch_up(self):
        if self.is_in:
            self.log_in()

    def log_in(self):
        self.do(ping={})

    def declare(self, topic):
        self.command("PUB_TOPICS", topic)

    def publish(self, topic, text):
        self.do(data={"topic": {"id": topic}, "data": text.encode(), "undeclared": True})

    def subscribe(self, selector):
        self.command("SUB_TOPICS", selector, wait=True)

    def list(self):
        return [topic.id for topic in self.command("GET_ALL_TOPICS")]

    def create(self, topic):
        self.command("CREATE_TOPICS", topic)

    def create_durable(self, topic):
        self.stored(topic, create={"partitions": 1})

    def delete_durable(self, topic):
        self.command("DELETE_TOPICS", topic)

    def write(self, topic, text):
        self.stored(topic, produce={"records": [{"data": text.encode()}]})

    def read(self, topic):
        return [record.data.decode() for record in self.stored(topic, fetch={}).page.records]

    def join(self, topic, group):
        self.stored(topic, join={"group": group})

    def commit(self, topic, group):
        self.stored(topic, commit={"group": group, "next": [{"partition": 0, "offset": 1}]})

    def list_groups(self, topic):
        """Each group's commit."""
        groups = self.stored(topic, get_groups={}).groups.all
        return {group.name: group.partitions[0].committed for group in groups}

    def create_group(self, topic, group, **settings):
        self.stored(topic, create_group={"group": group, "settings": settings})

    def delete_group(self, topic, group):
        self.stored(topic, delete_group={"group": group})

    def create_work_queue(self, topic, group, dead_letters):
        self.create_group(topic, group, queue={"dead_letter_topic": dead_letters})


class Unix(Native):
    @functools.cached_property
    def link(self):
        link = self.stack.enter_context(socket.socket(socket.AF_UNIX))
        link.settimeout(PATIENCE)
        link.connect(str(self.secured.unix(self.node)))
        return link


class WebSocket(Native):
    @functools.cached_property
    def link(self):
        url = f"wss://{self.node.address}/ws"
        tls = self.dial(self.node.port)
        return websocket.create_connection(url, PATIENCE, socket=tls, suppress_origin=True)

    def send(self, data):
        self.link.send_binary(data)

    def receive(self):
        with contextlib.suppress(websocket.WebSocketConnectionClosedException):
            return self.link.recv()
