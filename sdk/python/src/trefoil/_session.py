"""What a client holds at its broker, and how it gets that back after a loss."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from . import _bus_pb2 as bus
from . import _deliveries, _wire
from ._connection import Handler
from ._dial import Options
from ._errors import DisconnectedError, Error, ErrorCode, RefusedError, is_transient, refusal
from ._inbox import Inbox
from ._link import Link
from ._mailbox import Mailbox
from ._values import (
    ConnectionLost,
    ConnectionRestored,
    Event,
    Notice,
    NoticeKind,
    Resubscribed,
    SendRefused,
    SubscriptionLost,
    TopicLost,
)
from ._waiting import pauses

# How long a topic may stay away, or stay with the old connection, before it is given up.
RETURN_SECONDS = 60


class Selection(NamedTuple):
    """What tells one subscription to a topic from another."""

    topic: str
    key: bytes | None
    group: str


class Session(Link):
    def __init__(self, addresses: Sequence[str], options: Options) -> None:
        super().__init__(addresses, options)
        self.inbox = Inbox(on_room=lambda: self.connection.changed.fire())
        loop = asyncio.get_running_loop()
        self.mailbox = Mailbox(self.can_send, lambda: loop.call_soon_threadsafe(self._send_posted))
        # Each is kept as the command that gets it back.
        self.publications: dict[str, bus.Command] = {}
        self._subscriptions: dict[str, dict[Selection, bus.Command]] = {}
        self._waiting: dict[Selection, asyncio.Task[None]] = {}
        self.sent = 0
        self._confirmed = 0
        self._send_failure: Error | None = None

    async def command(self, command: bus.Command, on_success: Handler | None = None) -> bus.Topics:
        connection = await self.ready()
        return (await connection.ask(bus.Request(command=command), on_success)).topics

    def can_send(self) -> bool:
        """Whether a message may be written without waiting."""
        connection = self.connection
        return self._prepared and not (self.ended or connection.broken or connection.is_full)

    async def flush(self) -> None:
        if self.sent > self._confirmed:
            sent = self.sent
            try:
                await self.connection.ask(bus.Request(ping=bus.Ping()))
            except DisconnectedError as error:
                self._doubt_sends(error)
            self._confirmed = max(self._confirmed, sent)
        failure, self._send_failure = self._send_failure, None
        if failure:
            raise failure

    def subscribed(self, selection: Selection, command: bus.Command, answer: bus.Topics) -> None:
        # With the owner named, a stranger's topic with this id is not taken for the same.
        for topic in answer.topics:
            if topic.id == selection.topic and not command.wait:
                command.topics.topics[0].owner = topic.owner
        self._stop_waiting(selection)
        self._subscriptions.setdefault(selection.topic, {})[selection] = command

    def unsubscribed(self, topic: str) -> bool:
        """Tells whether there was any such subscription."""
        selections = self._subscriptions.pop(topic, {})
        for selection in selections:
            self._stop_waiting(selection)
        return bool(selections)

    def has_room(self) -> bool:
        return self.inbox.has_room()

    def on_push(self, response: bus.Response) -> None:
        match response.WhichOneof("payload"):
            case "notice":
                self._on_notice(_wire.notice(response.notice))
            case "err" if self.sent > self._confirmed:
                self._send_failure = self._send_failure or refusal(response.err)
                self._emit(SendRefused(reason=refusal(response.err)))

    def on_deliveries(self, bodies: list[bytes]) -> None:
        self.inbox.put_messages(_deliveries.messages(bodies), list(map(len, bodies)))
        self._announce()

    def on_lost(self, reason: Error) -> None:
        self._send_posted()  # So that they count as in doubt.
        self._emit(ConnectionLost(reason=reason, sends_lost=self.sent > self._confirmed))
        self._doubt_sends(reason)

    def on_restored(self) -> None:
        waiting = tuple(sorted({selection.topic for selection in self._waiting}))
        self._emit(ConnectionRestored(broker=self.connection.address, waiting=waiting))

    async def prepare(self) -> None:
        for selection in list(self._waiting):
            self._stop_waiting(selection)
        await asyncio.gather(*map(self._publish_again, list(self.publications)))
        selections = [each for same in self._subscriptions.values() for each in same]
        await asyncio.gather(*map(self._subscribe_again, selections))
        if self.connection.broken:
            raise self.connection.broken

    async def close(self) -> None:
        for selection in list(self._waiting):
            self._stop_waiting(selection)
        await super().close()

    def _stop(self, reason: Error) -> None:
        super()._stop(reason)
        self._send_posted()

    def _send_posted(self) -> None:
        if frames := self.mailbox.take():
            self.connection.write_frame(b"".join(frames))
            self.sent += len(frames)

    def _emit(self, event: Event) -> None:
        self.inbox.put(event)
        self._announce()

    def _announce(self) -> None:
        self.changed.fire()
        if self.inbox.overflows():
            self.end(Error("too many events were left unread"))

    def _doubt_sends(self, reason: Error) -> None:
        if self.sent > self._confirmed:
            text = f"messages sent since the last flush may be lost: {reason}"
            self._send_failure = DisconnectedError(text)
            self._confirmed = self.sent

    def _on_notice(self, notice: Notice) -> None:
        if notice.kind is NoticeKind.ID_CONFLICT:
            self.publications.pop(notice.topic, None)
        if notice.ends_subscription and notice.kind is not NoticeKind.UNSUBSCRIBED:
            for selection, command in list(self._subscriptions.get(notice.topic, {}).items()):
                if command.wait:
                    continue
                if notice.may_return:
                    self._start_waiting(selection)
                else:
                    self._forget(selection)
        self._emit(notice)

    async def _publish_again(self, topic: str) -> None:
        deadline = time.monotonic() + RETURN_SECONDS
        pause = pauses()
        while command := self.publications.get(topic):
            try:
                await self.connection.ask(bus.Request(command=command))
                return
            except DisconnectedError:
                return
            except RefusedError as error:
                # An owned topic stays with the old connection until that is found dead.
                held = error.code is ErrorCode.TOPIC_EXISTS and command.cmd == bus.CREATE_TOPICS
                if not (held or is_transient(error)) or time.monotonic() > deadline:
                    self.publications.pop(topic, None)
                    self._emit(TopicLost(topic=topic, reason=error))
                    return
            await asyncio.sleep(next(pause))

    async def _subscribe_again(self, selection: Selection) -> None:
        if command := self._subscriptions.get(selection.topic, {}).get(selection):
            try:
                await self.connection.ask(bus.Request(command=command))
            except DisconnectedError:
                pass
            except RefusedError:
                self._start_waiting(selection)

    def _start_waiting(self, selection: Selection) -> None:
        if selection not in self._waiting and not self.ended:
            command = self._subscriptions[selection.topic][selection]
            self._waiting[selection] = asyncio.create_task(self._await_topic(selection, command))

    def _stop_waiting(self, selection: Selection) -> None:
        if task := self._waiting.pop(selection, None):
            task.cancel()

    def _forget(self, selection: Selection) -> None:
        self._stop_waiting(selection)
        selections = self._subscriptions[selection.topic]
        del selections[selection]
        if not selections:
            del self._subscriptions[selection.topic]

    async def _await_topic(self, selection: Selection, command: bus.Command) -> None:
        def returned(_: bus.Response) -> None:
            if self._waiting.pop(selection, None):
                self._emit(Resubscribed(topic=selection.topic))

        deadline = time.monotonic() + RETURN_SECONDS
        # If the connection breaks, the next one takes the subscription up.
        with contextlib.suppress(DisconnectedError):
            for pause in pauses():
                await asyncio.sleep(pause)
                try:
                    await self.connection.ask(bus.Request(command=command), returned)
                    return
                except RefusedError as error:
                    away = error.code is ErrorCode.TOPIC_DOES_NOT_EXIST or is_transient(error)
                    if not away or time.monotonic() > deadline:
                        self._forget(selection)
                        self._emit(SubscriptionLost(topic=selection.topic, reason=error))
                        return
