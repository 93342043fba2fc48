"""Real functions as piecewise quadratics.

Each party fits its own tables, and all must get the same words. So the fit uses decimal arithmetic, which is the same
on every machine, as a mathematics library's floats are not.
"""

import decimal
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

import numpy as np

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.spline import FEWEST_PIECES, Spline
from mpc_runtime.ops.precise import offset, real, room, rounded, with_fraction
from mpc_runtime.ring.words import Ring
from mpc_runtime.tensor.formats import ZERO, Bounds
from mpc_runtime.tensor.secret import Secret

PI = Decimal("3.141592653589793238462643383279502884")
FULL_RESOLUTION = 20
_ARITHMETIC = decimal.Context(30, decimal.ROUND_HALF_EVEN, -999, 999, traps=[])
_FEWEST_STEP_BITS = 4


@dataclass(frozen=True)
class Curve:
    """A function on the pieces [k, k + 1) / 2^fineness, for k from `first` up to `stop`."""

    function: Callable[..., Decimal]
    first: int
    stop: int
    fineness: int
    gated: bool = False  # it is zero below its first piece
    parameters: tuple[int, ...] = ()  # the function's further arguments


@lru_cache(256)
def _fit(curve: Curve) -> tuple[list[tuple[Decimal, Decimal, Decimal]], int]:
    """Each piece's value, slope and curvature at its middle, from three Chebyshev nodes; and the values' whole bits."""
    with decimal.localcontext(_ARITHMETIC):
        node, size, pieces = Decimal(3).sqrt() / 4, Decimal(2) ** -curve.fineness, []
        for k in range(curve.first, curve.stop):
            left, middle, right = (
                curve.function((k + Decimal("0.5") + side * node) * size, *curve.parameters) for side in (-1, 0, 1)
            )
            pieces.append((middle, (right - left) / (2 * node), (right + left - 2 * middle) / (2 * node * node)))
        peak = max(abs(value) + abs(slope) + abs(curvature) for value, slope, curvature in pieces)
        return pieces, int(peak * 2**200).bit_length() - 199


@lru_cache(256)
def _spline(curve: Curve, ring: Ring, step: int, fraction: int, kept: int | None) -> tuple[Spline, Bounds]:
    size, rows, bounds = 1 << step, [], ZERO
    with decimal.localcontext(_ARITHMETIC):
        unit = Decimal(2) ** fraction
        for value, slope, curvature in _fit(curve)[0]:
            # Each coefficient makes up for the rounding of those before it, as far as it can.
            c = round(curvature * unit / size**2)
            b = round(slope * unit / size - c * size)
            a = round(value * unit - Decimal(2 * b * size + c * size**2) / 4 + (curvature * unit - c * size**2) / 8)
            end, bulge = a + b * size + c * size**2, abs(c) * size**2 // 4
            bounds |= Bounds(min(a, end) - bulge, max(a, end) + bulge)
            rows.append([ring.word(each) for each in (a, b, c)])
    table = np.zeros((max(FEWEST_PIECES, 1 << (len(rows) + curve.gated - 1).bit_length()), 3), ring.dtype)
    table[: len(rows)] = rows
    if not curve.gated:
        table = np.roll(table, curve.first, 0)
    read = (
        ring.bits if kept is None or kept >= fraction else fraction - kept + bounds.rounded(fraction - kept).width + 1
    )
    return Spline(table, step, curve.gated, max(0, ring.bits - read) // 8 * 8), bounds


def evaluate(
    curve: Curve, x: Secret, fraction: int, resolution: int = FULL_RESOLUTION, kept: int | None = None
) -> Secret:
    """The curve at x, which must not lie past its last piece, nor before its first unless it is gated.

    As far as the word allows, `resolution` fraction bits of x are read, and `fraction` bits of the result are right.
    With `kept`, the result is rounded to so many, which lets the parties compute it in part of a word.
    """
    engine = x.context.engine
    x = with_fraction(x, curve.fineness + 1)
    if curve.gated:
        x = offset(x, -curve.first / 2**curve.fineness)
    most = room(x) - _fit(curve)[1]
    wanted = max(_FEWEST_STEP_BITS, min(resolution - curve.fineness, (most - fraction) // 2))
    step = min(x.fraction - curve.fineness, wanted)
    held, shift = min(most, fraction + 2 * step + 2), x.fraction - curve.fineness - step
    if kept is not None:  # as few whole bytes as keep the coefficients' rounding under half a last place
        whole = _fit(curve)[1] + 1  # with the bit that a truncation needs
        held = min(held, (max(fraction + 2 * step - 3, kept + 2) + whole + 7) // 8 * 8 - whole)
    spline, bounds = _spline(curve, engine.ring, step, held, kept)
    width = max(spline.period_bits + 2, x.bounds.rounded(shift).width) if curve.gated else spline.period_bits
    if shift + width > engine.ring.bits:
        x, shift = rounded(x, x.fraction - shift), 0
    result = real(x, engine.spline(x.share, Cut(shift, width), spline), held, bounds)
    return result if kept is None else rounded(result, kept)


def series(first: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    """The sum of terms, of which the n-th is ratio(n) times the one before it."""
    total, term, n = Decimal(0), first, 0
    while total + term != total:
        total, n = total + term, n + 1
        term *= ratio(n)
    return total
