"""Waiting for a condition, and waiting between tries."""

import asyncio
import random
from collections.abc import Callable, Iterator


class Signal:
    """Like `asyncio.Condition`, but fired without a lock, so also from plain functions."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event.clear()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        if condition():
            return
        loop = asyncio.get_running_loop()
        expired = asyncio.Event()

        def expire() -> None:
            expired.set()
            self.fire()

        timer = None if timeout is None else loop.call_later(timeout, expire)
        try:
            while not condition():
                if expired.is_set():
                    raise TimeoutError(f"nothing came within {timeout} s")
                await self._event.wait()
        finally:
            if timer:
                timer.cancel()


def pauses() -> Iterator[float]:
    """Seconds between tries. They vary, so that a dead broker's clients do not come in step."""
    longest = 0.05
    while True:
        yield random.uniform(longest / 2, longest)
        longest = min(2 * longest, 1)
