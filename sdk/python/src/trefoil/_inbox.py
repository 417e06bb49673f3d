"""The events that the application has not yet taken, within a bound."""

from collections import Counter, deque
from collections.abc import Callable

from ._values import Event, Message, Notice, NoticeKind
from ._wire import OVERHEAD

# From here on the connection is read only to reach an answer.
PAUSE_BYTES = 4 << 20
# From here on messages are skipped, and counted.
SKIP_BYTES = 64 << 20
# Notices are never skipped, so here the client ends.
OVERFLOW_BYTES = 2 * SKIP_BYTES


class Inbox:
    def __init__(self, on_room: Callable[[], None]) -> None:
        self.events: deque[Event] = deque()
        # The bytes of each event, besides its overhead.
        self._sizes: deque[int] = deque()
        self._bytes = 0
        self._skipped: Counter[str] = Counter()
        self._on_room = on_room

    def has_room(self) -> bool:
        return self._bytes < PAUSE_BYTES

    def overflows(self) -> bool:
        return self._bytes + len(self._skipped) * OVERHEAD > OVERFLOW_BYTES

    def put(self, event: Event, size: int = 0) -> None:
        if isinstance(event, Message) and self._bytes >= SKIP_BYTES:
            self._skipped[event.topic] += 1
        else:
            self._report_skipped()
            self._append(event, size)

    def put_messages(self, messages: list[Message], sizes: list[int]) -> None:
        total = self._bytes + sum(sizes) + len(sizes) * OVERHEAD
        if total < SKIP_BYTES:
            self.events += messages
            self._sizes += sizes
            self._bytes = total
        else:
            for message, size in zip(messages, sizes, strict=True):
                self.put(message, size)

    def take(self) -> Event:
        before = self._bytes
        self._bytes = before - self._sizes.popleft() - OVERHEAD
        if before >= PAUSE_BYTES:
            if self._bytes < SKIP_BYTES:
                self._report_skipped()
            if self.has_room():
                self._on_room()
        return self.events.popleft()

    def take_up_to(self, size: int) -> list[Event]:
        """As many as fit in `size` bytes."""
        taken = []
        while self.events and (size := size - self._sizes[0] - OVERHEAD) >= 0:
            taken.append(self.take())
        return taken

    def _report_skipped(self) -> None:
        while self._skipped:
            topic, count = self._skipped.popitem()
            self._append(Notice(kind=NoticeKind.MISSED, topic=topic, missed=count), 0)

    def _append(self, event: Event, size: int) -> None:
        self.events.append(event)
        self._sizes.append(size)
        self._bytes += size + OVERHEAD
