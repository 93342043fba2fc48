"""The operators of the usual CNNs and MLPs, through the secure protocol, against ONNX Runtime."""

import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import assert_like_onnx_runtime, f32, make_model, run_securely

from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options

seeded = settings(derandomize=True, deadline=None, max_examples=30)
rng = np.random.default_rng(0)


def normal(*shape):
    return f32(rng.normal(size=shape))


def check(body, x, weights=None, **keywords):
    assert_like_onnx_runtime(make_model(body, {"x": x}, weights, **keywords), {"x": x})


def statistics(channels):
    return {"g": normal(channels), "b": normal(channels), "m": normal(channels), "v": abs(normal(channels)) + 0.5}


@st.composite
def windows(draw):
    """ONNX attributes, the kernel's shape, and spatial sizes that fit them."""
    rank = draw(st.integers(1, 3))
    sizes, strides, dilations = (draw(st.lists(st.integers(1, 3), min_size=rank, max_size=rank)) for _ in range(3))
    padding = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if padding == "NOTSET":
        rest = f"dilations={dilations}, pads={[draw(st.integers(0, size - 1)) for size in sizes * 2]}"
    else:
        assume(all(stride <= size for stride, size in zip(strides, sizes, strict=True)))
        rest, dilations = f'auto_pad="{padding}"', [1] * rank
    spatial = [(size - 1) * gap + draw(st.integers(1, 5)) for size, gap in zip(sizes, dilations, strict=True)]
    return f"kernel_shape={sizes}, strides={strides}, {rest}", sizes, spatial


@seeded
@given(windows(), st.integers(1, 3), st.integers(1, 2), st.booleans())
def test_conv(window, groups, channels, bias):
    attributes, sizes, spatial = window
    weights = {"w": normal(2 * groups, channels, *sizes), "b": normal(2 * groups)}
    body = f"y = Conv<{attributes}, group={groups}>(x, w{', b' * bias})"
    check(body, normal(2, groups * channels, *spatial), weights)


