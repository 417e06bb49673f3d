"""Frames that other threads leave for the event loop, so that they need not wait for it."""

import threading
from collections.abc import Callable

MAX_BYTES = 64 * 1024


class Mailbox:
    def __init__(self, is_open: Callable[[], bool], on_first: Callable[[], object]) -> None:
        """Both are called on the thread that posts."""
        self._is_open = is_open
        self._on_first = on_first
        self._lock = threading.Lock()
        self._frames: list[bytes] = []
        self._bytes = 0

    def post(self, frame: bytes) -> bool:
        """False if it is full or closed. A `take` after the closing gives all that it accepted."""
        with self._lock:
            if self._bytes >= MAX_BYTES or not self._is_open():
                return False
            if not self._frames:
                self._on_first()
            self._frames.append(frame)
            self._bytes += len(frame)
            return True

    def take(self) -> list[bytes]:
        with self._lock:
            frames, self._frames, self._bytes = self._frames, [], 0
        return frames
