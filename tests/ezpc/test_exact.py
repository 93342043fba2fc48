"""The exact mode, run by the secure protocol, against plain integers."""

import ezpc_oracle as oracle
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import run_securely

import mpc_runtime as mpc
from mpc_runtime import ezpc

both_rings = pytest.mark.parametrize("ring", [32, 64])
quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)
shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)


def edges(ring):
    half = 1 << ring - 1
    return [-half, -half + 1, -half // 2, -4097, -4096, -2, -1, 0, 1, 2, 4095, 4096, half // 2, half - 2, half - 1]


def words(data, shape, ring, scale=12):
    """Edges, ties and arbitrary words, mixed."""
    generator, half = np.random.default_rng(data.draw(st.integers(0, 2**32))), 1 << ring - 1
    kinds = [
        generator.choice(edges(ring), shape),
        generator.integers(-2, 3, shape),
        generator.integers(-half, half, shape),
    ]
    weights = data.draw(st.sampled_from([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1 / 3,) * 3]))
    return ezpc.Words(np.choose(generator.choice(3, shape, p=weights), kinds), scale, ring)


def plain(x):
    return x.values.astype(object)


def run(function, *inputs, protocol="3pc"):
    model = mpc.trace(function, inputs)
    named = {port.name: x for port, x in zip(model.graph.input, inputs, strict=True)}
    return run_securely(model, named, protocol, ring=inputs[0].ring)["output"]


def check(function, inputs, expected, protocol="3pc"):
    ring = inputs[0].ring
    wanted = oracle.wrap(expected, ring).astype(f"int{ring}")
    np.testing.assert_array_equal(run(function, *inputs, protocol=protocol), wanted, strict=True)


def geometry(data, padding=2, ranks=(1, 3)):
    rank = data.draw(st.integers(*ranks))
    small = st.lists(st.integers(1, 3), min_size=rank, max_size=rank)
    spatial = data.draw(st.lists(st.integers(1, 7 - rank), min_size=rank, max_size=rank))
    pads = data.draw(st.lists(st.tuples(*[st.integers(0, padding)] * 2), min_size=rank, max_size=rank))
    return spatial, data.draw(small), data.draw(small), pads


@both_rings
@quick
@given(st.data(), hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=3))
def test_sums_and_products_broadcast_and_wrap(ring, data, pair):
    a, b = (words(data, shape, ring) for shape in pair.input_shapes)
    check(lambda x, y: x + y - (-x) + 5, [a, b], 2 * plain(a) + plain(b) + 5)
    check(lambda x: b * x * 3, [a], 3 * plain(a) * plain(b))


@both_rings
@quick
@given(st.data(), st.tuples(*[st.integers(0, 4)] * 3))
def test_matrix_products(ring, data, sizes):
    a, b = words(data, sizes[:2], ring), words(data, sizes[1:], ring)
    check(lambda x: ezpc.matmul(x, b), [a], oracle.matmul(plain(a), plain(b)))
    check(lambda x: x @ x.T, [a], oracle.matmul(plain(a), plain(a).T))


@both_rings
def test_every_shift_of_the_edges_and_of_products(ring):
    generator, half = np.random.default_rng(0), 1 << ring - 1
    x = ezpc.Words([*edges(ring), *generator.integers(-half, half, 200)], 0, ring)
    one = ezpc.Words([1], 0, ring)

    def shifted(x):
        sources = (x, x * one)  # after a product the helper holds a share too
        parts = [ezpc.scale_down(y, bits).with_scale(0) for y in sources for bits in range(ring)]
        return ezpc.concatenate([*parts, *(ezpc.scale_up(x, bits).with_scale(0) for bits in range(ring))])

    down, up = [plain(x) >> bits for bits in range(ring)], [plain(x) << bits for bits in range(ring)]
    check(shifted, [x], np.concatenate([*down, *down, *up]))


@both_rings
@quick
@given(st.data(), shapes)
def test_relu_floor_and_repeated_shifts(ring, data, shape):
    scale, first, second = (data.draw(st.integers(0, ring - 1)) for _ in range(3))
    x = words(data, shape, ring, scale)
    check(lambda x: ezpc.relu(x, first), [x], oracle.each(lambda v: max(v, 0) >> first, plain(x)))
    check(ezpc.floor, [x], oracle.each(lambda v: v >> scale << scale, plain(x)))
    twice = oracle.each(lambda v: v >> first >> second, plain(x))
    check(lambda x: ezpc.scale_down(ezpc.scale_down(x, first), second), [x], twice)


