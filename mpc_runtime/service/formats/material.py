"""A unit of a dealer's material: the helper's frames to one evaluator for one run, each encrypted by itself."""

import hashlib
import secrets
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mpc_runtime.errors import RefusedError, StorageError
from mpc_runtime.service.files import CHUNK_BYTES, file_size, storage_errors
from mpc_runtime.service.formats import container, sealing
from mpc_runtime.service.formats.arrays import Body
from mpc_runtime.service.formats.bundles import check_cluster
from mpc_runtime.service.formats.headers import Material
from mpc_runtime.service.names import check_identifier
from mpc_runtime.service.trust.certificates import DEALER
from mpc_runtime.service.trust.membership import View

_LENGTH_BYTES = 4
_SPOOL_BYTES = 16 << 20
_CLOCK_SKEW_SECONDS = 86400


def new_unit_id() -> str:
    """Later units sort after earlier ones, so the dealer keeps no count that it could lose."""
    return f"{time.time_ns():016x}{secrets.token_hex(8)}"


def check_material(view: View, header: Material, party: int, lane: int, source: object) -> None:
    """Where a unit comes from, and whom it is for."""
    check_cluster(view, header.cluster, source)
    if (header.party, header.lane) != (party, lane):
        raise RefusedError(
            f"{source} is for party {header.party} of lane {header.lane}, and this is party {party} of lane {lane}; "
            "deal material for each lane, and never copy it"
        )
    dealers = [each for each in view.cluster.certificates if (each.name, each.role) == (header.dealer, DEALER)]
    if not any(dealer.in_date and dealer.signed(header.statement, header.signature) for dealer in dealers):
        raise RefusedError(f"{source} was altered, or is not signed by a dealer that party {party} pins; deal again")
    if int(check_identifier(header.unit, "unit id")[:16], 16) / 1e9 > time.time() + _CLOCK_SKEW_SECONDS:
        raise RefusedError(f"{source} is dated in the future; check the clocks of the dealer and party {party}")


def _context(header: Material) -> bytes:
    return hashlib.sha256(header.statement).digest()


class Recording:
    """Implements Link, as the dealer's end. Only ciphertext reaches its temporary file."""

    def __init__(self, view: View, unsigned: Material) -> None:
        key, wrapped = sealing.new_key(view.cluster.party_certificates(unsigned.party))
        header = msgspec.structs.replace(unsigned, keys=wrapped)
        self._header = msgspec.structs.replace(header, signature=view.identity.sign(header.statement))
        self._cipher, self._context, self._frames = AESGCM(key), _context(header), 0
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115

    def send(self, frame: bytes) -> None:
        sealed = self._cipher.encrypt(self._frames.to_bytes(12), frame, self._context)
        self._frames += 1
        with storage_errors("write to", tempfile.gettempdir()):
            self._spool.write(len(sealed).to_bytes(_LENGTH_BYTES, "little"))
            self._spool.write(sealed)

    def receive(self) -> bytes:
        raise AssertionError("the helper receives nothing")

    def packed(self) -> Body:
        def chunks() -> Iterator[bytes]:
            with storage_errors("read from", tempfile.gettempdir()):
                self._spool.seek(0)
                yield from iter(lambda: self._spool.read(CHUNK_BYTES), b"")

        return container.pack(self._header, Body(chunks(), self._spool.tell()))

    def close(self) -> None:
        self._spool.close()


class Playback:
    """Implements Link, as an evaluator's end. It keeps no file open, since a batch reads many units at once."""

    def __init__(self, view: View, party: int, lane: int, path: Path) -> None:
        self.header, body = container.open_file(path, Material)
        self._path, self._source = path, f"party {party}'s material for {self.header.model}"
        check_material(view, self.header, party, lane, self._source)
        self._cipher = AESGCM(sealing.unwrap(view.identities, self.header.keys, self._source))
        self._context, self._frames = _context(self.header), 0
        self._offset = file_size(path) - container.DIGEST_BYTES - body.remaining

    def send(self, frame: bytes) -> None:
        raise AssertionError("the helper receives nothing")

    def receive(self) -> bytes:
        with storage_errors("read", self._path), self._path.open("rb", buffering=0) as file:
            file.seek(self._offset)
            sealed = file.read(min(int.from_bytes(file.read(_LENGTH_BYTES), "little"), 2 * CHUNK_BYTES))
        try:
            frame = self._cipher.decrypt(self._frames.to_bytes(12), sealed, self._context)
        except InvalidTag:
            raise StorageError(f"a unit of {self._source} is damaged, and has been erased; try again") from None
        self._offset += _LENGTH_BYTES + len(sealed)
        self._frames += 1
        return frame
