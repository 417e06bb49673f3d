"""Turns a run of frames into messages, at the least cost for each."""

from typing import Any, cast

from google.protobuf import descriptor_pb2, message_factory

from . import _bus_pb2 as bus
from ._values import Message
from ._wire import headers_of

DELIVERY_TAG = b"\x12"
"""How a `Response` with a message begins."""


def _run_type() -> Any:
    """A `Response` whose `data` repeats. One call then parses many frames, joined end to end."""
    file = descriptor_pb2.FileDescriptorProto(
        name="trefoil/_deliveries.proto", package="trefoil.python", dependency=[bus.DESCRIPTOR.name]
    )
    file.message_type.add(name="Run").field.add(
        name="data",
        number=bus.Response.DATA_FIELD_NUMBER,
        label=descriptor_pb2.FieldDescriptorProto.LABEL_REPEATED,
        type=descriptor_pb2.FieldDescriptorProto.TYPE_MESSAGE,
        type_name=f".{bus.SubData.DESCRIPTOR.full_name}",
    )
    added = bus.DESCRIPTOR.pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(added.message_types_by_name["Run"])


_Run = _run_type()
# A frozen dataclass takes several times as long to fill in as this twin, which then becomes one.
_Draft = type("_Draft", (), {"__slots__": Message.__slots__})


def messages(bodies: list[bytes]) -> list[Message]:
    """The messages in the bodies of frames that begin with `DELIVERY_TAG`."""
    drafts = []
    for wire in _Run.FromString(b"".join(bodies)).data:
        draft = _Draft()
        draft.topic = wire.topic.id
        draft.data = wire.data
        draft.key = wire.key
        draft.headers = headers_of(wire) if wire.HasField("headers") else ()
        draft.publisher = wire.publisher
        draft.timestamp_ns = wire.timestamp
        draft.__class__ = Message
        drafts.append(draft)
    return cast(list[Message], drafts)
