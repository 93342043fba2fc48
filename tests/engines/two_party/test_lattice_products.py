"""Cross terms, against NumPy's wrapping arithmetic, and their declared cost."""

import dataclasses
import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from scipy import stats

from mpc_runtime.engines.base import Bound
from mpc_runtime.engines.two_party.lattice import cost as costs
from mpc_runtime.engines.two_party.lattice import layout, products
from mpc_runtime.engines.two_party.lattice.cost import (
    KEY_BYTES,
    MERGING_KEY_BYTES,
    CoefficientSchedule,
    SlotSchedule,
    cost,
)
from mpc_runtime.engines.two_party.lattice.lowering import lowerings
from mpc_runtime.engines.two_party.lattice.products import Lattice
from mpc_runtime.errors import RangeError
from mpc_runtime.ring import process
from mpc_runtime.ring.bilinear import Convolution, Elementwise, MatrixProduct
from mpc_runtime.ring.window import Window
from mpc_runtime.transport.channel import Channel
from mpc_runtime.transport.memory import mesh

RINGS = st.sampled_from([np.uint32, np.uint64])
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def words(shape, dtype=np.uint64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def reference(bilinear, a, b):
    if not isinstance(bilinear, Convolution):
        return np.matmul(a, b) if isinstance(bilinear, MatrixProduct) else np.multiply(a, b)
    window, groups, shape = bilinear.window, bilinear.groups, bilinear.shape(a.shape, b.shape)
    padded, total = np.pad(a, [(0, 0), (0, 0), *window.pads]), 0
    for tap in itertools.product(*map(range, window.sizes)):
        axes = zip(tap, window.dilations, window.strides, shape[2:], strict=True)
        seen = padded[(..., *(slice(j * step, j * step + stride * size, stride) for j, step, stride, size in axes))]
        total += b[(..., *tap)].reshape(groups, -1, b.shape[1]) @ seen.reshape(len(a), groups, b.shape[1], -1)
    return total.reshape(shape)


def run(*parties):
    channels = [Channel(links) for links in mesh(2)]

    def play(number):
        result = parties[number](Lattice(channels[number], number))
        channels[number].flush()
        return result

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(play, range(2))), channels


def cross_term(bilinear, a, b, bound=None):
    return run(
        lambda lattice: lattice.cross_term(bilinear, "left", a, b.shape, bound),
        lambda lattice: lattice.cross_term(bilinear, "right", b, a.shape, bound),
    )


def key_bytes(term):
    return KEY_BYTES * bool(term.waves) + MERGING_KEY_BYTES * (term.merged > 1)


def check(bilinear, a, b, bound=None):
    shares, channels = cross_term(bilinear, a, b, bound)
    np.testing.assert_array_equal(np.add(*shares), reference(bilinear, a, b), strict=True)
    declared = cost(bilinear, a.shape, b.shape, 8 * a.itemsize, bound)
    assert sum(channel.bytes_sent for channel in channels) == declared.bytes_sent + key_bytes(declared)
    assert [channel.rounds for channel in channels] == [declared.waves] * 2
    return declared


@st.composite
def matrix_products(draw):
    shapes = draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=3)).input_shapes
    rows, depth, columns = (draw(st.integers(1, 40)) for _ in range(3))
    return MatrixProduct(), (*shapes[0], rows, depth), (*shapes[1], depth, columns)


@st.composite
def elementwise_products(draw):
    return Elementwise(), *draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=5)).input_shapes


@st.composite
def convolutions(draw):
    axes, small = range(draw(st.integers(1, 3))), st.integers(1, 3)
    sizes, strides, dilations = (tuple(draw(small) for _ in axes) for _ in range(3))
    window = Window(sizes, strides, dilations, tuple((draw(small) - 1, draw(small) - 1) for _ in axes))
    groups, inputs, outputs = draw(small), draw(st.integers(1, 5)), draw(st.integers(1, 5))
    spatial = [extent + draw(st.integers(0, 6)) for extent in window.extents]
    return Convolution(window, groups), (draw(small), groups * inputs, *spatial), (groups * outputs, inputs, *sizes)


MAPS = matrix_products() | elementwise_products() | convolutions()


