"""Values in range must get the right answer: at its ends, and at the edge of a function's domain."""

import numpy as np
import pytest
from support import assert_like_onnx_runtime, f32, make_model

from mpc_runtime.engines.assisted.party import SLICE
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.threads import run_parties
from mpc_runtime.errors import RangeError
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.report import check_model
from mpc_runtime.model.runner import LoadedModel
from mpc_runtime.model.sharing import combine_outputs, split_inputs, split_weights
from mpc_runtime.tensor import products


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


def test_a_large_input_keeps_its_whole_range_and_its_last_place():
    x = f32(np.random.default_rng(0).integers(-3, 4, (4, 1 << 14)) / 2**16)
    x[0, :2] = -32768, 32767
    weights = {"w": f32(np.eye(1 << 14, 3)), "step": f32(2**-16)}
    model = make_model("y = MatMul(x, w) z = Equal(x, step)", {"x": x}, weights, outputs="y, z")
    assert_like_onnx_runtime(model, {"x": x})


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("body", ["y = MatMul(x, w)", "a = MatMul(x, w) b = MatMul(z, w) y = Add(a, b)"])
def test_large_weights_magnify_no_rounding_of_an_input(body, protocol):
    inputs = {name: f32(np.random.default_rng(0).integers(-99, 99, (50, 1)) / 2**16) for name in "xz"}
    assert_like_onnx_runtime(make_model(body, inputs, {"w": f32([[1983]])}), inputs, 2**-15, protocol=protocol)


@pytest.mark.parametrize(
    ("options", "largest"), [({"fraction_bits": 22}, 180), ({"fraction_bits": 24, "range": 2048}, 45)]
)
def test_a_sum_of_products_keeps_its_whole_range_in_a_wide_format(options, largest):
    inputs = {"x": f32([[largest, 1]]), "z": f32([[1, -largest]])}
    assert_like_onnx_runtime(make_model("a = Mul(x, x) b = Mul(z, z) y = Add(a, b)", inputs), inputs, **options)


@pytest.mark.parametrize("protocol", ["3pc", "2pc"])
@pytest.mark.parametrize("last", ["y = Mul(p, z)", "n = Neg(z) y = Mul(n, p)"])
def test_an_input_that_is_multiplied_twice_costs_the_other_factor_none_of_its_range(last, protocol):
    inputs = {"x": f32([[32000, -32000, 20000]]), "z": f32([[1, 1, -0.875]])}
    assert_like_onnx_runtime(make_model(f"p = Mul(x, z) {last}", inputs), inputs, protocol=protocol)


def test_a_huge_input_enters_each_product_afresh(monkeypatch):
    inputs = {"x": f32([[1.5, -2, 30000]])}
    model = make_model(
        "a = MatMul(x, v) b = MatMul(x, w) y = Sub(a, b)", inputs, {"v": f32(np.eye(3)), "w": f32(np.eye(3) / 4)}
    )

    def bytes_sent():
        return check_model(load_model(model, Options()), PROTOCOLS["3pc"], inputs).cost.bytes_sent

    kept = bytes_sent()
    monkeypatch.setattr(products, "_LARGEST_KEPT", 2)
    assert bytes_sent() == kept + 3 * 16
    assert_like_onnx_runtime(model, inputs)


def rows_that_fail(body, x, weight, added):
    """When a client adds words to one of its shares."""
    model, protocol = load_model(make_model(body, {"x": x}, {"w": f32(weight)}), Options()), PROTOCOLS["3pc"]
    parties = [LoadedModel(model.plan, protocol, i, held) for i, held in enumerate(split_weights(model, protocol))]
    request, shares = split_inputs(model.plan, {"x": x})
    shares[1]["x"][:, -1] += np.array(added, np.uint64)
    answers, counted = run_parties(3, lambda i, channel: parties[i].run(channel, request, [*shares, {}][i]))
    assert counted.rounds == parties[0].estimate(request).rounds
    with pytest.raises(RangeError) as failure:
        combine_outputs(model.plan, answers[:2])
    return failure.value.rows


def test_shares_of_an_input_that_would_wrap_a_product_into_range_fail_their_row():
    x, added = np.zeros((200, 1), np.float32), [0, *[(1 << 43) // 1984] * 199]
    assert rows_that_fail("y = MatMul(x, w)", x, [[1984 - 2**-10]], added) == list(range(1, 200))


@pytest.mark.parametrize("columns", [8, 1 << 14])
@pytest.mark.parametrize("body", ["y = MatMul(x, w)", "y = Add(x, x)", "y = Identity(x)", "y = Mul(x, x)"])
def test_shares_of_an_input_far_out_of_range_fail_their_row(body, columns):
    x = np.zeros((4, columns), np.float32)
    assert rows_that_fail(body, x, np.eye(columns, 2), [0, 3 << 31, 1 << 43, 1 << 63]) == [1, 2, 3]


def test_an_input_of_several_slices_is_checked_in_each():
    x = np.zeros((3, SLICE // 2), np.float32)
    assert rows_that_fail("y = Mul(x, w)", x, 0, [3 << 30, 0, 3 << 30]) == [0, 2]


@pytest.mark.parametrize("exact_rounding", [False, True])
def test_a_large_input_may_lie_at_the_top_of_a_narrow_range(exact_rounding):
    x = np.full((2, 1 << 15), 255 / 256, np.float32)
    model = make_model("y = MatMul(x, w)", {"x": x}, {"w": f32(np.eye(1 << 15, 1) / 2)})
    assert_like_onnx_runtime(model, {"x": x}, 2**-6, range=1, fraction_bits=8, exact_rounding=exact_rounding)


@pytest.mark.parametrize("body", ["y = LpPool<kernel_shape=[1, 2]>(x)", "y = GlobalLpPool(x)"])
def test_the_norm_of_a_small_window_keeps_its_precision(body):
    inputs = {"x": f32(np.linspace(0, 0.01, 200)[None, :, None, None] * [1, 0])}
    assert_like_onnx_runtime(make_model(body, inputs), inputs)


@pytest.mark.parametrize("step", ["Pow(x, three)", "Pow(x, four)", 'Einsum<equation="ij,ij,ij->ij">(x, x, x)'])
def test_a_chain_of_whole_factors_floors_to_itself(step):
    inputs = {"x": f32(np.random.default_rng(0).integers(-12, 13, (4, 100)))}
    model = make_model(f"p = {step} y = Floor(p)", inputs, {"three": f32(3), "four": f32(4)})
    assert_like_onnx_runtime(model, inputs, 0)
