"""Bad models, bad inputs and overflows: a clear error, and never a wrong answer."""

import resource

import numpy as np
import onnx
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import f32, make_model, onnx_runtime, run_securely

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import InputError, ModelError, MpcError, RangeError, UnsupportedModelError
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Plan, Request
from mpc_runtime.model.runner import estimate
from mpc_runtime.model.sharing import split_inputs

X = {"x": f32([[1, 2]])}


def dense(w, body="y = MatMul(x, w)", x=X):
    return make_model(body, x, {"w": f32(w)}, dynamic=True)


def test_one_error_lists_every_unsupported_operator():
    body = "a = Unique(x) b = RandomUniformLike(x) c = RandomUniformLike(b) d = my.Thing(c) y = Relu(d)"
    model = make_model("y = Relu(x)", X)
    model.graph.ClearField("node")
    model.graph.node.extend(onnx.parser.parse_graph(f"g () => () {{ {body} }}").node)
    model.opset_import.add(domain="my", version=1)
    with pytest.raises(UnsupportedModelError, match=r"(?s)RandomUniformLike: 2 times.*Unique.*my\.Thing"):
        load_model(model, Options())


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"x": [[1, np.nan]]}, InputError, r"NaN or infinite at \(0, 1\)"),
        ({"x": [[-np.inf, 1]]}, InputError, "NaN or infinite"),
        ({"x": [[1, 2], [1e30, 0]]}, RangeError, r"±32768 at \(1, 0\).*--calibrate"),
        ({"x": [[32768, 0]]}, RangeError, "32768"),
        ({"x": [[1, 2, 3]]}, InputError, r"\(1, 3\).*batch=1, 2"),
        ({"x": [1, 2]}, InputError, r"\(2,\)"),
        ({"z": [[1, 2]]}, InputError, r"\['x'\].*\['z'\]"),
        ({"x": [[1, 2], [3]]}, InputError, "rectangular"),
        ({"x": [["a", "b"]]}, InputError, "numbers"),
        ([[1, 2]], InputError, "dictionary"),
    ],
)
def test_bad_input_is_refused_before_it_is_shared(inputs, error, message):
    plan = load_model(dense([[1], [2]]), Options()).plan
    with pytest.raises(error, match=message):
        split_inputs(plan, inputs)


@pytest.mark.parametrize(
    ("w", "error", "message"),
    [
        ([[8192], [0]], RangeError, "wrap the word.*--calibrate"),
        ([[1000], [-1000]], RangeError, "sum to 2000"),
        ([[1e-6], [0]], RangeError, "survive.*--calibrate"),
        ([[np.nan], [0]], ModelError, "NaN"),
    ],
)
def test_weights_that_fixed_point_cannot_hold_are_refused(w, error, message):
    with pytest.raises(error, match=message):
        load_model(dense(w), Options())


@pytest.mark.parametrize("content", [b"", b"not a model", b"\x08\x09"])
def test_a_file_that_is_no_model(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=r"model\.onnx"):
        load_model(tmp_path / "model.onnx", Options())
    with pytest.raises(InputError, match="no model file"):
        load_model(tmp_path / "missing.onnx", Options())


def damaged(data, rng):
    data = bytearray(data)
    data[rng.integers(len(data))] = rng.choice([rng.integers(256), rng.integers(48, 58)])
    return bytes(data[: rng.integers(len(data))] if rng.random() < 0.1 else data)


def test_a_damaged_model_or_plan_loads_or_gets_a_clear_error(tmp_path):
    rng, x = np.random.default_rng(0), {"x": np.zeros((1, 1, 4), np.float32)}
    body = "a = Conv<pads=[1,1]>(x, w) b = Relu(a) c = MaxPool<kernel_shape=[2]>(b) d = Reshape(c, s) y = Gemm(d, v)"
    model = make_model(body, x, {"w": f32([[[1, 2]]]), "s": [1, -1], "v": f32(np.ones((4, 1)))})
    plan, refused = load_model(model, Options()).plan.to_bytes(), 0
    for _ in range(600):
        (tmp_path / "model.onnx").write_bytes(damaged(model.SerializeToString(), rng))
        for attempt in (
            lambda: load_model(tmp_path / "model.onnx", Options()),
            lambda: Plan.from_bytes(damaged(plan, rng)),
        ):
            try:
                attempt()
            except MpcError:
                refused += 1
    assert refused > 600


