"""Weights that magnify rounding errors until they swamp the answer are refused when the model is shared."""

import numpy as np
import pytest

from mpc_runtime.errors import RangeError
from mpc_runtime.model import noise
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from tests.support import assert_like_onnx_runtime, f32, make_model, run_securely

rng = np.random.default_rng(0)
X = {"x": f32(rng.normal(size=(3, 8)))}


def chain(*gains, between="Identity", last="Identity"):
    body = " ".join(
        f"h{i} = MatMul({f'a{i - 1}' if i else 'x'}, w{i}) a{i} = {between}(h{i})" for i in range(len(gains))
    )
    turns = (np.linalg.qr(np.random.default_rng(i).normal(size=(8, 8)))[0] for i in range(len(gains)))
    weights = {f"w{i}": f32(turn * gain) for i, (turn, gain) in enumerate(zip(turns, gains, strict=True))}
    return make_model(f"{body} y = {last}(h{len(gains) - 1})", X, weights, dynamic=True)


SWAMPED = {
    "large weights": chain(200, 200, 200),
    "many layers": chain(*[4] * 14, between="Relu"),
    "small, then large": chain(1e-4, 100, 100),
    "behind a sigmoid": chain(1e-4, 300, 300, last="Sigmoid"),
    "behind a label": chain(1e-3, 1e-2, 100, last="ArgMax<axis=1>"),
    "a difference that is zero": make_model(
        "a = Mul(x, s) b = Mul(x, t) c = Relu(a) d = Relu(b) e = Sub(c, d) f = Mul(e, w) g = Relu(f) y = Mul(g, w)",
        X,
        {"s": f32(0.3), "t": f32(0.3), "w": f32(700)},
    ),
}


@pytest.mark.parametrize("name", SWAMPED)
def test_swamped_answers_are_refused(name):
    with pytest.raises(RangeError, match=r"magnifies rounding errors.*'y'.*--calibrate.*--fraction-bits"):
        load_model(SWAMPED[name], Options())


@pytest.mark.parametrize(("name", "scale"), [("large weights", 1e-6), ("small, then large", 1), ("behind a label", 1)])
def test_calibration_then_gives_the_right_answer(name, scale):
    inputs = {"x": X["x"] * np.float32(scale)}
    assert_like_onnx_runtime(SWAMPED[name], inputs, 2e-3, calibrate=[inputs])


def test_large_weights_with_large_answers_are_served():
    assert_like_onnx_runtime(chain(100, 50), X, 5e-2)


def test_a_trial_leaves_no_mark_on_the_plan():
    assert load_model(chain(100, 50), Options()).plan.to_bytes() == load_model(chain(1, 1), Options()).plan.to_bytes()


def test_an_ordinary_model_needs_no_trial(monkeypatch):
    monkeypatch.setattr(noise, "swamped_output", lambda *_: pytest.fail("it was tried"))
    load_model(chain(*[2**0.5] * 8, between="Relu"), Options())


@pytest.mark.parametrize(
    ("body", "opset"),
    [("y = ReduceProd(x, axes)", 20), ("p = CumProd(x, axis) y = Abs(p)", 26)],
    ids=["all", "running"],
)
def test_a_product_with_a_zero_is_zero(body, opset):
    x = f32([[0, 100, 0.5, 100]] * 40)
    model = make_model(body, {"x": x}, {"axes": [1], "axis": 1}, opset)
    model.graph.output[0].type.tensor_type.elem_type = 1
    assert not run_securely(model, {"x": x})["y"].any()


def test_a_zero_stays_zero_under_several_scattered_factors():
    inputs = {"x": f32([[0]] * 40), "u": f32([[0.5, 100, 100]] * 40)}
    body = 'y = ScatterElements<axis=1, reduction="mul">(x, i, u)'
    assert not run_securely(make_model(body, inputs, {"i": np.zeros((40, 3), np.int64)}), inputs)["y"].any()


@pytest.mark.parametrize("terms", [2, 24, 100])
@pytest.mark.parametrize("squares", ["s = ReduceSumSquare(x, axes)", "p = Mul(x, x) s = ReduceSum(p, axes)"])
def test_a_whole_sum_of_squares_is_its_own_floor_and_ceiling(squares, terms):
    inputs = {"x": f32(np.random.default_rng(0).integers(-3, 4, (60, terms)))}
    body = f"{squares} y = Floor(s) z = Ceil(s)"
    assert_like_onnx_runtime(make_model(body, inputs, {"axes": [1]}, outputs="y, z"), inputs)
