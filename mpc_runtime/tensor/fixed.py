"""A shared fixed-point tensor, with the public facts that decide when it is truncated."""

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.engines.base import Cut, Engine
from mpc_runtime.engines.merging import Call, answers
from mpc_runtime.engines.share import Share
from mpc_runtime.errors import RangeError
from mpc_runtime.ring.words import Shape, Words
from mpc_runtime.tensor import settling
from mpc_runtime.tensor.formats import BIT, RESERVED_BITS, Bounds, Format

_CONFINING_BYTES = 6  # for each element, the most that it sends beyond what a truncation would


@dataclass
class Context:
    """What the tensors of one request have in common."""

    engine: Engine
    format: Format  # of the real results that are being computed now
    integer_format: Format
    weight_fraction: int
    rows: int = 1  # the inputs' rows, which get a verdict each
    calibrated: bool = False  # each format's range is needed, so products make room by dropping fraction bits
    witness: "Callable[[Fixed], None] | None" = None  # calibration sees each tensor that is about to be cut
    pooled: bool = False  # some check has been made that lets one row fail the others

    def fits(self, fraction: int, bounds: Bounds, integer: bool = False) -> bool:
        return settling.fits(self.engine.ring.bits, fraction, bounds, self.integer_format if integer else self.format)

    def likely_fits(self, fraction: int) -> bool:
        return settling.likely_fits(self.engine.ring.bits, fraction, self.format)


class Origin(enum.IntEnum):
    """Which rows of the inputs a tensor depends on."""

    NONE = enum.auto()
    OWN_ROW = enum.auto()  # flattened, it is one equal run for each row, in order
    ANY_ROW = enum.auto()


@dataclass(frozen=True, slots=True)
class Operand:
    """A tensor in the form that products take, kept so that the next product need not enter it again."""

    words: Words
    fraction: int
    bounds: Bounds
    gain: int = 0  # of a weight: its owner has checked that the magnitudes of `terms` factors sum to at most this
    terms: int = 0


