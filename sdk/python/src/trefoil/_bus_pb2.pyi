from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CommandType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    UNKNOWN: _ClassVar[CommandType]
    PUB_TOPICS: _ClassVar[CommandType]
    SUB_TOPICS: _ClassVar[CommandType]
    GET_TOPICS: _ClassVar[CommandType]
    GET_ALL_TOPICS: _ClassVar[CommandType]
    UNSUB_TOPICS: _ClassVar[CommandType]
    GET_METRICS: _ClassVar[CommandType]
    CREATE_TOPICS: _ClassVar[CommandType]
    DELETE_TOPICS: _ClassVar[CommandType]
    GET_SUBSCRIPTIONS: _ClassVar[CommandType]
    GET_PUBLICATIONS: _ClassVar[CommandType]
    UNPUB_TOPICS: _ClassVar[CommandType]

class ErrorCode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    UNKNOWN_ERROR: _ClassVar[ErrorCode]
    BAD_PROTO_VERSION: _ClassVar[ErrorCode]
    BAD_PEER_VERSION: _ClassVar[ErrorCode]
    RESERVED_TOPIC_NAME: _ClassVar[ErrorCode]
    TOPIC_DOES_NOT_EXIST: _ClassVar[ErrorCode]
    TOPIC_EXISTS: _ClassVar[ErrorCode]
    NOT_A_PUBLISHER: _ClassVar[ErrorCode]
    NOT_SUBSCRIBED: _ClassVar[ErrorCode]
    BAD_REQUEST: _ClassVar[ErrorCode]
    LIMIT_EXCEEDED: _ClassVar[ErrorCode]
    UNAVAILABLE: _ClassVar[ErrorCode]
    USE_A_BROKER: _ClassVar[ErrorCode]
    NOT_ALLOWED: _ClassVar[ErrorCode]
    UNKNOWN_CLIENT: _ClassVar[ErrorCode]
    NO_SUBSCRIBERS: _ClassVar[ErrorCode]
    FENCED: _ClassVar[ErrorCode]
    OUT_OF_SEQUENCE: _ClassVar[ErrorCode]
    STORAGE_FAILED: _ClassVar[ErrorCode]
    GROUP_DOES_NOT_EXIST: _ClassVar[ErrorCode]
    GROUP_CONFLICT: _ClassVar[ErrorCode]
    CONDITION_FAILED: _ClassVar[ErrorCode]