@both_rings
@settings(quick, max_examples=60)
@given(st.data())
def test_public_division(ring, data):
    half = 1 << ring - 1
    near_a_power = st.builds(lambda bits, step: (1 << bits) + step, st.integers(1, ring - 2), st.integers(-1, 1))
    size = data.draw(st.integers(1, 50) | near_a_power | st.integers(1, half - 1) | st.just(half - 1))
    divisor, narrowed = size * data.draw(st.sampled_from([1, -1])), data.draw(st.sampled_from([0, 0, 1, 12, ring - 4]))
    multiples = [q * size + step for q in (-(half // size), -1, 1, half // size) for step in (-1, 0, 1)]
    values = [*edges(ring), *(v for v in multiples if -half <= v < half), *words(data, (20,), ring).values.tolist()]
    x = ezpc.Words(values, 12, ring)
    expected = oracle.each(lambda v: oracle.toward_zero(v >> narrowed, divisor), plain(x))
    check(lambda x: ezpc.divide(ezpc.scale_down(x, narrowed), divisor), [x], expected)
    check(lambda x: ezpc.divide(x, size, floor=True), [x], plain(x) // size)


@both_rings
@quick
@given(st.data(), shapes, st.integers(1, 9), st.sampled_from([0, 0, 1]))
def test_the_first_maximum_wins(ring, data, shape, count, narrowed):
    x = words(data, (*shape[:2], count), ring)
    check(lambda x: ezpc.argmax(ezpc.scale_down(x, narrowed)), [x], oracle.argmax(plain(x) >> narrowed))


@both_rings
@quick
@given(st.data(), hnp.array_shapes(min_dims=1, max_dims=4, max_side=4))
def test_reduce_mean_rounds_toward_zero(ring, data, shape):
    x, axes = words(data, shape, ring), data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1).map(list))
    expected = oracle.reduce_mean(plain(x), axes, ring)
    check(lambda x: ezpc.reduce_mean(x, axes), [x], expected)
    check(lambda x: ezpc.reduce_mean(x, axes, keepdims=True), [x], np.expand_dims(expected, axes))


@both_rings
@quick
@given(st.data(), shapes, st.integers(0, 14))
def test_fused_batch_norm(ring, data, shape, down):
    x, multiplier = words(data, (*shape[:3], 3), ring), words(data, (3,), ring)
    bias = words(data, (3,), ring, scale=10)
    expected = (oracle.wrap(plain(x) * plain(multiplier), ring) >> down) + (plain(bias) << 14 - down)
    check(lambda x: ezpc.fused_batch_norm(x, multiplier, bias, down, 14 - down), [x], expected)


@both_rings
@quick
@given(st.data(), st.integers(0, 2), st.integers(1, 3), st.integers(1, 2), st.integers(1, 2))
def test_convolution(ring, data, batch, groups, channels, outputs):
    spatial, sizes, strides, pads = geometry(data)
    assume(min(oracle.output_sizes(spatial, sizes, strides, pads)) > 0)
    x = words(data, (batch, *spatial, groups * channels), ring)
    filters = words(data, (*sizes, channels, groups * outputs), ring)
    expected = oracle.conv(plain(x), plain(filters), strides, pads, groups)
    check(lambda x: ezpc.conv(x, filters, strides, pads, groups), [x], expected)

    def by_columns(x):
        pairs = zip(x.split(channels, -1), ezpc.secret(filters).split(outputs, -1), strict=True)
        products = [ezpc.filter_matrix(f) @ ezpc.im2col(part, sizes, strides, pads) for part, f in pairs]
        return ezpc.columns_to_images(ezpc.concatenate(products), expected.shape)

    check(by_columns, [x], expected)


@both_rings
@quick
@given(st.data(), st.integers(0, 2), st.integers(1, 2), st.integers(1, 2))
def test_transposed_convolution(ring, data, batch, channels, outputs):
    spatial, sizes, strides, pads = geometry(data, padding=3)
    spatial = [min(length, 3) for length in spatial]
    spread = [(length - 1) * stride + 1 for length, stride in zip(spatial, strides, strict=True)]
    assume(min(oracle.output_sizes(spread, sizes, [1] * len(sizes), pads)) > 0)
    x, filters = words(data, (batch, *spatial, channels), ring), words(data, (*sizes, outputs, channels), ring)
    expected = oracle.conv_transpose(plain(x), plain(filters), strides, pads)
    check(lambda x: ezpc.conv_transpose(x, filters, strides, pads), [x], expected)

    def by_columns(x):
        product = ezpc.filter_matrix(filters, transposed=True) @ ezpc.im2col(x, sizes, 1, pads, spread=strides)
        return ezpc.columns_to_images(product, expected.shape)

    check(by_columns, [x], expected)


@both_rings
@quick
@given(st.data(), st.integers(0, 2))
def test_pools(ring, data, batch):
    spatial, sizes, strides, pads = geometry(data)
    assume(min(oracle.output_sizes(spatial, sizes, strides, pads)) > 0)
    x = words(data, (batch, *spatial, 2), ring)

    def pooled(reduce):
        return oracle.pool(plain(x), sizes, strides, pads, reduce)

    check(lambda x: ezpc.max_pool(x, sizes, strides, pads), [x], pooled(lambda seen: max(v or 0 for v in seen)))
    mean = pooled(lambda seen: oracle.wrap(sum(v or 0 for v in seen), ring)[()] // len(seen))
    check(lambda x: ezpc.avg_pool(x, sizes, strides, pads), [x], mean)
    pads = [(min(before, size - 1), min(after, size - 1)) for (before, after), size in zip(pads, sizes, strict=True)]
    if min(oracle.output_sizes(spatial, sizes, strides, pads)) > 0:
        expected = pooled(lambda seen: max(v for v in seen if v is not None))
        check(lambda x: ezpc.max_pool(x, sizes, strides, pads, ignore_padding=True), [x], expected)


@both_rings
def test_shape_operators_keep_whole_words(ring):
    x = ezpc.Words(np.reshape(edges(ring)[:3] + edges(ring)[-9:], (2, 1, 6)), 12, ring)
    values, pairs = x.values, [(1, 0), (0, 2), (3, 1)]
    check(lambda x: x, [x], values)
    check(lambda _: ezpc.secret(x).T, [x], values.T)
    check(lambda x: ezpc.pad(x, pairs), [x], np.pad(values, pairs))
    check(lambda x: ezpc.pad(x, [1, 0, 3, 0, 2, 1], onnx_order=True), [x], np.pad(values, pairs))
    check(lambda x: x.squeeze().T[1:5:2], [x], values.squeeze().T[1:5:2])
    check(lambda y: ezpc.concatenate([x, *y.split(2, -1)[::-1]], 2), [x], values[..., [*range(6), 4, 5, 2, 3, 0, 1]])


@both_rings
def test_hard_sigmoid(ring):
    x = ezpc.Words([*edges(ring), *range(-13000, 13000, 997)], 12, ring)
    check(ezpc.hard_sigmoid, [x], oracle.each(lambda v: min(max(oracle.toward_zero(v, 6) + 2048, 0), 4096), plain(x)))


@pytest.mark.parametrize(
    ("function", "reference", "low", "high"),
    [
        (ezpc.tanh, np.tanh, -7, 7),
        (ezpc.sigmoid, lambda x: 1 / (1 + np.exp(-x)), -7, 7),
        (ezpc.sqrt, np.sqrt, 0, 7),
        (ezpc.rsqrt, lambda x: x**-0.5, 0.25, 7),
    ],
)
@both_rings
def test_smooth_functions_come_within_a_few_units(ring, function, reference, low, high):
    x = ezpc.Words.from_real(np.linspace(low, high, 200), 12, ring)
    np.testing.assert_allclose(run(function, x), reference(x.to_real()) * 4096, rtol=0, atol=2 if ring == 64 else 48)


def test_a_smooth_function_does_not_wrap():
    with pytest.raises(mpc.RangeError) as caught:
        run(ezpc.sqrt, ezpc.Words([[4096], [2**50]]))
    assert caught.value.rows == [1]


@both_rings
def test_one_exact_program_serves_every_batch_size(ring):
    def network(x):
        return ezpc.im2col(ezpc.avg_pool(x, 2), 1).T @ ezpc.Words([[3], [-1]], 0, ring)

    model = mpc.trace(network, ezpc.Input(["batch", 2, 2], 12, ring))
    for batch in (1, 3):
        x = np.arange(4 * batch).reshape(batch, 2, 2) - 5
        assert run_securely(model, {"x": x}, ring=ring)["output"].tolist() == (x.sum(1) // 2 @ [[3], [-1]]).tolist()


@both_rings
@pytest.mark.parametrize("protocol", ["2pc", "2pc-owner"])
def test_other_protocols_give_the_same_words(ring, protocol):
    x = ezpc.Words(np.reshape(edges(ring), (3, 5)), 12, ring)
    weights = ezpc.Words(np.reshape(edges(ring)[::-1], (5, 3)), 12, ring)
    hidden = oracle.wrap(oracle.matmul(plain(x), plain(weights)), ring)
    means = oracle.each(lambda v: oracle.toward_zero(v >> 5, 7), hidden)

    def network(x):
        y = x @ weights
        return ezpc.concatenate([ezpc.divide(ezpc.scale_down(y, 5), 7).with_scale(0), ezpc.argmax(y)[None]])

    check(network, [x], np.concatenate([means, oracle.argmax(hidden)[None]]), protocol)
