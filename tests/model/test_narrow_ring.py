import numpy as np
import pytest

from mpc_runtime.engines import delivery
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import RangeError
from mpc_runtime.model.calibration.rounding import Moments
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.report import check_model
from mpc_runtime.model.sharing import split_inputs, split_weights
from mpc_runtime.model.weights import Parameter
from mpc_runtime.ring.bilinear import MatrixProduct
from tests.model.random_graphs import RandomGraph
from tests.support import assert_like_onnx_runtime, f32, make_model, onnx_runtime, run_securely

rng = np.random.default_rng(0)
THREE = PROTOCOLS["3pc"]


def normal(*shape):
    return f32(rng.normal(size=shape))


X = normal(6, 4, 8, 8)
WEIGHTS = {"k": normal(4, 4, 3, 3) / 6, "m": normal(8, 8) / 3, "g": normal(8), "axes": np.array([-1])}
UNARY = "Relu Sigmoid Tanh Erf Gelu Softmax LogSoftmax Exp Sin Softplus HardSwish LeakyRelu Abs GlobalMaxPool"
BODIES = [
    *(f"y = {name}(x)" for name in UNARY.split()),
    *(f"a = Abs(x) e = Sigmoid(a) y = {name}(e)" for name in ("Sqrt", "Log", "Reciprocal")),
    "c = Conv<pads=[1,1,1,1]>(x, k) p = MaxPool<kernel_shape=[2,2]>(c) r = Relu(p) y = GlobalAveragePool(r)",
    "c = Conv<pads=[1,1,1,1]>(x, k) s = Add(c, x) y = AveragePool<kernel_shape=[3,3]>(s)",
    "q = MatMul(x, m) s = MatMul(q, x) p = Softmax(s) y = MatMul(p, x)",
    "h = MatMul(x, m) y = LayerNormalization(h, g, g)",
    "s = Sigmoid(x) t = ReduceSum(s, axes) y = Div(x, t)",
    "h = MatMul(x, m) l = Max(h, x) y = Concat<axis=1>(l, h, x)",
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize(("ring", "tolerance"), [(32, 1e-2), (64, 3e-4)])
def test_calibrated_operators_on_unseen_inputs(body, ring, tolerance):
    model, unseen = make_model(body, {"x": X}, WEIGHTS), {"x": np.flip(X, (1, 3)) * f32(0.9)}
    got, expected = run_securely(model, unseen, ring=ring, calibrate=[{"x": X}])["y"], onnx_runtime(model, unseen)["y"]
    assert np.abs(got - expected).max() < tolerance * np.abs(expected).max()


def test_words_have_32_bits_and_traffic_falls():
    source = make_model("c = Conv(x, k) r = Relu(c) y = Conv(r, k)", {"x": X}, WEIGHTS)
    narrow, wide = load_model(source, Options(ring=32, calibrate=[{"x": X}])), load_model(source, Options())
    shares = [*split_weights(narrow, THREE)[:2], *split_inputs(narrow.plan, {"x": X})[1]]
    assert {words.dtype.name for arrays in shares for words in arrays.values()} == {"uint32"}
    assert check_model(narrow, THREE).cost.bytes_sent < 0.6 * check_model(wide, THREE).cost.bytes_sent


@pytest.mark.parametrize("options", [{"range": 16}, {"fraction_bits": 10}, {"range": 32, "fraction_bits": 9}])
def test_one_format_by_hand(options):
    model = make_model("c = Conv(x, k) r = Relu(c) y = Conv(r, k)", {"x": X}, WEIGHTS)
    assert_like_onnx_runtime(model, {"x": X}, 1e-2, ring=32, **options)


@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin", "Hardmax"])
def test_the_place_of_the_largest_of_products_that_fill_the_word(operator):
    x = {"x": f32([[3, -100, 100, 7, 99, -2], [-120, 0, 5, 120, -119, 4]])}
    model = make_model(f"h = MatMul(x, w) y = {operator}<axis=1>(h)", x, {"w": f32(np.eye(6))})
    assert_like_onnx_runtime(model, x, ring=32, range=128)


def test_every_value_under_15_times_the_range_is_right_or_refused():
    x = f32(np.linspace(-15.9, 15.9, 2001))[:, None]
    model = make_model("h = MatMul(x, w) y = Relu(h)", {"x": x}, {"w": f32([[15]])})
    with pytest.raises(RangeError) as caught:
        run_securely(model, {"x": x}, ring=32, range=16)
    answered = np.delete(np.arange(len(x)), caught.value.rows)
    assert set(np.flatnonzero(np.abs(15 * x) < 15.9)) <= set(answered)
    np.testing.assert_allclose(caught.value.outputs["y"][answered], np.maximum(15 * x, 0)[answered], atol=0.01)


def test_a_layer_that_wraps_the_word_is_refused(monkeypatch):
    monkeypatch.setattr("mpc_runtime.model.loading.check_noise", lambda *_: None)  # which would refuse it first
    x, weights = normal(200, 8), {"w": normal(8, 32) * 900}
    with pytest.raises(RangeError) as caught:
        run_securely(make_model("h = MatMul(x, w) y = Relu(h)", {"x": x}, weights), {"x": x}, ring=32, range=16)
    assert len(caught.value.rows) == 200


def test_check_names_the_nodes_with_no_proof():
    inputs, weights = {"x": normal(500, 512)}, {"w": normal(512, 2), "v": f32([[1], [1]])}
    source = make_model("[wide] h = MatMul(x, w) r = Relu(h) [small] y = MatMul(r, v)", inputs, weights)
    (named,) = check_model(load_model(source, Options(ring=32, calibrate=[inputs])), THREE).unproved
    assert "wide" in named
    assert check_model(load_model(source, Options(calibrate=[inputs])), THREE).unproved == ()


def test_an_answer_that_32_bits_would_lose_is_refused():
    inputs = {"x": normal(100)}
    model = make_model("a = Add(x, c) y = Sub(a, c)", inputs, {"c": f32(1e7)})
    with pytest.raises(RangeError, match=r"off by .* use the 64-bit ring"):
        load_model(model, Options(ring=32, calibrate=[inputs]))


def test_rounding_errors_cancel_on_unseen_inputs_of_the_same_kind():
    mixing, weights = rng.normal(size=(5, 300)), rng.normal(size=(300, 20))
    seen, unseen = rng.normal(size=(2, 700, 5)) @ mixing + rng.normal(size=(2, 700, 300)) / 10 + 3
    moments = Moments(Parameter(0, weights, "", (0,)), MatrixProduct())
    moments.see(MatrixProduct(), np.rint(seen * 2**16).astype(np.int64), 16)
    rounded, nearest = moments.rounded(4).array, np.rint(weights * 16) / 16
    assert not (rounded * 16 % 1).any()
    assert np.std(unseen @ (rounded - weights)) < np.std(unseen @ (nearest - weights)) / 3


@pytest.mark.parametrize("protocol", ["3pc", "2pc"])
def test_a_large_answer_is_withheld_piece_by_piece(monkeypatch, protocol):
    monkeypatch.setattr(delivery, "_PIECE", 40)
    x = normal(3, 90) * f32([[1], [50], [1]])
    with pytest.raises(RangeError) as caught:
        run_securely(make_model("y = Mul(x, x)", {"x": x}), {"x": x}, protocol, range=1024)
    assert caught.value.rows == [1]
    np.testing.assert_allclose(caught.value.outputs["y"], x * x * [[1], [0], [1]], atol=3e-4)


def assert_within_a_hundredth_of_the_largest(model, inputs):
    expected = onnx_runtime(model, inputs)["y"]
    got = run_securely(model, inputs, ring=32, calibrate=[inputs])["y"]
    np.testing.assert_allclose(got, expected, 0, abs(expected).max() / 100)


@pytest.mark.parametrize("size", [0.01, 30, 1000])
def test_a_norm_is_as_precise_at_any_size(size):
    inputs = {"x": f32(np.random.default_rng(0).normal(size=(4, 3)) * size)}
    assert_within_a_hundredth_of_the_largest(make_model("y = ReduceL2(x, axes)", inputs, WEIGHTS), inputs)


@pytest.mark.parametrize(("size", "factors"), [(30, 0.01), (1000, 1)])
def test_a_scatter_multiplies_large_values_by_small_ones(size, factors):
    random = np.random.default_rng(0)
    x, updates = (f32(random.normal(size=(4, 5)) * scale) for scale in (size, factors))
    inputs = {"x": x, "i": random.integers(0, 5, (4, 5)), "u": updates}
    model = make_model('y = ScatterElements<axis=1, reduction="mul">(x, i, u)', inputs)
    assert_within_a_hundredth_of_the_largest(model, inputs)


CENTRED_NORMS = [
    "y = LayerNormalization<axis=2>(x, g)",
    "y = InstanceNormalization(x, one, zero)",
    "y = GroupNormalization<num_groups=1>(x, one, zero)",
]


def norm_model(body, x):
    weights = {"g": f32(np.ones(x.shape[-1])), "one": f32([1]), "zero": f32([0]), "axes": np.array([-1])}
    return make_model(body, {"x": x}, weights, opset=21)


@pytest.mark.parametrize("body", CENTRED_NORMS)
@pytest.mark.parametrize("count", [3, 8, 96])
@pytest.mark.parametrize(("ring", "size"), [(32, 1), (32, 30), (64, 8192)])
def test_rows_of_equal_values_normalise_to_zeros(body, count, ring, size):
    random = np.random.default_rng(0)
    x = f32(random.integers(-48, 49, (16, 1, 1)) / 16 * size * np.ones(count))  # float32 sums these exactly
    options = {"calibrate": [{"x": f32(random.uniform(-3, 3, x.shape) * size)}]} if ring == 32 else {}
    tolerance = 2.0**-6 if ring == 32 else 3e-4  # a last place of the coarsest format here
    assert_like_onnx_runtime(norm_model(body, x), {"x": x}, tolerance, ring=ring, **options)


@pytest.mark.parametrize("protocol", ["3pc", "2pc-dealer"])
@pytest.mark.parametrize("body", [*CENTRED_NORMS, "y = LpNormalization(x)"])
def test_a_row_that_rounding_would_decide_fails_alone(body, protocol):
    sample = f32(np.random.default_rng(0).uniform(-90, 90, (4, 1, 24)))
    x = sample * f32([1, 5e-4, 0, 1])[:, None, None]
    model = norm_model(body, x)
    with pytest.raises(RangeError, match="nearly equal") as caught:
        run_securely(model, {"x": x}, protocol, ring=32, calibrate=[{"x": sample}])
    assert caught.value.rows == [1]
    expected = onnx_runtime(model, {"x": x})["y"]
    np.testing.assert_allclose(caught.value.outputs["y"][[0, 2, 3]], expected[[0, 2, 3]], atol=3e-2)


def test_a_faint_row_still_has_a_length():
    x = f32(np.random.default_rng(0).uniform(-90, 90, (3, 1, 3))) * f32([1, 5e-4, 0])[:, None, None]
    assert_within_a_hundredth_of_the_largest(norm_model("y = ReduceL2(x, axes)", x), {"x": x})


def test_calibration_sees_what_large_factors_make_of_a_rounded_zero():
    """A norm gives zeros, which a scatter multiplies by 943."""
    model, inputs, expected = RandomGraph(12886, calibrated=True).model()
    for _ in range(10):
        error = run_securely(model, inputs, ring=32, calibrate=[inputs])["n2_0"] - expected["n2_0"]
        assert np.linalg.norm(error) < 0.05 * np.linalg.norm(expected["n2_0"])
