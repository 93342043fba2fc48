"""The two roles in a large elementwise product.

With one of the primes as the plaintext modulus, polynomials multiply slot by slot. Shares modulo several primes
together are shares of the product over the integers, unless they wrap. A public uniform offset makes that rare.
"""

from collections.abc import Iterator

import numpy as np

from mpc_runtime.engines.two_party.lattice.cost import SlotSchedule
from mpc_runtime.engines.two_party.lattice.parameters import DEGREE
from mpc_runtime.engines.two_party.lattice.plaintexts import Prime
from mpc_runtime.engines.two_party.lattice.polynomials import (
    EVERY_POSITION,
    Residues,
    add_digits,
    add_product,
    add_words,
    scaled,
    to_coefficients,
    to_slots,
    to_words,
    zeros,
)
from mpc_runtime.engines.two_party.lattice.sampling import uniform
from mpc_runtime.engines.two_party.lattice.scheme import PublicKey, SecretKey, receive_ciphertexts
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.ring.prg import KEY_BYTES, Prg, fresh_key
from mpc_runtime.ring.words import Ring, Words


class _Role:
    def __init__(self, schedule: SlotSchedule, peer: Peer, operand: Words) -> None:
        self.schedule, self.peer, self.ring = schedule, peer, Ring(schedule.bits)
        self.primes = [Prime(limb) for limb in range(schedule.limbs)]
        self._values = np.broadcast_to(operand, schedule.shape).reshape(-1)
        self._shares = np.empty((schedule.waves[-1].stop, DEGREE), self.ring.dtype)

    def plaintexts(self, index: int) -> Residues:
        """For each prime, the coefficients of the polynomial whose slots are the index-th DEGREE values."""
        values, words = self.ring.signed(self._values[index * DEGREE :][:DEGREE]), np.zeros(DEGREE, np.int64)
        words[: len(values)] = values
        return to_coefficients(add_words(zeros(), words)[: self.schedule.limbs])

    def keep(self, index: int, coefficients: list[Words], offsets: Prg, sign: int) -> None:
        """From this party's share modulo each prime. One party adds the offsets, and the other subtracts them."""
        slots, offset = zeros(), zeros()
        slots[: len(coefficients)] = coefficients
        uniform(offsets, offset)
        slots = to_slots(slots) + sign * offset
        self._shares[index] = to_words(scaled(slots, 1)[: len(coefficients)])

    def share(self) -> Words:
        return self._shares.reshape(-1)[: len(self._values)].reshape(self.schedule.shape)


class SlotEncryptor(_Role):
    def __init__(self, schedule: SlotSchedule, peer: Peer, key: SecretKey, operand: Words) -> None:
        super().__init__(schedule, peer, operand)
        self._key = key

    def send(self, wave: int) -> None:
        self._key.send(self.peer, self._messages(wave), EVERY_POSITION, self.schedule.fresh_width)

    def _messages(self, wave: int) -> Iterator[Residues]:
        for index in self.schedule.waves[wave]:
            for prime, plaintext in zip(self.primes, self.plaintexts(index), strict=True):
                yield prime.encode(plaintext)

    def receive(self, wave: int) -> None:
        offsets = Prg(self.peer.receive(KEY_BYTES, np.uint8).tobytes())
        for index in self.schedule.waves[wave]:
            shares = [self._key.receive_share(self.peer, prime, EVERY_POSITION) for prime in self.primes]
            self.keep(index, shares, offsets, 1)


class SlotMultiplier(_Role):
    def __init__(self, schedule: SlotSchedule, peer: Peer, key: PublicKey, operand: Words) -> None:
        super().__init__(schedule, peer, operand)
        self._key = key

    def receive(self, wave: int) -> None:
        count = len(self.schedule.waves[wave]) * self.schedule.limbs
        self._ciphertexts = receive_ciphertexts(self.peer, count, EVERY_POSITION, self.schedule.fresh_width)

    def send(self, wave: int) -> None:
        ciphertexts = iter(self._ciphertexts)
        del self._ciphertexts
        seed = fresh_key()
        self.peer.send(np.frombuffer(seed, np.uint8))
        offsets = Prg(seed)
        for index in self.schedule.waves[wave]:
            shares = []
            for prime, plaintext in zip(self.primes, self.plaintexts(index), strict=True):
                product = add_product(zeros(2), next(ciphertexts), to_slots(add_digits(zeros(), [plaintext], 1)))
                share, messages = self._key.reply(product, prime, EVERY_POSITION)
                shares.append(share)
                for message in messages:
                    self.peer.send(message)
            self.keep(index, shares, offsets, -1)