class Fixed:
    """The value is share / 2^fraction, and the share's true integer lies within `bounds` unless the guard fails.

    Results keep their extra fraction bits for as long as the word has room, so a product, its bias and its ReLU cost
    one cut. Settling changes a tensor in place, so that all its readers pay once.
    """

    __array_ufunc__ = None  # so that `array + tensor` comes here
    _laps = 0

    def __init__(
        self,
        context: Context,
        held: Share | Operand,
        fraction: int,
        bounds: Bounds,
        origin: Origin = Origin.NONE,
        integer: bool = False,
    ) -> None:
        self.context, self.fraction, self.bounds, self.origin, self.integer = context, fraction, bounds, origin, integer
        self._share = held if isinstance(held, Share) else None
        self.operand = held if isinstance(held, Operand) else None
        self.shape: Shape = held.words.shape
        self.format = context.integer_format if integer else context.format

    @classmethod
    def from_weight(cls, context: Context, operand: Operand) -> Self:
        return cls(context, operand, operand.fraction + 1, operand.bounds * 2)

    @classmethod
    def from_public(cls, context: Context, values: ArrayLike, fraction: int | None = None) -> Self:
        array, ring = np.asarray(values), context.engine.ring
        integer = array.dtype.kind in "biu" and not fraction
        if fraction is None:
            fraction = 0 if integer else context.format.fraction
        bounds = public_bounds(array, fraction)
        if bounds.width > ring.bits - 3:
            raise RangeError(f"the constant {abs(array).max():g} is too large for the ring; scale it down")
        return cls(context, context.engine.constant(ring.encode(array, fraction)), fraction, bounds, integer=integer)

    @property
    def share(self) -> Share:
        if self._share is None:
            assert self.operand is not None
            self._share = self.context.engine.doubled(self.operand.words)
        return self._share

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_weight(self) -> bool:
        """Held as an operand whose sums its owner has checked."""
        return bool(self.operand and self.operand.gain)

    @property
    def owes_truncation(self) -> bool:
        return self.fraction > self.format.fraction

    @property
    def fills_word(self) -> bool:
        """As inputs and products do, until the guard has seen them."""
        return self.bounds.width > self.context.engine.ring.bits - 2

    @property
    def is_raw(self) -> bool:
        """As an input is: it needs the guard, but no rounding. Only a 64-bit word has room for a loose bound on it."""
        return self.fills_word and not self.owes_truncation and self.context.engine.ring.bits == 64

    @property
    def laps(self) -> int:
        """How often the flat tensor goes through the rows in order, as it does after a transpose. 0 if they mix."""
        if self.origin is Origin.ANY_ROW:
            return self._laps if self._laps > 1 else 0
        return int(self.origin is Origin.OWN_ROW)

    @property
    def row_axis(self) -> int | None:
        """The axis that is one equal run for each row."""
        aligned = (axis for axis, size in enumerate(self.shape) if size % self.context.rows == 0)
        return next((axis for axis in aligned if 0 < self.laps == math.prod(self.shape[:axis])), None)

    def with_rows_on(self, axis: int) -> Self:
        """A copy, of which the caller knows that `axis` keeps the rows apart."""
        laps = math.prod(self.shape[:axis])
        return self.but(origin=Origin.OWN_ROW if laps == 1 else Origin.ANY_ROW, _laps=laps)

    def guard_rows(self) -> int:
        """The verdicts that a check of this tensor gives."""
        self.context.pooled |= self.origin is Origin.ANY_ROW
        return self.context.rows if self.origin is Origin.OWN_ROW else 1

    def origin_in(self, shape: Shape, first_axis_kept: bool = True) -> Origin:
        """This tensor's part in the origin of a result whose first axis is this tensor's, or is not."""
        if self.origin is not Origin.OWN_ROW:
            return self.origin
        aligned = first_axis_kept and shape[:1] == self.shape[:1] and shape and shape[0] % self.context.rows == 0
        return Origin.OWN_ROW if aligned else Origin.ANY_ROW

    def broadcast_origin(self, shape: Shape) -> Origin:
        return self.origin if self.shape == shape else self.origin_in(shape, self.ndim == len(shape))

    def but(self, **changes: Any) -> Self:
        """A copy with other `bounds`, which the caller has proved, or another `format`, `origin` or `integer`."""
        changed = object.__new__(type(self))
        changed.__dict__ = self.__dict__ | changes
        return changed

    def derive(self, share: Share, bounds: Bounds, fraction: int | None = None, origin: Origin | None = None) -> Self:
        """A new result of this tensor's kind, in the context's format."""
        fraction = self.fraction if fraction is None else fraction
        return type(self)(self.context, share, fraction, bounds, origin or self.origin, self.integer)

    def rearrange(self, move: Callable[[Words], Words], first_axis_kept: bool) -> Self:
        """Apply a NumPy function that only picks, repeats and reorders elements."""
        moved = self.but()
        if self._share is not None:
            moved._share = self._share.map(move)
            moved.shape = moved._share.shape
        if self.operand is not None:
            moved.operand = replace(self.operand, words=np.asarray(move(self.operand.words)))
            moved.shape = moved.operand.words.shape
        moved.origin, moved._laps = self.origin_in(moved.shape, first_axis_kept), 0
        return moved

    def plan_cut(self, target: Format, signed: bool) -> settling.Settlement:
        return settling.plan(self.context.engine.ring.bits, self.fraction, self.bounds, target, signed)

    def cut(self, plan: settling.Settlement) -> Cut:
        if self.context.witness:
            self.context.witness(self)
        bits = self.context.engine.ring.bits
        if plan.checked and not self.bounds.magnitude >> bits:  # a larger product was counted as it was made
            self.context.engine.guard.unproved += not settling.guard_can_tell(
                bits, self.bounds, plan.shift + plan.width
            )
        return Cut(plan.shift, plan.width, self.guard_rows() if plan.checked else 0)

    def forecast(self, target: Format, signed: bool = False) -> tuple[settling.Settlement, bool] | None:
        """What `settle` would do, and whether by a signed cut; None if that gains nothing."""
        signed = signed or self.integer or self.fraction == target.fraction  # where no bit is owed, none is lost
        plan = self.plan_cut(target, signed)
        return (plan, signed) if plan.shift or plan.bounds.magnitude < self.bounds.magnitude else None

    def settle(self, target: Format | None = None, signed: bool = False, final: bool = False) -> Self:
        """Return to the format, in place. The guard fails the row of a value that does not fit it."""
        self.settle_all([(self, target or self.format)], signed, final)
        return self

    @staticmethod
    def settle_all(targets: "Sequence[tuple[Fixed, Format]]", signed: bool = False, final: bool = False) -> None:
        """Tensors that take the same cut share its rounds."""
        if due := {x: forecast for x, target in targets if (forecast := x.forecast(target, signed))}:
            calls = [
                Call("widen" if compares else "truncate", (x.share, replace(x.cut(plan), final=final)))
                for x, (plan, compares) in due.items()
            ]
            for (x, (plan, _)), share in zip(due.items(), answers(targets[0][0].context.engine, calls), strict=True):
                x._share, x.fraction, x.bounds, x.operand = share, plan.fraction, plan.bounds, None

    def can_confine(self, plan: settling.Settlement) -> bool:
        """Whether `confine` can check the range of this signed cut."""
        return plan.checked and plan.shift + plan.width <= self.context.engine.ring.bits - 4

    def gains_by_confining(self, plan: settling.Settlement) -> bool:
        """Over a truncation, which sends less but takes a round."""
        return self.can_confine(plan) and self.size * _CONFINING_BYTES < self.context.engine.round_bytes

    def confine(self, plan: settling.Settlement) -> None:
        """Check the range of a signed cut, loosely, in place and with no rounding."""
        self.confine_all({self: plan})

    @staticmethod
    def confine_all(plans: "Mapping[Fixed, settling.Settlement]") -> None:
        calls = [Call("confine", (x.share, Cut(0, p.shift + p.width, x.cut(p).rows))) for x, p in plans.items()]
        for (x, plan), share in zip(plans.items(), answers(next(iter(plans)).context.engine, calls), strict=True):
            x._share, x.bounds = share, plan.confined

    def round_off(self, plan: settling.Settlement) -> None:
        """Clear the bits that a signed cut would drop, and check its range, in place."""
        if plan.checked:
            self.confine(plan)
        self._share, self.operand = self.context.engine.rounded_off(self.share, plan.shift), None
        self.bounds = self.bounds.rounded(plan.shift) << plan.shift

    def verify(self) -> Self:
        """Have the guard vouch that the word has not wrapped, in place and with no rounding."""
        if self.format.width + self.fraction - self.format.fraction > self.context.engine.ring.bits - RESERVED_BITS:
            return self.settle() if self.fills_word else self  # the word has no room for what is proved below
        if not self.fills_word:
            return self
        target = Format(self.format.fraction, self.format.width + self.owes_truncation)
        if self.gains_by_confining(plan := self.plan_cut(target, signed=True)):
            self.confine(plan)
            return self
        plan = self.plan_cut(target, signed=False)
        checked = self.context.engine.truncate(self.share, replace(self.cut(plan), final=True))
        if not plan.shift:
            self._share = checked  # the same value, and not spread
        self.bounds = (plan.bounds + Bounds(-2, 2)) << plan.shift
        return self

    def with_room(self) -> Self:
        """If it fills the word, make it smaller by the cheapest cut, in place."""
        return self.verify() if self.is_raw else self.settle() if self.fills_word else self

    def relu(self) -> Self:
        if self.bounds.low >= 0:
            return self
        plan = self.plan_cut(self.format, signed=True)
        share = self.context.engine.relu(self.share, self.cut(plan))
        return self.derive(share, Bounds(0, max(0, plan.bounds.high)), plan.fraction).but(format=self.format)

    def split_sign(self) -> tuple[Self, Self, Self]:
        """From one cut: the ReLU, the settled value, and 1 where that is not negative."""
        plan = self.plan_cut(self.format, signed=True)
        relu, value, sign = self.context.engine.split_sign(self.share, self.cut(plan))
        return (
            self.derive(relu, Bounds(0, max(0, plan.bounds.high)), plan.fraction).but(format=self.format),
            self.derive(value, plan.bounds, plan.fraction).but(format=self.format),
            type(self)(self.context, sign, 0, BIT, self.origin, True),
        )

    def non_negative(self) -> Self:
        """1 where the value is at least zero, else 0. No bit is dropped first, so equal values compare as equal."""
        cut = Cut(0, self.verify().bounds.width)
        return type(self)(self.context, self.context.engine.non_negative(self.share, cut), 0, BIT, self.origin, True)

    def forbid(self) -> None:
        """Fail each row in which this tensor of bits holds a 1. Only the client learns of it."""
        self.context.engine.guard.flag(self.share, self.guard_rows())


def public_bounds(array: Words, fraction: int) -> Bounds:
    if not array.size:
        return Bounds(0, 0)
    low, high = (array.item(),) * 2 if array.size == 1 else (array.min().item(), array.max().item())
    if not (math.isfinite(low) and math.isfinite(high)):  # a NaN shows in both
        raise RangeError("a constant is infinite or NaN, which fixed point cannot hold; replace it with a number")
    return Bounds(round(low * 2**fraction), round(high * 2**fraction))


def common_origin(*origins: Origin) -> Origin:
    return max(origins)
