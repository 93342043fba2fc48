"""One party's additive share of a tensor, and the linear maps that need no message."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from mpc_runtime.ring.words import Shape, Words

_BYTE = np.dtype(np.uint8)


class Share(msgspec.Struct, frozen=True, gc=False):
    """The words of all parties add up to the tensor. They are never written to."""

    words: Words
    spread: bool = False  # public: a helper holds a part too, as it does after a product
    blank: bool = False  # this party's words are zeros by construction, and take no memory

    @staticmethod
    @lru_cache(4096)
    def zeros(shape: Shape, dtype: np.dtype[Any], spread: bool = False) -> "Share":
        return Share(np.ndarray(shape, dtype, bytes(8), strides=(0,) * len(shape)), spread, blank=True)

    @property
    def shape(self) -> Shape:
        return self.words.shape

    @property
    def size(self) -> int:
        return self.words.size

    def map(self, linear: Callable[[Words], Words]) -> "Share":
        """Apply a function that is linear over the ring, such as a view, a gather or a sum."""
        if self.blank:  # only the result's shape is wanted, and bytes are the cheapest way to find it
            shape = np.shape(linear(Share.zeros(self.shape, _BYTE).words))
            return Share.zeros(shape, self.words.dtype, self.spread)
        return Share(np.asarray(linear(self.words)), self.spread)

    def __getitem__(self, index: Any) -> "Share":
        return self.map(lambda words: words[index])

    def reshape(self, *shape: int) -> "Share":
        return Share(self.words.reshape(shape), self.spread, self.blank)

    def times(self, public: Words) -> "Share":
        if self.blank:
            return Share.zeros(np.broadcast_shapes(self.shape, public.shape), self.words.dtype, self.spread)
        return Share(np.asarray(np.multiply(self.words, public)), self.spread)

    def plus(self, other: "Share", shift: int = 0, subtract: bool = False) -> "Share":
        """self + other * 2^shift, or the difference."""
        own, spread = self.shape, self.spread or other.spread
        shape = own if own == other.shape else np.broadcast_shapes(own, other.shape)
        if other.blank:
            return Share(self.words if shape == own else np.broadcast_to(self.words, shape), spread, self.blank)
        term = np.asarray(np.left_shift(other.words, shift)) if shift else other.words
        scratch = term if shift and term.shape == shape else None
        return Share(np.asarray((np.subtract if subtract else np.add)(self.words, term, out=scratch)), spread)


def concatenate(shares: Sequence[Share], axis: int) -> Share:
    spread = any(share.spread for share in shares)
    if all(share.blank for share in shares):
        shape = list(shares[0].shape)
        shape[axis] = sum(share.shape[axis] for share in shares)
        return Share.zeros(tuple(shape), shares[0].words.dtype, spread)
    return Share(np.concatenate([share.words for share in shares], axis), spread)
