"""The messages of protocols/party.proto on a stream, each with an optional body."""

from collections.abc import Iterator
from typing import TypeVar

import grpc
from google.protobuf.message import DecodeError

from mpc_runtime.errors import InputError
from mpc_runtime.service.formats.arrays import Body
from mpc_runtime.service.formats.reader import Reader
from mpc_runtime.service.party_pb2 import Call, Reply
from mpc_runtime.service.trust.certificates import PARTY_ROLES, server_name
from mpc_runtime.service.trust.membership import View
from mpc_runtime.transport.channel import FRAME_BYTES
from mpc_runtime.transport.stream import Stream, Target, remote_error

WIRE_VERSION = 1
SERVICE = "mpc_runtime.v1.Party"
SESSION, LINK = f"/{SERVICE}/Session", f"/{SERVICE}/Link"
STALL_SECONDS = 60  # for one frame of a body
_INLINE_BYTES = 64 << 10
_Message = TypeVar("_Message", Call, Reply)


def target(view: View, lane: int, party: int, proxy: str | None) -> Target:
    """Trusts the certificates of that one party, so no other member can stand in for it."""
    if lane >= len(view.cluster.lanes):
        raise InputError(f"cluster.toml has no lane {lane}; add its addresses")
    identity = view.identity
    pinned = b"".join(certificate.pem for certificate in view.cluster.party_certificates(party))
    credentials = grpc.ssl_channel_credentials(pinned, identity.key_pem, identity.certificate.pem)
    address = view.cluster.lanes[lane][party]
    return Target(f"party {party}", address, server_name(PARTY_ROLES[party]), credentials, proxy)


def frames(message: Call | Reply, body: Body | None = None) -> Iterator[bytes]:
    """The message, and then its body unless that is small enough to travel inside it."""
    if body is None:
        yield message.SerializeToString()
        return
    message.body_size = body.size
    reader = Reader(*body, "the data being sent")
    if body.size <= _INLINE_BYTES:
        message.body = reader.read(body.size)
    yield message.SerializeToString()
    while reader.remaining:
        yield reader.read(min(FRAME_BYTES, reader.remaining))


def send(stream: Stream, message: Call | Reply, body: Body | None = None) -> None:
    for frame in frames(message, body):
        stream.send(frame)


def receive(stream: Stream, kind: type[_Message]) -> _Message:
    try:
        message = kind.FromString(stream.receive())
    except DecodeError:
        raise InputError(f"{stream.peer} sent a malformed message; check that both run one release") from None
    if isinstance(message, Reply) and message.HasField("failure"):
        raise remote_error(message.failure.kind, message.failure.message)
    return message


def ask(stream: Stream, call: Call, body: Body | None = None) -> Reply:
    send(stream, call, body)
    return receive(stream, Reply)


def body_of(stream: Stream, message: Call | Reply, source: str) -> Reader:
    def chunks() -> Iterator[bytes]:
        missing = message.body_size - len(message.body)
        yield message.body
        while missing > 0:
            with stream.within(STALL_SECONDS):
                frame = stream.receive()
            if not frame:
                return
            missing -= len(frame)
            yield frame

    return Reader(chunks(), message.body_size, source)
