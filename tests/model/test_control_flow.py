"""Functions, branches and loops, and the public inputs that may steer them."""

import numpy as np
import onnx
import pytest

import mpc_runtime as mpc
from mpc_runtime.errors import InputError, ModelError, ShapeError, UnsupportedModelError
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import MAX_NESTING, MAX_TRIPS
from mpc_runtime.model.sharing import split_inputs
from tests.support import assert_like_onnx_runtime, f32, make_model, onnx_runtime, run_securely

pytestmark = pytest.mark.filterwarnings("ignore::mpc_runtime.errors.PublicInputWarning")
rng = np.random.default_rng(0)
WEIGHTS = {"w": f32(rng.normal(size=(3, 3)) / 2), "h0": f32([0.5, -1, 2]), "zero": 0, "one": 1, "two": 2, "yes": True}

BRANCH = """
    s = Shape(x) n = Gather(s, zero) long = Greater(n, two)
    y = If(long) <then_branch = a () => (float[?, 3] p) { p = MatMul(x, w) },
                  else_branch = b () => (float[?, 3] q) { r = Relu(x) q = Add(r, h0) }>
"""
LOOP = """
    s = Shape(x) n = Gather(s, zero)
    last, y = Loop(n, yes, h0) <body = b (int64 i, bool go, float[3] h) => (bool on, float[3] next, float[3] out) {
        row = Gather(x, i) p = MatMul(h, w) t = Add(p, row) next = Tanh(t) out = Mul(next, row) on = Identity(go)
    }>
"""
WHILE = """
    s = Shape(x) n = Gather(s, zero)
    k, y = Loop("", yes, zero, x) <body = b (int64 i, bool go, int64 c, float[?, 3] h)
            => (bool on, int64 d, float[?, 3] g) {
        d = Add(c, two) on = Less(d, n) m = Mod(i, two) odd = Equal(m, one)
        g = If(odd) <then_branch = t () => (float[?, 3] p) { p = MatMul(h, w) },
                     else_branch = e () => (float[?, 3] q) { q = Sub(h, x) }>
    }>
"""
SCAN = """
    last, y = Scan(h0, x) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        scan_output_directions = [1], body = b (float[3] h, float[3] row) => (float[3] next, float[3] out) {
            p = MatMul(h, w) next = Add(p, row) out = Relu(next)
    }>
"""
SEQUENCE = "parts = SplitToSequence<keepdims=0>(x) first = SequenceAt(parts, zero) more = SequenceInsert(parts, first) "
SEQUENCE += "y = ConcatFromSequence<axis=1, new_axis=1>(more)"


@pytest.mark.parametrize("body", [BRANCH, LOOP, WHILE, SCAN, SEQUENCE], ids=["if", "loop", "while", "scan", "sequence"])
@pytest.mark.parametrize("calibrated", [False, True])
def test_the_input_size_steers_one_plan(body, calibrated):
    sample = {"x": f32(rng.normal(size=(6, 3)) * 3)}
    model = make_model(body, sample, WEIGHTS, dynamic=True)
    for rows in (1, 2, 5):
        inputs = {"x": f32(rng.normal(size=(rows, 3)))}
        assert_like_onnx_runtime(model, inputs, 1e-3, calibrate=[sample] if calibrated else None)


def test_weights_that_a_loop_carries_stay_secret():
    plan = load_model(
        make_model(
            WHILE + LOOP.replace("s = Shape(x) n = Gather(s, zero)", "").replace("last, y", "last, z"),
            {"x": f32([[1, 2, 3]])},
            WEIGHTS,
            outputs="y, z",
            dynamic=True,
        ),
        Options(),
    ).plan
    assert {constant.dtype for constant in plan.constants} <= {"int64", "bool"}
    assert {weight.shape for weight in plan.weights} == {(3,), (3, 3)}


def test_a_loop_of_no_trips_gives_its_initial_values():
    inputs = {"x": f32([1, 2]), "n": np.array(0)}
    body = "y = Loop(n, yes, x) <body = b (int64 i, bool go, float[2] h) => (bool go, float[2] g) { g = Add(h, h) }>"
    assert run_securely(make_model(body, inputs, WEIGHTS), inputs, public_inputs=["n"])["y"].tolist() == [1, 2]