def square(size, stride=1, groups=1):
    return Convolution(Window((size, size), (stride, stride), (1, 1), ((size // 2, size // 2),) * 2), groups)


@settings(quick, max_examples=100)
@given(MAPS, RINGS)
def test_shares_sum_to_the_product_at_the_declared_cost(case, dtype):
    bilinear, left, right = case
    check(bilinear, words(left, dtype), words(right, dtype, 1))


@settings(quick, max_examples=80)
@given(MAPS, RINGS, st.randoms(use_true_random=False))
def test_every_layout_is_right_not_only_the_cheapest(case, dtype, generator):
    bilinear, left, right = case
    lowering = generator.choice(lowerings(bilinear, left, right))
    bits = 8 * np.dtype(dtype).itemsize
    batch = generator.choice(layout.layouts(lowering.correlation))
    at = generator.choice(np.argsort(batch.score(bits, 200))[:8])
    chosen = dataclasses.replace(batch, block=int(batch.block[at]), spread=int(batch.spread[at]))
    with pytest.MonkeyPatch.context() as patch:
        for module in (costs, products):
            patch.setattr(module, "schedule", lambda *_: CoefficientSchedule(lowering, chosen, bits, None))
        check(bilinear, words(left, dtype), words(right, dtype, 1))


@quick
@given(MAPS, RINGS)
@example((MatrixProduct(), (200, 200), (200, 200)), np.uint64)  # merges
def test_both_cross_terms_at_once_and_keys_are_sent_once(case, dtype):
    bilinear, left, right = case
    (a0, b0), (a1, b1) = pairs = [(words(left, dtype, seed), words(right, dtype, seed + 2)) for seed in (0, 1)]
    shares, channels = run(*(lambda it, p=pair: [it.cross_terms(bilinear, *p) for _ in range(2)] for pair in pairs))
    expected = np.add(reference(bilinear, a0, b1), reference(bilinear, a1, b0))
    np.testing.assert_array_equal(np.add(*shares), [expected] * 2, strict=True)
    declared = cost(bilinear, left, right, 8 * a0.itemsize)
    for channel in channels:
        assert (channel.bytes_sent, channel.rounds) == (
            2 * declared.bytes_sent + key_bytes(declared),
            4 * declared.waves,
        )


@pytest.mark.parametrize(
    ("bilinear", "left", "right", "uses"),
    [
        (square(7, 2), (1, 3, 224, 224), (4, 3, 7, 7), lambda plan: plan.layout.tiles > 1),
        (square(3), (1, 96, 7, 7), (200, 96, 3, 3), lambda plan: plan.layout.merged > 1),
        (square(3, groups=100), (1, 100, 7, 7), (100, 1, 3, 3), lambda plan: plan.layout.joined > 1),
        (square(3), (1, 1, 3, 5000), (2, 1, 3, 3), lambda plan: plan.lowering.unfolded == 1),
        (MatrixProduct(), (1, 2**20 + 5), (2**20 + 5, 1), lambda plan: plan.layout.slabs > 1),
        (square(1), (1, 20, 250, 250), (3, 20, 1, 1), lambda plan: plan.cost.waves > 1),
        (MatrixProduct(), (300, 300), (300, 1), lambda plan: plan.cost.encrypting_side == "right"),
        (Elementwise(), (270_000,), (270_000,), lambda plan: isinstance(plan, SlotSchedule) and plan.cost.waves > 1),
    ],
)
def test_large_shapes(bilinear, left, right, uses):
    assert uses(costs.schedule(bilinear, left, right, 64, None))
    check(bilinear, words(left), words(right, seed=1))


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
@pytest.mark.parametrize("case", [(MatrixProduct(), (9, 500), (500, 70)), (Elementwise(), (9000,), (9000,))])
def test_extreme_words(case, dtype):
    bilinear, left, right = case
    top = np.iinfo(dtype).max
    for a, b in [(top // 2 + 1, top // 2 + 1), (top // 2, top // 2 + 1), (top, top), (0, 0)]:
        check(bilinear, np.full(left, a, dtype), np.full(right, b, dtype))


@pytest.mark.parametrize(("left", "right"), [((0, 3), (3, 2)), ((2, 0), (0, 3))])
def test_empty_operands_cost_nothing(left, right):
    assert check(MatrixProduct(), words(left), words(right)).bytes_sent == 0


def test_several_threads_give_the_same_product():
    process.use_threads(3)
    try:
        check(MatrixProduct(), words((600, 40)), words((40, 90)))
    finally:
        process.use_threads(1)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_bound_on_the_weights_saves_traffic(side):
    data, weights = words((256, 256)), (words((256, 256)).view(np.int64) >> 41).view(np.uint64)
    a, b = (data, weights) if side == "right" else (weights, data.T)
    bounded = check(MatrixProduct(), a, b, Bound(side, 2**31))
    assert bounded.bytes_sent < 0.95 * cost(MatrixProduct(), a.shape, b.shape, 64).bytes_sent


def test_weights_past_their_bound_are_refused_before_any_reply():
    channels, weights = [Channel(links) for links in mesh(2)], np.full((64, 64), -(2**26)).view(np.uint64)
    plan = costs.schedule(MatrixProduct(), (256, 64), (64, 64), 64, Bound("right", 2**31))
    Lattice(channels[0], 0)._encryptor(plan, words((256, 64)))
    channels[0].flush()
    with pytest.raises(RangeError, match="exceed the bound"):
        Lattice(channels[1], 1).cross_term(MatrixProduct(), "right", weights, (256, 64), Bound("right", 2**31))
    assert channels[1].bytes_sent == 0


@pytest.mark.parametrize("case", [(MatrixProduct(), (100, 30), (30, 100)), (Elementwise(), (10_000,), (10_000,))])
def test_each_share_is_uniform_and_fresh_even_for_zeros(case):
    bilinear, left, right = case
    runs = [cross_term(bilinear, np.zeros(left, np.uint64), np.zeros(right, np.uint64))[0] for _ in range(2)]
    for party in range(2):
        seen = np.concatenate([shares[party].ravel() for shares in runs])
        assert len(np.unique(seen)) == len(seen)
        assert stats.chisquare(np.bincount(seen.view(np.uint8))).pvalue > 1e-9


def test_a_square_matrix_product_costs_under_35_bytes_an_element():
    assert cost(MatrixProduct(), (512, 512), (512, 512), 64).bytes_sent < 35 * 512 * 512


def test_ciphertexts_in_memory_are_bounded():
    """All of them at once would take 256 MiB."""
    a, b = words((8192 * 8, 64)), words((64, 1))
    check(MatrixProduct(), a[:8], b)
    tracemalloc.start()
    try:
        cross_term(square(1), a.reshape(1, 64, 256, 256), b.reshape(1, 64, 1, 1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 180 << 20
