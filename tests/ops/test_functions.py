"""Smooth functions over their whole range, through the secure protocol, against NumPy and SciPy in float64."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from support import assert_like_onnx_runtime, f32, make_model, onnx_runtime, run_securely

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import RangeError
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.report import check_model

LAST_PLACE = 2.0**-16
rng = np.random.default_rng(0)


def on_grid(values):
    """Numbers that the default format holds exactly, so that only the function's own error shows."""
    return np.rint(np.asarray(values, float) / LAST_PLACE) * LAST_PLACE


POSITIVE = on_grid([*np.geomspace(LAST_PLACE, 32767.9, 1500), *2.0 ** np.arange(-16, 15), *np.linspace(0.9, 4.1, 500)])
EVERYTHING = on_grid([0, -32768, *POSITIVE, *-POSITIVE, *np.linspace(-17, 17, 4001)])
INVERTIBLE = EVERYTHING[abs(EVERYTHING) > 3 * LAST_PLACE]


def gelu_by_tanh(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


# The body, its inputs, the truth, and the documented absolute and relative errors.
FUNCTIONS = {
    "exp": ("y = Exp(x)", EVERYTHING[EVERYTHING < 10.39], np.exp, 6e-5, 4e-5),
    "log": ("y = Log(x)", POSITIVE, np.log, 6e-5, 0),
    "reciprocal": ("y = Reciprocal(x)", INVERTIBLE, np.reciprocal, 6e-5, 2e-5),
    "sqrt": ("y = Sqrt(x)", np.append(POSITIVE, 0), np.sqrt, 6e-5, 1e-5),
    "rsqrt": ("e = Constant<value_float=-0.5>() y = Pow(x, e)", POSITIVE, lambda x: x**-0.5, 6e-5, 1e-5),
    "pow": ("e = Constant<value_float=0.75>() y = Pow(x, e)", np.append(POSITIVE, 0), lambda x: x**0.75, 6e-5, 1e-4),
    "erf": ("y = Erf(x)", EVERYTHING, special.erf, 1e-4, 0),
    "tanh": ("y = Tanh(x)", EVERYTHING, np.tanh, 1e-4, 0),
    "sigmoid": ("y = Sigmoid(x)", EVERYTHING, special.expit, 6e-5, 0),
    "gelu": ("y = Gelu(x)", EVERYTHING, lambda x: x * special.ndtr(x), 8e-5, 0),
    "gelu by tanh": ('y = Gelu<approximate="tanh">(x)', EVERYTHING, gelu_by_tanh, 8e-5, 0),
    "silu": ("s = Sigmoid(x) y = Mul(x, s)", EVERYTHING, lambda x: x * special.expit(x), 1e-4, 0),
    "sin": ("y = Sin(x)", EVERYTHING, np.sin, 4e-5, 0),
    "cos": ("y = Cos(x)", EVERYTHING, np.cos, 4e-5, 0),
}


def run(body, protocol="3pc", weights=None, opset=20, options=None, **inputs):
    return run_securely(make_model(body, inputs, weights, opset), inputs, protocol, **options or {})["y"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_bound_holds_over_the_whole_range(name):
    body, x, truth, absolute, relative = FUNCTIONS[name]
    np.testing.assert_allclose(run(body, x=x), truth(x), relative, absolute)


@pytest.mark.parametrize(
    ("name", "product"), [("reciprocal", False), *itertools.product(["log", "sqrt", "rsqrt"], [False, True])]
)
def test_large_tensors_keep_the_same_bounds(name, product):
    """Their exponents are found in stages, whose thresholds are the powers of four."""
    body, x, truth, absolute, relative = FUNCTIONS[name]
    x = np.concatenate([x, on_grid(np.outer(4.0 ** np.arange(-6, 8), np.linspace(0.93, 1.01, 1000)).ravel())])
    body = f"h = Mul(x, w) {body.replace('(x', '(h')}" if product else body
    got = run(body, weights={"w": np.float64(1)} if product else None, x=x)
    np.testing.assert_allclose(got, truth(x), relative, absolute)


@pytest.mark.parametrize("name", ["exp", "reciprocal", "gelu", "sin"])
def test_two_parties_keep_the_same_bounds(name):
    body, x, truth, absolute, relative = FUNCTIONS[name]
    np.testing.assert_allclose(run(body, "2pc", x=x[::97]), truth(x[::97]), relative, absolute)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_input_may_be_a_product(name):
    body, x, truth, *_ = FUNCTIONS[name]
    x = x[(abs(x) > 0.1) & (abs(x) < 30_000)][::7]
    got = run(f"h = Mul(x, w) {body.replace('(x', '(h')}", weights={"w": np.float64(0.75)}, x=x)
    np.testing.assert_allclose(got, truth(0.75 * x), 5e-4, 2e-4)


@pytest.mark.parametrize("ring", [32, 64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_calibrated_formats(name, ring):
    body, x, truth, *_ = FUNCTIONS[name]
    x = x[(abs(x) > 0.25) & (abs(x) < 4)][::5]
    got = run(body, options={"ring": ring, "calibrate": [{"x": x}]}, x=x)
    assert abs(got - truth(x)).max() < (1e-2 if ring == 32 else 2e-4) * abs(truth(x)).max()


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("y = Exp(x)", 10.3, [10.5, 11, 30, 32767]),
        ("y = Log(x)", LAST_PLACE, [0, -LAST_PLACE, -5]),
        ("y = Sqrt(x)", 0, [-0.001, -32768]),
        ("y = Reciprocal(x)", -0.001, [0]),
        ("o = Constant<value=double {3000}>() y = Div(o, x)", 0.1, [0, 0.01, -LAST_PLACE]),
        ("e = Constant<value_float=1.5>() y = Pow(x, e)", 0, [-1, 2000]),
        ("e = Constant<value_float=-2.0>() y = Pow(x, e)", -3, [0, 0.001]),
        ("e = Constant<value_float=3.0>() y = Pow(x, e)", -31, [50, -3000, 32767]),
    ],
)
def test_outside_the_domain_only_that_row_fails(body, good, bad):
    with pytest.raises(RangeError) as failure:
        run(body, x=np.array([good, *bad, good], float)[:, None])
    assert failure.value.rows == list(range(1, len(bad) + 1))


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("y = Log(x)", LAST_PLACE, 0),
        ("y = Log(x)", LAST_PLACE, -0.001),
        ("r = Relu(x) y = Log(r)", LAST_PLACE, 0),
        ("y = Sqrt(x)", -4 * LAST_PLACE, -5 * LAST_PLACE),
        ("h = Mul(x, w) y = Sqrt(h)", 0, -0.001),
        ("y = Reciprocal(x)", -3 * LAST_PLACE, 0),
        ("y = Exp(x)", 10.39, 10.5),
    ],
)
def test_in_a_large_tensor_only_that_row_fails(body, good, bad):
    x = np.full((4, 4000), float(good))
    x[1, 7], x[2] = bad, 32767 if "Exp" in body else 0 if "Reciprocal" in body else -32768
    with pytest.raises(RangeError) as failure:
        run(body, weights={"w": np.float64(1)} if "w" in body else None, x=x)
    assert failure.value.rows == [1, 2]