@seeded
@given(windows(), st.integers(0, 1), st.sampled_from(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "]))
def test_pools(window, ceil_mode, pool):
    attributes, _, spatial = window
    if ceil_mode and "count_include_pad" in pool:  # with dilations it is refused: the references disagree
        attributes = re.sub(r"dilations=\[.*?\], ", "", attributes)
    check(f"y = {pool}{attributes}, ceil_mode={ceil_mode}>(x)", normal(2, 2, *spatial) - 2)


@pytest.mark.parametrize(
    ("body", "shape", "weights"),
    [
        ("y = Gemm<alpha=0.5, beta=-2.0, transB=1>(x, w, b)", (3, 5), {"w": (4, 5), "b": (1, 4)}),
        ("y = Gemm<transA=1>(x, w)", (5, 3), {"w": (5, 4)}),
        ("y = Gemm<transB=1, alpha=0.25>(x, x, b)", (3, 5), {"b": ()}),
        ("y = MatMul(x, w)", (2, 3, 5), {"w": (5,)}),
        ("y = MatMul(w, x)", (2, 5, 3), {"w": (4, 5)}),
        ("y = MatMul(x, w)", (5,), {"w": (2, 5, 3)}),
        ("v = Identity(w) t = Transpose(v) y = MatMul(x, t)", (2, 5), {"w": (3, 5)}),
        ("t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)", (2, 3, 4), {}),
        ("a = Mul(x, w) b = Add(w, a) y = Mul(b, x)", (2, 3, 4), {"w": (3, 1)}),
        ("y = Mul(x, x)", (), {}),
        (
            "a = MatMul(x, w) b = MatMul(x, v) c = Add(a, b) d = Add(c, a) y = Sub(d, x)",
            (2, 3),
            {"w": (3, 3), "v": (3, 3)},
        ),
        ("a = MatMul(x, w) r = Relu(x) y = Concat<axis=-1>(a, r, x, v)", (2, 3), {"w": (3, 4), "v": (2, 1)}),
        ("y = GlobalAveragePool(x)", (2, 3, 150, 150), {}),
        ("y = GlobalMaxPool(x)", (2, 3, 5, 3), {}),
        ("y = Flatten<axis=-1>(x)", (2, 3, 4), {}),
        ("y = Identity(x)", (2, 3), {}),
        ("y = Relu(x)", (0, 3), {}),
    ],
)
def test_linear_and_shape_operators(body, shape, weights):
    check(body, f32(normal(*shape) + 1), {name: normal(*sizes) for name, sizes in weights.items()})


@pytest.mark.parametrize(
    ("low", "high"), [(0, 6), (-1.5, 0.25), (2, 1), (-3.4e38, 1), (-1, np.inf), (-np.inf, np.inf), (-30000, 30000)]
)
@pytest.mark.parametrize("source", ["Identity(x)", "Mul(x, w)"])
def test_clip(low, high, source):
    x = f32([-32000, -7, -1, 0, 0.1, 5.5, 6, 32000])
    check(f"h = {source} y = Clip(h, low, high)", x, {"low": f32(low), "high": f32(high), "w": f32(1)})


def test_clip_with_attributes_and_with_one_bound():
    check("y = Clip<min=-0.5, max=0.5>(x)", normal(9), opset=9)
    check("y = Clip(x, , high)", normal(9), {"high": f32(0.5)})


@pytest.mark.parametrize("attributes", ["axis=1", "axis=-1, keepdims=0", "axis=0", "axis=1, select_last_index=1"])
@pytest.mark.parametrize("source", ["Identity(x)", "Mul(x, w)", "Relu(x)"])
def test_argmax_breaks_ties_as_onnx_does(attributes, source):
    x = f32(rng.integers(-2, 3, (6, 7, 5)) * 15999.3)
    check(f"h = {source} y = ArgMax<{attributes}>(h)", x, {"w": f32(0.7)})


def test_maxima_of_values_at_opposite_ends_of_the_range():
    x = f32([[[-32000, 32000, 32000, -32000]]])
    check("h = Mul(x, w) y = MaxPool<kernel_shape=[2]>(h)", x, {"w": f32(1)})
    check("y = MaxPool<kernel_shape=[2]>(x)", x)


@pytest.mark.parametrize(
    ("before", "shape", "weights", "left"),
    [
        ("Conv(x, w, c)", (2, 2, 5, 5), {"w": (3, 2, 3, 3), "c": (3,)}, ["Conv"]),
        ("Conv(x, w)", (2, 2, 5), {"w": (3, 2, 3)}, ["Conv", "Add"]),
        ("Gemm(x, w, c)", (2, 4), {"w": (4, 3), "c": (3,)}, ["MatMul", "Add", "Add"]),
        ("MatMul(x, w)", (2, 3, 3), {"w": (3, 3)}, ["MatMul", "ScaleChannels"]),
        ("Relu(x)", (2, 3, 4), {}, ["Relu", "ScaleChannels"]),
    ],
)
def test_batch_normalisation_is_folded_where_it_can_be(before, shape, weights, left):
    x, weights = normal(*shape), {name: normal(*sizes) for name, sizes in weights.items()} | statistics(3)
    model = make_model(f"h = {before} y = BatchNormalization(h, g, b, m, v)", {"x": x}, weights)
    assert_like_onnx_runtime(model, {"x": x})
    assert [node.operator for node in load_model(model, Options()).plan.nodes if node.operator != "Identity"] == left


def test_a_value_with_two_readers_is_not_folded_into():
    weights = {"w": normal(3, 2, 1), "s": normal(3, 1)}
    check(
        "h = Conv(x, w) a = Mul(h, s) r = Relu(a) p = MaxPool<kernel_shape=[1]>(r) q = Add(p, r) y = Add(q, h)",
        normal(2, 2, 4),
        weights,
    )


RESIDUAL = """
    a = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(a, g, b, m, v) r = Relu(n)
    p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r)
    d = Conv<group=4, pads=[1,1,1,1]>(p, depth) e = Mul(d, scale) s = Add(e, p) c = Clip(s, zero, six)
    shape = Shape(c) first = Gather(shape, at) rows = Unsqueeze(first, axes) sizes = Concat<axis=0>(rows, rest)
    f = Reshape(c, sizes) logits = Gemm<transB=1>(f, dense) y = ArgMax<axis=1, keepdims=0>(logits)
"""


@pytest.mark.parametrize("batch", [1, 5])
def test_residual_network_with_a_dynamic_batch(batch):
    weights = {"w": normal(4, 3, 3, 3) / 3, "depth": normal(4, 1, 3, 3) / 3, "scale": normal(4, 1, 1), **statistics(4)}
    weights |= {"dense": normal(10, 64) / 8, "zero": f32(0), "six": f32(6), "at": 0, "axes": [0], "rest": [-1]}
    inputs = {"x": normal(batch, 3, 8, 8)}
    assert_like_onnx_runtime(make_model(RESIDUAL, inputs, weights, outputs="logits, y", dynamic=True), inputs, 1e-3)
    assert list(run_securely(make_model(RESIDUAL, inputs, weights, dynamic=True), inputs)) == ["y"]
