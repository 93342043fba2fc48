"""The two roles in a large elementwise product.

With one of the primes as the plaintext modulus, polynomials multiply slot by slot. Several primes together give
the product over the integers, plus a mask that is uniform modulo all of them.
"""

from collections.abc import Iterator

import numpy as np

from mpc_runtime.engines.two_party.lattice.cost import SlotSchedule
from mpc_runtime.engines.two_party.lattice.parameters import DEGREE, DIGIT_BITS, LIMBS, MODULUS, PRIMES
from mpc_runtime.engines.two_party.lattice.polynomials import (
    EVERY_POSITION,
    Residues,
    add_digits,
    add_product,
    add_words,
    row_to_slots,
    to_coefficients,
    to_digits,
    to_slots,
    to_words,
    zeros,
)
from mpc_runtime.engines.two_party.lattice.sampling import add_wide_uniform
from mpc_runtime.engines.two_party.lattice.scheme import PublicKey, SecretKey, receive_ciphertexts
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.ring.prg import Prg, fresh_key
from mpc_runtime.ring.words import Ring, Words


def _encoded(coefficients: Residues, limb: int) -> Residues:
    return add_digits(zeros(), [coefficients], MODULUS // PRIMES[limb])


class _Role:
    def __init__(self, schedule: SlotSchedule, peer: Peer, operand: Words) -> None:
        self.schedule, self.peer, self.ring = schedule, peer, Ring(schedule.bits)
        self._values = np.broadcast_to(operand, schedule.shape).reshape(-1)
        self.shares = np.empty((schedule.waves[-1].stop, DEGREE), self.ring.dtype)

    def plaintexts(self, index: int) -> Residues:
        """For each prime, the coefficients of the polynomial whose slots are the index-th DEGREE values."""
        values, words = self.ring.signed(self._values[index * DEGREE :][:DEGREE]), np.zeros(DEGREE, np.int64)
        words[: len(values)] = values
        return to_coefficients(add_words(zeros(), words)[: self.schedule.limbs])

    def share(self) -> Words:
        return self.shares.reshape(-1)[: len(self._values)].reshape(self.schedule.shape)


class SlotEncryptor(_Role):
    def __init__(self, schedule: SlotSchedule, peer: Peer, key: SecretKey, operand: Words) -> None:
        super().__init__(schedule, peer, operand)
        self._key = key

    def send(self, wave: int) -> None:
        self._key.send(self.peer, self._messages(wave), EVERY_POSITION, self.schedule.fresh_width)

    def _messages(self, wave: int) -> Iterator[Residues]:
        for index in self.schedule.waves[wave]:
            for limb, plaintext in enumerate(self.plaintexts(index)):
                yield _encoded(plaintext, limb)

    def receive(self, wave: int) -> None:
        for index in self.schedule.waves[wave]:
            residues = zeros()[: self.schedule.limbs]
            for limb, row in enumerate(residues):
                # With this prime last, the lower digits of the phase are the noise, and the top one is the message.
                order = (*(other for other in range(LIMBS) if other != limb), limb)
                phase = self._key.receive_phase(self.peer, EVERY_POSITION, DIGIT_BITS)
                row[:] = to_digits(phase[list(order)], order)[-1]
                row_to_slots(row, limb)
            self.shares[index] = to_words(residues)


class SlotMultiplier(_Role):
    def __init__(self, schedule: SlotSchedule, peer: Peer, key: PublicKey, operand: Words) -> None:
        super().__init__(schedule, peer, operand)
        self._key, self._prg = key, Prg(fresh_key())

    def receive(self, wave: int) -> None:
        count = len(self.schedule.waves[wave]) * self.schedule.limbs
        self._ciphertexts = receive_ciphertexts(self.peer, count, EVERY_POSITION, self.schedule.fresh_width)

    def send(self, wave: int) -> None:
        ciphertexts = iter(self._ciphertexts)
        del self._ciphertexts
        for index in self.schedule.waves[wave]:
            masks = add_wide_uniform(self._prg, zeros())[: self.schedule.limbs]
            self.shares[index] = -to_words(masks.copy())
            for limb, (plaintext, mask) in enumerate(zip(self.plaintexts(index), to_coefficients(masks), strict=True)):
                product = add_product(zeros(2), next(ciphertexts), to_slots(add_digits(zeros(), [plaintext], 1)))
                for message in self._key.reply(product, _encoded(mask, limb), EVERY_POSITION, DIGIT_BITS):
                    self.peer.send(message)
