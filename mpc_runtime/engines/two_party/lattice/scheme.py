"""Seeded RLWE encryption under a secret key, and replies that hide how they were computed.

A ciphertext is a pair of polynomials (body, mask) in slots. Its phase, body + mask * secret, is the message plus noise.
"""

from collections.abc import Iterable

import numpy as np

from mpc_runtime.engines.two_party.lattice import sampling, wire
from mpc_runtime.engines.two_party.lattice.parameters import HINT_BITS, PUBLIC_KEY_WIDTH, flood_bits, reply_width
from mpc_runtime.engines.two_party.lattice.plaintexts import PlainModulus
from mpc_runtime.engines.two_party.lattice.polynomials import (
    EVERY_POSITION,
    Indices,
    Residues,
    add_digits,
    add_product,
    to_coefficients,
    to_slots,
    zeros,
)
from mpc_runtime.engines.two_party.packing import pack, packed_words, unpack
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.ring.prg import KEY_BYTES, Prg, fresh_key
from mpc_runtime.ring.words import Words

_HINT_LEVELS = 1 << HINT_BITS


class SecretKey:
    def __init__(self) -> None:
        self.prg = Prg(fresh_key())
        secret = sampling.ternary(self.prg)
        self.slots = to_slots(add_digits(zeros(), [secret], 1))
        self._negated = np.negative(self.slots, out=zeros())

    def send(self, peer: Peer, messages: Iterable[Residues], positions: Indices, width: int) -> None:
        """Encrypt and overwrite messages, given as coefficients. One seed stands for all their masks."""
        seed, mask = fresh_key(), zeros()
        peer.send(np.frombuffer(seed, np.uint8))
        masks = Prg(seed)
        for message in messages:
            sampling.uniform(masks, mask)
            body = to_coefficients(add_product(zeros(), mask, self._negated))
            body += message  # one reduction, in the next line, serves both sums
            add_digits(body, [sampling.error(self.prg)], 1)
            peer.send(wire.compress(body, positions, width))

    def send_public_key(self, peer: Peer) -> None:
        self.send(peer, [zeros()], EVERY_POSITION, PUBLIC_KEY_WIDTH)

    def receive_share(self, peer: Peer, plain: PlainModulus, positions: Indices) -> Words:
        """The message at `positions`, less the share that `PublicKey.reply` kept, modulo the plaintext modulus."""
        mask = to_slots(wire.add_received(zeros(), peer, EVERY_POSITION, reply_width(plain.bits)))
        wholes, fractions = plain.divide(to_coefficients(add_product(zeros(), mask, self.slots)), positions)
        packed = peer.receive(packed_words(len(positions), HINT_BITS), np.uint64)
        their_fractions = (unpack(packed, HINT_BITS, len(positions), np.uint8) + 0.5) / _HINT_LEVELS - 0.5
        return wholes + np.rint(fractions + their_fractions).astype(np.int64)


def receive_ciphertexts(peer: Peer, count: int, positions: Indices, width: int) -> Residues:
    """What SecretKey.send sent. Away from `positions`, the coefficients of a phase are arbitrary."""
    masks = Prg(peer.receive(KEY_BYTES, np.uint8).tobytes())
    ciphertexts = zeros(count, 2)
    for body, mask in ciphertexts:
        to_slots(wire.add_received(body, peer, positions, width))
        sampling.uniform(masks, mask)
    return ciphertexts


class PublicKey:
    def __init__(self, peer: Peer) -> None:
        (self._zero,) = receive_ciphertexts(peer, 1, EVERY_POSITION, PUBLIC_KEY_WIDTH)

    def reply(self, ciphertext: Residues, plain: PlainModulus, positions: Indices) -> tuple[Words, list[Words]]:
        """A share of the message at `positions`, and what to send for the other share. Overwrites the ciphertext.

        Each party divides its own term of the phase. The top bits of this one's fractions tell the other how to round.
        """
        prg = Prg(fresh_key())
        blinding = to_slots(add_digits(zeros(), [sampling.ternary(prg)], 1))
        body, mask = to_coefficients(add_product(ciphertext, self._zero, blinding))
        add_digits(mask, [sampling.error(prg)], 1)
        sampling.add_flood(prg, body, flood_bits(plain.bits))
        wholes, fractions = plain.divide(body, positions)
        hints = ((fractions + 0.5) * _HINT_LEVELS).clip(0, _HINT_LEVELS - 1).astype(np.uint8)
        return wholes, [wire.compress(mask, EVERY_POSITION, reply_width(plain.bits)), pack(hints, HINT_BITS)]
