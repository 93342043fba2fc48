import itertools
import os
import subprocess
import sys
import threading
from itertools import groupby

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given, settings
from hypothesis import strategies as st

from mpc_runtime.errors import ShapeError
from mpc_runtime.ring import prg, process
from mpc_runtime.ring.bilinear import Convolution, MatrixProduct
from mpc_runtime.ring.planes import from_plane, to_planes, xor_into_plane
from mpc_runtime.ring.subsets import CHOICE_BYTES, LANES, SUBSETS, add_to_subsets
from mpc_runtime.ring.window import Window
from mpc_runtime.service.party.settings import Settings

seeded = settings(derandomize=True, deadline=None, max_examples=40)
word_types = st.sampled_from([np.uint64, np.uint32])


def words(shape, dtype, seed=0):
    """Random words, a third of them at the ring's edges."""
    rng, top = np.random.default_rng(seed), int(np.iinfo(dtype).max)
    edges = rng.choice(np.array([0, 1, top // 2, top // 2 + 1, top], dtype), shape)
    return np.where(rng.random(shape) < 1 / 3, edges, rng.integers(0, top, shape, dtype, endpoint=True))


def reduced(integers, dtype):
    return (integers % (int(np.iinfo(dtype).max) + 1)).astype(dtype)


@seeded
@given(word_types, st.integers(0, 15), st.integers(0, 20), st.integers(0, 70), st.integers(0, 3))
def test_matrix_product_equals_python_integers(dtype, m, k, n, batching):
    left, right = [((), ()), ((2,), ()), ((2, 1), (3,)), ((), (2,))][batching]
    a, b = words((*left, m, k), dtype), words((*right, k, n), dtype, 1)
    assert np.array_equal(MatrixProduct()(a, b), reduced(a.astype(object) @ b.astype(object), dtype))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shapes", [((700, 1100), (1100, 35)), ((9, 2100), (2100, 700)), ((40, 20, 90), (40, 90, 200))])
def test_deep_products_on_threads(threads, shapes):
    a, b = (words(shape, np.uint64) for shape in shapes)
    process.use_threads(threads)
    try:
        assert np.array_equal(MatrixProduct()(a, b), a @ b)
    finally:
        process.use_threads(1)


def test_a_busy_pool_leaves_the_work_to_the_caller():
    process.use_threads(2)
    release, covered = threading.Event(), []
    try:
        process._pool.submit(release.wait, 60)
        process.in_parallel(lambda span: covered.append((span, threading.get_ident())), 10, 1)
    finally:
        release.set()
        process.use_threads(1)
    assert covered == [(slice(0, 5), threading.get_ident()), (slice(5, 10), threading.get_ident())]


@pytest.mark.parametrize(
    ("texts", "cores"),
    [(["max 100000"], 8), (["250000 100000"], 2), (["5000 100000"], 1), (["-1", "100000"], 8), (["300", "100"], 3)],
)
def test_threads_default_to_the_affinity_within_the_quota(tmp_path, monkeypatch, texts, cores):
    files = [tmp_path / str(index) for index in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text + "\n")
    monkeypatch.setattr("mpc_runtime.service.party.settings._CGROUP_CPU_FILES", [[tmp_path / "absent"], files])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert Settings().threads == cores


axes = st.tuples(*(st.integers(1, 3),) * 3, st.tuples(st.integers(0, 2), st.integers(0, 2)), st.integers(0, 5))


@seeded
@given(word_types, st.lists(axes, min_size=1, max_size=3), st.integers(1, 3), st.integers(1, 2), st.integers(1, 3))
def test_convolution_equals_python_integers(dtype, geometry, groups, channels, filters):
    sizes, strides, dilations, pads, extra = zip(*geometry, strict=True)
    window = Window(sizes, strides, dilations, pads)
    x = words((2, groups * channels, *np.add(window.extents, extra)), dtype)
    w = words((groups * filters, channels, *sizes), dtype, 1)
    got = Convolution(window, groups)(x, w)
    padded = np.pad(x, ((0, 0), (0, 0), *pads)).astype(object)
    expected = np.zeros(got.shape, object)
    for o, c, tap in itertools.product(range(len(w)), range(channels), np.ndindex(sizes)):
        picks = [slice(t * d, None, s) for t, d, s in zip(tap, dilations, strides, strict=True)]
        patch = padded[:, o // filters * channels + c, *picks][:, *map(slice, got.shape[2:])]
        expected[:, o] += patch * int(w[o, c, *tap])
    assert np.array_equal(got, reduced(expected, dtype))


def test_shape_errors_give_the_numbers():
    window = Window((5,), (1,), (1,), ((0, 0),))
    with pytest.raises(ShapeError, match=r"output size \(-1,\)"):
        Convolution(window).shape((1, 1, 3), (1, 1, 5))
    with pytest.raises(ShapeError, match="there are 3 channels"):
        Convolution(window, 2).shape((1, 3, 9), (2, 1, 5))


@seeded
@given(st.sampled_from([np.uint16, np.uint32, np.uint64]), st.integers(1, 3000))
def test_planes_hold_each_bit(dtype, count):
    values = words(count, dtype)
    for bit, plane in enumerate(to_planes(values)):
        assert from_plane(plane, values).tolist() == [value >> bit & 1 for value in values.tolist()]


@seeded
@given(word_types, st.integers(1, 30), st.integers(1, 30), st.integers(0, 3))
def test_subset_sums_equal_python_integers(dtype, row_size, segment_size, cut):
    values, choices = words(3 * row_size, dtype), words(3 * row_size * CHOICE_BYTES, np.uint8)
    sums = np.zeros((3, -(-row_size // segment_size), SUBSETS), dtype)
    add_to_subsets(sums, values[:cut], choices, 0, row_size, segment_size)
    add_to_subsets(sums, values[cut:], choices[cut * CHOICE_BYTES :], cut, row_size, segment_size)
    expected = np.zeros(sums.shape, object)
    for i, chosen in enumerate(np.unpackbits(choices, bitorder="little").reshape(-1, SUBSETS)):
        expected[i // row_size, i % row_size // segment_size] += chosen.astype(object) * int(values[i])
    assert np.array_equal(sums, reduced(expected, dtype))


@seeded
@given(word_types, st.integers(1, 70), st.integers(1, 70), st.integers(0, 20))
def test_neighbours_that_share_their_choices_go_to_different_sums(dtype, row_size, segment_size, start):
    values = words(max(0, 3 * row_size - start), dtype)
    choices = words(-(-values.size // LANES) * CHOICE_BYTES, np.uint8)
    sums = np.zeros((3, -(-row_size // segment_size), SUBSETS * LANES), dtype)
    add_to_subsets(sums, values, choices, start, row_size, segment_size)
    chosen = np.unpackbits(choices, bitorder="little").reshape(-1, SUBSETS).astype(object)
    expected = np.zeros((*sums.shape[:2], SUBSETS, LANES), object)
    runs = groupby(range(values.size), lambda i: ((start + i) // row_size, (start + i) % row_size // segment_size))
    for place, (first, *others) in runs:
        for i in (first, *others):
            group, lane = divmod(i - first, LANES)
            expected[place][:, lane] += chosen[first // LANES + group] * int(values[i])
    assert np.array_equal(sums, reduced(expected, dtype).reshape(sums.shape))


@pytest.mark.parametrize("mode", [prg._by_counter, prg._by_gcm])
def test_generator_is_counter_mode_however_it_is_cut(monkeypatch, mode):
    monkeypatch.setattr(prg, "_fastest_mode", lambda: mode)
    monkeypatch.setattr(prg, "_BYTES_PER_NONCE", 200_000)
    key = bytes(range(16))
    counters = (nonce.to_bytes(12) + (2).to_bytes(4) for nonce in (0, 1))
    expected = b"".join(Cipher(algorithms.AES(key), modes.CTR(c)).encryptor().update(bytes(200_000)) for c in counters)
    generator = prg.Prg(key)
    assert b"".join(generator.draw(n, np.uint8).tobytes() for n in (1, 0, 30, 299_969, 100_000)) == expected


def test_kernels_are_right_without_vector_extensions(tmp_path):
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "python_integers or planes"]
    assert subprocess.run(command, env=environment, check=False).returncode == 0


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
@pytest.mark.parametrize("count", [1, 64, 1000])
def test_one_bit_joins_a_plane_in_the_order_of_all_planes(dtype, count):
    values = np.random.default_rng(count).integers(0, np.iinfo(dtype).max, count, dtype, endpoint=True)
    for place in (0, 8 * values.itemsize - 1):
        plane = to_planes(values)[3].copy()
        xor_into_plane(plane, values, place)
        assert from_plane(plane, values).tolist() == [(x >> 3 ^ x >> place) & 1 for x in values.tolist()]
