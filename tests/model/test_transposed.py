import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import MpcError
from tests.support import assert_like_onnx_runtime, f32, make_model, run_securely

rng = np.random.default_rng(0)


def normal(*shape):
    return f32(rng.normal(size=shape))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.data(), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_like_onnx_runtime(data, rank, groups, secret_filters):
    sizes, strides, dilations = (data.draw(st.lists(st.integers(1, 3), min_size=rank, max_size=rank)) for _ in range(3))
    pads = data.draw(st.lists(st.integers(0, 1), min_size=2 * rank, max_size=2 * rank))
    extra = [data.draw(st.integers(0, stride - 1)) for stride in strides]
    attributes = f"strides={strides}, dilations={dilations}, pads={pads}, output_padding={extra}, group={groups}"
    inputs, weights = {"x": normal(2, 2 * groups, *[4, 3, 5][:rank])}, {"b": normal(3 * groups)}
    (inputs if secret_filters else weights)["w"] = normal(2 * groups, 3, *sizes)
    assert_like_onnx_runtime(make_model(f"y = ConvTranspose<{attributes}>(x, w, b)", inputs, weights), inputs)


@pytest.mark.parametrize(
    "attributes",
    [
        'auto_pad="SAME_UPPER"',
        'auto_pad="SAME_LOWER"',
        'auto_pad="VALID"',
        "output_shape=[8,13]",
        "output_shape=[10,16]",
        "output_shape=[10,15], output_padding=[1,1]",
    ],
)
def test_padding_from_the_wanted_size(attributes):
    inputs = {"x": normal(1, 2, 4, 5)}
    model = make_model(f"y = ConvTranspose<strides=[2,3], {attributes}>(x, w)", inputs, {"w": normal(2, 2, 3, 3)})
    assert_like_onnx_runtime(model, inputs)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("ring", [32, 64])
def test_every_protocol_and_ring(protocol, ring):
    inputs, weights = {"x": normal(2, 4, 5, 5)}, {"w": normal(4, 3, 4, 3), "d": normal(6, 1, 3, 3)}
    body = "t = ConvTranspose<strides=[2,2], pads=[1,0,1,1], group=2>(x, w) r = Relu(t) y = Conv<group=6>(r, d)"
    tolerance, model = 3e-4 if ring == 64 else 0.1, make_model(body, inputs, weights)
    assert_like_onnx_runtime(model, inputs, tolerance, protocol=protocol, ring=ring, calibrate=[inputs])


def test_groups_do_not_add_to_each_others_gain():
    inputs = {"x": normal(1, 1024, 2, 2)}
    weights = {"w": np.full((1024, 1, 4, 4), 0.25, np.float32)}
    assert_like_onnx_runtime(make_model("y = ConvTranspose<strides=[2,2], group=1024>(x, w)", inputs, weights), inputs)


def test_col2im():
    inputs, shapes = {"x": normal(2, 12, 12)}, {"image": np.array([5, 6]), "block": np.array([2, 3])}
    body = "y = Col2Im<strides=[2,1], dilations=[1,2], pads=[1,1,0,1]>(x, image, block)"
    assert_like_onnx_runtime(make_model(body, inputs, shapes), inputs)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("group=3", r"3 groups .* \(4, 1, 3, 3\)"),
        ("pads=[4,0,4,0]", r"size \(-1, 7\)"),
        ("strides=[99999,99999]", "limit"),
    ],
)
def test_refusals(attributes, message):
    inputs = {"x": normal(1, 4, 5, 5)}
    model = make_model(
        f"t = ConvTranspose<{attributes}>(x, w) y = Add(t, c)", inputs, {"w": normal(4, 1, 3, 3), "c": f32(1)}
    )
    with pytest.raises(MpcError, match=message):
        run_securely(model, inputs)