@pytest.mark.parametrize("body", ["y = Div(z, x)", "r = Reciprocal(x) y = Mul(r, z)"])
def test_a_range_that_would_leave_a_quotient_few_places_is_refused(body):
    x, z = np.array([5.5, 0.125]), np.array([100.0, 1])
    np.testing.assert_allclose(run(body, options={"range": 2**20}, x=x, z=z), z / x, 2e-4)
    with pytest.raises(RangeError, match=r"dividing by a secret.*--calibrate"):
        run(body, options={"range": 2**32, "fraction_bits": 8}, x=x, z=z)


def test_what_vanishes_is_exactly_zero():
    assert not run("y = Exp(x)", x=np.linspace(-32768, -14, 9999)).any()
    assert not run("y = Sqrt(x)", x=np.arange(20_000) % 5 * -LAST_PLACE).any()


def test_root_of_a_square_keeps_small_values():
    x = on_grid([0, LAST_PLACE, -1e-3, 0.01, -100])
    np.testing.assert_allclose(run("s = Mul(x, x) y = Sqrt(s)", x=x), abs(x), 1e-5, 6e-5)


def test_division_over_the_whole_range():
    a, b = rng.choice(EVERYTHING, 20_000), rng.choice(EVERYTHING[EVERYTHING != 0], 20_000)
    a, b = a[abs(a / b) < 32_000], b[abs(a / b) < 32_000]
    np.testing.assert_allclose(run("y = Div(a, b)", a=a, b=b), a / b, 2e-5, 6e-5)


@pytest.mark.parametrize(
    ("x", "exponent"),
    [
        (f32([-3, -2, 0, 0, 0.5, 2, 7, 100]), f32([3, -2, 0, 2.5, -3.3, 10, 1, 0.5])),
        (f32([[-3, 2, 0.1]]), np.array([[2], [3], [0]])),
        (np.array([0, -1, 2, 3, -7, 46_340]), np.array([0, 63, 30, 19, 5, 2])),
        (np.array([1, 2, 3]), f32([4, 5, 6])),
    ],
)
@pytest.mark.parametrize("public", [False, True])
def test_powers(x, exponent, public):
    inputs, weights = ({"x": x}, {"e": exponent}) if public else ({"x": x, "e": exponent}, {})
    assert_like_onnx_runtime(make_model("y = Pow(x, e)", inputs, weights), inputs)


