"""Operators that read an image at secret places."""

import math

import numpy as np

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.operators.windows import Ints, window_of
from mpc_runtime.model.plan import within_limits
from mpc_runtime.ops.comparison import amax, clip, comparable, maximum, where
from mpc_runtime.ops.lookup import take
from mpc_runtime.ops.reduction import reduce_max, reduce_min
from mpc_runtime.ops.resize import Kernel, sample, sampling_matrix, sampling_terms
from mpc_runtime.ops.rounding import trunc
from mpc_runtime.ops.shape import along_channels, join
from mpc_runtime.tensor.formats import BIT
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
    window = window_of(x, kernel_shape or w.shape[2:], strides, dilations, pads)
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


_ALIGNMENTS = {"mode": ("avg", "max"), "coordinate_transformation_mode": ("half_pixel", "output_half_pixel")}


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

        def weighing(column: int, size: int, bins: int) -> Secret:
            start, count = corners[:, column, None], bins * sampling_ratio
            extent = corners[:, column + 2, None] - start
            places = start + (extent if centred else maximum(extent, np.array(1.0))) * (
                (np.arange(count) + 0.5) / count
            )
            inside = ((places >= -1) * (places <= size))[..., None]
            if mode == "max":
                terms = join(sampling_terms(clip(places, 0, size - 1), size, Kernel(), "zeros"), -1)
                return (terms * inside).reshape(-1, 1, 2 * count, size)
            matrix = sampling_matrix(places, size, Kernel(), "border") * inside
            return matrix.reshape(-1, 1, bins, sampling_ratio, size).mean(3)

        rows, columns = weighing(1, x.shape[2], output_height), weighing(0, x.shape[3], output_width)
        y = rows @ take(x, images) @ columns.transpose(0, 1, 3, 2)
        if mode == "avg":
            return y
        # ONNX takes the largest of the weighted neighbours themselves, and never adds them up.
        bins = y.reshape(*y.shape[:2], output_height, 2 * sampling_ratio, output_width, 2 * sampling_ratio)
        return reduce_max(bins, (3, 5))[:, :, :, 0, :, 0]


_register_roi_align(10, "output_half_pixel")
_register_roi_align(16, "half_pixel")


_LONGEST_REGION = 4  # in lengths of the image


def _bins(first: Secret, last: Secret, size: int, count: int) -> Secret:
    """For each region and each of its bins along one axis, 1 at the positions that the bin holds."""
    # The edges are looked up by the region's length, since float32 decides them: 7 sevenths of 29 end after 29.
    lengths = np.arange(1, _LONGEST_REGION * size + 1, dtype=np.float32)[:, None]
    edges = lengths / np.float32(count) * np.arange(count + 1, dtype=np.float32)
    table = np.stack([np.floor(edges[:, :-1]), np.ceil(edges[:, 1:])], -1).astype(np.int64)
    ends = take(table, maximum(last - first, np.array(0))) + first[:, None, None]
    passed = ends[..., None] <= np.arange(size)
    return (passed[:, :, 0] - passed[:, :, 1]).but(bounds=BIT)


@operator("MaxRoiPool")
def max_roi_pool(x: Secret, regions: Secret, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Secret:
    """Every bin touches the whole image. One that holds no pixel gives zero."""
    (_, channels, height, width), (down, across) = x.shape, pooled_shape
    if regions.shape[1:] != (5,) or min(down, across) < 1 or spatial_scale <= 0:
        raise ValueError("a region is an image's index and four coordinates, and the shape and the scale are positive")
    within_limits([max(regions.shape[0], _LONGEST_REGION), channels, down, max(height, across), width])
    scaled, images = regions[:, 1:] * spatial_scale, trunc(regions[:, 0])
    (images < 0).forbid()
    corners = trunc(scaled + 0.5 - (scaled < 0))  # a half rounds away from zero
    rows, columns = (
        _bins(corners[:, 1], corners[:, 3], height, down),
        _bins(corners[:, 0], corners[:, 2], width, across),
    )
    x = comparable(x)
    chosen, lowest = (take(each, images)[:, :, None] for each in (x, reduce_min(x, (2, 3))))
    strips = amax(where(rows[:, None, :, :, None], chosen, lowest), 3)
    pooled = amax(where(columns[:, None, None], strips, lowest), 4)[..., 0]
    return pooled * ((rows.sum(-1) >= 1)[:, None, :, None] * (columns.sum(-1) >= 1)[:, None, None])
