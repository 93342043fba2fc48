"""One function, run by NumPy on arrays and by the secure protocol on secret tensors."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import onnx_runtime, run_securely

import mpc_runtime as mpc
from mpc_runtime import functional as F
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
generator = np.random.default_rng(0)


def reals(*shape):
    """Sixteenths, so that fixed point holds them exactly, and ties occur."""
    return (generator.integers(-40, 40, shape) / 16).astype(np.float32)


W, BIAS, X, Y = reals(4, 5), reals(5), reals(2, 3, 4), reals(3, 4)
COUNTS, DIVISORS = generator.integers(-9, 10, (3, 4)), generator.choice([-4, -3, 2, 5], (3, 4))


def secure(function, *inputs, examples=None, **options):
    model = mpc.trace(function, inputs if examples is None else examples)
    outputs = run_securely(model, {port.name: x for port, x in zip(model.graph.input, inputs, strict=True)}, **options)
    for port in model.graph.output:  # what the function saw as the shape is what comes out
        for size, actual in zip(port.type.tensor_type.shape.dim, outputs[port.name].shape, strict=True):
            assert not size.HasField("dim_value") or size.dim_value == actual
    return outputs.get("output", outputs)


def assert_like_numpy(function, *inputs, tolerance=5e-4, **options):
    got, expected = secure(function, *inputs, **options), np.asarray(function(*inputs))
    assert (got.shape, got.dtype.kind) == (expected.shape, expected.dtype.kind)
    np.testing.assert_allclose(got, expected, tolerance, tolerance)


ON_REALS = {
    "sums": lambda x, y: 1.5 - x + y - (-y) + Y,
    "products": lambda x, y: 2 * x * y * Y / 4,
    "division": lambda x, y: x / (y * y + 1) + 3 / (abs(y) + 0.5),
    "powers": lambda x, y: x**2 + y**3 + 2**y,
    "layer": lambda x, y: np.maximum(x @ W + BIAS, 0),
    "weight on the left": lambda x, y: W.T @ y.T,
    "vectors": lambda x, y: y[0] @ y.T + y.dot(y[1]),
    "orderings": lambda x, y: np.stack([x < y, x <= y, x > 0.5, x >= Y]),
    "equality": lambda x, y: (x == x[0]) & ~(y != Y) | (x > 1) ^ (y > 1),
    "logic": lambda x, y: np.logical_or(np.logical_not(x > 0), np.logical_and(x, y)),
    "where": lambda x, y: np.where(x > y, x, 0.25),
    "masks as numbers": lambda x, y: (x > 0) * y + (x > 0).sum(0),
    "clip": lambda x, y: np.clip(x, -1, 0.5) + y.clip(Y * 0.5, None),
    "sign": lambda x, y: np.sign(x) * np.minimum(x, y),
    "rounding": lambda x, y: np.floor(x) + np.ceil(y) + x.round(),
    "sum": lambda x, y: x.sum((0, 2)) + np.sum(y, axis=-1) + x.sum(),
    "mean": lambda x, y: x.mean(1, keepdims=True) + np.mean(y),
    "variance": lambda x, y: x.var(axis=2) + y.std(1, ddof=1),
    "extremes": lambda x, y: x.max(axis=1) - np.min(y, 0) + x.max(),
    "positions": lambda x, y: x.argmax(1) + y.argmin(0) + np.argmax(x),
    "running sums": lambda x, y: x.cumsum(1) + np.prod(y, axis=0),
    "any and all": lambda x, y: (x > 2).any(0) ^ np.all(y > -2, axis=0),
    "smooth": lambda x, y: np.tanh(x) + np.exp(y) + np.sin(x) * np.cos(y),
    "roots": lambda x, y: np.sqrt(abs(x)) + np.log(y * y + 1),
    "reshape": lambda x, y: x.reshape(-1, 4)[:3] + np.reshape(y, (3, 4)) + y.flatten().reshape(y.shape),
    "axes": lambda x, y: x.transpose(2, 0, 1) + np.moveaxis(x, -1, 0) + x.T.swapaxes(1, 2),
    "new axes": lambda x, y: np.expand_dims(y, 1).squeeze() + np.broadcast_to(y[0], (2, 3, 4)),
    "join": lambda x, y: np.concatenate([x[0], Y, np.flip(y, 1)], axis=1),
    "split": lambda x, y: np.split(x, 2, 2)[1] + np.split(y, [1, 3], 1)[1],
    "pad": lambda x, y: np.pad(y, ((1, 0), (2, 1)), constant_values=3) + np.pad(y, ((0, 1), (1, 2)), "reflect"),
    "einsum": lambda x, y: np.einsum("abc,bc,cd->ad", x, y, W),
    "loop": lambda x, y: sum(row * len(y) for row in x),
    "arrays as indices": lambda x, y: x[:, [2, 0]] + x[[0, 1], :, [3, 1]].sum() + y[Y > 0].sum(),
    "secret indices": lambda x, y: y[y.argmax(0)[:2] % 3],
    "casts": lambda x, y: x.astype(np.int32) + (y > 0).astype(np.int64),
}


@pytest.mark.parametrize("name", ON_REALS)
def test_reals(name):
    assert_like_numpy(ON_REALS[name], X, Y, tolerance=2e-3 if name in ("powers", "roots") else 5e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a * b - 3 * a + abs(b),
        lambda a, b: a // b * 100 + a % b,
        lambda a, b: a // 4 + 7 % b,
        lambda a, b: a / b + a * 0.5,
        lambda a, b: a @ b.T,
        lambda a, b: ~a + (a & b),
        lambda a, b: a.mean(0),
    ],
)
def test_integers(function):
    assert_like_numpy(function, COUNTS, DIVISORS)


@quick
@given(st.data(), hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
def test_any_basic_index(data, shape):
    index = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    assert_like_numpy(lambda x: x[index], reals(*shape), tolerance=0)


@quick
@given(st.slices(7), st.integers(0, 5))
def test_slices_of_a_dynamic_axis(part, length):
    assert_like_numpy(lambda x: x[part], reals(length, 2), examples=mpc.Input(["rows", 2]), tolerance=0)


@quick
@given(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=3))
def test_broadcasting_with_ties_and_empty_tensors(pair):
    a, b = (reals(*shape).round() for shape in pair.input_shapes)
    assert_like_numpy(lambda x, y: np.where(x >= y, x * y, np.maximum(x, y) - y), a, b)


@pytest.mark.parametrize("rows", [1, 5])
def test_one_trace_serves_every_batch_size(rows):
    def network(x):
        flat = x.reshape(x.shape[0], -1)
        return (flat.reshape(-1, 3, 4).transpose(1, 0, 2).reshape(3, x.shape[0], 4) @ W).mean(0) - flat.mean()

    assert_like_numpy(network, reals(rows, 3, 4), examples=mpc.Input(["batch", 3, 4]))


def test_inputs_and_outputs_get_their_names():
    outputs = secure(lambda age, weight: {"sum": age + weight, "older": age > 1}, X, Y)
    assert list(outputs) == ["sum", "older"]
    model = mpc.trace(lambda age, *, weight: (age, weight + 1), {"weight": Y, "age": X})
    assert [port.name for port in (*model.graph.input, *model.graph.output)] == ["weight", "age", "output0", "output1"]


def test_the_trace_is_valid_onnx_and_holds_no_example():
    model = mpc.trace(ON_REALS["layer"], (X, Y))
    onnx.checker.check_model(model, full_check=True)
    np.testing.assert_allclose(onnx_runtime(model, {"x": X, "y": Y})["output"], ON_REALS["layer"](X, Y))
    assert model == mpc.trace(ON_REALS["layer"], (X + 1, Y * 0))


def plan_of(function):
    return load_model(mpc.trace(function, Y), Options()).plan


def test_constants_stay_out_of_the_plan_unless_they_are_public():
    def network(weights, gain, threshold):
        return lambda x: ((x @ weights) * gain + BIAS > threshold, x / gain)

    assert plan_of(network(W, 2.0, 0.5)) == plan_of(network(np.zeros_like(W), 1.0, 0.0))
    assert not plan_of(lambda x: (x * mpc.public(0.5) + mpc.public(Y)) * mpc.public(3.0)).weights
    np.testing.assert_allclose(secure(lambda x: mpc.public(W.T) @ x.T / mpc.public(4), Y), W.T @ Y.T / 4, atol=1e-4)


def test_a_weight_is_stored_once_and_read_when_it_is_used():
    def network(x):
        bias = np.ones(4)
        first = x + bias + bias
        bias *= 5
        return first + bias

    assert len(plan_of(network).weights) == 2
    assert_like_numpy(network, Y)


def test_a_secret_picks_rows_of_a_weight():
    ids = np.array([[3, 0], [1, 1]])
    np.testing.assert_allclose(secure(lambda ids: F.take(W, ids), ids), W[ids], atol=1e-4)


def test_overflow_in_a_traced_function_is_reported():
    with pytest.raises(mpc.RangeError) as caught:
        secure(lambda x: (x * x).relu(), np.float32([[1], [300], [2]]))
    assert caught.value.rows == [1]


def test_a_function_runs_on_a_cluster(cluster):
    model = cluster.deploy(ON_REALS["layer"], (mpc.Input(["batch", 3, 4]), Y))
    np.testing.assert_allclose(model(X, y=Y), ON_REALS["layer"](X, Y), atol=1e-4)
    with mpc.connect(cluster.folder / "owner") as owner, mpc.connect(cluster.folder / "client") as client:
        owner.deploy(lambda x: x.argmax(1), "traced", example_inputs=Y)
        np.testing.assert_array_equal(client.model("traced").infer({"x": Y}).outputs["output"], Y.argmax(1))
        owner.remove("traced")