@pytest.mark.parametrize(
    "body", ["y = MatMul(x, w)", "h = MatMul(x, w) y = Relu(h)", "h = MatMul(x, w) y = ArgMax<axis=1>(h)"]
)
def test_an_overflow_fails_its_row_alone(body):
    x = {"x": f32([[1, 2], [3000, 200], [-3, 4], [-3000, 5]])}
    model = dense([[400, 1], [100, 2]], body, x)
    with pytest.raises(RangeError, match=r"rows 1, 3.*--calibrate") as failure:
        run_securely(model, x)
    assert failure.value.rows == [1, 3]
    np.testing.assert_allclose(failure.value.outputs["y"][::2], onnx_runtime(model, x)["y"][::2], atol=1e-3)


@pytest.mark.parametrize(
    "mix", ["t = Transpose(r) y = MatMul(t, r)", "y = ReduceMean(r)", "y = Concat<axis=0>(r, r)", "y = Transpose(r)"]
)
def test_an_overflow_fails_every_row_once_rows_are_mixed(mix):
    x = {"x": f32([[0.01, 0.02], [3000, 200]])}
    with pytest.raises(RangeError) as failure:
        run_securely(dense([[400, 1], [100, 2]], f"h = MatMul(x, w) r = Relu(h) {mix}", x), x)
    assert failure.value.rows == [0, 1] and not failure.value.outputs["y"].any()


@pytest.mark.parametrize("count", [2, 64, 4096])
def test_equal_overflows_do_not_cancel(count):
    x = {"x": np.full((1, count, 1), 16384, np.float32)}
    for _ in range(10):
        with pytest.raises(RangeError):
            run_securely(dense([[1024]], "h = MatMul(x, w) y = Relu(h)", x), x)


# Each step, and how far it can carry the errors e and f of its arguments a and b.
STEPS = {
    "MatMul({a}, w)": lambda e, f, a, b, w, s: e * w * 2,
    "Mul({a}, s)": lambda e, f, a, b, w, s: e * s,
    "Mul({a}, {b})": lambda e, f, a, b, w, s: e * b + f * a + e * f,
    "Add({a}, {b})": lambda e, f, *_: e + f,
    "Sub({a}, {b})": lambda e, f, *_: e + f,
    "Relu({a})": lambda e, *_: e,
    "MaxPool<kernel_shape=[2], pads=[0,1]>({a})": lambda e, *_: e,
}
ROUNDING = 3 * 2.0**-15  # at most two cuts a step, of 1.5 units each


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 5)), min_size=1, max_size=5), st.integers(0, 999)
)
def test_large_powers_of_two_are_right_or_refused(steps, seed):
    """Powers of two wrap to exactly zero, which is the hardest overflow to notice."""
    rng = np.random.default_rng(seed)

    def powers(shape, top):
        return f32(rng.choice([-1, 1], shape) * 2.0 ** rng.integers(0, rng.integers(1, top), shape))

    body = " ".join(
        f"v{i + 1} = {step.format(a=f'v{i}', b=f'v{pick % (i + 1)}')}" for i, (step, pick) in enumerate(steps)
    )
    x, weights = {"v0": powers((2, 1, 2), 16)}, {"w": powers((2, 2), 11), "s": powers(2, 12)}
    names = [f"v{i + 1}" for i in range(len(steps))]
    expected = x | onnx_runtime(make_model(body, x, weights, outputs=", ".join(names)), x)
    try:
        got = run_securely(make_model(body, x, weights, outputs=names[-1]), x)[names[-1]]
    except RangeError:
        return
    sizes, errors = {name: float(abs(value).max()) for name, value in (expected | weights).items()}, [0.0]
    for i, (step, pick) in enumerate(steps):
        arguments = (sizes[name] for name in (f"v{i}", f"v{pick % (i + 1)}", "w", "s"))
        errors.append(STEPS[step](errors[i], errors[pick % (i + 1)], *arguments) + ROUNDING)
    np.testing.assert_allclose(got, expected[names[-1]], rtol=1e-6, atol=errors[-1])


@pytest.mark.parametrize(("step", "mixes"), [("y = Relu(h)", False), ("m = ReduceMean(h) y = Sub(h, m)", True)])
def test_the_plan_says_whether_rows_may_be_sent_apart(step, mixes):
    assert load_model(dense([[1], [2]], f"h = MatMul(x, w) {step}"), Options()).plan.mixes_rows == mixes


def test_estimating_a_huge_request_touches_little_memory():
    plan = load_model(dense(np.ones((2, 50)), "h = MatMul(x, w) y = Relu(h)"), Options()).plan
    before = psutil.Process().memory_info().rss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    cost = estimate(plan, PROTOCOLS["3pc"], Request({"x": (2_000_000, 2)}))
    assert cost.memory_bytes > 2**30
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 < max(before[0] + 2**27, before[1] * 1024 + 1)
