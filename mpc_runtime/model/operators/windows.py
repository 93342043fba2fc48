"""A window from the attributes that convolutions and pools share."""

from collections.abc import Sequence

from mpc_runtime.errors import ShapeError
from mpc_runtime.model.plan import within_limits
from mpc_runtime.ring.window import Window
from mpc_runtime.tensor.secret import Secret

Ints = Sequence[int]
PADDINGS = {"auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")}


def window_of(
    x: Secret,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    if auto_pad.startswith("SAME"):
        window = explicit_window(kernel_shape, strides, dilations, ())
        axes = zip(window.padded(x.shape[2:]), window.strides, window.extents, strict=True)
        totals = [max(0, (size - 1) // stride * stride + extent - size) for size, stride, extent in axes]
        before = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
        pads = [*before, *(total - first for total, first in zip(totals, before, strict=True))]
    window = explicit_window(kernel_shape, strides, dilations, () if auto_pad == "VALID" else pads)
    within_limits((*x.shape[:2], *window.padded(x.shape[2:])))
    return window.rounded_up(x.shape[2:]) if ceil_mode else window


def explicit_window(sizes: Ints, strides: Ints, dilations: Ints, pads: Ints) -> Window:
    """From ONNX's attributes, which list all the paddings before and then all those after."""
    rank = len(sizes)
    pads = pads or [0] * 2 * rank
    if len(pads) != 2 * rank:
        raise ShapeError(f"{rank} spatial axes need {2 * rank} paddings, not {list(pads)}")
    pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
    return Window(tuple(sizes), tuple(strides or [1] * rank), tuple(dilations or [1] * rank), pairs)
