"""What the plant's parts share: the signals to stop, and threads whose failures are reported."""

import threading

from cluster import PATIENCE

# Seconds before a client tries the next broker.
RETRY = 0.5


class Shift:
    """Writers work until `closing` is set, and readers until `closed` is."""

    def __init__(self, secured):
        self.secured = secured
        self.closing, self.closed = threading.Event(), threading.Event()
        self.threads = []

    def start(self, work, *arguments):
        """pytest fails the scenario if the thread raises."""
        thread = threading.Thread(target=work, args=arguments, daemon=True)
        thread.start()
        self.threads.append(thread)
        return thread

    def nodes_from(self, first):
        nodes = self.secured.nodes
        return [nodes[(first + step) % len(nodes)] for step in range(len(nodes))]

    def close(self):
        self.closing.set()
        self.closed.set()
        for thread in self.threads:
            thread.join(PATIENCE)
