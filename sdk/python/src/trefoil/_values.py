"""The values that the library hands out."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ._errors import Error

NULL = ":null"
"""The header that marks a null."""

Data: TypeAlias = bytes | bytearray | memoryview | str
"""Text is sent as UTF-8."""

Headers: TypeAlias = Mapping[str, Data] | Iterable[tuple[str, Data]]
"""As pairs, a name may repeat."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Topic:
    """`publisher` is the owner's name, and `partitions` is 0 unless the topic is durable."""

    id: str
    name: str
    publisher: str
    subscribers: int
    partitions: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    """A message on a subscribed topic."""

    topic: str
    data: bytes
    key: bytes
    headers: tuple[tuple[str, bytes], ...]
    publisher: str
    timestamp_ns: int

    @property
    def is_null(self) -> bool:
        """Whether its data is null and not merely empty, as that of a deleted key is."""
        return not self.data and any(name == NULL for name, _ in self.headers)


@dataclass(frozen=True, slots=True, kw_only=True)
class Record(Message):
    """A message of a stored topic, with its place there. If captured, `topic` is its source."""

    partition: int
    offset: int


class Position(NamedTuple):
    """Where a message is stored."""

    partition: int
    offset: int


class NoticeKind(enum.Enum):
    """What a notice tells. A kind that this release does not know is `UNKNOWN`."""

    UNKNOWN = 0
    UNSUBSCRIBED = 1
    TOPIC_DELETED = 2
    PUBLISHER_GONE = 3
    BROKER_LOST = 4
    ID_CONFLICT = 5
    MISSED = 6
    SUBSCRIBERS = 7

    @classmethod
    def _missing_(cls, value: object) -> "NoticeKind":
        return cls.UNKNOWN


@dataclass(frozen=True, slots=True, kw_only=True)
class Notice:
    """News of a topic, in order with its messages. `missed` is 0 if the count is not known."""

    kind: NoticeKind
    topic: str
    missed: int = 0
    subscribers: int = 0
    ends_subscription: bool = False
    may_return: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ConnectionLost:
    """Messages are missed from here on. With `sends_lost`, some of `send`'s may be gone too."""

    reason: Error
    sends_lost: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class ConnectionRestored:
    """Topics and subscriptions are back, except subscriptions still `waiting` for their topic."""

    broker: str
    waiting: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Resubscribed:
    """A subscription whose topic was away is in force again."""

    topic: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SubscriptionLost:
    """A subscription could not be had back."""

    topic: str
    reason: Error


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicLost:
    """A topic could not be created or declared again."""

    topic: str
    reason: Error


@dataclass(frozen=True, slots=True, kw_only=True)
class SendRefused:
    """The broker has refused a message of `send`."""

    reason: Error


Event: TypeAlias = (
    Message
    | Notice
    | ConnectionLost
    | ConnectionRestored
    | Resubscribed
    | SubscriptionLost
    | TopicLost
    | SendRefused
)
"""What a client receives. Later releases may add to these."""
