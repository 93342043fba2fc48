"""Kinds of silent fault that users of secure inference run into, each against ONNX Runtime."""

import numpy as np
import pytest

from mpc_runtime.errors import MpcError, RangeError
from tests.support import assert_like_onnx_runtime, f32, make_model, run_securely

rng = np.random.default_rng(1)
IMAGE = {"x": f32(-1 - rng.random((1, 2, 5, 6)) * 9)}
WINDOW = "kernel_shape=[3,2], strides=[2,2], pads=[2,1,1,0]"
WIDE = {"x": f32([-20000, -700, -41, -6.5, -1, -0.01, 0, 0.3, 2, 9, 88, 1500, 30000])}
POSITIVE = {"x": f32([1 / 1024, 0.02, 0.9, 7, 180, 4100, 32000])}
SCORES = {"x": f32([[3, -1, 50, 2], [-900, -902, 4, 0]]), "keep": np.array([[1, 1, 0, 1], [1, 1, 0, 0]], bool)}
SATURATING = "Erf Gelu Sigmoid Tanh Softplus Softsign Elu Selu Celu HardSwish HardSigmoid Mish Atan Asinh"
MASKED = "m = Where(keep, zero, fill) s = Add(x, m) y = Softmax(s)"

RIGHT = {
    "padding left out of an average": (f"y = AveragePool<{WINDOW}>(x)", IMAGE, {}),
    "padding counted in an average": (f"y = AveragePool<{WINDOW}, count_include_pad=1>(x)", IMAGE, {}),
    "padding below negative maxima": (f"y = MaxPool<{WINDOW}>(x)", IMAGE, {}),
    "attributes left to their defaults": ("y = Conv(x, w)", IMAGE, {"w": f32(rng.normal(size=(3, 2, 2, 3)))}),
    "weights behind other nodes": (
        "a = Identity(w) b = Transpose(a) c = Cast<to=1>(b) y = MatMul(x, c)",
        IMAGE,
        {"w": rng.normal(size=(2, 6))},
    ),
    "unequal parts": ("a, y, b = Split<axis=-1>(x, s)", IMAGE, {"s": [1, 5, 0]}),
    "a last part that is shorter": ("a, y = Split<axis=2, num_outputs=2>(x)", IMAGE, {}),
    **{
        f"{name} far from zero": (f"y = {name}(x)", WIDE, {})
        for name in [
            "Erf",
            "Gelu",
            "Sigmoid",
            "Tanh",
            "Softplus",
            "Softsign",
            "Elu",
            "Selu",
            "Celu",
            "HardSwish",
            "HardSigmoid",
            "Mish",
            "Atan",
            "Asinh",
        ]
    },
    **{f"{name} over its range": (f"y = {name}(x)", POSITIVE, {}) for name in ("Sqrt", "Log", "Reciprocal")},
    "divisors of every size and sign": (
        "y = Div(a, b)",
        {"a": f32([25000, 3, -7, 0.5, 0]), "b": f32([-12000, 1 / 128, 31000, -0.25, 9])},
        {},
    ),
    "large scores": ("y = Softmax(x)", {"x": f32([[20000, 19998.5, -20000], [-3000, -3001, -3002]])}, {}),
    **{f"a mask of {fill}": (MASKED, SCORES, {"zero": f32(0), "fill": f32(fill)}) for fill in (-1e4, -3.4e38, -np.inf)},
    "rows of very different sizes": (
        "y = LayerNormalization(x, w)",
        {"x": f32(rng.normal(size=(3, 16)) * [[0.02], [1], [3000]])},
        {"w": f32(rng.normal(size=16))},
    ),
    "secret token ids": (
        "y = Gather(w, i)",
        {"i": np.array([[499, 0, -500, 63]])},
        {"w": f32(rng.normal(size=(500, 3)))},
    ),
    "integers past float32": ("y = Sub(a, b)", {"a": np.array([2**30 + 1, -(2**27) - 5]), "b": np.array([2, -1])}, {}),
}
LARGE = {
    "many large products": ("y = Mul(x, x)", {"x": np.full(100_000, 2500.25, np.float32)}, {}),
    "a hidden layer": (
        "h = MatMul(x, w) r = Relu(h) y = MatMul(r, v)",
        {"x": f32([[250, 500]])},
        {"w": f32([[512, -1], [300, 3]]), "v": f32([[0.002], [1]])},
    ),
    "a large integer cast to a real": ("f = Cast<to=1>(x) y = Relu(f)", {"x": np.array([250_000, -3])}, {}),
}


@pytest.mark.parametrize(("body", "inputs", "weights"), RIGHT.values(), ids=RIGHT)
def test_right_by_default(body, inputs, weights):
    assert_like_onnx_runtime(make_model(body, inputs, weights), inputs, 2e-3)


@pytest.mark.parametrize(("body", "inputs", "weights"), LARGE.values(), ids=LARGE)
def test_an_overflow_is_an_error_that_calibration_mends(body, inputs, weights):
    model = make_model(body, inputs, weights)
    with pytest.raises(RangeError, match="--calibrate"):
        run_securely(model, inputs)
    assert_like_onnx_runtime(model, inputs, 2e-3, calibrate=[inputs])


@pytest.mark.parametrize("bad", [-1e25, np.nan, -np.inf])
def test_an_input_that_no_format_holds_is_refused(bad):
    inputs = {"x": f32([bad, 2])}
    with pytest.raises(MpcError, match="input 'x'"):
        run_securely(make_model("y = Abs(x)", inputs), inputs)


@pytest.mark.parametrize(
    ("name", "bad"), [("Tan", np.pi / 2), ("Asin", 1.5), ("Acosh", 0.5), ("Atanh", 1), ("Cosh", 12)]
)
def test_a_value_outside_a_domain_is_an_error(name, bad):
    inputs = {"x": f32([bad])}
    with pytest.raises(RangeError):
        run_securely(make_model(f"y = {name}(x)", inputs), inputs)
