"""Encrypting a file's body to one party: a fresh key in libsodium's sealed box, then AES-GCM in numbered chunks."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, PublicKey, SealedBox

from mpc_runtime.errors import RefusedError
from mpc_runtime.service.files import CHUNK_BYTES
from mpc_runtime.service.formats.arrays import Body
from mpc_runtime.service.formats.headers import Bundle, InputShare
from mpc_runtime.service.formats.reader import Reader
from mpc_runtime.service.trust.certificates import Certificate
from mpc_runtime.service.trust.identity import Identity

_KEY_BYTES = 32
_TAG_BYTES = 16
_PLAIN_BYTES = CHUNK_BYTES - _TAG_BYTES


def new_key(recipients: Sequence[Certificate]) -> tuple[bytes, tuple[bytes, ...]]:
    """A key for one file, and that key wrapped for each certificate of its recipient."""
    key = AESGCM.generate_key(8 * _KEY_BYTES)
    return key, tuple(SealedBox(PublicKey(recipient.box_key)).encrypt(key) for recipient in recipients)


def seal(key: bytes, header: Bundle | InputShare, body: Body) -> Body:
    count = -(-body.size // _PLAIN_BYTES)
    size = body.size + count * _TAG_BYTES

    def chunks() -> Iterator[bytes]:
        cipher, context, plain = AESGCM(key), _context(header, size), Reader(*body, "a share")
        for number in range(count):
            yield cipher.encrypt(number.to_bytes(12), plain.read(min(_PLAIN_BYTES, plain.remaining)), context)

    return Body(chunks(), size)


def unseal(identities: Sequence[Identity], header: Bundle | InputShare, sealed: Reader) -> Reader:
    count = -(-sealed.remaining // CHUNK_BYTES)
    cipher, context = AESGCM(unwrap(identities, header.keys, sealed.source)), _context(header, sealed.remaining)

    def chunks() -> Iterator[bytes]:
        for number in range(count):
            try:
                yield cipher.decrypt(number.to_bytes(12), sealed.read(min(CHUNK_BYTES, sealed.remaining)), context)
            except InvalidTag:
                raise sealed.damaged("it was altered after it was encrypted") from None
        sealed.finish()

    return Reader(chunks(), max(0, sealed.remaining - count * _TAG_BYTES), sealed.source)


def _context(header: Bundle | InputShare, size: int) -> bytes:
    """Ties every chunk to the header and the length, so that neither can be changed."""
    return hashlib.sha256(msgspec.json.encode(header)).digest() + size.to_bytes(8)


def unwrap(identities: Sequence[Identity], keys: Sequence[bytes], source: object) -> bytes:
    for identity in reversed(identities):
        box = SealedBox(PrivateKey(identity.box_key.private_bytes_raw()))
        for wrapped in keys[-16:]:
            with suppress(CryptoError):
                if len(key := box.decrypt(wrapped)) == _KEY_BYTES:
                    return key
    raise RefusedError(f"{source} is not encrypted to this party's key; make it again with the current cluster.toml")
