"""Base OTs in both directions at once: Chou and Orlandi's protocol, in the prime-order group of Ed25519."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.errors import PartyError
from mpc_runtime.ring.prg import KEY_BYTES

POINT_BYTES = 32


@dataclass(frozen=True)
class BaseTransfers:
    pairs: list[tuple[bytes, bytes]]  # as the sender
    chosen: list[bytes]  # as the receiver
    session: bytes  # public, and fresh if either party's randomness is


def derive(*parts: bytes) -> bytes:
    """A key from a label and parts of fixed lengths."""
    return hashlib.blake2b(b"".join(parts), digest_size=KEY_BYTES, person=b"mpc-runtime 2pc").digest()


def _scalar() -> bytes:
    return sodium.crypto_core_ed25519_scalar_reduce(os.urandom(64))


def _exchange_points(peer: Peer, points: Sequence[bytes]) -> list[bytes]:
    (rows,) = peer.exchange(np.frombuffer(b"".join(points), np.uint8).reshape(-1, POINT_BYTES))
    return [row.tobytes() for row in rows]


def base_transfers(peer: Peer, choices: Sequence[int]) -> BaseTransfers:
    """One transfer of random keys for each choice bit, in each direction. Two rounds."""

    def times(scalar: bytes, point: bytes) -> bytes:
        """libsodium refuses encodings that are not canonical, and all but the points of the prime-order group."""
        try:
            return sodium.crypto_scalarmult_ed25519_noclamp(scalar, point)
        except CryptoError:
            raise PartyError(
                f"party {peer.other} sent an invalid curve point; check that both parties run one version"
            ) from None

    times_base, secret = sodium.crypto_scalarmult_ed25519_base_noclamp, _scalar()
    offer = times_base(secret)
    (their_offer,) = _exchange_points(peer, [offer])

    scalars = [_scalar() for _ in choices]
    products = [times(scalar, their_offer) for scalar in scalars]  # first, so that an invalid offer gets no answer
    answers = [
        (point, sodium.crypto_core_ed25519_add(point, their_offer))[choice]
        for point, choice in zip(map(times_base, scalars), choices, strict=True)
    ]
    their_answers = _exchange_points(peer, answers)

    def key(index: int, offered: bytes, answered: bytes, shared: bytes) -> bytes:
        return derive(b"base", index.to_bytes(2), offered, answered, shared)

    square = times(secret, offer)
    pairs = []
    for index, answer in enumerate(their_answers):
        zero = times(secret, answer)
        one = sodium.crypto_core_ed25519_sub(zero, square)
        pairs.append((key(index, offer, answer, zero), key(index, offer, answer, one)))
    chosen = [
        key(index, their_offer, answer, product)
        for index, (answer, product) in enumerate(zip(answers, products, strict=True))
    ]
    return BaseTransfers(pairs, chosen, derive(b"session", *sorted([offer, their_offer])))
