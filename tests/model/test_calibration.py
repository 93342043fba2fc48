import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpc_runtime.errors import InputError, RangeError
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from tests.support import f32, make_model, onnx_runtime, run_securely

rng = np.random.default_rng(0)
X = f32(rng.normal(size=(50, 8)))
W = f32(rng.normal(size=(8, 4)))
MLP = "h = MatMul(x, w) r = Relu(h) y = MatMul(r, v)"


def relative_error(model, inputs, **options):
    got, expected = run_securely(model, inputs, **options)["y"], onnx_runtime(model, inputs)["y"]
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    return np.abs(got - expected).max() / np.abs(expected).max()


REFUSED_BY_DEFAULT = {
    "large weights": ("y = MatMul(x, w)", {"x": X}, {"w": W * 1e5}),
    "tiny weights": ("y = MatMul(x, w)", {"x": X}, {"w": W * 1e-9}),
    "tiny, then large": (MLP, {"x": X}, {"w": W * 1e-8, "v": W[:4] * 1e8}),
    "large bias": ("y = Add(x, b)", {"x": X}, {"b": f32(1e6)}),
    "large inputs": ("y = MatMul(x, w)", {"x": X * 1e12}, {"w": W}),
    "large squares": ("y = Mul(x, x)", {"x": np.full(1000, 1000.5, np.float32)}, {}),
    "large product of secrets": ("y = MatMul(x, z)", {"x": X * 3000, "z": W * 3000}, {}),
    "hidden overflow": (MLP, {"x": f32([[300, 200]])}, {"w": f32([[400, 1], [100, 2]]), "v": f32([[0.001], [1]])}),
    "large pools": (
        "c = Conv(x, w) m = MaxPool<kernel_shape=[2,2]>(c) y = GlobalAveragePool(m)",
        {"x": X.reshape(2, 2, 10, 10) * 2e4},
        {"w": W.reshape(4, 2, 2, 2)},
    ),
}


@pytest.mark.parametrize("case", REFUSED_BY_DEFAULT)
def test_calibration_cures_what_points_to_it(case):
    body, inputs, weights = REFUSED_BY_DEFAULT[case]
    model = make_model(body, inputs, weights)
    with pytest.raises(RangeError, match="--calibrate"):
        run_securely(model, inputs)
    assert relative_error(model, inputs, calibrate=[inputs]) < 1e-4
    if case != "hidden overflow":  # whose answer hangs on a value 200 times smaller than its neighbour
        assert relative_error(model, inputs, calibrate=[inputs], ring=32) < 1e-2


@pytest.mark.parametrize("body", ["y = Add(a, b)", "y = Mul(a, b)", "p = Add(a, w) y = Mul(p, b)"])
def test_large_integers_stay_exact(body):
    inputs = {"a": np.array([2**34 + 1, -(2**24) - 3]), "b": np.array([3, -1000])}
    model = make_model(body, inputs, {"w": np.array([2**33, 5])})
    with pytest.raises(RangeError, match="--calibrate"):
        run_securely(model, inputs)
    assert run_securely(model, inputs, calibrate=[inputs])["y"].tolist() == onnx_runtime(model, inputs)["y"].tolist()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(-9, 9), st.integers(-4, 4), st.integers(-4, 4), st.sampled_from([32, 64]))
def test_precision_does_not_depend_on_scale(x, w, v, ring):
    weights = {"w": W * f32(10.0**w), "v": W[:4] * f32(10.0**v)}
    model, inputs = make_model(MLP, {"x": X}, weights, dynamic=True), X * f32(10.0**x)
    error = relative_error(model, {"x": inputs[40:]}, calibrate=[{"x": inputs[:20]}, {"x": inputs[20:40]}], ring=ring)
    assert error < (2e-4 if ring == 64 else 1e-2)


def table(rows, seed, count):
    rng = np.random.default_rng(seed)
    return f32(rng.uniform(0.2, 1, (rows, 4)) * [0.05, count, 1, 900])


@pytest.mark.parametrize(("ring", "count", "tolerance"), [(64, 250_000, 5e-4), (64, 1e7, 5e-4), (32, 1000, 5e-2)])
@pytest.mark.parametrize(
    "body", ["c = Sub(x, mean) s = Mul(c, scale) y = MatMul(s, w)", "p = MatMul(x, folded) y = Relu(p)"]
)
def test_columns_of_very_different_sizes(body, ring, count, tolerance):
    seen, unseen = table(100, 0, count), table(30, 1, count)
    scale = 1 / seen.std(0)
    weights = {"mean": seen.mean(0), "scale": scale, "w": W[:4], "folded": W[:4] * scale[:, None]}
    model = make_model(body, {"x": seen}, weights, dynamic=True)
    assert relative_error(model, {"x": unseen}, calibrate=[{"x": seen}], ring=ring) < tolerance


def test_rows_past_the_headroom_fail_alone():
    model = make_model(MLP, {"x": X}, {"w": W * 100, "v": W[:4] * 100}, dynamic=True)
    x = X[np.abs(X @ W).max(1).argmax()] * f32([[1], [40], [8]])
    with pytest.raises(RangeError) as caught:
        run_securely(model, {"x": x}, calibrate=[{"x": X}])
    assert caught.value.rows == [1]
    np.testing.assert_allclose(caught.value.outputs["y"][::2], onnx_runtime(model, {"x": x})["y"][::2], 1e-5)
    assert relative_error(model, {"x": x}, calibrate=[{"x": X}], range=2**26) < 1e-4


def test_a_plan_reveals_only_powers_of_two():
    def plan(scale):
        model = make_model(MLP, {"x": X}, {"w": W * f32(scale), "v": W[:4]})
        return load_model(model, Options(calibrate=[{"x": X}])).plan

    assert plan(1).to_bytes() == plan(1.001).to_bytes() != plan(1000).to_bytes()
    assert all(weight.gain.bit_count() == 1 for weight in plan(1).weights)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"range": 1e6, "fraction_bits": 12}, 1e-3), ({"range": 64, "fraction_bits": 24}, 1e-6)],
)
def test_one_format_by_hand(options, tolerance):
    inputs = {"x": X * f32(options["range"] / 64)}
    assert relative_error(make_model(MLP, inputs, {"w": W, "v": W[:4]}), inputs, **options) < tolerance


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ring": 16}, "32 or 64"),
        ({"ring": 32}, "--calibrate"),
        ({"range": float("nan")}, "range must be"),
        ({"range": "8"}, "range must be"),
        ({"fraction_bits": 2.5}, "fraction bits"),
        ({"ring": 32, "range": 1000, "fraction_bits": 16}, "no room"),
        ({"calibrate": []}, "one or more samples"),
        ({"calibrate": {"x": X}}, "list of"),
        ({"calibrate": [{"x": X}, {"z": X}]}, "sample 1: the model takes the inputs"),
        ({"calibrate": [{"x": X[:, :3]}]}, r"sample 0: .* shape \(50, 3\)"),
        ({"calibrate": [{"x": X * np.nan}]}, "NaN"),
        ({"calibrate": [{"x": [["a"]]}]}, "real numbers"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        load_model(make_model("y = Relu(x)", {"x": X}), Options(**options))


def test_a_sample_that_no_format_holds():
    with pytest.raises(RangeError, match="no format holds"):
        load_model(make_model("y = Relu(x)", {"x": X}), Options(calibrate=[{"x": X * 1e30}]))
