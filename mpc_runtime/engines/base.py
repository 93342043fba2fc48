"""The primitives that every protocol provides. All parties make the same calls in the same order."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from mpc_runtime.engines import delivery
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline, by_comparisons
from mpc_runtime.ring.words import Ring, Shape, Words

if TYPE_CHECKING:
    from mpc_runtime.engines.guard import Guard
    from mpc_runtime.ring.bilinear import Bilinear


@dataclass(frozen=True, slots=True)
class Cut:
    """Read a word as the signed `width`-bit number above its `shift` low bits; 2 <= width <= ring.bits - shift.

    Dropping the low bits rounds at random, without bias, by less than 1.5 units; by less than 1 if the share is not
    spread. With `rows`, the tensor is that many equal runs, and the guard fails each run in which a result is wrong
    because the number did not fit. A checked cut that drops bits needs a width of 3, or rounding could fail it.
    """

    shift: int
    width: int
    rows: int = 0
    final: bool = False  # no weight multiplies the result, so its rounding can show none
    narrow: bool = False  # of an unchecked ReLU: only the result's low `width` bits are read


Side = Literal["left", "right"]
LARGEST_CONTEST = 17


@dataclass(frozen=True, slots=True)
class Bound:
    """The operand on `side` is a weight, whose magnitudes in any one result sum to at most `norm`."""

    side: Side
    norm: int


class Engine(ABC):
    """One party's side of a protocol, for one request."""

    trusts_inputs = False  # the client is a party, so it is already trusted to check its inputs' range
    round_bytes = 0  # what an operator may send to save one round

    def __init__(self, ring: Ring, leads: bool, guard: "Guard") -> None:
        self.ring = ring
        self.leads = leads  # exactly one party adds the public constants
        self.guard = guard

    def zeros(self, shape: Shape, spread: bool = False) -> Share:
        return Share.zeros(shape, self.ring.dtype, spread)

    def constant(self, words: Words) -> Share:
        return Share(words) if self.leads else self.zeros(words.shape)

    @abstractmethod
    def operands(self, *values: Share) -> list[Words]:
        """The values in the form that `product` takes. A linear map of an operand is an operand."""

    @abstractmethod
    def product(self, bilinear: "Bilinear", a: Words, b: Words) -> Share:
        """Twice the product of two operands."""

    def weighted(self, bilinear: "Bilinear", a: Words, b: Words, bound: Bound) -> Share:
        """`product`, where one operand is a weight."""
        return self.product(bilinear, a, b)

    @abstractmethod
    def doubled(self, operand: Words) -> Share:
        """Twice an operand's value, with no message."""

    @abstractmethod
    def exact_product(self, bilinear: "Bilinear", a: Share, b: Share) -> Share:
        """The product itself, in the whole ring."""

    def select(self, bits: Share, x: Share) -> Share:
        """x where `bits` holds 1, and zero where it holds 0. They broadcast. A protocol may know a cheaper way."""
        from mpc_runtime.ring.bilinear import Elementwise

        return self.exact_product(Elementwise(), bits, x)

    @abstractmethod
    def truncate(self, x: Share, cut: Cut) -> Share:
        """The cut, if it lies in [-2^(width-2), 2^(width-2)).

        A result that passes the guard is right, but is known only to lie within three times that range.
        """

    def confine(self, x: Share, cut: Cut) -> Share:
        """x itself, not spread, with a check of its range. The cut has rows, no shift, and 3 <= width <= ring.bits - 4.

        What passes the guard lies within 4/3 of that range. A protocol may know a cheaper way.
        """
        x = self.truncate(x, Cut(0, cut.width + 1, cut.rows))
        # In units of the range's end, 7x + 8 lies in [1, 15] if x is right, and else at least between -13 and 29.
        moved = x.times(self.ring.encode(7, 0)).plus(self.constant(self.ring.encode(8, cut.width - 1)))
        inside = self.non_negative(moved, Cut(cut.width - 1, 5))
        self.guard.flag(self.constant(self.ring.encode(1, 0)).plus(inside, subtract=True), cut.rows)
        return x

    def finish_checks(self) -> None:  # noqa: B027
        """Hand the guard whatever `confine` has left for later."""

    @abstractmethod
    def relu(self, x: Share, cut: Cut) -> Share:
        """The cut, or zero where it is negative."""

    @abstractmethod
    def split_sign(self, x: Share, cut: Cut) -> tuple[Share, Share, Share]:
        """Its ReLU, the cut itself, and 1 where it is not negative."""

    def widen(self, x: Share, cut: Cut) -> Share:
        """The cut itself, in its whole range. A protocol may know a cheaper way."""
        return self.split_sign(x, cut)[1]

    @abstractmethod
    def non_negative(self, x: Share, cut: Cut) -> Share:
        """1 where the cut is not negative, else 0. The guard is not asked."""

    def reached(self, x: Share, cut: Cut, thresholds: Words) -> Share:
        """Along a new last axis, `non_negative` of the cut less each threshold. A protocol may know a cheaper way."""
        return self.non_negative(x[..., None].plus(self.constant(thresholds), cut.shift, subtract=True), cut)

    def at_largest(self, x: Share, width: int, entries: Share) -> Share:
        """From x [entrant, contest] and entries [kind, entrant, contest], those of each contest's first maximum.

        There are 2 to LARGEST_CONTEST entrants, whose differences fit `width` bits, in one or more contests. It trades
        bytes for rounds, so only a protocol with `round_bytes` is asked, and only for small tensors.
        """
        raise NotImplementedError

    def spline(self, x: Share, cut: Cut, spline: Spline) -> Share:
        """The spline's exact value at the cut, which has no `rows`. A protocol may know a cheaper way."""
        return by_comparisons(self, x, cut, spline)

    @abstractmethod
    def release(self, x: Share) -> Words | None:
        """A fresh share at each of the two evaluators, in a new array of C order."""

    def refreshed(self, x: Share) -> Share:
        """The same value in fresh shares, not spread."""
        words = self.release(x)
        return self.zeros(x.shape) if words is None else Share(words)

    def rounded_off(self, x: Share, shift: int) -> Share:
        """Either of the nearest multiples of 2^shift, at random and without bias. It takes no round."""
        x = self.refreshed(x)
        centre = self.ring.word((1 << shift) - 1 if self.leads else 0)  # one evaluator rounds up and the other down
        return x if x.blank else Share(np.asarray(np.add(x.words, centre) >> shift << shift))

    @abstractmethod
    def keys_if_equal(self, digests: Words) -> Words:
        """For each row of 16 random bytes, a row of key. The evaluators' keys are equal where their digests are.

        Elsewhere no party can guess both. A helper's digests and keys mean nothing.
        """

    def deliver(self, rows: int, faults: Sequence[Share], results: Sequence[Share]) -> list[Words] | None:
        """An evaluator's shares for the client: of the verdicts, and then of each result."""
        return delivery.deliver(self, rows, faults, results)
