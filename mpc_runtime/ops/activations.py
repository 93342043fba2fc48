"""Activations and trigonometric functions that are put together from the others."""

import math

from mpc_runtime.ops.comparison import clip, maximum
from mpc_runtime.ops.exponential import exp, log
from mpc_runtime.ops.logic import absolute, less
from mpc_runtime.ops.roots import divide, reciprocal, sqrt
from mpc_runtime.ops.shape import join
from mpc_runtime.ops.smooth import atan, cos, sin, softplus
from mpc_runtime.tensor.formats import Bounds
from mpc_runtime.tensor.secret import Secret, Value

Parameter = Value | float
_STEEPEST_TANGENT = 64  # past it, the error of the cosine is no longer small beside the cosine


def _parts(x: Secret) -> tuple[Secret, Secret]:
    """max(x, 0) and min(x, 0)."""
    positive, value, _ = x.split_sign()
    return positive, (value - positive).but(bounds=Bounds(min(0, value.bounds.low), 0))


def leaky_relu(x: Secret, slope: Parameter) -> Secret:
    positive, negative = _parts(x)
    return positive + negative * slope


def elu(x: Secret, alpha: Parameter, rate: Parameter | None = None) -> Secret:
    """x, or below zero alpha * (exp(rate * x) - 1)."""
    positive, negative = _parts(x)
    return positive + (exp(negative if rate is None else negative * rate) - 1) * alpha


def hard_sigmoid(x: Secret, alpha: Parameter, beta: Parameter) -> Secret:
    return clip(x * alpha + beta, 0.0, 1.0)


def hard_swish(x: Secret) -> Secret:
    return x * clip(x.settle() * (1 / 6) + 0.5, 0.0, 1.0)


def thresholded_relu(x: Secret, threshold: Value) -> Secret:
    return x * less(threshold, x)


def softsign(x: Secret) -> Secret:
    return divide(x, absolute(x) + 1)


def log_add_exp(a: Secret, b: Secret) -> Secret:
    return b + softplus(a - b)


def _pair(a: Secret, b: Secret) -> Secret:
    """Two arguments of one function, so that they share its rounds."""
    return join([a[..., None], b[..., None]], -1)


def tan(x: Secret) -> Secret:
    """Fails its row near a pole."""
    cosine = cos(x)
    (absolute(cosine) < 1 / _STEEPEST_TANGENT).forbid()
    return divide(sin(x), cosine)


def sinh(x: Secret) -> Secret:
    both = exp(_pair(x, -x))
    return (both[..., 0] - both[..., 1]) * 0.5


def cosh(x: Secret) -> Secret:
    return exp(_pair(x, -x)).sum(-1) * 0.5


def _root_of_product(a: Secret, b: Secret) -> Secret:
    """Root by root, which neither overflows nor rounds a small product away."""
    roots = sqrt(_pair(a, b))
    return roots[..., 0] * roots[..., 1]


def asin(x: Secret) -> Secret:
    return atan(divide(x, _root_of_product(1 - x, 1 + x) + 1)) * 2


def acos(x: Secret) -> Secret:
    return math.pi / 2 - asin(x)


def asinh(x: Secret) -> Secret:
    """With |x| taken out of the root where it is over 1, so that no square is large."""
    positive, value, non_negative = x.split_sign()
    size = positive * 2 - value
    large = maximum(size, size.lift(1.0))
    small, inverse = clip(size, 0.0, 1.0), reciprocal(large)
    return log(_pair(large, small + sqrt(small * small + inverse * inverse))).sum(-1) * (non_negative * 2 - 1)


def acosh(x: Secret) -> Secret:
    return log(x + _root_of_product(x - 1, x + 1))


def atanh(x: Secret) -> Secret:
    both = log(_pair(1 + x, 1 - x))
    return (both[..., 0] - both[..., 1]) * 0.5
