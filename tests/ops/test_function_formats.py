"""Every function in unusual formats, shapes and scales gives the right answer, within true bounds."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from mpc_runtime.engines.clear import ClearEngine
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.ops import exponential, normalization, roots, smooth, softmax
from mpc_runtime.ring.words import Ring
from mpc_runtime.tensor.fixed import Context
from mpc_runtime.tensor.formats import Bounds, Format
from mpc_runtime.tensor.secret import Secret


def standardized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


# The function, the truth, and the signs of the numbers that it is given.
FUNCTIONS = {
    "exp": (exponential.exp, np.exp, [-1]),
    "log": (exponential.log, np.log, [1]),
    "power": (lambda x: exponential.power(x, 0.3), lambda x: x**0.3, [1]),
    "sqrt": (roots.sqrt, np.sqrt, [1]),
    "rsqrt": (roots.rsqrt, lambda x: x**-0.5, [1]),
    "reciprocal": (roots.reciprocal, np.reciprocal, [-1, 1]),
    "divide": (lambda x: roots.divide(x[:, ::-1], x), lambda x: x[:, ::-1] / x, [-1, 1]),
    "erf": (smooth.erf, special.erf, [-1, 1]),
    "tanh": (smooth.tanh, np.tanh, [-1, 1]),
    "sigmoid": (smooth.sigmoid, special.expit, [-1, 1]),
    "gelu": (smooth.gelu, lambda x: x * special.ndtr(x), [-1, 1]),
    "silu": (smooth.silu, lambda x: x * special.expit(x), [-1, 1]),
    "softplus": (smooth.softplus, lambda x: np.logaddexp(0, x), [-1, 1]),
    "mish": (smooth.mish, lambda x: x * np.tanh(np.logaddexp(0, x)), [-1, 1]),
    "sin": (smooth.sin, np.sin, [-1, 1]),
    "atan": (smooth.atan, np.arctan, [-1, 1]),
    "softmax": (lambda x: softmax.softmax(x, -1), lambda x: special.softmax(x, -1), [-1, 1]),
    "log_softmax": (lambda x: softmax.log_softmax(x, 0), lambda x: special.log_softmax(x, 0), [-1, 1]),
    "log_sum_exp": (lambda x: softmax.log_sum_exp(x, 1), lambda x: special.logsumexp(x, 1), [-1, 1]),
    "attend": (lambda x: softmax.attend(x, x.transpose()), lambda x: special.softmax(x, -1) @ x.T, [-1, 1]),
    "standardize": (lambda x: normalization.standardize(x, -1, 1e-5), standardized, [-1, 1]),
}


def format_for(values, width):
    return Format(width - 2 - int(np.frexp(abs(values).max())[1]), width)


def simulate(function, x, bits, given_format, result_format, extra):
    """x comes in its format, or with `extra` fraction bits and no bound, as a product does."""
    ring = Ring(bits)
    engine = ClearEngine(PROTOCOLS["3pc"].tariff(ring))
    context = Context(engine, result_format, Format(0, bits // 2), bits // 4)
    fraction, bounds = given_format.fraction + extra, Bounds.of_width(bits if extra else given_format.width)
    y = function(Secret(context, engine.constant(ring.encode(x, fraction)), fraction, bounds).but(format=given_format))
    words = ring.signed(y.share.words)
    assert y.bounds.low <= words.min(initial=y.bounds.low) and words.max(initial=y.bounds.high) <= y.bounds.high
    y.settle()
    assert not any(table.words.any() for table in engine.guard.faults(engine, 1))
    return ring.decode(y.share.words, y.fraction)


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("name", FUNCTIONS)
@settings(max_examples=20, deadline=None, derandomize=True)
@given(exponent=st.integers(-10, 12), product=st.booleans(), length=st.integers(3, 70), large=st.booleans())
def test_formats_that_fit_the_values(name, bits, exponent, product, length, large):
    function, truth, signs = FUNCTIONS[name]
    exponent, rng = exponent if bits == 64 else exponent // 3, np.random.default_rng(length)
    x = rng.uniform(0.1, 1, (4, length)) * rng.choice(signs, (4, length)) * 2.0**exponent
    given_format = format_for(x, bits // 2)
    x = np.ldexp(np.rint(np.ldexp(x, given_format.fraction)), -given_format.fraction)
    expected = truth(x)
    scale = max(abs(expected).max(), 1)
    with mock.patch.object(roots, "_STAGED_BYTES", 0 if large else roots._STAGED_BYTES):
        got = simulate(function, x, bits, given_format, format_for(np.array(scale), bits // 2), product * bits // 4)
    assert abs(got - expected).max() <= (3e-2 if bits == 32 else 3e-4) * scale


@pytest.mark.parametrize(
    "chosen", [Format(8, 16), Format(12, 24), Format(20, 30), Format(10, 38), Format(24, 28)], ids=str
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_formats_that_a_user_sets(name, chosen):
    function, truth, _ = FUNCTIONS[name]
    x = np.arange(128, 512, 16).reshape(4, 6) / 256
    got = simulate(function, x, 64, chosen, chosen, chosen.fraction + 5)
    assert abs(got - truth(x)).max() <= 3e-4 + 2.0 ** (4 - chosen.fraction)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,)])
@pytest.mark.parametrize("name", [name for name in list(FUNCTIONS)[:16] if name != "divide"])
def test_scalars_and_empty_tensors(name, shape):
    function, truth, _ = FUNCTIONS[name]
    x, usual = np.full(shape, 1.5), Format(16, 32)
    np.testing.assert_allclose(simulate(function, x, 64, usual, usual, 0), truth(x), 0, 1e-4, strict=True)
