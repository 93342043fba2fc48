"""Softmax and its kin. Any number near a row's maximum serves to shift it, so only the scores' whole parts compete."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from mpc_runtime.engines.base import Cut
from mpc_runtime.errors import ShapeError
from mpc_runtime.ops.contest import at_largest, group_size, in_groups
from mpc_runtime.ops.curves import Curve, evaluate
from mpc_runtime.ops.exponential import logarithm
from mpc_runtime.ops.precise import at_most, halved, precision, real, room, rounded, times, whole_bits, with_fraction
from mpc_runtime.ops.roots import Scientific, invert_positive
from mpc_runtime.ops.shape import move_axis, slice_along
from mpc_runtime.ring.bilinear import MatrixProduct, broadcast
from mpc_runtime.tensor.formats import Bounds, Format
from mpc_runtime.tensor.secret import Secret

_EXP = Curve(Decimal.exp, -56, 7, 2, gated=True)
_VANISHED = 20  # a score so far under the maximum has no weight
_FINEST, _COARSEST_UNDIVIDED = 20, 18  # fraction bits of the exponentials
_WIDENING_BYTES = 12  # of a ReLU's result

EmptyRow = Literal["plain", "uniform", "zero", "fail"]


@dataclass(frozen=True)
class Mask:
    """Takes `fill` from each score where `hidden`, which broadcasts, holds a 1."""

    hidden: Secret
    fill: float = math.inf
    # A row with all its scores hidden: the softmax of those scores, equal weights, zeros, or a failure.
    empty: EmptyRow = "zero"


def _largest(x: Secret) -> Secret:
    """Along the last axis. The halves of an odd length overlap."""
    engine, share = x.context.engine, x.share
    narrow = 0 < engine.round_bytes < _WIDENING_BYTES * x.size  # widening only the winner takes a round more
    cut = Cut(0, x.bounds.width + 1 if narrow else (x.bounds + -x.bounds).width, narrow=narrow)
    while (length := share.shape[-1]) > 1:
        if (size := group_size(x, share.size // length, length)) > 2:
            groups = in_groups(real(x, share, x.fraction, x.bounds), size)
            share = at_largest(groups, [groups])[0].share
        else:
            left, right = share[..., : (length + 1) // 2], share[..., length // 2 :]
            share = right.plus(engine.relu(left.plus(right, subtract=True), cut))
    return real(x, engine.truncate(share, Cut(0, cut.width)) if narrow else share, x.fraction, x.bounds)


def _less(x: Secret, other: Secret, factor: int = 1) -> Secret:
    return x - halved(other * factor if factor != 1 else other, 0)


def _shifted(x: Secret, mask: Mask | None) -> tuple[Secret, Secret, Secret | None]:
    """The scores less a number within 1.5 of their row's maximum; that number; and 1 for each row that is empty."""
    if not x.shape[-1]:
        raise ShapeError(f"a tensor of shape {x.shape} has no softmax over an empty axis")
    spare, whole = 3 if mask is None else 6, whole_bits(x.format)
    if x.fraction + max(whole + 2, 6) + spare > room(x):
        x = rounded(at_most(x, room(x) - spare), room(x) - spare - 6)
    x = with_fraction(x.verify(), 1).but(format=x.format) if x.fraction < 1 else x
    coarse = x.but(integer=False).settle(Format(1, 1 + whole))
    shift = x.fraction - coarse.fraction
    x = real(x, x.share, x.fraction, (coarse.bounds + Bounds(-2, 2)) << shift)
    empty = None
    if mask is not None:
        drop = math.ceil(min(mask.fill, (2 * coarse.bounds.magnitude >> coarse.fraction) + _VANISHED))
        x, coarse = _less(x, mask.hidden, drop), _less(coarse, mask.hidden, drop)
        if mask.empty != "plain":
            hidden = mask.hidden if mask.hidden.ndim else mask.hidden[None]
            empty = hidden.sum(-1, keepdims=True) >= hidden.shape[-1]
            x = _less(x, empty, drop)
    top = _largest(coarse)
    return x - top, top, empty


