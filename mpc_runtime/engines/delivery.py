"""Handing shares to the client so that they add up only in rows without a fault. No party learns which those are.

Each evaluator hashes its share of a row's faults, P1 after negating it, so the digests are equal just if all are zero.
The protocol turns the digests into keys that are equal just then. P0 adds its key's stream, and P1 subtracts its own.
"""

from collections.abc import Sequence
from hashlib import blake2b
from itertools import count
from typing import TYPE_CHECKING

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mpc_runtime.engines.share import Share
from mpc_runtime.ring.prg import KEY_BYTES
from mpc_runtime.ring.words import Ring, Shape, Words, spans

if TYPE_CHECKING:
    from mpc_runtime.engines.base import Engine

DIGEST_BYTES = 16
_TAG_BYTES = 8
_PIECE = 1 << 17  # elements that are padded at a time


def verdict_shape(ring: Ring, rows: int) -> Shape:
    """For each row, a word whose shares add up to zero; then 64 bits that do so only if the row passed."""
    return rows, 1 + _TAG_BYTES // ring.dtype.itemsize


def read_verdicts(total: Words) -> Words | None:
    """From the sum of both shares, whether each row passed. None if they are not shares of one answer."""
    return None if total[:, 0].any() else np.asarray(~total.any(axis=1))


def deliver(engine: "Engine", rows: int, faults: Sequence[Share], results: Sequence[Share]) -> list[Words] | None:
    """An evaluator's fresh shares of the verdicts, and then of each result."""
    released = [engine.release(x) for x in (engine.zeros(verdict_shape(engine.ring, rows)), *results, *faults)]
    words = [share for share in released if share is not None]
    shares, tables = words[: 1 + len(results)], words[1 + len(results) :]
    if faults:
        keys = engine.keys_if_equal(_digests([table if engine.leads else -table for table in tables], rows))
        if shares:
            _add_pads(shares, keys, engine.leads)
    return shares or None


def _digests(tables: Sequence[Words], rows: int) -> Words:
    """A table of one row counts for all rows. A helper has no tables."""
    if not tables:
        return np.zeros((rows, DIGEST_BYTES), np.uint8)
    common = blake2b(b"".join(table.tobytes() for table in tables if len(table) != rows), digest_size=16).digest()
    own = np.concatenate([np.empty((rows, 0), tables[0].dtype), *(table for table in tables if len(table) == rows)], 1)
    digests = b"".join(blake2b(row.tobytes(), digest_size=DIGEST_BYTES, salt=common).digest() for row in own)
    return np.frombuffer(digests, np.uint8).reshape(rows, DIGEST_BYTES)


def _add_pads(shares: Sequence[Words], keys: Words, leads: bool) -> None:
    (verdicts, *results), combine, nonces = shares, np.add if leads else np.subtract, count()
    rows, dtype = len(keys), verdicts.dtype
    hashed = [blake2b(key.tobytes(), digest_size=KEY_BYTES + _TAG_BYTES).digest() for key in keys]
    tags = np.frombuffer(b"".join(each[KEY_BYTES:] for each in hashed), dtype).reshape(rows, -1)
    combine(verdicts[:, 1:], tags, out=verdicts[:, 1:])
    ciphers = [AESGCM(each[:KEY_BYTES]) for each in hashed]
    for table in (words.reshape(rows, words.size // rows) for words in results):
        for columns in spans(table.shape[1], _PIECE):
            width, nonce = columns.stop - columns.start, next(nonces).to_bytes(12)
            zeros = bytes(width * dtype.itemsize)
            for span in spans(rows, _PIECE // width):
                streams = b"".join(cipher.encrypt(nonce, zeros, None) for cipher in ciphers[span])
                pads = np.frombuffer(streams, dtype).reshape(span.stop - span.start, -1)[:, :width]  # less GCM's tag
                combine(table[span, columns], pads, out=table[span, columns])
