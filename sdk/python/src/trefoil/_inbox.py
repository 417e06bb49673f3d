"""The events that the application has not yet taken, within a bound."""

from collections import Counter, deque

from . import _wire
from ._values import Event, Message, Notice, NoticeKind

# From here on the connection is read only to reach an answer.
PAUSE_BYTES = 4 << 20
# From here on messages are skipped, and counted.
SKIP_BYTES = 64 << 20
# Notices are never skipped, so here the client ends.
OVERFLOW_BYTES = 2 * SKIP_BYTES


class Inbox:
    def __init__(self) -> None:
        self._events: deque[tuple[Event, int]] = deque()
        self._bytes = 0
        self._skipped: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._events)

    def has_room(self) -> bool:
        return self._bytes < PAUSE_BYTES

    def overflows(self) -> bool:
        return self._bytes + len(self._skipped) * _wire.OVERHEAD > OVERFLOW_BYTES

    def put(self, event: Event) -> None:
        if isinstance(event, Message) and self._bytes >= SKIP_BYTES:
            self._skipped[event.topic] += 1
        else:
            self._report_skipped()
            self._append(event)

    def take(self) -> Event:
        event, size = self._events.popleft()
        self._bytes -= size
        if self._bytes < SKIP_BYTES:
            self._report_skipped()
        return event

    def _report_skipped(self) -> None:
        while self._skipped:
            topic, count = self._skipped.popitem()
            self._append(Notice(kind=NoticeKind.MISSED, topic=topic, missed=count))

    def _append(self, event: Event) -> None:
        size = _wire.OVERHEAD + (_wire.size(event) if isinstance(event, Message) else 0)
        self._events.append((event, size))
        self._bytes += size