class Partitioner(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CRC32: _ClassVar[Partitioner]
    MURMUR2: _ClassVar[Partitioner]

class Acks(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    QUORUM: _ClassVar[Acks]
    ARRIVAL: _ClassVar[Acks]
    LEADER: _ClassVar[Acks]
    ALL: _ClassVar[Acks]
UNKNOWN: CommandType
PUB_TOPICS: CommandType
SUB_TOPICS: CommandType
GET_TOPICS: CommandType
GET_ALL_TOPICS: CommandType
UNSUB_TOPICS: CommandType
GET_METRICS: CommandType
CREATE_TOPICS: CommandType
DELETE_TOPICS: CommandType
GET_SUBSCRIPTIONS: CommandType
GET_PUBLICATIONS: CommandType
UNPUB_TOPICS: CommandType
UNKNOWN_ERROR: ErrorCode
BAD_PROTO_VERSION: ErrorCode
BAD_PEER_VERSION: ErrorCode
RESERVED_TOPIC_NAME: ErrorCode
TOPIC_DOES_NOT_EXIST: ErrorCode
TOPIC_EXISTS: ErrorCode
NOT_A_PUBLISHER: ErrorCode
NOT_SUBSCRIBED: ErrorCode
BAD_REQUEST: ErrorCode
LIMIT_EXCEEDED: ErrorCode
UNAVAILABLE: ErrorCode
USE_A_BROKER: ErrorCode
NOT_ALLOWED: ErrorCode
UNKNOWN_CLIENT: ErrorCode
NO_SUBSCRIBERS: ErrorCode
FENCED: ErrorCode
OUT_OF_SEQUENCE: ErrorCode
STORAGE_FAILED: ErrorCode
GROUP_DOES_NOT_EXIST: ErrorCode
GROUP_CONFLICT: ErrorCode
CONDITION_FAILED: ErrorCode
CRC32: Partitioner
MURMUR2: Partitioner
QUORUM: Acks
ARRIVAL: Acks
LEADER: Acks
ALL: Acks

class Request(_message.Message):
    __slots__ = ("command", "handshake", "data", "ping", "heartbeat", "goodbye", "stored", "id")
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    HANDSHAKE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    command: Command
    handshake: Handshake
    data: PubData
    ping: Ping
    heartbeat: Heartbeat
    goodbye: Goodbye
    stored: StoredRequest
    id: int
    def __init__(self, command: _Optional[_Union[Command, _Mapping]] = ..., handshake: _Optional[_Union[Handshake, _Mapping]] = ..., data: _Optional[_Union[PubData, _Mapping]] = ..., ping: _Optional[_Union[Ping, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., goodbye: _Optional[_Union[Goodbye, _Mapping]] = ..., stored: _Optional[_Union[StoredRequest, _Mapping]] = ..., id: _Optional[int] = ...) -> None: ...

class Response(_message.Message):
    __slots__ = ("ack", "data", "err", "shakehand", "topics", "metrics", "notice", "heartbeat", "brokers", "stored", "seq", "id")
    ACK_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    ERR_FIELD_NUMBER: _ClassVar[int]
    SHAKEHAND_FIELD_NUMBER: _ClassVar[int]
    TOPICS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    BROKERS_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    ack: Ack
    data: SubData
    err: Error
    shakehand: Shakehand
    topics: Topics
    metrics: Metrics
    notice: Notice
    heartbeat: Heartbeat
    brokers: Brokers
    stored: StoredResponse
    seq: int
    id: int
    def __init__(self, ack: _Optional[_Union[Ack, _Mapping]] = ..., data: _Optional[_Union[SubData, _Mapping]] = ..., err: _Optional[_Union[Error, _Mapping]] = ..., shakehand: _Optional[_Union[Shakehand, _Mapping]] = ..., topics: _Optional[_Union[Topics, _Mapping]] = ..., metrics: _Optional[_Union[Metrics, _Mapping]] = ..., notice: _Optional[_Union[Notice, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., brokers: _Optional[_Union[Brokers, _Mapping]] = ..., stored: _Optional[_Union[StoredResponse, _Mapping]] = ..., seq: _Optional[int] = ..., id: _Optional[int] = ...) -> None: ...

class Handshake(_message.Message):
    __slots__ = ("proto_version", "client_version", "peer_name", "timeout_ms", "cookie", "padding", "instance", "udp_session", "user", "password")
    PROTO_VERSION_FIELD_NUMBER: _ClassVar[int]
    CLIENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    PEER_NAME_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    COOKIE_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    UDP_SESSION_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    PASSWORD_FIELD_NUMBER: _ClassVar[int]
    proto_version: int
    client_version: str
    peer_name: str
    timeout_ms: int
    cookie: bytes
    padding: bytes
    instance: bytes
    udp_session: int
    user: str
    password: str
    def __init__(self, proto_version: _Optional[int] = ..., client_version: _Optional[str] = ..., peer_name: _Optional[str] = ..., timeout_ms: _Optional[int] = ..., cookie: _Optional[bytes] = ..., padding: _Optional[bytes] = ..., instance: _Optional[bytes] = ..., udp_session: _Optional[int] = ..., user: _Optional[str] = ..., password: _Optional[str] = ...) -> None: ...

class Shakehand(_message.Message):
    __slots__ = ("proto_version", "server_version", "client_id", "error", "brokers", "cookie", "features", "max_data_bytes", "window_bytes")
    PROTO_VERSION_FIELD_NUMBER: _ClassVar[int]
    SERVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    BROKERS_FIELD_NUMBER: _ClassVar[int]
    COOKIE_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    MAX_DATA_BYTES_FIELD_NUMBER: _ClassVar[int]
    WINDOW_BYTES_FIELD_NUMBER: _ClassVar[int]
    proto_version: int
    server_version: str
    client_id: int
    error: Error
    brokers: _containers.RepeatedScalarFieldContainer[str]
    cookie: bytes
    features: _containers.RepeatedScalarFieldContainer[str]
    max_data_bytes: int
    window_bytes: int
    def __init__(self, proto_version: _Optional[int] = ..., server_version: _Optional[str] = ..., client_id: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., brokers: _Optional[_Iterable[str]] = ..., cookie: _Optional[bytes] = ..., features: _Optional[_Iterable[str]] = ..., max_data_bytes: _Optional[int] = ..., window_bytes: _Optional[int] = ...) -> None: ...

class Brokers(_message.Message):
    __slots__ = ("brokers",)
    BROKERS_FIELD_NUMBER: _ClassVar[int]
    brokers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, brokers: _Optional[_Iterable[str]] = ...) -> None: ...

class Ping(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Ack(_message.Message):
    __slots__ = ("position",)
    POSITION_FIELD_NUMBER: _ClassVar[int]
    position: Position
    def __init__(self, position: _Optional[_Union[Position, _Mapping]] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Topic(_message.Message):
    __slots__ = ("id", "name", "publisher", "subscribers", "owner", "memory", "durable")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PUBLISHER_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIBERS_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    publisher: str
    subscribers: int
    owner: int
    memory: MemoryLimits
    durable: DurableSettings
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., publisher: _Optional[str] = ..., subscribers: _Optional[int] = ..., owner: _Optional[int] = ..., memory: _Optional[_Union[MemoryLimits, _Mapping]] = ..., durable: _Optional[_Union[DurableSettings, _Mapping]] = ...) -> None: ...

class MemoryLimits(_message.Message):
    __slots__ = ("retention_ms", "max_bytes")
    RETENTION_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    retention_ms: int
    max_bytes: int
    def __init__(self, retention_ms: _Optional[int] = ..., max_bytes: _Optional[int] = ...) -> None: ...

class Topics(_message.Message):
    __slots__ = ("topics", "more")
    TOPICS_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    topics: _containers.RepeatedCompositeFieldContainer[Topic]
    more: bool
    def __init__(self, topics: _Optional[_Iterable[_Union[Topic, _Mapping]]] = ..., more: bool = ...) -> None: ...

class Command(_message.Message):
    __slots__ = ("cmd", "topics", "wait", "lossy", "key_filter", "group", "watch_subscribers", "memory", "from_oldest", "retained", "skips_durable")
    CMD_FIELD_NUMBER: _ClassVar[int]
    TOPICS_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    LOSSY_FIELD_NUMBER: _ClassVar[int]
    KEY_FILTER_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    WATCH_SUBSCRIBERS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    FROM_OLDEST_FIELD_NUMBER: _ClassVar[int]
    RETAINED_FIELD_NUMBER: _ClassVar[int]
    SKIPS_DURABLE_FIELD_NUMBER: _ClassVar[int]
    cmd: CommandType
    topics: Topics
    wait: bool
    lossy: bool
    key_filter: bytes
    group: str
    watch_subscribers: bool
    memory: MemoryLimits
    from_oldest: bool
    retained: bool
    skips_durable: bool
    def __init__(self, cmd: _Optional[_Union[CommandType, str]] = ..., topics: _Optional[_Union[Topics, _Mapping]] = ..., wait: bool = ..., lossy: bool = ..., key_filter: _Optional[bytes] = ..., group: _Optional[str] = ..., watch_subscribers: bool = ..., memory: _Optional[_Union[MemoryLimits, _Mapping]] = ..., from_oldest: bool = ..., retained: bool = ..., skips_durable: bool = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: bytes
    def __init__(self, name: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...

class Headers(_message.Message):
    __slots__ = ("all",)
    ALL_FIELD_NUMBER: _ClassVar[int]
    all: _containers.RepeatedCompositeFieldContainer[Header]
    def __init__(self, all: _Optional[_Iterable[_Union[Header, _Mapping]]] = ...) -> None: ...

class PubData(_message.Message):
    __slots__ = ("topic", "data", "key", "headers", "undeclared", "require_subscriber")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    UNDECLARED_FIELD_NUMBER: _ClassVar[int]
    REQUIRE_SUBSCRIBER_FIELD_NUMBER: _ClassVar[int]
    topic: Topic
    data: bytes
    key: bytes
    headers: Headers
    undeclared: bool
    require_subscriber: bool
    def __init__(self, topic: _Optional[_Union[Topic, _Mapping]] = ..., data: _Optional[bytes] = ..., key: _Optional[bytes] = ..., headers: _Optional[_Union[Headers, _Mapping]] = ..., undeclared: bool = ..., require_subscriber: bool = ...) -> None: ...

class SubData(_message.Message):
    __slots__ = ("topic", "update_num", "timestamp", "data", "key", "publisher", "headers")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    UPDATE_NUM_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    PUBLISHER_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    topic: Topic
    update_num: int
    timestamp: int
    data: bytes
    key: bytes
    publisher: str
    headers: Headers
    def __init__(self, topic: _Optional[_Union[Topic, _Mapping]] = ..., update_num: _Optional[int] = ..., timestamp: _Optional[int] = ..., data: _Optional[bytes] = ..., key: _Optional[bytes] = ..., publisher: _Optional[str] = ..., headers: _Optional[_Union[Headers, _Mapping]] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("kind", "topic", "missed", "ends_subscription", "may_return")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNKNOWN: _ClassVar[Notice.Kind]
        UNSUBSCRIBED: _ClassVar[Notice.Kind]
        TOPIC_DELETED: _ClassVar[Notice.Kind]
        PUBLISHER_GONE: _ClassVar[Notice.Kind]
        BROKER_LOST: _ClassVar[Notice.Kind]
        ID_CONFLICT: _ClassVar[Notice.Kind]
        MISSED: _ClassVar[Notice.Kind]
        SUBSCRIBERS: _ClassVar[Notice.Kind]
    KIND_UNKNOWN: Notice.Kind
    UNSUBSCRIBED: Notice.Kind
    TOPIC_DELETED: Notice.Kind
    PUBLISHER_GONE: Notice.Kind
    BROKER_LOST: Notice.Kind
    ID_CONFLICT: Notice.Kind
    MISSED: Notice.Kind
    SUBSCRIBERS: Notice.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    MISSED_FIELD_NUMBER: _ClassVar[int]
    ENDS_SUBSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    MAY_RETURN_FIELD_NUMBER: _ClassVar[int]
    kind: Notice.Kind
    topic: Topic
    missed: int
    ends_subscription: bool
    may_return: bool
    def __init__(self, kind: _Optional[_Union[Notice.Kind, str]] = ..., topic: _Optional[_Union[Topic, _Mapping]] = ..., missed: _Optional[int] = ..., ends_subscription: bool = ..., may_return: bool = ...) -> None: ...

class Metric(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: float
    def __init__(self, name: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...

class Metrics(_message.Message):
    __slots__ = ("all",)
    ALL_FIELD_NUMBER: _ClassVar[int]
    all: _containers.RepeatedCompositeFieldContainer[Metric]
    def __init__(self, all: _Optional[_Iterable[_Union[Metric, _Mapping]]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "description")
    CODE_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    code: ErrorCode
    description: str
    def __init__(self, code: _Optional[_Union[ErrorCode, str]] = ..., description: _Optional[str] = ...) -> None: ...

class StoredRequest(_message.Message):
    __slots__ = ("topic", "create", "describe", "produce", "fetch", "join", "credit", "commit", "settle", "leave", "get_groups", "create_group", "reset_group", "delete_group", "alter", "trim", "get_key", "put_key", "forward", "get_logs")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    CREATE_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    PRODUCE_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    SETTLE_FIELD_NUMBER: _ClassVar[int]
    LEAVE_FIELD_NUMBER: _ClassVar[int]
    GET_GROUPS_FIELD_NUMBER: _ClassVar[int]
    CREATE_GROUP_FIELD_NUMBER: _ClassVar[int]
    RESET_GROUP_FIELD_NUMBER: _ClassVar[int]
    DELETE_GROUP_FIELD_NUMBER: _ClassVar[int]
    ALTER_FIELD_NUMBER: _ClassVar[int]
    TRIM_FIELD_NUMBER: _ClassVar[int]
    GET_KEY_FIELD_NUMBER: _ClassVar[int]
    PUT_KEY_FIELD_NUMBER: _ClassVar[int]
    FORWARD_FIELD_NUMBER: _ClassVar[int]
    GET_LOGS_FIELD_NUMBER: _ClassVar[int]
    topic: str
    create: DurableSettings
    describe: Describe
    produce: Produce
    fetch: Fetch
    join: Join
    credit: Credit
    commit: Commit
    settle: Settle
    leave: Leave
    get_groups: GetGroups
    create_group: CreateGroup
    reset_group: ResetGroup
    delete_group: DeleteGroup
    alter: Alter
    trim: Trim
    get_key: GetKey
    put_key: PutKey
    forward: Forward
    get_logs: GetLogs
    def __init__(self, topic: _Optional[str] = ..., create: _Optional[_Union[DurableSettings, _Mapping]] = ..., describe: _Optional[_Union[Describe, _Mapping]] = ..., produce: _Optional[_Union[Produce, _Mapping]] = ..., fetch: _Optional[_Union[Fetch, _Mapping]] = ..., join: _Optional[_Union[Join, _Mapping]] = ..., credit: _Optional[_Union[Credit, _Mapping]] = ..., commit: _Optional[_Union[Commit, _Mapping]] = ..., settle: _Optional[_Union[Settle, _Mapping]] = ..., leave: _Optional[_Union[Leave, _Mapping]] = ..., get_groups: _Optional[_Union[GetGroups, _Mapping]] = ..., create_group: _Optional[_Union[CreateGroup, _Mapping]] = ..., reset_group: _Optional[_Union[ResetGroup, _Mapping]] = ..., delete_group: _Optional[_Union[DeleteGroup, _Mapping]] = ..., alter: _Optional[_Union[Alter, _Mapping]] = ..., trim: _Optional[_Union[Trim, _Mapping]] = ..., get_key: _Optional[_Union[GetKey, _Mapping]] = ..., put_key: _Optional[_Union[PutKey, _Mapping]] = ..., forward: _Optional[_Union[Forward, _Mapping]] = ..., get_logs: _Optional[_Union[GetLogs, _Mapping]] = ...) -> None: ...

class StoredResponse(_message.Message):
    __slots__ = ("details", "produced", "page", "joined", "committed", "groups", "forwarded", "logs")
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    PRODUCED_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    JOINED_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    FORWARDED_FIELD_NUMBER: _ClassVar[int]
    LOGS_FIELD_NUMBER: _ClassVar[int]
    details: TopicDetails
    produced: Produced
    page: Page
    joined: Joined
    committed: Committed
    groups: Groups
    forwarded: Forwarded
    logs: Logs
    def __init__(self, details: _Optional[_Union[TopicDetails, _Mapping]] = ..., produced: _Optional[_Union[Produced, _Mapping]] = ..., page: _Optional[_Union[Page, _Mapping]] = ..., joined: _Optional[_Union[Joined, _Mapping]] = ..., committed: _Optional[_Union[Committed, _Mapping]] = ..., groups: _Optional[_Union[Groups, _Mapping]] = ..., forwarded: _Optional[_Union[Forwarded, _Mapping]] = ..., logs: _Optional[_Union[Logs, _Mapping]] = ...) -> None: ...

class Forward(_message.Message):
    __slots__ = ("stream", "to", "records", "is_capture")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    FROM_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    IS_CAPTURE_FIELD_NUMBER: _ClassVar[int]
    stream: str
    to: bytes
    records: _containers.RepeatedCompositeFieldContainer[NewRecord]
    is_capture: bool
    def __init__(self, stream: _Optional[str] = ..., to: _Optional[bytes] = ..., records: _Optional[_Iterable[_Union[NewRecord, _Mapping]]] = ..., is_capture: bool = ..., **kwargs) -> None: ...

class GetLogs(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Logs(_message.Message):
    __slots__ = ("cluster", "all")
    class Log(_message.Message):
        __slots__ = ("id", "partitions", "capture")
        ID_FIELD_NUMBER: _ClassVar[int]
        PARTITIONS_FIELD_NUMBER: _ClassVar[int]
        CAPTURE_FIELD_NUMBER: _ClassVar[int]
        id: str
        partitions: int
        capture: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, id: _Optional[str] = ..., partitions: _Optional[int] = ..., capture: _Optional[_Iterable[str]] = ...) -> None: ...
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    cluster: int
    all: _containers.RepeatedCompositeFieldContainer[Logs.Log]
    def __init__(self, cluster: _Optional[int] = ..., all: _Optional[_Iterable[_Union[Logs.Log, _Mapping]]] = ...) -> None: ...

class Forwarded(_message.Message):
    __slots__ = ("cluster", "done", "unfinished", "refused", "refusal")
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    UNFINISHED_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    cluster: int
    done: bytes
    unfinished: bytes
    refused: int
    refusal: str
    def __init__(self, cluster: _Optional[int] = ..., done: _Optional[bytes] = ..., unfinished: _Optional[bytes] = ..., refused: _Optional[int] = ..., refusal: _Optional[str] = ...) -> None: ...

class DurableSettings(_message.Message):
    __slots__ = ("partitions", "retention_ms", "retention_bytes", "compact", "partitioner", "capture")
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    RETENTION_MS_FIELD_NUMBER: _ClassVar[int]
    RETENTION_BYTES_FIELD_NUMBER: _ClassVar[int]
    COMPACT_FIELD_NUMBER: _ClassVar[int]
    PARTITIONER_FIELD_NUMBER: _ClassVar[int]
    CAPTURE_FIELD_NUMBER: _ClassVar[int]
    partitions: int
    retention_ms: int
    retention_bytes: int
    compact: bool
    partitioner: Partitioner
    capture: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, partitions: _Optional[int] = ..., retention_ms: _Optional[int] = ..., retention_bytes: _Optional[int] = ..., compact: bool = ..., partitioner: _Optional[_Union[Partitioner, str]] = ..., capture: _Optional[_Iterable[str]] = ...) -> None: ...

class Alter(_message.Message):
    __slots__ = ("partitions", "retention_ms", "retention_bytes", "compact", "capture")
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    RETENTION_MS_FIELD_NUMBER: _ClassVar[int]
    RETENTION_BYTES_FIELD_NUMBER: _ClassVar[int]
    COMPACT_FIELD_NUMBER: _ClassVar[int]
    CAPTURE_FIELD_NUMBER: _ClassVar[int]
    partitions: int
    retention_ms: int
    retention_bytes: int
    compact: bool
    capture: Sources
    def __init__(self, partitions: _Optional[int] = ..., retention_ms: _Optional[int] = ..., retention_bytes: _Optional[int] = ..., compact: bool = ..., capture: _Optional[_Union[Sources, _Mapping]] = ...) -> None: ...

class Sources(_message.Message):
    __slots__ = ("all",)
    ALL_FIELD_NUMBER: _ClassVar[int]
    all: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, all: _Optional[_Iterable[str]] = ...) -> None: ...

class Trim(_message.Message):
    __slots__ = ("before", "partition")
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    before: Start
    partition: int
    def __init__(self, before: _Optional[_Union[Start, _Mapping]] = ..., partition: _Optional[int] = ...) -> None: ...

class GetKey(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    def __init__(self, key: _Optional[bytes] = ...) -> None: ...

class PutKey(_message.Message):
    __slots__ = ("record", "if_offset", "if_absent")
    RECORD_FIELD_NUMBER: _ClassVar[int]
    IF_OFFSET_FIELD_NUMBER: _ClassVar[int]
    IF_ABSENT_FIELD_NUMBER: _ClassVar[int]
    record: NewRecord
    if_offset: int
    if_absent: bool
    def __init__(self, record: _Optional[_Union[NewRecord, _Mapping]] = ..., if_offset: _Optional[int] = ..., if_absent: bool = ...) -> None: ...

class Describe(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class TopicDetails(_message.Message):
    __slots__ = ("topic", "partitions", "created")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    topic: Topic
    partitions: _containers.RepeatedCompositeFieldContainer[PartitionDetails]
    created: bool
    def __init__(self, topic: _Optional[_Union[Topic, _Mapping]] = ..., partitions: _Optional[_Iterable[_Union[PartitionDetails, _Mapping]]] = ..., created: bool = ...) -> None: ...

class PartitionDetails(_message.Message):
    __slots__ = ("partition", "leader", "replicas", "earliest", "latest", "bytes")
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    LEADER_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    EARLIEST_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    partition: int
    leader: str
    replicas: _containers.RepeatedScalarFieldContainer[str]
    earliest: int
    latest: int
    bytes: int
    def __init__(self, partition: _Optional[int] = ..., leader: _Optional[str] = ..., replicas: _Optional[_Iterable[str]] = ..., earliest: _Optional[int] = ..., latest: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ("partition", "offset")
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    partition: int
    offset: int
    def __init__(self, partition: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class NewRecord(_message.Message):
    __slots__ = ("data", "key", "headers")
    DATA_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    key: bytes
    headers: Headers
    def __init__(self, data: _Optional[bytes] = ..., key: _Optional[bytes] = ..., headers: _Optional[_Union[Headers, _Mapping]] = ...) -> None: ...

class Produce(_message.Message):
    __slots__ = ("partition", "records", "acks", "producer", "sequence", "epoch")
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    ACKS_FIELD_NUMBER: _ClassVar[int]
    PRODUCER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    partition: int
    records: _containers.RepeatedCompositeFieldContainer[NewRecord]
    acks: Acks
    producer: bytes
    sequence: int
    epoch: int
    def __init__(self, partition: _Optional[int] = ..., records: _Optional[_Iterable[_Union[NewRecord, _Mapping]]] = ..., acks: _Optional[_Union[Acks, str]] = ..., producer: _Optional[bytes] = ..., sequence: _Optional[int] = ..., epoch: _Optional[int] = ...) -> None: ...

class Produced(_message.Message):
    __slots__ = ("partition", "offset", "partitions")
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    partition: int
    offset: int
    partitions: int
    def __init__(self, partition: _Optional[int] = ..., offset: _Optional[int] = ..., partitions: _Optional[int] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("offset", "timestamp", "latest")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    offset: int
    timestamp: int
    latest: bool
    def __init__(self, offset: _Optional[int] = ..., timestamp: _Optional[int] = ..., latest: bool = ...) -> None: ...

class Fetch(_message.Message):
    __slots__ = ("start", "partition", "max_records", "max_bytes", "wait_ms", "all_partitions", "key", "until")
    FROM_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    MAX_RECORDS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    ALL_PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    start: Start
    partition: int
    max_records: int
    max_bytes: int
    wait_ms: int
    all_partitions: bool
    key: bytes
    until: int
    def __init__(self, start: _Optional[_Union[Start, _Mapping]] = ..., partition: _Optional[int] = ..., max_records: _Optional[int] = ..., max_bytes: _Optional[int] = ..., wait_ms: _Optional[int] = ..., all_partitions: bool = ..., key: _Optional[bytes] = ..., until: _Optional[int] = ..., **kwargs) -> None: ...

class Record(_message.Message):
    __slots__ = ("partition", "offset", "timestamp", "data", "key", "headers", "publisher", "tries")
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    PUBLISHER_FIELD_NUMBER: _ClassVar[int]
    TRIES_FIELD_NUMBER: _ClassVar[int]
    partition: int
    offset: int
    timestamp: int
    data: bytes
    key: bytes
    headers: Headers
    publisher: str
    tries: int
    def __init__(self, partition: _Optional[int] = ..., offset: _Optional[int] = ..., timestamp: _Optional[int] = ..., data: _Optional[bytes] = ..., key: _Optional[bytes] = ..., headers: _Optional[_Union[Headers, _Mapping]] = ..., publisher: _Optional[str] = ..., tries: _Optional[int] = ...) -> None: ...

class Gap(_message.Message):
    __slots__ = ("partition", "asked", "earliest", "latest")
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    EARLIEST_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    partition: int
    asked: int
    earliest: int
    latest: int
    def __init__(self, partition: _Optional[int] = ..., asked: _Optional[int] = ..., earliest: _Optional[int] = ..., latest: _Optional[int] = ...) -> None: ...

class Page(_message.Message):
    __slots__ = ("records", "gaps", "next", "consumer", "ended")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Record]
    gaps: _containers.RepeatedCompositeFieldContainer[Gap]
    next: _containers.RepeatedCompositeFieldContainer[Position]
    consumer: str
    ended: Error
    def __init__(self, records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ..., gaps: _Optional[_Iterable[_Union[Gap, _Mapping]]] = ..., next: _Optional[_Iterable[_Union[Position, _Mapping]]] = ..., consumer: _Optional[str] = ..., ended: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class GroupSettings(_message.Message):
    __slots__ = ("start", "queue")
    START_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    start: Start
    queue: WorkQueue
    def __init__(self, start: _Optional[_Union[Start, _Mapping]] = ..., queue: _Optional[_Union[WorkQueue, _Mapping]] = ...) -> None: ...

class WorkQueue(_message.Message):
    __slots__ = ("ack_timeout_ms", "max_tries", "dead_letter_topic")
    ACK_TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_TRIES_FIELD_NUMBER: _ClassVar[int]
    DEAD_LETTER_TOPIC_FIELD_NUMBER: _ClassVar[int]
    ack_timeout_ms: int
    max_tries: int
    dead_letter_topic: str
    def __init__(self, ack_timeout_ms: _Optional[int] = ..., max_tries: _Optional[int] = ..., dead_letter_topic: _Optional[str] = ...) -> None: ...

class Join(_message.Message):
    __slots__ = ("group", "settings", "partition", "watch", "all_partitions", "key")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    FROM_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    WATCH_FIELD_NUMBER: _ClassVar[int]
    ALL_PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    group: str
    settings: GroupSettings
    partition: int
    watch: bool
    all_partitions: bool
    key: bytes
    def __init__(self, group: _Optional[str] = ..., settings: _Optional[_Union[GroupSettings, _Mapping]] = ..., partition: _Optional[int] = ..., watch: bool = ..., all_partitions: bool = ..., key: _Optional[bytes] = ..., **kwargs) -> None: ...

class Joined(_message.Message):
    __slots__ = ("consumer", "settings")
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    consumer: str
    settings: GroupSettings
    def __init__(self, consumer: _Optional[str] = ..., settings: _Optional[_Union[GroupSettings, _Mapping]] = ...) -> None: ...

class Credit(_message.Message):
    __slots__ = ("consumer", "records", "bytes")
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    consumer: str
    records: int
    bytes: int
    def __init__(self, consumer: _Optional[str] = ..., records: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class Commit(_message.Message):
    __slots__ = ("consumer", "group", "next")
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    consumer: str
    group: str
    next: _containers.RepeatedCompositeFieldContainer[Position]
    def __init__(self, consumer: _Optional[str] = ..., group: _Optional[str] = ..., next: _Optional[_Iterable[_Union[Position, _Mapping]]] = ...) -> None: ...

class Committed(_message.Message):
    __slots__ = ("refused",)
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    refused: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, refused: _Optional[_Iterable[int]] = ...) -> None: ...

class Settle(_message.Message):
    __slots__ = ("consumer", "done", "retry", "reject")
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    REJECT_FIELD_NUMBER: _ClassVar[int]
    consumer: str
    done: _containers.RepeatedCompositeFieldContainer[Position]
    retry: _containers.RepeatedCompositeFieldContainer[Position]
    reject: _containers.RepeatedCompositeFieldContainer[Position]
    def __init__(self, consumer: _Optional[str] = ..., done: _Optional[_Iterable[_Union[Position, _Mapping]]] = ..., retry: _Optional[_Iterable[_Union[Position, _Mapping]]] = ..., reject: _Optional[_Iterable[_Union[Position, _Mapping]]] = ...) -> None: ...

class Leave(_message.Message):
    __slots__ = ("consumer",)
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    consumer: str
    def __init__(self, consumer: _Optional[str] = ...) -> None: ...

class GetGroups(_message.Message):
    __slots__ = ("group",)
    GROUP_FIELD_NUMBER: _ClassVar[int]
    group: str
    def __init__(self, group: _Optional[str] = ...) -> None: ...

class CreateGroup(_message.Message):
    __slots__ = ("group", "settings")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    group: str
    settings: GroupSettings
    def __init__(self, group: _Optional[str] = ..., settings: _Optional[_Union[GroupSettings, _Mapping]] = ...) -> None: ...

class ResetGroup(_message.Message):
    __slots__ = ("group", "to", "partition")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    group: str
    to: Start
    partition: int
    def __init__(self, group: _Optional[str] = ..., to: _Optional[_Union[Start, _Mapping]] = ..., partition: _Optional[int] = ...) -> None: ...

class DeleteGroup(_message.Message):
    __slots__ = ("group",)
    GROUP_FIELD_NUMBER: _ClassVar[int]
    group: str
    def __init__(self, group: _Optional[str] = ...) -> None: ...

class Groups(_message.Message):
    __slots__ = ("all",)
    ALL_FIELD_NUMBER: _ClassVar[int]
    all: _containers.RepeatedCompositeFieldContainer[Group]
    def __init__(self, all: _Optional[_Iterable[_Union[Group, _Mapping]]] = ...) -> None: ...

class Group(_message.Message):
    __slots__ = ("name", "settings", "members", "partitions", "dead")
    class Member(_message.Message):
        __slots__ = ("consumer", "name", "partitions", "unsettled", "client", "oldest")
        CONSUMER_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        PARTITIONS_FIELD_NUMBER: _ClassVar[int]
        UNSETTLED_FIELD_NUMBER: _ClassVar[int]
        CLIENT_FIELD_NUMBER: _ClassVar[int]
        OLDEST_FIELD_NUMBER: _ClassVar[int]
        consumer: str
        name: str
        partitions: _containers.RepeatedScalarFieldContainer[int]
        unsettled: int
        client: str
        oldest: Group.Oldest
        def __init__(self, consumer: _Optional[str] = ..., name: _Optional[str] = ..., partitions: _Optional[_Iterable[int]] = ..., unsettled: _Optional[int] = ..., client: _Optional[str] = ..., oldest: _Optional[_Union[Group.Oldest, _Mapping]] = ...) -> None: ...
    class Oldest(_message.Message):
        __slots__ = ("partition", "offset", "timestamp")
        PARTITION_FIELD_NUMBER: _ClassVar[int]
        OFFSET_FIELD_NUMBER: _ClassVar[int]
        TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
        partition: int
        offset: int
        timestamp: int
        def __init__(self, partition: _Optional[int] = ..., offset: _Optional[int] = ..., timestamp: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    DEAD_FIELD_NUMBER: _ClassVar[int]
    name: str
    settings: GroupSettings
    members: _containers.RepeatedCompositeFieldContainer[Group.Member]
    partitions: _containers.RepeatedCompositeFieldContainer[GroupPartition]
    dead: int
    def __init__(self, name: _Optional[str] = ..., settings: _Optional[_Union[GroupSettings, _Mapping]] = ..., members: _Optional[_Iterable[_Union[Group.Member, _Mapping]]] = ..., partitions: _Optional[_Iterable[_Union[GroupPartition, _Mapping]]] = ..., dead: _Optional[int] = ...) -> None: ...

class GroupPartition(_message.Message):
    __slots__ = ("partition", "committed", "latest", "lag")
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    LAG_FIELD_NUMBER: _ClassVar[int]
    partition: int
    committed: int
    latest: int
    lag: int
    def __init__(self, partition: _Optional[int] = ..., committed: _Optional[int] = ..., latest: _Optional[int] = ..., lag: _Optional[int] = ...) -> None: ...

class SegmentFrame(_message.Message):
    __slots__ = ("segment",)
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    segment: Segment
    def __init__(self, segment: _Optional[_Union[Segment, _Mapping]] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("session", "number", "frames", "last", "replaced", "stamp", "expected", "held", "room", "echo", "missed")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    REPLACED_FIELD_NUMBER: _ClassVar[int]
    STAMP_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    ROOM_FIELD_NUMBER: _ClassVar[int]
    ECHO_FIELD_NUMBER: _ClassVar[int]
    MISSED_FIELD_NUMBER: _ClassVar[int]
    session: int
    number: int
    frames: bytes
    last: bool
    replaced: int
    stamp: int
    expected: int
    held: int
    room: int
    echo: int
    missed: int
    def __init__(self, session: _Optional[int] = ..., number: _Optional[int] = ..., frames: _Optional[bytes] = ..., last: bool = ..., replaced: _Optional[int] = ..., stamp: _Optional[int] = ..., expected: _Optional[int] = ..., held: _Optional[int] = ..., room: _Optional[int] = ..., echo: _Optional[int] = ..., missed: _Optional[int] = ...) -> None: ...
