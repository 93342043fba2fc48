from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Hello(_message.Message):
    __slots__ = ("wire_version", "cluster", "lane", "software_version", "memory_bytes", "max_running")
    WIRE_VERSION_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    LANE_FIELD_NUMBER: _ClassVar[int]
    SOFTWARE_VERSION_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_RUNNING_FIELD_NUMBER: _ClassVar[int]
    wire_version: int
    cluster: str
    lane: int
    software_version: str
    memory_bytes: int
    max_running: int
    def __init__(self, wire_version: _Optional[int] = ..., cluster: _Optional[str] = ..., lane: _Optional[int] = ..., software_version: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., max_running: _Optional[int] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("ping", "status", "list_models", "describe", "infer", "submit", "fetch", "forget", "stage", "check", "activate", "remove", "set_cap", "usage", "dealers_bundle", "add_material", "start", "finish", "batch", "body_size", "body")
    PING_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    LIST_MODELS_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    INFER_FIELD_NUMBER: _ClassVar[int]
    SUBMIT_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    FORGET_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    ACTIVATE_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FIELD_NUMBER: _ClassVar[int]
    SET_CAP_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    DEALERS_BUNDLE_FIELD_NUMBER: _ClassVar[int]
    ADD_MATERIAL_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    BODY_SIZE_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    ping: Empty
    status: Status
    list_models: Empty
    describe: ModelName
    infer: Infer
    submit: Empty
    fetch: RequestId
    forget: RequestId
    stage: Stage
    check: ModelName
    activate: ModelName
    remove: ModelName
    set_cap: Cap
    usage: ModelName
    dealers_bundle: ModelName
    add_material: Empty
    start: Start
    finish: Empty
    batch: Start
    body_size: int
    body: bytes
    def __init__(self, ping: _Optional[_Union[Empty, _Mapping]] = ..., status: _Optional[_Union[Status, _Mapping]] = ..., list_models: _Optional[_Union[Empty, _Mapping]] = ..., describe: _Optional[_Union[ModelName, _Mapping]] = ..., infer: _Optional[_Union[Infer, _Mapping]] = ..., submit: _Optional[_Union[Empty, _Mapping]] = ..., fetch: _Optional[_Union[RequestId, _Mapping]] = ..., forget: _Optional[_Union[RequestId, _Mapping]] = ..., stage: _Optional[_Union[Stage, _Mapping]] = ..., check: _Optional[_Union[ModelName, _Mapping]] = ..., activate: _Optional[_Union[ModelName, _Mapping]] = ..., remove: _Optional[_Union[ModelName, _Mapping]] = ..., set_cap: _Optional[_Union[Cap, _Mapping]] = ..., usage: _Optional[_Union[ModelName, _Mapping]] = ..., dealers_bundle: _Optional[_Union[ModelName, _Mapping]] = ..., add_material: _Optional[_Union[Empty, _Mapping]] = ..., start: _Optional[_Union[Start, _Mapping]] = ..., finish: _Optional[_Union[Empty, _Mapping]] = ..., batch: _Optional[_Union[Start, _Mapping]] = ..., body_size: _Optional[int] = ..., body: _Optional[bytes] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("failure", "progress", "traffic", "state", "usage", "found", "accepted", "body_size", "body")
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    TRAFFIC_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    BODY_SIZE_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    failure: Failure
    progress: Progress
    traffic: Traffic
    state: PartyState
    usage: _containers.RepeatedCompositeFieldContainer[Usage]
    found: bool
    accepted: _containers.RepeatedScalarFieldContainer[bool]
    body_size: int
    body: bytes
    def __init__(self, failure: _Optional[_Union[Failure, _Mapping]] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., traffic: _Optional[_Union[Traffic, _Mapping]] = ..., state: _Optional[_Union[PartyState, _Mapping]] = ..., usage: _Optional[_Iterable[_Union[Usage, _Mapping]]] = ..., found: bool = ..., accepted: _Optional[_Iterable[bool]] = ..., body_size: _Optional[int] = ..., body: _Optional[bytes] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ModelName(_message.Message):
    __slots__ = ("name", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class RequestId(_message.Message):
    __slots__ = ("id", "client")
    ID_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    id: str
    client: str
    def __init__(self, id: _Optional[str] = ..., client: _Optional[str] = ...) -> None: ...

class Infer(_message.Message):
    __slots__ = ("id", "model", "request", "report_progress", "terms", "nonce", "wait_seconds", "profile", "seeds")
    class SeedsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    REPORT_PROGRESS_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    id: str
    model: ModelName
    request: bytes
    report_progress: bool
    terms: bytes
    nonce: str
    wait_seconds: float
    profile: bool
    seeds: _containers.ScalarMap[str, bytes]
    def __init__(self, id: _Optional[str] = ..., model: _Optional[_Union[ModelName, _Mapping]] = ..., request: _Optional[bytes] = ..., report_progress: bool = ..., terms: _Optional[bytes] = ..., nonce: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., profile: bool = ..., seeds: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("id", "model", "request", "client", "terms", "members", "profile")
    ID_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    id: str
    model: ModelName
    request: bytes
    client: str
    terms: bytes
    members: _containers.RepeatedCompositeFieldContainer[Start]
    profile: bool
    def __init__(self, id: _Optional[str] = ..., model: _Optional[_Union[ModelName, _Mapping]] = ..., request: _Optional[bytes] = ..., client: _Optional[str] = ..., terms: _Optional[bytes] = ..., members: _Optional[_Iterable[_Union[Start, _Mapping]]] = ..., profile: bool = ...) -> None: ...

class Stage(_message.Message):
    __slots__ = ("party",)
    PARTY_FIELD_NUMBER: _ClassVar[int]
    party: int
    def __init__(self, party: _Optional[int] = ...) -> None: ...

class Cap(_message.Message):
    __slots__ = ("model", "client", "rows")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    model: str
    client: str
    rows: int
    def __init__(self, model: _Optional[str] = ..., client: _Optional[str] = ..., rows: _Optional[int] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("client", "rows", "cap")
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    CAP_FIELD_NUMBER: _ClassVar[int]
    client: str
    rows: int
    cap: int
    def __init__(self, client: _Optional[str] = ..., rows: _Optional[int] = ..., cap: _Optional[int] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("links", "bandwidth")
    LINKS_FIELD_NUMBER: _ClassVar[int]
    BANDWIDTH_FIELD_NUMBER: _ClassVar[int]
    links: bool
    bandwidth: bool
    def __init__(self, links: bool = ..., bandwidth: bool = ...) -> None: ...

class PartyState(_message.Message):
    __slots__ = ("software_version", "certificate_expires", "running", "queued", "models", "links", "stock")
    SOFTWARE_VERSION_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_EXPIRES_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    QUEUED_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    STOCK_FIELD_NUMBER: _ClassVar[int]
    software_version: str
    certificate_expires: str
    running: int
    queued: int
    models: int
    links: _containers.RepeatedCompositeFieldContainer[LinkState]
    stock: _containers.RepeatedCompositeFieldContainer[Stock]
    def __init__(self, software_version: _Optional[str] = ..., certificate_expires: _Optional[str] = ..., running: _Optional[int] = ..., queued: _Optional[int] = ..., models: _Optional[int] = ..., links: _Optional[_Iterable[_Union[LinkState, _Mapping]]] = ..., stock: _Optional[_Iterable[_Union[Stock, _Mapping]]] = ...) -> None: ...

class Stock(_message.Message):
    __slots__ = ("model", "version", "request", "units", "size")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    UNITS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: str
    request: bytes
    units: int
    size: int
    def __init__(self, model: _Optional[str] = ..., version: _Optional[str] = ..., request: _Optional[bytes] = ..., units: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class LinkState(_message.Message):
    __slots__ = ("peer", "error", "round_trip_seconds", "bytes_per_second", "state")
    PEER_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    ROUND_TRIP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    BYTES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    peer: int
    error: str
    round_trip_seconds: float
    bytes_per_second: float
    state: PartyState
    def __init__(self, peer: _Optional[int] = ..., error: _Optional[str] = ..., round_trip_seconds: _Optional[float] = ..., bytes_per_second: _Optional[float] = ..., state: _Optional[_Union[PartyState, _Mapping]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("done", "total")
    DONE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    done: int
    total: int
    def __init__(self, done: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...

class Traffic(_message.Message):
    __slots__ = ("bytes_sent", "rounds", "timelines")
    BYTES_SENT_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    TIMELINES_FIELD_NUMBER: _ClassVar[int]
    bytes_sent: int
    rounds: int
    timelines: _containers.RepeatedCompositeFieldContainer[Timeline]
    def __init__(self, bytes_sent: _Optional[int] = ..., rounds: _Optional[int] = ..., timelines: _Optional[_Iterable[_Union[Timeline, _Mapping]]] = ...) -> None: ...

class Timeline(_message.Message):
    __slots__ = ("party", "spans")
    PARTY_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    party: int
    spans: _containers.RepeatedCompositeFieldContainer[Span]
    def __init__(self, party: _Optional[int] = ..., spans: _Optional[_Iterable[_Union[Span, _Mapping]]] = ...) -> None: ...

class Span(_message.Message):
    __slots__ = ("layer", "nanoseconds", "waiting_nanoseconds", "bytes_sent", "rounds")
    LAYER_FIELD_NUMBER: _ClassVar[int]
    NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    WAITING_NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    BYTES_SENT_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    layer: int
    nanoseconds: int
    waiting_nanoseconds: int
    bytes_sent: int
    rounds: int
    def __init__(self, layer: _Optional[int] = ..., nanoseconds: _Optional[int] = ..., waiting_nanoseconds: _Optional[int] = ..., bytes_sent: _Optional[int] = ..., rounds: _Optional[int] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("kind", "message")
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    kind: str
    message: str
    def __init__(self, kind: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...
