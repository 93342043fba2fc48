"""What saves rounds gives ONNX Runtime's answers: branches that share theirs, and maxima by comparing every pair."""

import threading

import numpy as np
import pytest
from support import assert_like_onnx_runtime, f32, make_model, run_securely

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import ModelError, RangeError
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.runner import estimate
from mpc_runtime.model.sharing import FRACTIONS, on_one_scale, split_inputs

rng = np.random.default_rng(0)


def cost(model, inputs, protocol="3pc"):
    plan = load_model(model, Options()).plan
    return estimate(plan, PROTOCOLS[protocol], split_inputs(plan, inputs)[0])


def towers(count, activation, inputs):
    """Each is written out before the next begins, and has a width of its own."""
    body, weights = "", {}
    for n in range(count):
        body += f"a{n} = MatMul(x, v{n}) b{n} = {activation}(a{n}) c{n} = MatMul(b{n}, w{n}) y{n} = Relu(c{n}) "
        weights |= {f"v{n}": f32(rng.normal(size=(6, 40 + n))), f"w{n}": f32(rng.normal(size=(40 + n, 3)) / 8)}
    return make_model(body, inputs, weights, outputs=", ".join(f"y{n}" for n in range(count)))


@pytest.mark.parametrize("protocol", ["3pc", "2pc"])
@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Gelu", "Abs", "Softmax"])
def test_branches_give_the_same_answers(activation, protocol):
    inputs = {"x": f32(rng.normal(size=(3, 6)))}
    assert_like_onnx_runtime(towers(3, activation, inputs), inputs, 1e-3, protocol=protocol)


@pytest.mark.parametrize("activation", ["Relu", "Sigmoid", "Gelu"])
def test_four_branches_take_the_rounds_of_one(activation):
    inputs = {"x": f32(rng.normal(size=(3, 6)))}
    assert cost(towers(4, activation, inputs), inputs).rounds == cost(towers(1, activation, inputs), inputs).rounds


def test_contests_in_branches_share_their_rounds():
    inputs = {name: f32(rng.normal(size=(rows, 2, 7))) for name, rows in zip("abc", (1, 2, 3), strict=True)}
    bodies = [f"{name}_max = ArgMax<axis=2>({name}) " for name in inputs]
    three = make_model("".join(bodies), inputs, outputs="a_max, b_max, c_max")
    assert_like_onnx_runtime(three, inputs)
    assert cost(three, inputs).rounds == cost(make_model(bodies[0], inputs, outputs="a_max"), inputs).rounds


def test_an_overflow_in_one_branch_fails_only_its_row():
    inputs = {"a": np.ones((4, 50)), "b": np.ones((4, 70))}
    inputs["a"][1, 49] = inputs["b"][2, 0] = 30_000
    body = "p = Mul(a, w) q = Mul(b, w) y = Relu(p) z = Relu(q)"
    with pytest.raises(RangeError) as failure:
        run_securely(make_model(body, inputs, {"w": np.float64(100)}, outputs="y, z"), inputs)
    assert failure.value.rows == [1, 2]


def test_a_fault_in_one_branch_is_reported_and_stops_the_others():
    inputs = {"a": f32(np.ones((2, 3))), "b": f32(np.ones((2, 3)))}
    body = "y, i = TopK(a, one) z, j = TopK(b, many)"
    model = make_model(body, inputs, {"one": np.array([1]), "many": np.array([4])}, outputs="y, z")
    with pytest.raises(ModelError, match="has no top 4"):
        run_securely(model, inputs)
    for thread in threading.enumerate():
        if thread.name == "turn":
            thread.join(10)
            assert not thread.is_alive()


@pytest.mark.parametrize("shape", [(1, 3), (5, 16), (3, 17), (2, 300), (400, 37)])
@pytest.mark.parametrize("node", ["ArgMax<axis=1>", "ArgMax<axis=1, select_last_index=1>", "ArgMin", "ReduceMax"])
def test_maxima_with_ties_and_extremes_are_exact(node, shape):
    inputs = {"x": f32(rng.choice([-32767, -1, 0, 2.0**-16, 5, 32767], shape, p=[0.3, 0.3, 0.2, 0.1, 0.05, 0.05]))}
    assert_like_onnx_runtime(make_model(f"y = {node}(x)", inputs), inputs, 0)


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize("window", ["kernel_shape=[2, 2], strides=[2, 2]", "kernel_shape=[3, 2], pads=[1, 0, 1, 1]"])
def test_a_pool_between_a_product_and_its_relu(window, rows):
    inputs = {"x": f32(rng.normal(size=(rows, 2, 7, 6)))}
    body = f"c = Conv(x, w, b) r = Relu(c) y = MaxPool<{window}>(r)"
    model = make_model(body, inputs, {"w": f32(rng.normal(size=(3, 2, 1, 1))), "b": f32([-3, 0, 1])})
    assert_like_onnx_runtime(model, inputs)
    assert run_securely(model, inputs)["y"].min() == 0


def test_ten_classes_take_one_round_more_than_three():
    few, many = ({"x": f32(np.ones((1, classes)))} for classes in (3, 10))
    three, ten = (cost(make_model("y = ArgMax<axis=1>(x)", inputs), inputs).rounds for inputs in (few, many))
    assert ten == three + 1


def test_parts_of_a_batch_are_brought_to_one_scale():
    parts = [{"0": np.array([3], np.uint64), FRACTIONS: np.array([fraction])} for fraction in (15, 16)]
    assert [(part["0"].item(), part[FRACTIONS].item()) for part in on_one_scale(parts)] == [(6, 16), (3, 16)]