@pytest.mark.parametrize("length", [1, 2, 7, 128, 5000])
def test_softmax_of_any_scores(length):
    x = on_grid(
        rng.normal(size=(6, length)) * [[0], [0.1], [1], [5], [100], [5000]] + [[-32768], [1000], [0], [0], [0], [0]]
    )
    got = run("y = Softmax(x)", x=x)
    np.testing.assert_allclose(got, special.softmax(x, -1), 4e-4 + 2e-6 * length, 4e-5)
    assert got.min() >= 0
    np.testing.assert_allclose(
        run("y = LogSoftmax(x)", x=x[:5]), special.log_softmax(x[:5], -1), 0, 2e-4 + 2e-6 * length
    )


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("attribute", ["", "<axis=0>", "<axis=1>", "<axis=-1>"])
@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
def test_softmax_axes(name, attribute, opset):
    inputs = {"x": f32(rng.normal(size=(2, 3, 4)))}
    assert_like_onnx_runtime(make_model(f"y = {name}{attribute}(x)", inputs, opset=opset), inputs)


def standardized(x, epsilon, centre=True):
    x = x - centre * x.mean(-1, keepdims=True)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


@pytest.mark.parametrize("length", [2, 5, 384, 1024, 20_001])
@pytest.mark.parametrize("name", ["LayerNormalization", "RMSNormalization"])
def test_norms_of_large_and_small_rows(name, length):
    deviations = np.geomspace(0.01, 6000, 14)[:, None]
    x = on_grid(standardized(rng.uniform(-1, 1, (14, length)), 0) * deviations + 3)
    x = np.vstack([x, np.zeros(length), np.eye(1, length) * 30_000])
    got = run(f"y = {name}(x, w)", weights={"w": np.ones(length)}, opset=23, x=x)
    expected = standardized(x, 1e-5, name == "LayerNormalization")
    assert (abs(got - expected) <= 1e-4 + 1e-4 * abs(expected) + 5e-6 / np.vstack([deviations, 1, 1])).all()


@pytest.mark.parametrize("ring", [32, 64])
def test_calibrated_norm_softmax_and_division(ring):
    inputs = {
        "x": f32(rng.normal(size=(8, 384)) * np.geomspace(1, 8, 8)[:, None]),
        "d": f32(rng.uniform(0.5, 9, (8, 1))),
    }
    body = "n = LayerNormalization(x, w) s = Softmax(x) q = Div(x, d)"
    model = make_model(body, inputs, {"w": f32(rng.normal(size=384))}, outputs="n, s, q")
    got = run_securely(model, inputs, ring=ring, calibrate=[inputs])
    for name, expected in onnx_runtime(model, inputs).items():
        assert abs(got[name] - expected).max() < (3e-2 if ring == 32 else 3e-4) * abs(expected).max()


def test_layer_norm_gives_its_statistics():
    inputs = {
        "x": f32(rng.normal(5, 2, (2, 3, 4))),
        "w": f32(rng.normal(size=(3, 4))),
        "b": f32(rng.normal(size=(3, 4))),
    }
    model = make_model("y, m, r = LayerNormalization<axis=1, epsilon=0.1>(x, w, b)", inputs, outputs="y, m, r")
    assert_like_onnx_runtime(model, inputs)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(-30_000, 30_000), min_size=2, max_size=9))
def test_simulated_softmax_sums_to_one_and_ignores_a_shift(scores):
    inputs = {"x": on_grid([scores, np.add(scores, 1234.5)])}
    model = load_model(make_model("y = Softmax(x)", inputs), Options())
    got = check_model(model, PROTOCOLS["3pc"], inputs).outputs["y"]
    np.testing.assert_allclose(got.sum(1), 1, 0, 2e-4)
    np.testing.assert_allclose(got[0], got[1], 0, 3e-4)


@pytest.mark.parametrize("protocol", ["3pc", "2pc"])
@pytest.mark.parametrize("depth", [1, 5, 65, 1000])
def test_embedding_of_secret_indices(depth, protocol):
    table, indices = (
        on_grid(rng.normal(size=(depth, 3))),
        np.array([[0, depth - 1, -1], [-depth, depth // 2, depth // 3]]),
    )
    np.testing.assert_allclose(run("y = Gather(w, i)", protocol, {"w": table}, i=indices), table[indices], 0, 5e-5)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("indices", [np.array(1), np.array([[2, -3], [0, 1]])])
def test_secret_indices_into_a_secret_tensor(axis, indices):
    inputs = {"x": rng.integers(-(2**30), 2**30, (3, 4, 70)), "i": indices}
    assert_like_onnx_runtime(make_model(f"y = Gather<axis={axis}>(x, i)", inputs), inputs)


def test_an_index_outside_the_table_fails_its_row():
    with pytest.raises(RangeError) as failure:
        run(
            "y = Gather(w, i)", weights={"w": np.ones((100, 2))}, i=np.array([[99], [100], [-101], [2**31 - 1], [-100]])
        )
    assert failure.value.rows == [1, 2, 3]
