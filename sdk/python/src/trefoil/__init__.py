"""A client for Trefoil, on asyncio. `trefoil.blocking` has the same without it."""

from ._client import Client, connect
from ._consumer import Consumer
from ._errors import (
    ClosedError,
    DeliveryTimeoutError,
    DisconnectedError,
    Error,
    ErrorCode,
    GapError,
    RefusedError,
)
from ._keys import Keys
from ._producer import Producer
from ._values import (
    ConnectionLost,
    ConnectionRestored,
    Data,
    Event,
    Headers,
    Message,
    Notice,
    NoticeKind,
    Position,
    Record,
    Resubscribed,
    SendRefused,
    SubscriptionLost,
    Topic,
    TopicLost,
)
from ._version import __version__

__all__ = [
    "Client",
    "ClosedError",
    "ConnectionLost",
    "ConnectionRestored",
    "Consumer",
    "Data",
    "DeliveryTimeoutError",
    "DisconnectedError",
    "Error",
    "ErrorCode",
    "Event",
    "GapError",
    "Headers",
    "Keys",
    "Message",
    "Notice",
    "NoticeKind",
    "Position",
    "Producer",
    "Record",
    "RefusedError",
    "Resubscribed",
    "SendRefused",
    "SubscriptionLost",
    "Topic",
    "TopicLost",
    "__version__",
    "connect",
]
