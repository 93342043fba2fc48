"""Secret integers that use the whole word, and wrap as machine integers do. The exact mode computes with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from mpc_runtime.engines.base import Cut, Engine
from mpc_runtime.engines.share import Share, concatenate
from mpc_runtime.ring.bilinear import Bilinear
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.formats import BIT, ZERO, Bounds


@dataclass(frozen=True)
class Wrapping:
    """The words, read as signed, lie within `bounds`. Narrow bounds only make comparisons cheaper."""

    engine: Engine
    share: Share
    bounds: Bounds

    def holding(self, share: Share, bounds: Bounds) -> "Wrapping":
        """`bounds` hold before any wrapping."""
        bits = self.engine.ring.bits
        return Wrapping(self.engine, share, bounds if bounds.width <= bits else Bounds.of_width(bits))

    def within(self, bounds: Bounds) -> "Wrapping":
        """The caller has proved them."""
        return self.holding(self.share, bounds)

    def lift(self, value: "Wrapping | int") -> "Wrapping":
        if isinstance(value, Wrapping):
            return value
        return self.holding(self.engine.constant(self.engine.ring.word(value)[...]), Bounds(value, value))

    def __add__(self, other: "Wrapping | int") -> "Wrapping":
        term = self.lift(other)
        return self.holding(self.share.plus(term.share), self.bounds + term.bounds)

    def __sub__(self, other: "Wrapping | int") -> "Wrapping":
        term = self.lift(other)
        return self.holding(self.share.plus(term.share, subtract=True), self.bounds + -term.bounds)

    def __rsub__(self, other: int) -> "Wrapping":
        return self.lift(other) - self

    def __mul__(self, factor: int) -> "Wrapping":
        return self.holding(self.share.times(self.engine.ring.word(factor)[...]), self.bounds * factor)

    def product(self, bilinear: Bilinear, other: "Wrapping") -> "Wrapping":
        bilinear.shape(self.share.shape, other.share.shape)
        terms = bilinear.terms(self.share.shape, other.share.shape)
        share = self.engine.exact_product(bilinear, self.share, other.share)
        return self.holding(share, self.bounds * other.bounds * terms | ZERO)

    def masked(self, bits: "Wrapping") -> "Wrapping":
        """Zero where `bits` holds 0."""
        return self.holding(self.engine.select(bits.share, self.share), self.bounds | ZERO)

    def map(self, linear: Callable[[Words], Words], terms: int = 0) -> "Wrapping":
        """A function that only moves elements; with `terms`, one that sums at most so many for each result."""
        return self.holding(self.share.map(linear), self.bounds * terms | ZERO if terms else self.bounds)

    def non_negative(self) -> "Wrapping":
        return self.holding(self.engine.non_negative(self.share, Cut(0, self.bounds.width)), BIT)

    def relu(self) -> "Wrapping":
        if self.bounds.low >= 0:
            return self
        return self.holding(
            self.engine.relu(self.share, Cut(0, self.bounds.width)), Bounds(0, max(0, self.bounds.high))
        )

    def low_bits(self, count: int) -> "Wrapping":
        """The remainder modulo 2^count, for a count below the ring's bits."""
        if count == 1:  # a cut is at least two bits wide
            return 1 - self.holding(self.engine.non_negative((self * 2).share, Cut(0, 2)), BIT)
        half = 1 << count - 1
        centred = self.engine.widen((self - half).share, Cut(0, count))
        return self.holding(centred, Bounds(-half, half - 1)) + half

    def split(self, bits: int) -> tuple["Wrapping", "Wrapping"]:
        """The arithmetic shift right by so many bits, and the bits that it drops."""
        bounds = Bounds(self.bounds.low >> bits, self.bounds.high >> bits)
        if not bits or bits >= self.bounds.width - 1:
            high = self.non_negative() - 1 if bits else self
            return high, (self - high * (1 << bits)).within(Bounds(0, (1 << bits) - 1))
        low = self.low_bits(bits)
        # Between the evaluators alone a cut rounds by less than one unit, so it divides a multiple exactly.
        multiple = self._gathered() - low
        high_share = self.engine.widen(multiple.share, Cut(bits, self.bounds.width - bits))
        return self.holding(high_share, bounds), low

    def _gathered(self) -> "Wrapping":
        if not self.share.spread:
            return self
        words = self.engine.release(self.share)
        return self.holding(self.engine.zeros(self.share.shape) if words is None else Share(words), self.bounds)


def join(tensors: Sequence[Wrapping], axis: int) -> Wrapping:
    bounds = reduce(Bounds.__or__, (x.bounds for x in tensors))
    return tensors[0].holding(concatenate([x.share for x in tensors], axis), bounds)
