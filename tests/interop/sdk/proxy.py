"""A TCP proxy on loopback that can lose a broker's answers and cut its connections."""

import contextlib
import socket
import threading

from cluster import HOST


class Proxy:
    def __init__(self, port):
        self.target = (HOST, port)
        self.listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self.listener.getsockname()[1]}"
        self.sockets = []
        self.muted = set()
        self.swallowed = 0
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                broker = socket.create_connection(self.target)
                self.sockets.append((client, broker))
                for ends in (client, broker), (broker, client):
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if source in self.muted:
                    self.swallowed += len(data)
                else:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def mute(self):
        """Drops what the broker writes on the present connections."""
        self.muted.update(broker for _, broker in self.sockets)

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
