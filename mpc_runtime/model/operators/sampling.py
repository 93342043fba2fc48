"""Operators that read an image at secret places."""

import math

import numpy as np

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.operators.windows import Ints, window_of
from mpc_runtime.ops.comparison import maximum
from mpc_runtime.ops.lookup import take
from mpc_runtime.ops.resize import Kernel, sample, sampling_matrix
from mpc_runtime.ops.shape import along_channels
from mpc_runtime.tensor.secret import Secret

_KERNELS = {"nearest": None, "linear": Kernel(), "bilinear": Kernel(), "cubic": Kernel(-0.75), "bicubic": Kernel(-0.75)}


@operator("GridSample", choices={"mode": _KERNELS, "padding_mode": ("zeros", "border", "reflection")})
def grid_sample(
    x: Secret, grid: Secret, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Secret:
    """The grid's coordinates run from -1 to 1, and name the last axis first."""
    corners, points = bool(align_corners), grid.shape[1:-1]
    flat = grid.reshape(x.shape[0], math.prod(points), x.ndim - 2)
    places = [
        (flat[..., -1 - axis] + 1) * ((size - corners) / 2) - (0 if corners else 0.5)
        for axis, size in enumerate(x.shape[2:])
    ]
    return sample(x, places, _KERNELS[mode], padding_mode, corners).reshape(*x.shape[:2], *points)


@operator("DeformConv", factors={1: lambda rank: tuple(range(1, rank))})
def deformable_convolution(
    x: Secret,
    w: Secret,
    offset: Secret,
    bias: Secret | None = None,
    mask: Secret | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Secret:
    window = window_of(x, kernel_shape or w.shape[2:], strides, dilations, pads, "NOTSET")
    outputs, images, rank = window.output(x.shape[2:]), x.shape[0] * offset_group, x.ndim - 2
    taps, pixels = (np.indices(shape).reshape(rank, -1) for shape in (window.sizes, outputs))
    shifts = offset.reshape(images, taps.shape[1], rank, pixels.shape[1])
    places = [
        (shifts[:, :, axis] + (taps[axis, :, None] * dilation + pixels[axis] * stride - before)).reshape(images, -1)
        for axis, (dilation, stride, (before, _)) in enumerate(
            zip(window.dilations, window.strides, window.pads, strict=True)
        )
    ]
    columns = sample(x.reshape(images, -1, *x.shape[2:]), places, Kernel(), "zeros")
    columns = columns if mask is None else columns * mask.reshape(images, 1, -1)
    y = w.reshape(group, w.shape[0] // group, -1) @ columns.reshape(x.shape[0], group, -1, pixels.shape[1])
    y = y.reshape(x.shape[0], -1, *outputs)
    return y if bias is None else y + along_channels(bias, y.ndim)


_ALIGNMENTS = {"mode": ("avg",), "coordinate_transformation_mode": ("half_pixel", "output_half_pixel")}


def _register_roi_align(since: int, usual_transformation: str) -> None:
    @operator("RoiAlign", since=since, choices=_ALIGNMENTS)
    def roi_align(
        x: Secret,
        regions: Secret,
        images: Secret,
        *,
        coordinate_transformation_mode: str = usual_transformation,
        mode: str = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
    ) -> Secret:
        if sampling_ratio < 1:
            raise UnsupportedModelError("the number of samples would reveal each region's size; set sampling_ratio")
        centred = coordinate_transformation_mode == "half_pixel"
        corners = regions * spatial_scale - 0.5 * centred

        def averaging(column: int, size: int, bins: int) -> Secret:
            start, count = corners[:, column, None], bins * sampling_ratio
            extent = corners[:, column + 2, None] - start
            places = start + (extent if centred else maximum(extent, np.array(1.0))) * (
                (np.arange(count) + 0.5) / count
            )
            matrix = sampling_matrix(places, size, Kernel(), "border") * ((places >= -1) * (places <= size))[..., None]
            return matrix.reshape(-1, 1, bins, sampling_ratio, size).mean(3)

        rows, columns = averaging(1, x.shape[2], output_height), averaging(0, x.shape[3], output_width)
        return rows @ take(x, images) @ columns.transpose(0, 1, 3, 2)


_register_roi_align(10, "output_half_pixel")
_register_roi_align(16, "half_pixel")
