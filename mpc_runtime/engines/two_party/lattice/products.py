"""Additive shares of a bilinear map of one party's array and the other's."""

from typing import Protocol

import numpy as np

from mpc_runtime.engines.base import Bound, Side
from mpc_runtime.engines.two_party.lattice.coefficients import CoefficientEncryptor, CoefficientMultiplier
from mpc_runtime.engines.two_party.lattice.cost import Schedule, SlotSchedule, is_empty, schedule
from mpc_runtime.engines.two_party.lattice.merging import receive_merging_key, send_merging_key
from mpc_runtime.engines.two_party.lattice.polynomials import Residues
from mpc_runtime.engines.two_party.lattice.scheme import PublicKey, SecretKey
from mpc_runtime.engines.two_party.lattice.slots import SlotEncryptor, SlotMultiplier
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.ring.bilinear import Bilinear
from mpc_runtime.ring.words import Shape, Words
from mpc_runtime.transport.channel import Channel


class _Role(Protocol):
    def send(self, wave: int) -> None: ...

    def receive(self, wave: int) -> None: ...

    def share(self) -> Words: ...


class Lattice:
    """One party's side, for one request. Each key is made and sent when a cross term first needs it."""

    def __init__(self, channel: Channel, party: int) -> None:
        self._peer = Peer(channel, party)
        self._secret_key: SecretKey | None = None
        self._their_key: PublicKey | None = None
        self._merging_keys_sent: set[int] = set()
        self._their_merging_keys: dict[int, Residues] = {}

    def cross_term(
        self, bilinear: Bilinear, side: Side, mine: Words, their_shape: Shape, bound: Bound | None = None
    ) -> Words:
        """A share of the map of this party's array, which is its operand on `side`, and the other party's."""
        left, right = (mine.shape, their_shape) if side == "left" else (their_shape, mine.shape)
        if is_empty(bilinear, left, right):
            return np.zeros(bilinear.shape(left, right), mine.dtype)
        plan = schedule(bilinear, left, right, 8 * mine.itemsize, bound)
        encrypts = plan.cost.encrypting_side == side
        self._peer.send(np.empty(0))  # both parties take a turn, so both count a round for each wave
        role = self._encryptor(plan, mine) if encrypts else self._multiplier(plan, mine)
        for wave in range(plan.cost.waves):
            for step in (role.send, role.receive) if encrypts else (role.receive, role.send):
                step(wave)
        self._peer.flush()
        return np.asarray(role.share(), order="C")

    def cross_terms(self, bilinear: Bilinear, left: Words, right: Words) -> Words:
        """A share of the sum of both cross terms: each party's left operand with the other's right one."""
        if is_empty(bilinear, left.shape, right.shape):
            return np.zeros(bilinear.shape(left.shape, right.shape), left.dtype)
        plan = schedule(bilinear, left.shape, right.shape, 8 * left.itemsize, None)
        data, weights = (left, right) if plan.cost.encrypting_side == "left" else (right, left)
        encryptor = self._encryptor(plan, data)
        encryptor.send(0)  # before the wait for the other's key, which then costs no round of its own
        multiplier = self._multiplier(plan, weights)
        for wave in range(plan.cost.waves):
            if wave:
                encryptor.send(wave)
            multiplier.receive(wave)
            multiplier.send(wave)
            encryptor.receive(wave)
        return np.asarray(np.add(encryptor.share(), multiplier.share(), order="C"))

    def _encryptor(self, plan: Schedule, operand: Words) -> _Role:
        if self._secret_key is None:
            self._secret_key = SecretKey()
            self._secret_key.send_public_key(self._peer)
        if isinstance(plan, SlotSchedule):
            return SlotEncryptor(plan, self._peer, self._secret_key, operand)
        if (count := plan.layout.merged) > 1 and count not in self._merging_keys_sent:
            self._merging_keys_sent.add(count)
            send_merging_key(self._peer, self._secret_key, count)
        return CoefficientEncryptor(plan, self._peer, self._secret_key, operand)

    def _multiplier(self, plan: Schedule, operand: Words) -> _Role:
        if self._their_key is None:
            self._their_key = PublicKey(self._peer)
        if isinstance(plan, SlotSchedule):
            return SlotMultiplier(plan, self._peer, self._their_key, operand)
        if (count := plan.layout.merged) > 1 and count not in self._their_merging_keys:
            self._their_merging_keys[count] = receive_merging_key(self._peer)
        return CoefficientMultiplier(plan, self._peer, self._their_key, self._their_merging_keys.get(count), operand)
