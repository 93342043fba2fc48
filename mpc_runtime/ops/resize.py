"""Resampling along one axis at a time, at public or at secret coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpc_runtime.ops import rounding
from mpc_runtime.ops.comparison import clip
from mpc_runtime.ops.indexing import indicator
from mpc_runtime.ops.integers import remainder
from mpc_runtime.ops.shape import move_axis
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Secret, Value


@dataclass(frozen=True)
class Kernel:
    cubic: float | None = None  # its coefficient; None for linear interpolation
    stretch: float = 1.0  # over 1, it filters what it shrinks
    exclude_outside: bool = False

    @property
    def radius(self) -> int:
        return math.ceil((1 if self.cubic is None else 2) * self.stretch)

    def near(self, distance: Value) -> Value:
        """The weight at a distance of up to 1."""
        if self.cubic is None:
            return 1 - distance
        return (distance * (self.cubic + 2) - (self.cubic + 3)) * (distance * distance) + 1

    def far(self, beyond: Value) -> Value:
        """The weight at a distance of 1 + `beyond`, up to 2."""
        return beyond * ((1 - beyond) * (1 - beyond)) * (self.cubic or 0.0)


def interpolate(x: Value, axis: int, coordinates: Words, kernel: Kernel) -> Value:
    """The edge continues past the ends of the axis."""
    taps = np.floor(coordinates).astype(np.int64) + np.arange(1 - kernel.radius, kernel.radius + 1)[:, None]
    distance = abs(taps - coordinates) / kernel.stretch
    near, far = np.asarray(kernel.near(distance)), np.asarray(kernel.far(distance - 1))
    weights = np.select([distance <= 1, distance < 2], [near, far])
    if kernel.exclude_outside:
        weights *= (taps >= 0) & (taps < x.shape[axis])
    weights /= np.where(weights.any(0), weights.sum(0), 1)
    if isinstance(x, Secret):  # once, rather than in each copy of it
        x = x.with_room()
    copies = x.take(taps.clip(0, x.shape[axis] - 1), axis)
    return (copies * weights.reshape(*taps.shape, *[1] * (x.ndim - 1 - axis))).sum(axis)


def sampling_matrix(place: Secret, size: int, kernel: Kernel | None, padding: str, corners: bool = False) -> Secret:
    """Along a new last axis: how much each position of an axis contributes at a secret place on it."""
    first, *others = sampling_terms(place, size, kernel, padding, corners)
    return sum(others, first)


def sampling_terms(
    place: Secret, size: int, kernel: Kernel | None, padding: str, corners: bool = False
) -> list[Secret]:
    """The part of the sampling matrix that each tap of the kernel gives."""
    if kernel is None:
        offsets, base, weights = np.array([0]), rounding.round_even(place), None
    else:
        offsets, base = np.arange(1 - kernel.radius, kernel.radius + 1), rounding.floor(place)
        part = clip(place - base, 0, 1)
        inner = [kernel.near(part), kernel.near(1 - part)]
        weights = inner if kernel.cubic is None else [kernel.far(part), *inner, kernel.far(1 - part)]
    taps = base[..., None] + offsets
    if padding == "reflection":
        period = max(1, 2 * (size - corners))
        hits = indicator(remainder(taps, taps.lift(period), floored=True), range(period))
        mirrored = hits[..., : size - 1 : -1].pad([(corners, min(corners, size - 1))] if size > 1 or corners else [])
        hits = hits[..., :size] + mirrored
    else:
        hits = indicator(clip(taps, 0, size - 1) if padding == "border" else taps, range(size))
    terms = [hits[..., tap, :] * weight[..., None] for tap, weight in enumerate(weights or ())]
    return terms or [hits[..., 0, :]]


def sample(x: Secret, places: Sequence[Secret], kernel: Kernel | None, padding: str, corners: bool = False) -> Secret:
    """Images [N, C, ...] at places [N, points] on each of their axes, as [N, C, points].

    Without a kernel it takes the nearest element. Every point touches the whole image, so that none is revealed.
    """
    (batch, channels, *sizes), points = x.shape, places[0].shape[1]
    found = move_axis(x, 1, -1)
    for axis, (size, place) in enumerate(zip(sizes, places, strict=True)):
        matrix, rest = sampling_matrix(place, size, kernel, padding, corners), math.prod(sizes[axis + 1 :]) * channels
        if axis:
            found = matrix[..., None, :] @ found.reshape(batch, points, size, rest)
        else:
            found = matrix @ found.reshape(batch, size, rest)
    return found.reshape(batch, points, channels).transpose(0, 2, 1)
