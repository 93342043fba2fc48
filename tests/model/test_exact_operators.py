"""Integers, truth values and roundings are exact, up to the ends of their range."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpc_runtime.errors import RangeError
from tests.support import assert_like_onnx_runtime, f32, make_model, run_securely

seeded = settings(derandomize=True, deadline=None, max_examples=15)
TOP = 2**31 - 1
whole = st.integers(-TOP, TOP) | st.integers(-9, 9)


def run(body, inputs, weights=None, **keywords):
    return run_securely(make_model(body, inputs, weights, **keywords), inputs)


def check(body, inputs, weights=None, tolerance=0, **keywords):
    assert_like_onnx_runtime(make_model(body, inputs, weights, **keywords), inputs, tolerance)


@seeded
@given(st.lists(st.tuples(whole, whole.filter(bool)), min_size=1, max_size=30))
def test_integer_operators_agree_with_python(pairs):
    pairs = [*pairs, (TOP, 1), (-TOP, TOP), (-TOP - 1, 3), (0, -1)]
    expected = {
        "Div": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
        "Mod": lambda a, b: a % b,
        "Mod<fmod=1>": lambda a, b: int(math.fmod(a, b)),
        "BitwiseAnd": lambda a, b: a & b,
        "BitwiseOr": lambda a, b: a | b,
        "BitwiseXor": lambda a, b: a ^ b,
        "Max": max,
        "Equal": lambda a, b: a == b,
        "Less": lambda a, b: a < b,
    }
    body = " ".join(f"y{index} = {name}(a, b)" for index, name in enumerate(expected))
    inputs = dict(zip("ab", np.array(pairs).T, strict=True))
    got = run(body, inputs, outputs=", ".join(f"y{index}" for index in range(len(expected))))
    for (name, function), result in zip(expected.items(), got.values(), strict=True):
        assert result.tolist() == [function(*pair) for pair in pairs], name


@seeded
@given(st.lists(st.integers(-TOP, TOP), min_size=1, max_size=30))
def test_roundings_of_every_representable_number(counts):
    near = np.arange(-5, 6)[:, None] / 2 + np.array([-1, 0, 1]) / 65536
    x = np.concatenate([np.array(counts) / 65536, near.ravel()])
    got = run("a = Floor(x) b = Ceil(x) c = Round(x) d = Cast<to=7>(x) e = Sign(x)", {"x": x}, outputs="a, b, c, d, e")
    for result, function in zip(got.values(), (np.floor, np.ceil, np.rint, np.trunc, np.sign), strict=True):
        np.testing.assert_array_equal(result, function(x))


@pytest.mark.parametrize(
    "body",
    [
        "h = Mul(x, three) r = Relu(h) y = Floor(r)",
        "h = Div(x, three) y = Floor(h)",
        "h = Div(x, threes) y = Ceil(h)",
        "h = Div(x, three) y = Cast<to=7>(h)",
        "h = Mul(x, threes) g = Add(x, x) k = Add(g, x) a = Abs(h) b = Abs(k) y = Equal(a, b)",
        "h = Mul(x, three) m = Max(h, x) s = Sub(m, h) y = Sign(s)",
        "h = Mul(x, three) y = Mod<fmod=1>(h, threes)",
    ],
)
def test_rounding_noise_never_crosses_a_jump(body):
    x = f32(np.arange(-3000, 3000))
    check(body, {"x": x, "threes": f32(np.full(len(x), 3))}, {"three": f32(3)})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_short_integers_wrap_before_they_are_used(dtype):
    a, b = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 50), dtype)
    got = run("s = Add(a, b) d = Sub(a, b) y = Less(s, d) z = Cast<to=7>(d)", {"a": a, "b": b}, outputs="y, z")
    assert got["y"].tolist() == (a + b < a - b).tolist()
    assert got["z"].tolist() == (a - b).tolist()


def test_shifts():
    inputs = {"x": np.array([1, 200, 255, 7], np.uint8), "n": np.array([7, 1, 3, 0], np.uint8)}
    check('y = BitShift<direction="LEFT">(x, n) z = BitShift<direction="RIGHT">(x, n)', inputs, outputs="y, z")


@pytest.mark.parametrize(
    ("body", "bad"),
    [
        ("y = Div(x, i)", 0),
        ("y = Mod(x, i)", 0),
        ("y = GatherElements<axis=1>(x, i)", 2),
        ("y = ScatterElements<axis=1>(x, i, x)", -3),
        ("y = GatherND<batch_dims=1>(cube, i)", 2),
    ],
)
def test_a_zero_divisor_or_a_bad_index_fails_only_its_row(body, bad):
    inputs = {"x": np.arange(6).reshape(3, 2), "i": np.array([[1, -2], [1, bad], [-1, -2]])}
    inputs["cube"] = np.arange(12).reshape(3, 2, 2)
    with pytest.raises(RangeError) as caught:
        run(body, inputs)
    assert caught.value.rows == [1]


@pytest.mark.parametrize(("count", "k"), [(1, 1), (7, 7), (100, 5), (1000, 1), (33, 16)])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_breaks_ties_by_position(count, k, largest):
    x = f32(np.random.default_rng(count).integers(-8, 8, (3, count)) * 4000)
    check(f"y, i = TopK<largest={largest}>(x, k)", {"x": x}, {"k": [k]}, outputs="y, i")


@pytest.mark.parametrize("body", ["y = ReduceL2(x, last)", "s = Mul(x, x) t = ReduceSum(s, last) y = Sqrt(t)"])
def test_lengths_of_zero_small_and_large_vectors(body):
    x = f32(np.random.default_rng(0).normal(size=(4, 64)) * np.array([[0], [1e-3], [1], [1000]]))
    check(body, {"x": x}, {"last": [-1]}, tolerance=3e-4)
