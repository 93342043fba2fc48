"""Products with weights that one party holds, against ONNX Runtime. Each run must cost exactly what was declared."""

import numpy as np
import pytest
from support import assert_like_onnx_runtime, f32, make_model

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Request
from mpc_runtime.model.runner import estimate
from mpc_runtime.model.sharing import split_weights

CASES = {
    "weights on the right": ("y = MatMul(x, w)", (5, 30), (30, 7)),
    "weights on the left": ("y = MatMul(w, x)", (30, 5), (7, 30)),
    "the owner encrypts": ("y = MatMul(x, w)", (3000, 16), (16, 2)),
    "each encrypts in turn": ("h = MatMul(x, w) t = Transpose(h) y = MatMul(t, x)", (2000, 8), (8, 2)),
    "products with no cut between them": ("a = MatMul(x, w) b = MatMul(x, w) y = Add(a, b)", (2, 9), (9, 9)),
    "a weight times a weight": ("v = Mul(w, w) h = MatMul(w, v) y = Add(x, h)", (6, 6), (6, 6)),
    "a few scales": ("y = Mul(x, w)", (2, 5), (5,)),
    "many scales": ("y = Mul(w, x)", (100, 64), (64,)),
    "a scale for each element": ("y = Mul(x, w)", (1, 9000), (1, 9000)),
    "a grouped convolution": ("c = Conv<group=2, strides=[2, 1]>(x, w) y = Relu(c)", (2, 4, 9, 9), (6, 2, 3, 3)),
}


def case(body, data, weights):
    rng = np.random.default_rng(0)
    inputs = {"x": f32(rng.uniform(-1, 1, data))}
    return make_model(body, inputs, {"w": f32(rng.uniform(-1, 1, weights))}), inputs


@pytest.mark.parametrize("name", CASES)
def test_like_onnx_runtime(name):
    long_sums = name == "each encrypts in turn"  # 2,000 rounding errors add up
    assert_like_onnx_runtime(*case(*CASES[name]), 3e-3 if long_sums else 3e-4, protocol="2pc-owner")


@pytest.mark.parametrize(("ring", "tolerance"), [(32, 1e-2), (64, 3e-4)])
@pytest.mark.parametrize("name", ["weights on the right", "many scales", "a grouped convolution"])
def test_calibrated_formats(name, ring, tolerance):
    model, inputs = case(*CASES[name])
    assert_like_onnx_runtime(model, inputs, tolerance, protocol="2pc-owner", ring=ring, calibrate=[inputs])


def test_the_client_is_given_nothing():
    model = load_model(case("h = MatMul(x, w) y = Add(h, w)", (4, 4), (4, 4))[0], Options())
    owner, client = split_weights(model, PROTOCOLS["2pc-owner"])
    assert not client and owner.keys() == model.weights.keys()


def test_a_square_matrix_product_sends_under_14_megabytes():
    plan = load_model(case("y = MatMul(x, w)", (512, 512), (512, 512))[0], Options()).plan
    assert estimate(plan, PROTOCOLS["2pc-owner"], Request({"x": (512, 512)})).bytes_sent < 14e6
