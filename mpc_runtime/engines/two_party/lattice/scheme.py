"""Seeded RLWE encryption under a secret key, and replies that hide how they were computed.

A ciphertext is a pair of polynomials (body, mask) in slots. Its phase, body + mask * secret, is the message plus noise.
"""

from collections.abc import Iterable

import numpy as np

from mpc_runtime.engines.two_party.lattice import sampling, wire
from mpc_runtime.engines.two_party.lattice.parameters import (
    DEGREE,
    MODULUS,
    PUBLIC_KEY_WIDTH,
    flood_bits,
    reply_widths,
)
from mpc_runtime.engines.two_party.lattice.polynomials import (
    EVERY_POSITION,
    Indices,
    Residues,
    add_digits,
    add_product,
    add_words,
    to_coefficients,
    to_slots,
    to_words,
    zeros,
)
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.ring.prg import KEY_BYTES, Prg, fresh_key
from mpc_runtime.ring.words import Ring, Words


def add_encoded(out: Residues, words: Words, prg: Prg) -> Residues:
    """Add words * MODULUS / 2^bits to the coefficients, rounded up or down at random, without bias."""
    ring = Ring(8 * words.itemsize)
    remainders = words * ring.word(MODULUS)
    add_words(out, remainders.astype(np.uint64), -pow(1 << ring.bits, -1, MODULUS))
    return add_digits(out, [prg.draw(DEGREE, ring.dtype) < remainders], 1)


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

    def receive_phase(self, peer: Peer, positions: Indices, plain_bits: int, factor: int = 1) -> Residues:
        """The coefficients of a reply's phase, times a factor. Only those at `positions` mean anything."""
        body_width, mask_width = reply_widths(plain_bits)
        mask = to_slots(wire.add_received(zeros(), peer, EVERY_POSITION, mask_width, factor))
        phase = to_coefficients(add_product(zeros(), mask, self.slots))
        return wire.add_received(phase, peer, positions, body_width, factor)

    def receive_words(self, peer: Peer, positions: Indices, ring: Ring) -> Words:
        """Decrypt a reply: if phase * 2^bits = words * MODULUS + rest, then words = -rest / MODULUS modulo 2^bits."""
        rest = to_words(self.receive_phase(peer, positions, ring.bits, 1 << ring.bits))
        return rest[positions].astype(ring.dtype) * ring.word(-pow(MODULUS, -1, 1 << ring.bits))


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

    def reply(self, ciphertext: Residues, addend: Residues, positions: Indices, plain_bits: int) -> list[Words]:
        """Add coefficients to the message, then a fresh encryption of zero and a flood. Overwrites the ciphertext."""
        prg = Prg(fresh_key())
        blinding = to_slots(add_digits(zeros(), [sampling.ternary(prg)], 1))
        body, mask = to_coefficients(add_product(ciphertext, self._zero, blinding))
        add_digits(mask, [sampling.error(prg)], 1)
        body += addend
        sampling.add_flood(prg, body, flood_bits(plain_bits))
        body_width, mask_width = reply_widths(plain_bits)
        return [wire.compress(mask, EVERY_POSITION, mask_width), wire.compress(body, positions, body_width)]
