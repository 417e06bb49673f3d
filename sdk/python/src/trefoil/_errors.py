"""What can go wrong."""

import enum

from . import _bus_pb2 as bus


class ErrorCode(enum.Enum):
    """Why a broker refuses. A code that this release does not know is `UNKNOWN_ERROR`."""

    UNKNOWN_ERROR = 0
    BAD_PROTO_VERSION = 1
    BAD_PEER_VERSION = 2
    RESERVED_TOPIC_NAME = 3
    TOPIC_DOES_NOT_EXIST = 4
    TOPIC_EXISTS = 5
    NOT_A_PUBLISHER = 6
    NOT_SUBSCRIBED = 7
    BAD_REQUEST = 8
    LIMIT_EXCEEDED = 9
    UNAVAILABLE = 10
    USE_A_BROKER = 11
    NOT_ALLOWED = 12
    UNKNOWN_CLIENT = 13
    NO_SUBSCRIBERS = 14
    FENCED = 15
    OUT_OF_SEQUENCE = 16
    STORAGE_FAILED = 17
    GROUP_DOES_NOT_EXIST = 18
    GROUP_CONFLICT = 19
    CONDITION_FAILED = 20

    @classmethod
    def _missing_(cls, value: object) -> "ErrorCode":
        return cls.UNKNOWN_ERROR


class Error(Exception):
    """The base of this library's errors."""


class RefusedError(Error):
    """The broker has refused a request, or would."""

    def __init__(self, code: ErrorCode, description: str) -> None:
        super().__init__(code, description)
        self.code = code
        self.description = description

    def __str__(self) -> str:
        return self.description


class DisconnectedError(Error, ConnectionError):
    """No broker answers, or the connection broke. A request may have taken effect."""


class ClosedError(Error):
    """The client, producer or consumer was closed."""


class DeliveryTimeoutError(Error, TimeoutError):
    """A producer has given up on a message, which may be stored all the same."""


class GapError(Error):
    """Retention has removed records that were not read. The consumer goes on after them."""

    def __init__(self, partition: int, missed: int) -> None:
        super().__init__(partition, missed)
        self.partition = partition
        self.missed = missed

    def __str__(self) -> str:
        return f"retention has removed {self.missed} unread records of partition {self.partition}"


def refusal(error: bus.Error) -> RefusedError:
    return RefusedError(ErrorCode(error.code), error.description)


def is_transient(error: Error) -> bool:
    """Whether the same request may well succeed later."""
    if isinstance(error, RefusedError):
        return error.code in (ErrorCode.UNAVAILABLE, ErrorCode.STORAGE_FAILED)
    return isinstance(error, DisconnectedError)
