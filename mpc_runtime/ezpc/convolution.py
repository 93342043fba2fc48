"""EzPC's convolutions and pools, for any number of spatial axes. Images are [N, ..., C]."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpc_runtime.errors import ShapeError
from mpc_runtime.ezpc.operators import divide, pad
from mpc_runtime.ezpc.tensor import ExactTensor, combine, secret
from mpc_runtime.program.indexing import slice_along
from mpc_runtime.program.values import Dynamic, Size, fixed
from mpc_runtime.program.windows import (
    Padding,
    PerAxis,
    check_channels,
    patches,
    per_axis,
    taps,
    window_attributes,
    window_over,
)


def _in_onnx_layout(x: Any, filters: Any, groups: int, transposed: bool) -> tuple[ExactTensor, ExactTensor]:
    x, filters = secret(x), secret(filters)
    if x.ndim != filters.ndim or x.ndim < 3:
        raise ShapeError(f"images {x.shape} and filters {filters.shape} need the same number of axes, at least 3")
    x, filters = x.moveaxis(-1, 1), filters.permute(-1, -2, *range(filters.ndim - 2))
    check_channels(x, filters, groups, transposed)
    return x, filters


def conv(
    x: Any, filters: Any, stride: PerAxis = 1, padding: Padding = 0, groups: int = 1, dilation: PerAxis = 1
) -> ExactTensor:
    """The filters are [..., CI / groups, CO]. The result has the sum of the two scales."""
    x, filters = _in_onnx_layout(x, filters, groups, transposed=False)
    window = window_over(x.shape[2:], filters.shape[2:], stride, padding, dilation)
    return combine("Conv", [x, filters], product=True, group=groups, **window_attributes(window)).moveaxis(1, -1)


def conv_transpose(x: Any, filters: Any, stride: PerAxis = 1, padding: Padding = 0) -> ExactTensor:
    """The filters are [..., CO, CI]. The padding goes round the input, once zeros are put between its elements."""
    x, filters = _in_onnx_layout(x, filters, 1, transposed=True)
    window = window_over(x.shape[2:], filters.shape[2:], stride, padding, fits=False)
    spatial = [fixed(size) for size in x.shape[2:]]
    if not all(spatial):
        raise ShapeError(f"the spatial axes {tuple(spatial)} hold nothing to put zeros between")
    spread = [(size - 1) * step + 1 for size, step in zip(spatial, window.strides, strict=True)]
    window_over(spread, window.sizes, 1, window.pads)
    # Padding by size - 1 gives the whole result. Less cuts from it, and more adds zeros.
    beyond = [[side - size + 1 for side in pair] for pair, size in zip(window.pads, window.sizes, strict=True)]
    whole = window_attributes(window) | {"pads": [0] * 2 * len(spatial)}
    y = combine("ConvTranspose", [x, filters], product=True, group=1, **whole)
    y = pad(y, [0, 0, *([max(0, side) for side in pair] for pair in beyond)])
    return y[:, :, *(slice(max(0, -before), min(0, after) or None) for before, after in beyond)].moveaxis(1, -1)


def im2col(
    x: Any, size: PerAxis, stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1, *, spread: PerAxis = 1
) -> ExactTensor:
    """[taps * C, N * positions]: a column for each window. `spread` is a transposed convolution's stride."""
    x = secret(x)
    for axis, step in enumerate(per_axis(spread, x.ndim - 2, "spread"), 1):
        x = x if step == 1 else _spread(x, axis, step)
    window, rank = window_over(x.shape[1:-1], size, stride, padding, dilation), x.ndim - 2
    found = patches(pad(x, [0, *window.pads, 0]), tables := taps(window, x.shape[1:-1]), 1)
    ordered = found.permute(*range(1, 1 + 2 * rank, 2), -1, 0, *range(2, 1 + 2 * rank, 2))
    batch, positions = x.shape[0], math.prod(table.shape[1] for table in tables)
    columns = -1 if isinstance(batch, Dynamic) else batch * positions
    return ordered.reshape(math.prod(window.sizes) * fixed(x.shape[-1]), columns)


def _spread(x: ExactTensor, axis: int, step: int) -> ExactTensor:
    """Put step - 1 zeros between neighbours."""
    padded = pad(x.unsqueeze(axis + 1), [(0, step - 1) if each == axis + 1 else 0 for each in range(x.ndim + 1)])
    return slice_along(padded.flatten(axis, axis + 1), slice(1 - step), axis)


def filter_matrix(filters: Any, *, transposed: bool = False) -> ExactTensor:
    """The filters of `conv` or `conv_transpose` as [CO, taps * CI], to be multiplied by `im2col`'s result."""
    filters = secret(filters)
    if transposed:
        filters = filters.flip(range(filters.ndim - 2)).swapaxes(-1, -2)
    return filters.moveaxis(-1, 0).flatten(1)


def columns_to_images(product: Any, shape: Sequence[Size]) -> ExactTensor:
    """[CO, N * positions] as images of the shape [N, ..., CO]."""
    return secret(product).reshape(shape[-1], *shape[:-1]).moveaxis(0, -1)


def max_pool(
    x: Any, size: PerAxis, stride: PerAxis | None = None, padding: Padding = 0, *, ignore_padding: bool = False
) -> ExactTensor:
    """Padding counts as 0, as in EzPC; with `ignore_padding` as minus infinity, as in ONNX."""
    x = secret(x)
    window = window_over(x.shape[1:-1], size, stride, padding)
    tables = taps(window, x.shape[1:-1])
    x = x if ignore_padding else pad(x, [0, *window.pads, 0])
    for axis, (table, (before, _)) in enumerate(zip(tables, window.pads, strict=True), 1):
        if ignore_padding:
            last = fixed(x.shape[axis]) - 1
            if (table[-1] < before).any() or (table[0] - before > last).any() or last < 0:
                raise ShapeError(f"with the padding {window.pads}, a window of {window.sizes} holds no element")
            table = np.clip(table - before, 0, last)  # reading an element twice changes no maximum
        x = x.take(table, axis).along("MaxAlong", axis)
    return x


def avg_pool(x: Any, size: PerAxis, stride: PerAxis | None = None, padding: Padding = 0) -> ExactTensor:
    """Padding counts as 0, the divisor is the whole window, and the result is a floor."""
    x = secret(x)
    window = window_over(x.shape[1:-1], size, stride, padding)
    total = pad(x, [0, *window.pads, 0])
    for axis, table in enumerate(taps(window, x.shape[1:-1]), 1):
        total = total.take(table, axis).sum(axis)
    return divide(total, math.prod(window.sizes), floor=True)