def test_an_endless_loop_is_refused():
    body = 'y = Loop("", yes, x) <body = b (int64 i, bool go, float[?] h) => (bool go, float[?] h) {}>'
    inputs = {"x": f32([1, 2])}
    with pytest.raises(ShapeError, match=f"{MAX_TRIPS} trips"):
        run_securely(make_model(body, inputs, WEIGHTS, dynamic=True), inputs)


def test_a_branch_on_a_secret_is_refused():
    body = BRANCH.replace("long = Greater(n, two)", "t = ReduceSum<keepdims=0>(x) long = Cast<to=9>(t)")
    with pytest.raises(UnsupportedModelError, match=r"If node .* depends on the inputs \['x'\].*--public-input"):
        load_model(make_model(body, {"x": f32([[1, 2, 3]])}, WEIGHTS), Options())


def with_functions(body, *functions):
    header = '<ir_version: 9, opset_import: ["": 20, "own": 1]> g (float[2, 3] x) => (float[2, 3] y)'
    texts = (f'<domain: "own", opset_import: ["": 20, "own": 1]> {function}' for function in functions)
    return onnx.parser.parse_model(f"{header} {{ {body} }} {' '.join(texts)}")


def test_functions_take_attributes_defaults_and_other_functions():
    model = with_functions(
        "h = own.Twice<s=0.25>(x) k = own.Leak(h) y = own.Leak<slope=2.0>(k)",
        "Leak<slope: float = 0.5>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }",
        "Twice<s>(a) => (b) { c = Constant<value_float: float = @s>() "
        "h = own.Leak<slope: float = @s>(a) b = Sub(h, c) }",
    )
    x = f32(rng.normal(size=(2, 3)))
    h = np.where(x < 0, x / 4, x) - 0.25
    np.testing.assert_allclose(run_securely(model, {"x": x})["y"], h, atol=1e-4)


def test_functions_that_recurse_or_multiply_are_refused():
    with pytest.raises(ModelError, match=f"nest over {MAX_NESTING} deep"):
        load_model(with_functions("y = own.F(x)", "F(a) => (b) { b = own.F(a) }"), Options())
    doubling = [f"F{n}(a) => (b) {{ h = own.F{n + 1}(a) b = own.F{n + 1}(h) }}" for n in range(30)]
    with pytest.raises(ModelError, match="nodes; the limit is"):
        load_model(with_functions("y = own.F0(x)", *doubling, "F30(a) => (b) { b = Relu(a) }"), Options())


RESHAPED = {"x": f32(np.arange(6)), "shape": np.array([2, 3])}


def test_a_public_input_must_be_declared_and_the_client_is_told(cluster):
    source = make_model("r = Relu(x) y = Reshape(r, shape)", RESHAPED)
    with pytest.raises(UnsupportedModelError, match=r"Reshape node 1 depends on the inputs \['shape'\]"):
        cluster.deploy(source)
    with pytest.raises(InputError, match="cannot be declared public"):
        cluster.deploy(source, public_inputs=["size"])
    model = cluster.deploy(source, public_inputs=["shape"])
    assert [port.public for port in model.plan.inputs] == [False, True]
    for shape in ([2, 3], [6, 1]):
        inputs = RESHAPED | {"shape": np.array(shape)}
        with pytest.warns(mpc.PublicInputWarning, match=r"\['shape'\]"):
            np.testing.assert_array_equal(model.infer(inputs).outputs["y"], onnx_runtime(source, inputs)["y"])
    with pytest.raises(InputError):
        model.infer(RESHAPED | {"shape": np.array([4, 4])})


def test_only_declared_inputs_are_in_the_request():
    plan = load_model(make_model("y = Reshape(x, shape)", RESHAPED), Options(public_inputs=["shape"])).plan
    request, shares = split_inputs(plan, RESHAPED)
    assert (list(request.public), list(shares[0])) == (["shape"], ["x"])
    assert request == split_inputs(plan, RESHAPED | {"x": -RESHAPED["x"]})[0]


@pytest.mark.parametrize(
    "body", ["y = Expand(x, n)", "y = Tile(x, n)", "y = ConstantOfShape(n)", "y = Range(zero, n, one)"]
)
def test_a_huge_public_size_is_refused_before_anything_is_made(body):
    inputs = {"x": f32([1]), "n": np.array([2**40])}
    with pytest.raises(ShapeError, match="past the limit"):
        run_securely(make_model(body, inputs, WEIGHTS), inputs, public_inputs=["n"])
