"""Convolution of images [N, C, ...] with any number of spatial axes."""

from mpc_runtime.ops.shape import along_channels
from mpc_runtime.ring.bilinear import Convolution
from mpc_runtime.ring.window import Window
from mpc_runtime.tensor.secret import Secret


def convolve(x: Secret, filters: Secret, window: Window, groups: int = 1, bias: Secret | None = None) -> Secret:
    """The filters are [O, C / groups, ...]."""
    y = x.product(Convolution(window, groups), filters)
    return y if bias is None else y + along_channels(bias, y.ndim)