def _exponentials(shifted: Secret, empty: Secret | None, mask: Mask | None, fraction: int) -> tuple[Secret, Secret]:
    """The exponentials, and their sum in each row."""
    count = shifted.shape[-1]
    # In a narrow word, the rounding of many terms would swamp their sum, so that gets more bits.
    finer = min(_COARSEST_UNDIVIDED, room(shifted) - 4 - count.bit_length())
    exact = evaluate(_EXP, shifted, fraction, resolution=15, kept=None if finer > fraction else fraction)

    def kept(bits: int) -> Secret:
        e = rounded(exact, bits)
        e = e + empty if mask is not None and empty is not None and mask.empty == "uniform" else e
        return e.but(bounds=Bounds(-2, 9 << e.fraction - 1))

    e = kept(fraction)
    terms = kept(finer) if finer > fraction else e
    total = terms.sum(-1, keepdims=True)
    if mask is not None and empty is not None and mask.empty != "uniform":
        total = total + empty
        if mask.empty == "fail":
            empty.forbid()
    return e, total.but(bounds=Bounds((1 << terms.fraction) // 5 - 2 * count, terms.bounds.high * count))


def _inverse(total: Secret, fraction: int) -> Secret:
    total = rounded(total, total.fraction - (total.bounds.width - (room(total) - precision(total) + 2)))
    return rounded(invert_positive(total), fraction)


def _probabilities(x: Secret, mask: Mask | None) -> Secret:
    shifted, _, empty = _shifted(x, mask)
    e, total = _exponentials(shifted, empty, mask, min(_FINEST, precision(x)))
    inverse = _inverse(total, room(x) - 4 - e.fraction)
    one = 1 << e.fraction + inverse.fraction
    return times(e, inverse, Bounds(-one, 2 * one))


def softmax(x: Secret, axis: int, mask: Mask | None = None) -> Secret:
    if mask is not None:
        shape = broadcast(x.shape, mask.hidden.shape)
        hidden = mask.hidden.reshape(*[1] * (len(shape) - mask.hidden.ndim), *mask.hidden.shape)
        x, mask = x.broadcast_to(shape), Mask(move_axis(hidden, axis, -1), mask.fill, mask.empty)
    if not x.size:
        return halved(x, 0)
    # The ReLU keeps rounding from making a probability negative.
    return move_axis(_probabilities(move_axis(x, axis, -1), mask).relu(), -1, axis)


def attend(scores: Secret, values: Secret, mask: Mask | None = None) -> Secret:
    """softmax(scores) @ values, for matrices. Where the word allows, it divides the smaller product instead."""
    if mask is not None:
        scores = scores.broadcast_to(broadcast(scores.shape, mask.hidden.shape))
    count, values = scores.shape[-1], values.settle()
    fraction = min(_FINEST, room(scores) - (9 * count * values.bounds.magnitude).bit_length())
    if fraction < _COARSEST_UNDIVIDED:
        values = at_most(values, room(scores) - precision(scores) - 3)
        weights = rounded(_probabilities(scores, mask), precision(scores))
        most = ((2 << weights.fraction) + 2 * count) * values.bounds.magnitude
        return times(weights, halved(values, 0), Bounds(-most, most), MatrixProduct())
    shifted, _, empty = _shifted(scores, mask)
    e, total = _exponentials(shifted, empty, mask, fraction)
    most = count * e.bounds.high * values.bounds.magnitude
    weighted = rounded(times(e, halved(values, 0), Bounds(-most, most), MatrixProduct()), values.fraction + 1)
    inverse = _inverse(total, room(scores) - 4 - values.bounds.width)
    most = (values.bounds.magnitude + 16) << inverse.fraction + 2
    return times(weighted, inverse, Bounds(-most, most))


def _log_total(shifted: Secret) -> Secret:
    return logarithm(Scientific(_exponentials(shifted, None, None, min(_FINEST, precision(shifted)))[1]))


def log_softmax(x: Secret, axis: int) -> Secret:
    if not x.size:
        return halved(x, 0)
    shifted = _shifted(move_axis(x, axis, -1), None)[0]
    return move_axis(shifted - _log_total(shifted), -1, axis)


def log_sum_exp(x: Secret, axis: int, keepdims: bool = False) -> Secret:
    shifted, top, _ = _shifted(move_axis(x, axis, -1), None)
    result = move_axis(top + _log_total(shifted), -1, axis)
    return result if keepdims else slice_along(result, axis, 0)
