"""The one layout of all binary files: magic, format version, sizes, a JSON header, a body, and SHA-256 of it all."""

import hashlib
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from mpc_runtime.errors import InputError
from mpc_runtime.service.files import CHUNK_BYTES, file_size, read_chunks, write_atomically
from mpc_runtime.service.formats.arrays import Body
from mpc_runtime.service.formats.headers import AnyHeader, Header, kind_of
from mpc_runtime.service.formats.reader import Reader

MAGIC = b"\x89MPC\r\n\x1a\n"
FORMAT_VERSION = 1
MAX_HEADER_BYTES = 128 << 20
_PREFIX = struct.Struct("<IIQ")
DIGEST_BYTES = 32
_EMPTY = Body((), 0)
_H = TypeVar("_H", bound=Header)
_decode_header = msgspec.json.Decoder(AnyHeader).decode


def pack(header: Header, body: Body = _EMPTY) -> Body:
    encoded = msgspec.json.encode(header)
    head = MAGIC + _PREFIX.pack(FORMAT_VERSION, len(encoded), body.size) + encoded

    def chunks() -> Iterator[bytes | memoryview]:
        digest = hashlib.sha256(head)
        yield head
        for chunk in body.chunks:
            digest.update(chunk)
            yield chunk
        yield digest.digest()

    return Body(chunks(), len(head) + body.size + DIGEST_BYTES)


def unpack(reader: Reader, expected: type[_H]) -> tuple[_H, Reader]:
    """The header, and a reader of the body. Neither is checked against the checksum until that reader finishes."""
    if reader.remaining < len(MAGIC) or reader.read(len(MAGIC)) != MAGIC:
        raise InputError(f"{reader.source} was not written by mpc-runtime; check that it is the right file")
    prefix = reader.read(_PREFIX.size)
    version, header_size, body_size = _PREFIX.unpack(prefix)
    if version != FORMAT_VERSION:
        raise InputError(f"{reader.source} has format {version}, and this release reads {FORMAT_VERSION}; upgrade")
    surplus = reader.remaining - header_size - body_size - DIGEST_BYTES
    if surplus or header_size > MAX_HEADER_BYTES:
        raise reader.damaged("cut short" if surplus < 0 else "longer than it should be")
    encoded = reader.read(header_size)
    try:
        header = _decode_header(encoded)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise reader.damaged("its header is not valid") from None
    if not isinstance(header, expected):
        raise InputError(f"{reader.source} is a file of the kind '{kind_of(type(header))}', not '{kind_of(expected)}'")

    def chunks() -> Iterator[bytes]:
        digest = hashlib.sha256(MAGIC + prefix + encoded)
        while reader.remaining > DIGEST_BYTES:
            chunk = reader.read(min(CHUNK_BYTES, reader.remaining - DIGEST_BYTES))
            digest.update(chunk)
            yield chunk
        if reader.read(DIGEST_BYTES) != digest.digest():
            raise reader.damaged("its checksum is wrong")
        reader.finish()

    return header, Reader(chunks(), body_size, reader.source)


def file_body(path: Path) -> Body:
    return Body(read_chunks(path), file_size(path))


def write_file(path: Path, header: Header, body: Body = _EMPTY) -> Path:
    return write_atomically(path, pack(header, body).chunks)


def open_file(path: Path, expected: type[_H]) -> tuple[_H, Reader]:
    return unpack(Reader(*file_body(path), path), expected)


def verified_header(path: Path, expected: type[_H]) -> _H:
    header, body = open_file(path, expected)
    for _ in rest_of(body).chunks:
        pass
    return header


def rest_of(reader: Reader) -> Body:
    """What the reader has left, to pass on. The reader's own checks run as the last chunk is taken."""

    def chunks() -> Iterator[bytes]:
        while reader.remaining > CHUNK_BYTES:
            yield reader.read(CHUNK_BYTES)
        last = reader.read(reader.remaining)
        reader.finish()
        yield last

    return Body(chunks(), reader.remaining)
