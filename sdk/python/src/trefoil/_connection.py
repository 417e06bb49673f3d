"""One connection to one broker: frames, answers and heartbeats."""

import asyncio
import contextlib
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from google.protobuf.message import DecodeError

from . import _bus_pb2 as bus
from ._deliveries import DELIVERY_TAG
from ._errors import DisconnectedError, Error, refusal
from ._frames import FRAME_OVERHEAD, FrameReader, checked_frame
from ._waiting import Signal

READ_BYTES = 256 * 1024
# With this much unwritten, a sender waits for room.
WRITE_BYTES = 64 * 1024
# Other brokers of the network may allow larger messages than this one.
MAX_FRAME = 64 << 20
TICKS_PER_TIMEOUT = 4
GOODBYE_SECONDS = 7
_FIRST_BYTE = operator.itemgetter(slice(1))

Handler = Callable[[bus.Response], None]


class Receiver(Protocol):
    def on_push(self, response: bus.Response) -> None:
        """Takes a frame that answers no request."""

    def on_deliveries(self, bodies: list[bytes]) -> None:
        """Takes a run of frames with messages, unparsed."""

    def has_room(self) -> bool: ...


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
        self.is_full = False
        self.changed = Signal()
        self._reader = reader
        self._writer = writer
        self._timeout = timeout
        self._ids = itertools.count(1)
        self._questions: dict[int, _Question] = {}
        self._unwritten: list[bytes] = []
        self._unwritten_bytes = 0
        self._draining = asyncio.Lock()
        self._silent_ticks = 0
        self._paused = False
        self._leaving = False
        self._last_words = ""
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, receiver: Receiver) -> None:
        """Reads while there is room or an answer is due. Fire `changed` when room is made."""
        self._tasks.append(asyncio.create_task(self._read(receiver)))
        if self._timeout:
            self._tasks.append(asyncio.create_task(self._beat()))

    def write(self, request: bus.Request) -> None:
        if self.broken:
            raise DisconnectedError(*self.broken.args)
        self.write_frame(checked_frame(request, self.max_data_bytes))

    def write_frame(self, frame: bytes) -> None:
        """Whatever is written in one turn of the event loop goes out together."""
        if not self._unwritten:
            asyncio.get_running_loop().call_soon(self._hand_over)
        self._unwritten.append(frame)
        self._unwritten_bytes += len(frame)
        if self._unwritten_bytes >= WRITE_BYTES:
            self.is_full = True

    async def room(self) -> None:
        """Waits while the broker does not take what was written."""
        if not self.is_full:
            return
        await asyncio.sleep(0)
        try:
            async with self._draining:
                await self._writer.drain()
        except OSError as error:
            self.abort(str(error))
        self.is_full = self._unwritten_bytes >= WRITE_BYTES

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
        data = b"".join(self._unwritten)
        self._unwritten, self._unwritten_bytes = [], 0
        if self._writer.is_closing():
            self.abort(self._last_words or "it broke")
        else:
            self._writer.write(data)
            self.is_full = self._backlog() >= WRITE_BYTES

    async def _read(self, receiver: Receiver) -> None:
        frames = FrameReader(max(MAX_FRAME, self.max_data_bytes + 2 * FRAME_OVERHEAD))
        cause = "the reader has stopped"
        try:
            while chunk := await self._reader.read(READ_BYTES):
                self._silent_ticks = 0
                self._dispatch(frames.read(chunk), receiver)
                self._paused = True
                await self.changed.until(
                    lambda: receiver.has_room() or self._questions or self._leaving
                )
                self._paused = False
            cause = self._last_words or "the broker closed it"
        except (OSError, DecodeError) as error:
            cause = self._last_words or str(error)
        finally:
            self.abort(cause)

    def _dispatch(self, bodies: list[bytes], receiver: Receiver) -> None:
        for tag, run in itertools.groupby(bodies, _FIRST_BYTE):
            if tag == DELIVERY_TAG and not self.broken:
                self._last_words = ""
                receiver.on_deliveries(list(run))
                continue
            for body in run:
                if not self.broken:
                    self._handle(bus.Response.FromString(body), receiver)

    def _handle(self, response: bus.Response, receiver: Receiver) -> None:
        kind = response.WhichOneof("payload")
        self._last_words = response.err.description if kind == "err" and not response.id else ""
        if kind == "brokers":
            self.brokers = list(response.brokers.brokers)
        elif kind == "data":  # Its fields may come in any order.
            receiver.on_deliveries([bus.Response(data=response.data).SerializeToString()])
        elif not response.id:
            receiver.on_push(response)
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
