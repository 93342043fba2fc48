"""The two ways to convolve words. Both give the same result, and work in tiles so that their memory is bounded."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import mul
from typing import Literal, NamedTuple

import numpy as np

from mpc_runtime.ring import gemm
from mpc_runtime.ring.patches import last_axes, overlap, pad
from mpc_runtime.ring.process import in_parallel, thread_count
from mpc_runtime.ring.tuning import fastest
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Shape, Words, spans

Variant = Literal["panels", "loop"]
_PANEL_TILE, _LOOP_TILE = 1 << 21, 1 << 20  # elements of input and output; bytes of them, to stay in the cache
_LEAST_BAND = 4  # windows along an axis of a tile, so that its borders stay a small part of it
_WORTH_MEASURING = 1 << 20  # products
_FEW_FILTERS = 32


class _Job(NamedTuple):
    images: Words
    filters: Words
    out: Words
    window: Window
    groups: int


def convolve(images: Words, filters: Words, out: Words, window: Window, groups: int, variant: Variant | None) -> None:
    """Fill `out`, which is contiguous. With no `variant`, by the fastest for these shapes."""
    if not (out.size and filters.size):
        out[...] = 0
        return
    job = _Job(images, np.ascontiguousarray(filters), out, window, groups)
    job = _pointwise(job) if set(window.sizes) <= {1} and not any(map(any, window.pads)) else job
    guesses = ["loop", "panels"] if len(filters) // groups <= _FEW_FILTERS else ["panels", "loop"]
    if variant or out.size * filters[0].size < _WORTH_MEASURING:
        _VARIANTS[variant or "panels"](job)
        return
    # Batches of about one size share a measurement.
    shapes = 1 << len(images).bit_length() - 1, images.shape[1:], filters.shape, groups
    key = repr((*shapes, window.strides, window.dilations, window.pads, images.dtype.name, thread_count()))
    with fastest(key, guesses, len(images)) as name:
        _VARIANTS[name](job)


def _pointwise(job: _Job) -> _Job:
    """A 1x1 window has no patches to gather: the pixels that it reads are the columns of a matrix as they are."""
    pixels = job.images[:, :, *(slice(None, None, stride) for stride in job.window.strides)]
    images, filters, out = (x.reshape(*x.shape[:2], -1) for x in (pixels, job.filters, job.out))
    return _Job(images, filters, out, Window((1,), (1,), (1,), ((0, 0),)), job.groups)


def _tiles(job: _Job, budget: int, axis: int = 0) -> Iterator[_Job]:
    """Cut the batch, then the groups, then each spatial axis, for as long as the parts are too large."""
    pieces = -(-(job.images.size + job.out.size) // budget)
    if pieces == 1 or axis == job.out.ndim:
        yield job
        return
    count = job.groups if axis == 1 else job.out.shape[axis]
    least = _LEAST_BAND * job.window.extents[axis - 2] if axis > 1 else 1
    for span in spans(count, max(least, count // pieces)):
        yield from _tiles(_part(job, axis, span), budget, axis + 1)


def _part(job: _Job, axis: int, span: slice) -> _Job:
    images, filters, out, window, groups = job
    if axis == 0:
        return job._replace(images=images[span], out=out[span])
    if axis == 1:
        taken, given = (slice(span.start * n, span.stop * n) for n in (filters.shape[1], len(filters) // groups))
        return _Job(images[:, taken], filters[given], out[:, given], window, span.stop - span.start)
    index, leading = axis - 2, [slice(None)] * axis
    length = (span.stop - span.start - 1) * window.strides[index] + window.extents[index]
    inside, source = overlap(span.start * window.strides[index] - window.pads[index][0], 1, length, images.shape[axis])
    pads = (*window.pads[:index], (inside.start or 0, length - inside.stop), *window.pads[index + 1 :])
    return _Job(images[*leading, source], filters, out[*leading, span], replace(window, pads=pads), groups)


def patch_offsets(padded: Shape, window: Window, groups: int, grid: Sequence[int]) -> tuple[Words, Words, int]:
    """In flat padded images: each term's offset within a patch, each patch's corner, and the step to the next group."""
    image, channel, *steps = gemm.steps(padded)
    terms = gemm.offsets([padded[1] // groups, *window.sizes], [channel, *map(mul, steps, window.dilations)])
    return terms, gemm.offsets([padded[0], *grid], [image, *map(mul, steps, window.strides)]), image // groups


def _by_panels(job: _Job) -> None:
    """im2col, a panel of the matrix product at a time. It wastes no product, which suits small images."""
    for images, filters, out, window, groups in _tiles(job, _PANEL_TILE):
        padded, sums = pad(images, window.pads), out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
        batch, count, *spatial = out.shape
        pixels, rows = math.prod(spatial), count // groups
        depths, columns, group_step = patch_offsets(padded.shape, window, groups, spatial)
        places = gemm.offsets([batch, pixels], [count * pixels, 1])
        starts = np.arange(groups)[:, None] * [rows * depths.size, group_step, rows * pixels]
        gemm.multiply(filters, padded, sums, starts, depths, columns, places, rows, pixels)
        if sums is not out:
            out[...] = sums


def _by_loop(job: _Job) -> None:
    tiles = list(_tiles(job, _LOOP_TILE // job.out.itemsize))

    def work(span: slice) -> None:
        for tile in tiles[span]:
            _slide(tile)

    in_parallel(work, len(tiles), 1)


def _slide(job: _Job) -> None:
    """The direct form. Once an image is split into the phases of its strides, a tap is one shift of a flat plane.

    So rows join into one run of whole vectors, and nothing is gathered. What is computed between the rows is dropped.
    """
    images, filters, out, window, groups = job
    grid, copies, taps = _phases(window, images.shape[2:])
    shape = (*images.shape[:2], len(copies), *grid)
    staged = np.zeros(math.prod(shape) + gemm.run_length(1, out.dtype), out.dtype)
    planes = staged[: math.prod(shape)].reshape(shape)
    for phase, (targets, sources) in enumerate(copies):
        planes[:, :, phase][last_axes(targets)] = images[last_axes(sources)]
    steps = gemm.steps(grid)
    length = 1 + sum((size - 1) * step for size, step in zip(out.shape[2:], steps, strict=True))
    sums = np.empty((len(out), out.shape[1], gemm.run_length(length, out.dtype)), out.dtype)
    depths = (np.arange(filters.shape[1])[:, None] * math.prod(shape[2:]) + taps).reshape(-1)
    gemm.slide(filters, staged, sums, depths, groups, filters.shape[1] * math.prod(shape[2:]))
    out[...] = np.ndarray(out.shape, out.dtype, sums, 0, (*sums.strides[:2], *(out.itemsize * step for step in steps)))


@functools.lru_cache(1024)
def _phases(window: Window, spatial: Shape) -> tuple[Shape, list[tuple[tuple[slice, ...], ...]], Words]:
    """The grid of one phase; for each phase, where it takes which elements; and the flat offset of each tap."""
    grid, overlaps, shifts, phases = [], [], [], []
    axes = zip(
        window.sizes, window.strides, window.dilations, window.pads, spatial, window.output(spatial), strict=True
    )
    for taps, stride, dilation, (before, _), size, count in axes:
        shift, remainder = np.divmod(np.arange(taps) * dilation, stride)
        starts, phase = np.unique(remainder, return_inverse=True)
        grid.append(count + int(shift[-1]))
        overlaps.append([overlap(start - before, stride, grid[-1], size) for start in starts.tolist()])
        shifts.append(shift)
        phases.append(phase)
    offsets = np.ravel_multi_index((*np.ix_(*phases), *np.ix_(*shifts)), (*map(len, overlaps), *grid))
    copies = [tuple(zip(*each, strict=True)) for each in itertools.product(*overlaps)]
    return tuple(grid), copies, np.ravel(offsets)


_VARIANTS = {"panels": _by_panels, "loop": _by_loop}
