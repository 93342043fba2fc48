"""Where the next OTs come from, and what that costs. It follows from the counts alone."""

from dataclasses import dataclass

from mpc_runtime.engines.two_party.ot import ferret
from mpc_runtime.engines.two_party.ot.base import POINT_BYTES
from mpc_runtime.engines.two_party.ot.blocks import BLOCK_BITS, BLOCK_BYTES
from mpc_runtime.engines.two_party.ot.softspoken import GROUPS
from mpc_runtime.ring.planes import plane_words

DIRECT_STEP = 1 << 12  # SoftSpoken extends by at least so many
DIRECT_LIMIT = 1 << 15  # and past so many in all, Ferret takes over

# What one party sends before the first OT.
SETUP_BYTES = (1 + BLOCK_BITS) * POINT_BYTES + 2 * BLOCK_BITS * BLOCK_BYTES
SETUP_ROUNDS = 3


@dataclass(frozen=True)
class Delivery:
    """With trees as well, the direct OTs are those that start Ferret."""

    direct: int = 0
    trees: int = 0

    @property
    def bytes_sent(self) -> int:
        """By one party."""
        return 8 * (GROUPS - 1) * plane_words(self.direct) + self.trees * ferret.DEPTH * BLOCK_BYTES

    @property
    def rounds(self) -> int:
        return bool(self.direct) + bool(self.trees)


class Stock:
    def __init__(self) -> None:
        self._taken = self._made = 0
        self._batches = ferret.batches()
        self._ferret_runs = False

    def take(self, count: int) -> Delivery:
        self._taken += count
        if self._taken <= self._made:
            return Delivery()
        if self._taken <= DIRECT_LIMIT:
            direct = 64 * plane_words(max(self._taken - self._made, DIRECT_STEP))
            self._made += direct
            return Delivery(direct)
        direct, total = 0 if self._ferret_runs else ferret.INPUTS, 0
        self._ferret_runs = True
        while self._made < self._taken:
            trees, free = next(self._batches)
            total += trees.stop - trees.start
            self._made += free
        return Delivery(direct, total)
