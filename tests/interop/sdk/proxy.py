"""A TCP proxy on loopback that overhears, loses or repeats a broker's words, and cuts lines."""

import collections
import contextlib
import socket
import threading

from cluster import HOST

MAX_OVERHEARD = 1 << 20


class Proxy:
    def __init__(self, port, host=HOST):
        self.target = (HOST, port)
        self.listener = socket.create_server((host, 0))
        self.address = f"{host}:{self.listener.getsockname()[1]}"
        self.sockets = []
        self.muted = set()
        self.swallowed = 0
        self.overheard = bytearray()
        self.last_read = {}
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                broker = socket.create_connection(self.target)
                self.sockets.append((client, broker))
                for end in client, broker:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in (client, broker), (broker, client):
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if len(self.overheard) < MAX_OVERHEARD:
                    self.overheard += data
                self.last_read.setdefault(source, collections.deque(maxlen=64)).append(data)
                if source in self.muted:
                    self.swallowed += len(data)
                else:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def mute(self):
        """Drops what the broker writes on the present connections."""
        self.muted.update(broker for _, broker in self.sockets)

    def repeat(self, marker):
        """Writes again what the broker has lately written with the marker. Gives how many reads."""
        pieces = [
            (client, data)
            for client, broker in self.sockets
            for data in list(self.last_read.get(broker, ()))
            if marker in data
        ]
        for client, data in pieces:
            client.sendall(data)
        return len(pieces)

    def cut(self):
        pairs, self.sockets = self.sockets, []
        for pair in pairs:
            for end in pair:
                end_socket(end)

    def close(self):
        end_socket(self.listener)
        self.cut()


def end_socket(end):
    # Only a shutdown wakes a thread that waits on the socket.
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
