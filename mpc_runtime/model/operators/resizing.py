"""Resize, and its predecessor Upsample."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.plan import within_limits
from mpc_runtime.ops.logic import select
from mpc_runtime.ops.resize import Kernel, interpolate
from mpc_runtime.ops.rounding import is_integer
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Value

_NEAREST: dict[str, Callable[[Words], Words]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_CHOICES = {
    "mode": ("nearest", "linear", "cubic"),
    "nearest_mode": _NEAREST,
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "coordinate_transformation_mode": (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "tf_half_pixel_for_nn",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    ),
}


def _coordinates(transformation: str, size: int, resized: int, scale: float, region: Sequence[float]) -> Words:
    """Where each element of the result lies on the original axis."""
    places, (start, end) = np.arange(resized), region
    match transformation:
        case "asymmetric":
            return places / scale
        case "tf_half_pixel_for_nn":
            return (places + 0.5) / scale
        case "align_corners":
            return np.linspace(0, size - 1, resized)
        case "tf_crop_and_resize":
            return (np.linspace(start, end, resized) if resized != 1 else np.array([start + end]) / 2) * (size - 1)
        case "pytorch_half_pixel" if resized == 1:
            return np.zeros(1)
    centring = (size - resized / scale) / 2 if transformation == "half_pixel_symmetric" else 0
    return (places + 0.5) / scale - 0.5 + centring


def _snapped(coordinates: Words) -> Words:
    """Scales are float32, so a coordinate that is meant to be whole or a half misses that by a little."""
    nearest = np.rint(2 * coordinates) / 2
    return np.where(np.isclose(coordinates, nearest, rtol=2e-7, atol=2e-7), nearest, coordinates)


@operator("Resize", since=11, structure=(1, 2, 3), choices=_CHOICES)
def resize(
    x: Value,
    roi: Words | None = None,
    scales: Words | None = None,
    sizes: Words | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if is_integer(x) and mode != "nearest":
        raise UnsupportedModelError("integers cannot be interpolated; cast them to float first")
    chosen = normalize_axis_tuple(axes or range(x.ndim), x.ndim)
    before = np.array([x.shape[axis] for axis in chosen])
    if sizes is None or not sizes.size:
        factors = np.asarray(scales, np.float32)
        after = np.floor(before.astype(np.float32) * factors)
    elif keep_aspect_ratio_policy == "stretch":
        factors, after = sizes / before, sizes
    else:
        factors = np.full(len(chosen), (min if keep_aspect_ratio_policy == "not_larger" else max)(sizes / before))
        after = np.floor(factors * before + 0.5)
    resized = dict(zip(chosen, map(int, after), strict=True))
    within_limits([max(size, resized.get(axis, size)) for axis, size in enumerate(x.shape)])
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = roi.reshape(2, -1).T.tolist() if crops and roi is not None else [(0, 1)] * len(chosen)
    inside = np.array(True)
    for axis, scale, region in zip(chosen, factors.tolist(), regions, strict=True):
        size = x.shape[axis]
        places = _snapped(_coordinates(coordinate_transformation_mode, size, resized[axis], scale, region))
        if crops:
            inside = inside & ((places >= 0) & (places <= size - 1)).reshape(-1, *[1] * (x.ndim - 1 - axis))
        if np.array_equal(places, np.arange(size)) or (scale == 1 and not crops):
            continue
        if mode == "nearest":
            x = x.take(_NEAREST[nearest_mode](places).clip(0, size - 1).astype(np.int64), axis)
        else:
            stretch = 1 / max(scale, 1 / (2 * size)) if antialias and scale < 1 else 1
            kernel = Kernel(cubic_coeff_a if mode == "cubic" else None, stretch, bool(exclude_outside))
            x = interpolate(x, axis, places, kernel)
    return x if inside.all() else select(inside, x, np.array(extrapolation_value, int if is_integer(x) else float))


@operator("Upsample", "Resize", structure=(1,), lowering=True, choices={"mode": ("nearest", "linear", "bilinear")})
def upsample(graph: Graph, step: Step, x: str, factors: str = "", *, mode: str = "nearest", scales: Any = ()) -> None:
    graph.then(step, "Rescale", [x, factors or graph.constant(scales)], step.outputs[0], linear=mode != "nearest")


@operator("Rescale", structure=(1,), internal=True)
def rescale(x: Value, scales: Words, *, linear: bool) -> Value:
    """Before opset 11, the nearest element is the one below when an axis grows, and the one above when it shrinks."""
    for axis, scale in zip(range(x.ndim), scales.tolist(), strict=True):
        x = resize(
            x,
            scales=np.array([scale]),
            axes=[axis],
            coordinate_transformation_mode="asymmetric",
            mode="linear" if linear else "nearest",
            nearest_mode="floor" if scale >= 1 else "ceil",
        )
    return x
