"""Convolution of images [N, C, ...] with any number of spatial axes, and the patches that it is made of."""

from collections.abc import Sequence

from mpc_runtime.ops.shape import along_channels
from mpc_runtime.ring import patches
from mpc_runtime.ring.bilinear import Convolution, TransposedConvolution
from mpc_runtime.ring.convolving import Variant
from mpc_runtime.ring.window import Window
from mpc_runtime.tensor.secret import Secret
from mpc_runtime.tensor.sums import add_up


def convolve(
    x: Secret,
    filters: Secret,
    window: Window,
    groups: int = 1,
    bias: Secret | None = None,
    variant: Variant | None = None,
) -> Secret:
    """The filters are [O, C / groups, ...]."""
    return _biased(x.product(Convolution(window, groups, variant), filters), bias)


def convolve_transposed(
    x: Secret,
    filters: Secret,
    window: Window,
    groups: int = 1,
    bias: Secret | None = None,
    output_padding: Sequence[int] = (),
    variant: Variant | None = None,
) -> Secret:
    """The filters are [C, O / groups, ...]. The window's padding is cut from the result."""
    return _biased(x.product(TransposedConvolution(window, groups, tuple(output_padding), variant), filters), bias)


def _biased(y: Secret, bias: Secret | None) -> Secret:
    return y if bias is None else y + along_channels(bias, y.ndim)


def col2im(columns: Secret, window: Window, spatial: Sequence[int]) -> Secret:
    """Images [N, C, *spatial] from patches [N, C * taps, positions]. Where they overlap, they add up."""
    return add_up(columns, lambda words: patches.fold(words, window, tuple(spatial)), window.overlap, True)
