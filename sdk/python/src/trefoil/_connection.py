"""One connection to one broker: frames, answers and heartbeats."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from . import _bus_pb2 as bus
from ._errors import DisconnectedError, Error, refusal
from ._waiting import Signal
from ._wire import check_size

CHUNK = 64 * 1024
FRAME_OVERHEAD = 64 * 1024
# Other brokers of the network may allow larger messages than this one.
MAX_FRAME = 64 << 20
TICKS_PER_TIMEOUT = 4
GOODBYE_SECONDS = 7

Handler = Callable[[bus.Response], None]


def frame(request: bus.Request) -> bytes:
    body = request.SerializeToString()
    return len(body).to_bytes(4, "big") + body


@dataclass
class _Question:
    answer: asyncio.Future[bus.Response | Error]
    on_success: Handler | None
    topics: list[bus.Topic] = field(default_factory=list)


class Connection:
    def __init__(
        self,
        address: str,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        terms: bus.Shakehand,
        timeout: float,
    ) -> None:
        self.address = address
        self.brokers = list(terms.brokers)
        self.max_data_bytes = terms.max_data_bytes
        self.broken: DisconnectedError | None = None
        self.changed = Signal()
        self._reader = reader
        self._writer = writer
        self._timeout = timeout
        self._ids = itertools.count(1)
        self._questions: dict[int, _Question] = {}
        self._unwritten = bytearray()
        self._draining = asyncio.Lock()
        self._silent_ticks = 0
        self._paused = False
        self._leaving = False
        self._last_words = ""
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, on_push: Handler, has_room: Callable[[], bool]) -> None:
        """Reads while there is room or an answer is due. Fire `changed` when room is made."""
        self._tasks.append(asyncio.create_task(self._read(on_push, has_room)))
        if self._timeout:
            self._tasks.append(asyncio.create_task(self._beat()))

    def write(self, request: bus.Request) -> None:
        """Whatever is written in one turn of the event loop goes out together."""
        if self.broken:
            raise DisconnectedError(*self.broken.args)
        data = frame(request)
        check_size("the request", len(data) - 4, self.max_data_bytes + FRAME_OVERHEAD)
        if not self._unwritten:
            asyncio.get_running_loop().call_soon(self._hand_over)
        self._unwritten += data

    async def room(self) -> None:
        """Waits while the broker does not take what was written."""
        if len(self._unwritten) + self._backlog() < CHUNK:
            return
        await asyncio.sleep(0)
        try:
            async with self._draining:
                await self._writer.drain()
        except OSError as error:
            self.abort(str(error))

    async def ask(self, request: bus.Request, on_success: Handler | None = None) -> bus.Response:
        """`on_success` runs before any later frame is handled, even if the caller has gone."""
        request.id = next(self._ids)
        self.write(request)
        question = _Question(asyncio.get_running_loop().create_future(), on_success)
        self._questions[request.id] = question
        self.changed.fire()
        if isinstance(answer := await question.answer, Error):
            raise answer
        return answer

    async def close(self) -> None:
        """Lets the broker serve what was written, and end the connection."""
        try:
            with contextlib.suppress(DisconnectedError, TimeoutError):
                self.write(bus.Request(goodbye=bus.Goodbye()))
                self._leaving = True
                self.changed.fire()
                await self.changed.until(lambda: self.broken, GOODBYE_SECONDS)
        finally:
            self.abort("it was closed")
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def abort(self, cause: str) -> None:
        if self.broken:
            return
        self.broken = DisconnectedError(f"the connection to {self.address} has ended: {cause}")
        self._writer.transport.abort()
        for task in self._tasks:
            task.cancel()
        for question in self._questions.values():
            if not question.answer.done():
                question.answer.set_result(DisconnectedError(*self.broken.args))
        self._questions.clear()
        self.changed.fire()

    def _backlog(self) -> int:
        try:
            return self._writer.transport.get_write_buffer_size()
        except AttributeError:  # How some Pythons' TLS transport says that it is closed.
            return 0

    def _hand_over(self) -> None:
        data, self._unwritten = self._unwritten, bytearray()
        if self._writer.is_closing():
            self.abort(self._last_words or "it broke")
        else:
            self._writer.write(data)

    async def _read(self, on_push: Handler, has_room: Callable[[], bool]) -> None:
        limit = max(MAX_FRAME, self.max_data_bytes + 2 * FRAME_OVERHEAD)
        buffer = bytearray()
        cause = "the reader has stopped"
        try:
            while chunk := await self._reader.read(CHUNK):
                self._silent_ticks = 0
                buffer += chunk
                while len(buffer) >= 4 and not self.broken:
                    end = 4 + int.from_bytes(buffer[:4], "big")
                    if end > limit:
                        raise DecodeError(f"a frame has {end} bytes")
                    if end > len(buffer):
                        break
                    self._handle(bus.Response.FromString(bytes(buffer[4:end])), on_push)
                    del buffer[:end]
                self._paused = True
                await self.changed.until(lambda: has_room() or self._questions or self._leaving)
                self._paused = False
            cause = self._last_words or "the broker closed it"
        except (OSError, DecodeError) as error:
            cause = self._last_words or str(error)
        finally:
            self.abort(cause)

    def _handle(self, response: bus.Response, on_push: Handler) -> None:
        kind = response.WhichOneof("payload")
        self._last_words = response.err.description if kind == "err" and not response.id else ""
        if kind == "brokers":
            self.brokers = list(response.brokers.brokers)
        elif not response.id:
            on_push(response)
        elif question := self._questions.get(response.id):
            if kind == "topics":
                question.topics.extend(response.topics.topics)
                if response.topics.more:
                    return
                response.topics.CopyFrom(bus.Topics(topics=question.topics))
            del self._questions[response.id]
            if not question.answer.done():
                question.answer.set_result(refusal(response.err) if kind == "err" else response)
            if question.on_success and kind != "err":
                question.on_success(response)

    async def _beat(self) -> None:
        # Silence is counted in ticks, so a blocked event loop is not blamed on the broker.
        while self._silent_ticks <= TICKS_PER_TIMEOUT:
            await asyncio.sleep(self._timeout / TICKS_PER_TIMEOUT)
            self._silent_ticks = 0 if self._paused else self._silent_ticks + 1
            if not self._leaving and not self._backlog():
                self.write(bus.Request(heartbeat=bus.Heartbeat()))
        self.abort(f"the broker was silent for {self._timeout:g} s")
