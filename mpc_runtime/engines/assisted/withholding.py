"""Hiding long rows that failed, with no message for each element."""

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mpc_runtime.engines.assisted import products
from mpc_runtime.engines.assisted.party import Helper, Party
from mpc_runtime.engines.share import Share
from mpc_runtime.ring.bilinear import Elementwise
from mpc_runtime.ring.prg import KEY_BYTES, Prg, fresh_key
from mpc_runtime.ring.words import Ring, Shape

SHORTEST_PADDED_ROW = 128  # for a shorter one, a product costs less than setting up a key
_NONCE = bytes(12)  # each key is used once


def key_shape(ring: Ring, rows: int) -> Shape:
    return rows, KEY_BYTES // ring.dtype.itemsize


def pad_rows(party: Party, failed: Share, x: Share) -> Share:
    """The evaluators share a random key times `failed`, so P0's share equals P1's negated just where a row passed.

    Each expands its own into a pad. P0 adds it and P1 takes it off.
    """
    ring, shape = party.ring, key_shape(party.ring, len(x.words))
    secret = Share(Prg(fresh_key()).draw(shape, ring.dtype))
    keys = products.gather(party, Share(products.multiply_exactly(party, Elementwise(), failed, secret), spread=True))
    if isinstance(party, Helper):
        return x
    zeros, pads = bytes(x.shape[1] * ring.dtype.itemsize), np.empty(x.shape, ring.dtype)
    for pad, key in zip(pads, (keys if party.leads else -keys).reshape(shape), strict=True):
        pad[:] = np.frombuffer(AESGCM(key.tobytes()).encrypt(_NONCE, zeros, None), ring.dtype, pad.size)
    return Share((np.add if party.leads else np.subtract)(x.words, pads, out=pads), x.spread)
