"""Scaling a number by a public factor that depends on its size."""

from dataclasses import dataclass

import numpy as np

from mpc_runtime.ring.words import Words


@dataclass(frozen=True, eq=False)
class Staircase:
    """Each threshold that a number reaches adds its `rise` to a factor, which starts from `floor`.

    Only the `width` bits above the number's `coarse` low bits are compared, and must hold each difference. With coarse
    bits, a number that lies less than one unit under a threshold may count as reaching it.
    """

    thresholds: Words
    rises: Words
    floor: int
    coarse: int
    width: int

    def __call__(self, numbers: Words) -> tuple[Words, Words]:
        """In the clear: the scaled numbers, and along a new first axis the thresholds that they reach."""
        spare, words = 64 - self.width, numbers.astype(np.uint64)
        differences = np.add.outer(-self.thresholds, words >> self.coarse) << spare
        bits = (differences.astype(np.int64) >= 0).astype(np.uint64)
        return np.asarray(np.multiply(words, np.add(np.tensordot(self.rises, bits, 1), np.uint64(self.floor)))), bits
