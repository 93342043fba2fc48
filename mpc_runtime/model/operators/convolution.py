"""Convolution, its transpose, and the sum of patches into images."""

import math
from dataclasses import replace
from typing import Any

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.operators.windows import PADDINGS, Ints, explicit_window, window_of
from mpc_runtime.model.plan import within_limits
from mpc_runtime.ops.convolution import col2im, convolve, convolve_transposed
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Secret


@operator("Conv", factors={1: lambda rank: tuple(range(1, rank))}, choices=PADDINGS, approximate=True)
def conv(
    x: Secret,
    w: Secret,
    b: Secret | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Secret:
    return convolve(x, w, window_of(x, kernel_shape or w.shape[2:], strides, dilations, pads, auto_pad), group, b)


@operator("ConvTranspose", lowering=True, choices=PADDINGS)
def split_groups(
    graph: Graph,
    step: Step,
    x: str,
    w: str,
    b: str = "",
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> None:
    """A result sums over its own group's channels alone. The owner can bound that once the group is an axis."""
    if (filters := graph.constants.get(w)) is not None:
        if filters.ndim < 3 or group < 1 or len(filters) % group:
            raise UnsupportedModelError(f"{group} groups with filters of shape {filters.shape}")
        w = graph.constant(filters.reshape(group, len(filters) // group, *filters.shape[1:]))
    operator_name = "ConvTransposeOfSecrets" if filters is None else "ConvTransposeInGroups"
    graph.then(step, operator_name, [x, w, b], step.outputs[0], **step.attributes)


@operator("ConvTransposeInGroups", factors={1: lambda rank: (1, *range(3, rank))}, internal=True, approximate=True)
def conv_transpose_in_groups(x: Secret, w: Secret, b: Secret | None = None, **attributes: Any) -> Secret:
    return conv_transpose(x, w.reshape(math.prod(w.shape[:2]), *w.shape[2:]), b, **attributes)


@operator("ConvTransposeOfSecrets", internal=True, approximate=True)
def conv_transpose(
    x: Secret,
    w: Secret,
    b: Secret | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Secret:
    spatial = x.shape[2:]
    chosen = output_shape or auto_pad != "NOTSET"
    window = explicit_window(kernel_shape or w.shape[2:], strides, dilations, () if chosen else pads)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(spatial) :] or [n * step for n, step in zip(spatial, window.strides, strict=True)]
        window, output_padding = _sized(window, spatial, output_padding, wanted, auto_pad == "SAME_UPPER")
    within_limits((x.shape[0], w.shape[1] * group, *window.transposed_output(spatial, output_padding)))
    return convolve_transposed(x, w, window, group, b, output_padding)


def _sized(window: Window, spatial: Ints, extra: Ints, wanted: Ints, upper: bool) -> tuple[Window, Ints]:
    """The padding that gives the wanted size. What the whole result lacks is added at its end."""
    totals = [size - want for size, want in zip(window.transposed_output(spatial, extra), wanted, strict=True)]
    before = [max(0, total + (not upper)) // 2 for total in totals]
    pads = tuple((first, max(0, total) - first) for first, total in zip(before, totals, strict=True))
    extra = [given + max(0, -total) for given, total in zip(extra or [0] * len(totals), totals, strict=True)]
    return replace(window, pads=pads), extra


@operator("Col2Im", structure=(1, 2))
def onnx_col2im(
    x: Secret, image_shape: Words, block_shape: Words, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Secret:
    window = explicit_window(block_shape.tolist(), strides, dilations, pads)
    within_limits((x.shape[0], x.shape[1] // math.prod(window.sizes), *image_shape.tolist()))
    return col2im(x, window, image_shape.tolist())
