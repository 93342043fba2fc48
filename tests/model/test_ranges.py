"""Values in range must get the right answer: at its ends, and at the edge of a function's domain."""

import numpy as np
import pytest
from support import assert_like_onnx_runtime, f32, make_model


@pytest.mark.parametrize(
    "body", ["a = MatMul(x, w) b = MatMul(z, w) y = Where(c, a, b)", "a = Where(c, z, x) y = Max(a, x)"]
)
def test_where_chooses_between_the_ends_of_the_range(body):
    x = f32([[32000, -32000, 32000], [-32000, 1, 2]])
    inputs = {"x": x, "z": -x, "c": np.array([[1, 1, 0], [0, 1, 0]], bool)}
    assert_like_onnx_runtime(make_model(body, inputs, {"w": f32(np.eye(3))}), inputs)


@pytest.mark.parametrize(
    "body",
    [
        "r = Relu(x) p = Mul(r, r) c = Clip(p, zero, one) d = Sub(one, c) y = Sqrt(d)",
        "p = Mul(x, w) c = Max(zero, p) y = Sqrt(c)",
        "p = Mul(x, x) c = Min(one, p) d = Sub(one, c) y = Sqrt(d)",
    ],
)
def test_rounding_does_not_carry_a_product_past_its_clamp(body):
    inputs = {"x": f32(np.random.default_rng(0).uniform(2, 3, (1, 200)))}
    assert_like_onnx_runtime(make_model(body, inputs, {"zero": f32(0), "one": f32(1), "w": f32(-0.77)}), inputs)
