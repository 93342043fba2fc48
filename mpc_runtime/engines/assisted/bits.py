"""From bits that the evaluators share by XOR to shares of words, in one round.

They open E = bit ^ a0 ^ a1 for masks a0 and a1, and the helper deals a0 a1. Then a0 ^ a1 = a0 + a1 - 2 a0 a1 is shared
as a word, and the bit is that, or one less that.
"""

import numpy as np

from mpc_runtime.engines.assisted.party import Evaluator, Helper, Party
from mpc_runtime.ring.planes import PLANE_WORD, from_plane, plane_words, xor_into_plane
from mpc_runtime.ring.words import Words


class MaskedBits:
    """A few rows of bits, with a column for each of `numbers`. Its methods take one chunk at a time."""

    def __init__(self, party: Party, rows: int, numbers: Words) -> None:
        self._party, self._numbers, shape = party, numbers, (rows, plane_words(numbers.size))
        if isinstance(party, Helper):
            first, second = party.masks(shape, PLANE_WORD)
            self._known, self._masks = first ^ second, first & second
        else:
            self._masks = party.mask(shape, PLANE_WORD)
            self._known = self._masks.copy()

    def __len__(self) -> int:
        return len(self._known)

    def add_plane(self, row: int | slice, plane: Words) -> None:
        """XOR an evaluator's share into a whole row."""
        if isinstance(self._party, Evaluator):
            self._known[row] ^= plane

    def add_bit(self, row: int, span: slice, values: Words, place: int) -> None:
        """The same for one bit of each of an evaluator's values."""
        xor_into_plane(self._known[row, _columns(span)], values, place)

    def open(self) -> None:
        if isinstance(self._party, Evaluator):
            self._party.tell(self._known, 64)
            self._known ^= self._party.hear(self._known, 64)

    def known(self, row: int, span: slice) -> Words:
        """Bytes: E at the evaluators, and a0 ^ a1 at the helper."""
        return from_plane(self._known[row, _columns(span)], self._numbers[span])

    def lift(self, row: int, span: slice, place: int) -> tuple[Words, Words, Words]:
        """What an evaluator needs for its share of bit * 2^place: E, its own mask, and its share of a0 a1."""
        party, masks = self._party, from_plane(self._masks[row, _columns(span)], self._numbers[span])
        bits = party.ring.bits - 1 - place
        if isinstance(party, Helper):
            party.deal(masks.shape, party.ring.holder(bits), bits, lambda share: np.subtract(masks, share, out=share))
            return masks, masks, masks
        return self.known(row, span), masks, party.dealt(masks.shape, party.ring.holder(bits), bits)


def _columns(span: slice) -> slice:
    return slice(span.start // 64, plane_words(span.stop))
