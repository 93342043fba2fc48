"""Public piecewise quadratics, and a way to evaluate them that needs only comparisons and products."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mpc_runtime.engines.share import Share, concatenate
from mpc_runtime.ring.words import Words, spans

if TYPE_CHECKING:
    from mpc_runtime.engines.base import Cut, Engine

FEWEST_PIECES = 32
_COMPARISONS = 1 << 20  # at a time, which bounds memory


@dataclass(frozen=True, eq=False)
class Spline:
    """At v = k 2^step + t with 0 <= t < 2^step, its value is a + b t + c t^2, where a, b, c is row k of the table.

    One that is not `gated` repeats, and its cut is exactly one period wide. One that is gated is zero at every
    negative v and undefined past its table. Its last row is zeros, and its cut at least two bits wider than a period.
    """

    table: Words  # the rows are a power of two, and at least FEWEST_PIECES
    step: int
    gated: bool
    unread: int = 0  # top bits of the value that no caller reads, and that a protocol may leave wrong

    @property
    def pieces(self) -> int:
        return len(self.table)

    @property
    def period_bits(self) -> int:
        return self.step + self.pieces.bit_length() - 1

    def __call__(self, numbers: Words) -> Words:
        """In the clear, at signed numbers."""
        a, b, c = self.table[(numbers >> self.step) % self.pieces].T
        t = (numbers & (1 << self.step) - 1).astype(a.dtype)
        values = a + t * (b + t * c)
        return np.asarray(values * (numbers >= 0) if self.gated else values)


def by_comparisons(engine: "Engine", x: Share, cut: "Cut", spline: Spline) -> Share:
    """Compare with the start of every piece, which gives the row and t as sums, and apply Horner's rule."""
    from mpc_runtime.engines.base import Cut
    from mpc_runtime.ring.bilinear import Elementwise

    ring, first = engine.ring, 0 if spline.gated else -spline.pieces // 2
    starts = ring.encode(np.arange(first, first + spline.pieces), spline.step)
    rows = np.column_stack([np.roll(spline.table, -first, 0), starts])
    changes = np.diff(rows, axis=0, prepend=np.zeros_like(rows[:1]))
    relu, value, sign = engine.split_sign(x.reshape(x.size), cut)
    v = relu if spline.gated else value
    parts = [engine.zeros((0, 4))]
    for span in spans(x.size, _COMPARISONS // spline.pieces):
        column = np.s_[span, None]
        distances = v[column].plus(engine.constant(starts[1:]), subtract=True)
        reached = engine.non_negative(distances, Cut(0, spline.period_bits + 1))
        inside = sign[column] if spline.gated else engine.constant(np.ones((reached.shape[0], 1), ring.dtype))
        parts.append(concatenate([inside, reached], 1).map(partial(_weigh, changes)))
    a, b, c, start = (concatenate(parts, 0)[:, index] for index in range(4))
    times_t = partial(engine.exact_product, Elementwise(), v.plus(start, subtract=True))
    return a.plus(times_t(b.plus(times_t(c)))).reshape(*x.shape)


def _weigh(changes: Words, bits: Words) -> Words:
    return np.asarray(bits @ changes)
