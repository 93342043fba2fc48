"""Norms and normalisations."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.linear import scale_channels
from mpc_runtime.model.operators.reductions import Axes, register_reduction
from mpc_runtime.model.operators.registry import elementwise, operator
from mpc_runtime.ops.exponential import log, power
from mpc_runtime.ops.logic import absolute, equal
from mpc_runtime.ops.normalization import moments, standardize
from mpc_runtime.ops.pooling import sum_pool
from mpc_runtime.ops.reduction import over_axes
from mpc_runtime.ops.roots import divide, rsqrt, sqrt
from mpc_runtime.ops.rounding import as_real, floor
from mpc_runtime.ops.shape import along_channels, move_axis
from mpc_runtime.ops.softmax import log_sum_exp
from mpc_runtime.ring.window import Window
from mpc_runtime.tensor.formats import Format
from mpc_runtime.tensor.secret import Secret

_SCALE = {1: elementwise}
_FACTOR_BITS = 13


def _direction(x: Secret, axes: Axes) -> Secret:
    """A vector of zeros stays as it is."""
    return standardize(x, axes, 0.0, centre=False) * math.prod(x.shape[axis] for axis in axes) ** -0.5


def _at_own_scale(x: Secret, largest: float) -> Secret:
    """A factor that does not grow with the input. A format that is fitted to a norm may lack its range or its bits."""
    context, whole = x.context, math.ceil(2 * largest).bit_length() + 1
    fraction = min(max(context.format.fraction, _FACTOR_BITS), context.engine.ring.bits // 2 - whole)
    return x.but(format=Format(fraction, fraction + whole))


def _weights_of_length(x: Secret, axes: Axes) -> Secret:
    """x over its root mean square. It multiplies x again, so a row that is mostly rounding does no harm."""
    root = math.sqrt(math.prod(x.shape[axis] for axis in axes))
    return _at_own_scale(moments(x, axes, 0.0, centre=False, strict=False).standardized, root)


def _length(x: Secret, axes: Axes) -> Secret:
    """As the product with its direction, so that no square overflows and no root magnifies a rounding."""
    if x.integer:
        return floor(sqrt(as_real((x * x).sum(axes))))
    if not x.size:
        return x.sum(axes)
    root = math.sqrt(math.prod(x.shape[axis] for axis in axes))
    return (x * _at_own_scale(_weights_of_length(x, axes) * (1 / root), 1)).sum(axes)


def _root_mean_square(x: Secret, axes: Axes) -> Secret:
    return (x * _weights_of_length(x, axes)).mean(axes)


def _log_sum_exp(x: Secret, axes: Axes) -> Secret:
    return over_axes(x, axes, lambda merged: log_sum_exp(merged, -1, True))


register_reduction("ReduceL2", _length, lambda x, axes: np.sqrt((x * x).sum(axes)), approximate=True)
register_reduction(
    "RootMeanSquare", _root_mean_square, lambda x, axes: np.sqrt((x * x).mean(axes)), internal=True, approximate=True
)
register_reduction("ReduceLogSum", lambda x, axes: log(x.sum(axes)), lambda x, axes: np.log(x.sum(axes)))
register_reduction("ReduceLogSumExp", _log_sum_exp, np.logaddexp.reduce)


@operator("LpNormalization", choices={"p": (1, 2)})
def lp_normalization(x: Secret, *, axis: int = -1, p: int = 2) -> Secret:
    """A vector of zeros stays as it is."""
    if p == 2:
        return _direction(x, x.axes(axis))
    norm = absolute(x).sum(axis, keepdims=True)
    return divide(x, norm + equal(norm, np.array(0)))


@operator("Standardize", outputs=3, internal=True, approximate=True)
def standardize_axes(
    x: Secret, *, epsilon: float, axes: Sequence[int] = (), axis: int = -1, centre: bool = True
) -> tuple[Secret | None, ...]:
    """Over `axes`, or else over all from `axis` on. The further outputs are the mean and 1 / deviation."""
    return moments(x, tuple(axes or range(normalize_axis_index(axis, x.ndim), x.ndim)), epsilon, centre)


@operator("LayerNormalization", lowering=True, outputs=3)
def layer_normalization(
    graph: Graph,
    step: Step,
    x: str,
    scale: str,
    bias: str = "",
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> None:
    standardized = graph.then(step, "Standardize", [x], axis=axis, epsilon=epsilon)
    graph.steps[-1].outputs += step.outputs[1:]
    scaled = graph.then(step, "Mul", [standardized, scale], "" if bias else step.outputs[0])
    if bias:
        graph.then(step, "Add", [scaled, bias], step.outputs[0])


@operator("RMSNormalization", lowering=True)
def rms_normalization(
    graph: Graph, step: Step, x: str, scale: str, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> None:
    standardized = graph.then(step, "Standardize", [x], axis=axis, epsilon=epsilon, centre=False)
    graph.then(step, "Mul", [standardized, scale], step.outputs[0])


@operator("InstanceNormalization", factors=_SCALE, approximate=True)
def instance_normalization(x: Secret, scale: Secret, bias: Secret, *, epsilon: float = 1e-5) -> Secret:
    return scale_channels(standardize(x, tuple(range(2, x.ndim)), epsilon), scale, bias)


@operator("GroupNormalization", factors=_SCALE, approximate=True)
def group_normalization(
    x: Secret, scale: Secret, bias: Secret, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Secret:
    """The scale and the bias are of each channel, or in opset 18 of each group."""
    standard = standardize(x.reshape(x.shape[0], num_groups, -1), (2,), epsilon)
    return scale_channels(standard.reshape(x.shape[0], scale.size, -1), scale, bias).reshape(x.shape)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Secret, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Secret:
    """Its epsilon is added to the deviation, where the usual one is far below the last place."""
    found = moments(x, axes, 0.0)
    if epsilon < 2.0 ** -(x.format.fraction + 8):
        return found.standardized
    return divide(found.standardized, found.inverse_deviation * epsilon + 1)


@operator("NormalizeChannels", internal=True)
def normalize_channels(
    x: Secret, scale: Secret, bias: Secret, mean: Secret, variance: Secret, *, epsilon: float
) -> Secret:
    """Batch normalisation with statistics that the model computes or is given."""
    return scale_channels(x - along_channels(mean, x.ndim), scale * rsqrt(variance + epsilon), bias)


@operator("LRN")
def local_response_normalization(
    x: Secret, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Secret:
    window = Window((size,), (1,), (1,), (((size - 1) // 2, size // 2),))
    # Scaled before it is squared, so that the squares of large activations fit.
    small = move_axis(x * float(np.sqrt(alpha / size)), 1, -1).reshape(x.shape[0], -1, x.shape[1])
    sums = sum_pool(small * small, window).reshape(x.shape[0], *x.shape[2:], x.shape[1])
    return x * power(move_axis(sums, -1, 1) + bias, np.array(-beta))
