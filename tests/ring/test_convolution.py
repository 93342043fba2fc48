import itertools
import json
import math
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mpc_runtime.errors import ShapeError
from mpc_runtime.ring import convolving, process, tuning
from mpc_runtime.ring.bilinear import Convolution, TransposedConvolution
from mpc_runtime.ring.patches import fold, unfold
from mpc_runtime.ring.window import Window

quick = settings(max_examples=60, deadline=None, derandomize=True)
VARIANTS = ("panels", "loop")


@st.composite
def layers(draw):
    """A window, groups, images [N, C, ...] and filters [O, C / groups, ...] of random words."""
    rank = draw(st.integers(1, 4))
    small = st.integers(1, 3 if rank < 4 else 2)
    sizes, strides, dilations = (draw(st.tuples(*[small] * rank)) for _ in range(3))
    pads = draw(st.tuples(*[st.tuples(st.integers(0, 3), st.integers(0, 3))] * rank))
    spatial = draw(st.tuples(*[st.integers(1, [70, 20, 7, 3][rank - 1])] * rank))
    batch, groups, channels = draw(st.sampled_from([1, 1, 2, 3, 0])), draw(small), draw(small)
    dtype, rng = draw(st.sampled_from([np.uint32, np.uint64])), np.random.default_rng(draw(st.integers(0, 99)))
    shapes = (batch, groups * channels, *spatial), (groups * draw(st.sampled_from([1, 2, 9])), channels, *sizes)
    images, filters = (rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True) for shape in shapes)
    return Window(sizes, strides, dilations, pads), groups, images, filters


def fits(window, spatial):
    return all(size >= extent for size, extent in zip(window.padded(spatial), window.extents, strict=True))


def taps_of(window, grid):
    """Each tap, and the elements of a padded image that it meets."""
    for tap in itertools.product(*map(range, window.sizes)):
        axes = zip(tap, window.dilations, window.strides, grid, strict=True)
        yield tap, [slice(at * step, at * step + (count - 1) * stride + 1, stride) for at, step, stride, count in axes]


def by_python_integers(window, groups, images, filters):
    padded = np.pad(images, [(0, 0), (0, 0), *window.pads]).astype(object)
    axes = zip(padded.shape[2:], window.extents, window.strides, strict=True)
    grid = [len(range(0, size - extent + 1, stride)) for size, extent, stride in axes]
    out = np.zeros((len(images), len(filters), *grid), object)
    for (tap, places), o, c in itertools.product(taps_of(window, grid), *map(range, filters.shape[:2])):
        channel = o // (len(filters) // groups) * filters.shape[1] + c
        out[:, o] += int(filters[o, c, *tap]) * padded[:, channel, *places]
    return (out % 2 ** (8 * images.itemsize)).astype(images.dtype)


@quick
@given(layers(), st.sampled_from([64, 700, 1 << 20]))
def test_every_variant_and_tiling_equals_python_integers(layer, tile):
    window, groups, images, filters = layer
    assume(fits(window, images.shape[2:]))
    expected = by_python_integers(*layer)
    with mock.patch.multiple(convolving, _PANEL_TILE=tile, _LOOP_TILE=8 * tile, _LEAST_BAND=1):
        for variant in VARIANTS:
            np.testing.assert_array_equal(Convolution(window, groups, variant)(images, filters), expected, strict=True)


@quick
@given(layers(), st.integers(0, 2))
def test_transposed_convolution_equals_python_integers(layer, extra):
    window, groups, images, filters = layer
    filters = np.resize(filters, (images.shape[1], len(filters) // groups, *window.sizes))
    axes = zip(images.shape[2:], window.strides, window.extents, strict=True)
    whole = [(size - 1) * stride + extent + extra for size, stride, extent in axes]
    assume(all(size > sum(pad) for size, pad in zip(whole, window.pads, strict=True)))
    out = np.zeros((len(images), groups * filters.shape[1], *whole), object)
    for (tap, places), c, o in itertools.product(taps_of(window, images.shape[2:]), *map(range, filters.shape[:2])):
        channel = c // (len(filters) // groups) * filters.shape[1] + o
        out[:, channel, *places] += int(filters[c, o, *tap]) * images[:, c].astype(object)
    kept = [slice(before, size - after) for size, (before, after) in zip(whole, window.pads, strict=True)]
    expected = (out[:, :, *kept] % 2 ** (8 * images.itemsize)).astype(images.dtype)
    for variant in VARIANTS:
        transposed = TransposedConvolution(window, groups, (extra,) * len(whole), variant)
        np.testing.assert_array_equal(transposed(images, filters), expected, strict=True)
    counts = transposed(np.ones_like(images), np.ones_like(filters))
    assert counts.max(initial=0) <= transposed.terms(images.shape, filters.shape)


@quick
@given(layers())
def test_im2col_makes_convolution_a_product_and_col2im_is_its_adjoint(layer):
    window, _, images, filters = layer
    assume(fits(window, spatial := images.shape[2:]))
    filters, count = np.resize(filters, (2, images.shape[1], *window.sizes)), math.prod(window.output(spatial))
    columns = unfold(images, window, range(count))
    expected = by_python_integers(window, 1, images, filters).reshape(len(images), 2, count)
    np.testing.assert_array_equal(filters.reshape(2, -1) @ columns, expected, strict=True)
    np.testing.assert_array_equal(unfold(images, window, range(count)[1:4]), columns[..., 1:4])
    others = np.resize(filters, columns.shape)
    assert (columns * others).sum(dtype=images.dtype) == (images * fold(others, window, spatial)).sum(
        dtype=images.dtype
    )


@quick
@given(layers())
def test_all_forms_equal_torch(layer):
    torch = pytest.importorskip("torch")
    window, groups, images, filters = layer
    rank, spatial = len(window.sizes), images.shape[2:]
    window = Window(window.sizes, window.strides, window.dilations, tuple((pad[0],) * 2 for pad in window.pads))
    assume(rank <= 3 and len(images) and fits(window, spatial))
    images, filters = images % 100, filters % 100
    settings = {"stride": window.strides, "padding": [pad[0] for pad in window.pads], "dilation": window.dilations}
    x, w, functional = torch.tensor(images.astype(float)), torch.tensor(filters.astype(float)), torch.nn.functional
    y = Convolution(window, groups)(images, filters)
    np.testing.assert_array_equal(y, getattr(functional, f"conv{rank}d")(x, w, groups=groups, **settings))
    axes = zip(window.padded(spatial), window.extents, window.strides, strict=True)
    extra = tuple((size - extent) % stride for size, extent, stride in axes)
    back = getattr(functional, f"conv_transpose{rank}d")
    expected = back(torch.tensor(y % 100.0), w, output_padding=extra, groups=groups, **settings)
    np.testing.assert_array_equal(TransposedConvolution(window, groups, extra)(y % 100, filters), expected)
    if rank == 2:
        columns = functional.unfold(x, window.sizes, **settings)
        np.testing.assert_array_equal(unfolded := unfold(images, window, range(columns.shape[2])), columns)
        np.testing.assert_array_equal(
            fold(unfolded, window, spatial), functional.fold(columns, spatial, window.sizes, **settings)
        )


@quick
@given(layers(), st.booleans())
def test_symbolic_sizes_evaluate_to_the_real_ones(layer, ceil_mode):
    window, _, images, _ = layer
    assume(fits(window, spatial := images.shape[2:]))
    names = dict(zip("DHWT", spatial, strict=False))
    formulas = window.symbolic_output(list(names), ceil_mode)
    sizes = (window.rounded_up(spatial) if ceil_mode else window).output(spatial)
    assert tuple(eval(formula, names) for formula in formulas) == sizes == window.symbolic_output(spatial, ceil_mode)
    extra = [sum(pad) for pad in window.pads]
    back = window.symbolic_transposed_output(formulas, extra)
    assert tuple(eval(formula, names) for formula in back) == window.transposed_output(sizes, extra)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("filters", [(16, 64, 3, 3), (64, 1, 5, 5), (12, 64, 1, 1)], ids=str)
def test_threads_change_no_word(variant, filters):
    rng, window = np.random.default_rng(0), Window(filters[2:], (1, 1), (1, 1), ((filters[2] // 2,) * 2,) * 2)
    images, filters = (rng.integers(0, 2**64, shape, np.uint64) for shape in ((6, 64, 61, 67), filters))
    convolution = Convolution(window, 64 // filters.shape[1], variant)
    expected = convolution(images, filters)
    process.use_threads(3)
    try:
        with mock.patch.object(process._pool, "submit", wraps=process._pool.submit) as handed_over:
            np.testing.assert_array_equal(convolution(images, filters), expected)
    finally:
        process.use_threads(1)
    assert handed_over.called


def test_formulas_are_short():
    window = Window((3, 3, 2), (1, 2, 2), (1, 1, 1), ((1, 1), (1, 1), (0, 0)))
    assert window.symbolic_output(["D", "H", 9]) == ("D", "(H + 1) // 2", 4)
    assert window.symbolic_transposed_output(["D", "H", "W"]) == ("D", "2 * H - 1", "2 * W")


def test_errors_give_the_numbers():
    window = Window((3, 3), (1, 1), (1, 1), ((0, 0), (2, 2)))
    with pytest.raises(ShapeError, match=r"over \(2, 'W'\) .* output size \(0, 'W \+ 2'\)"):
        window.symbolic_output([2, "W"])
    with pytest.raises(ShapeError, match=r"over \(4, 2\) .* output size \(6, 0\)"):
        window.transposed_output([4, 2])
    with pytest.raises(ShapeError, match="6 channels in 4 groups"):
        TransposedConvolution(window, 4).shape((1, 6, 5, 5), (6, 1, 3, 3))
    with pytest.raises(ShapeError, match=r"\[N, C \* 9, 21\], not \[N, 9, 20\]"):
        fold(np.zeros((1, 9, 20), np.uint64), window, (5, 5))


@pytest.mark.parametrize("variant", VARIANTS)
def test_working_memory_does_not_grow_with_the_image(variant):
    convolution, filters = Convolution(Window((3, 3), (1, 1), (1, 1), ((1, 1),) * 2), 1, variant), (4, 4, 3, 3)
    images, filters = np.ones((1, 4, 2048, 1024), np.uint32), np.ones(filters, np.uint32)
    convolution(images[..., :8, :8], filters)
    tracemalloc.start()
    out = convolution(images, filters)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert out[0, 0, 1:-1, 1:-1].min() == 36
    assert peak - out.nbytes < 24 << 20


def tune(choices, seconds, calls=6):
    used = []
    for _ in range(calls):
        variant, timed = choices.pick("layer", list(seconds))
        used.append(variant + "?" * timed)
        if timed:
            choices.record("layer", variant, seconds[variant])
    return used


def test_a_shape_is_measured_once_for_all_processes(tmp_path):
    path = tmp_path / "new" / "variants.json"
    assert tune(tuning.Choices(path), {"a": 1.2, "b": 1}) == ["a?", "a?", "b?", "b?", "b", "b"]
    assert tune(tuning.Choices(path), {"a": 1, "b": 9}, 2) == ["b", "b"]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("content", [b"", b'{"layer": "a', b"\xff\x00", b"[1]", b'{"layer": "gone"}', b"[" * 10**5])
def test_a_corrupt_cache_is_measured_again(tmp_path, content):
    path = tmp_path / "variants.json"
    path.write_bytes(content)
    assert tune(tuning.Choices(path), {"a": 1, "b": 3}, 4) == ["a?", "a?", "b?", "a"]
    assert json.loads(path.read_bytes()) == {"layer": "a"}


def test_a_cache_that_cannot_be_written_lives_in_memory(tmp_path):
    (tmp_path / "file").touch()
    assert tune(tuning.Choices(tmp_path / "file" / "variants.json"), {"a": 2, "b": 1})[-2:] == ["b", "b"]


def test_real_calls_are_the_measurement(tmp_path):
    convolution = Convolution(Window((3, 3), (1, 1), (1, 1), ((1, 1),) * 2), 32)
    images, filters = np.ones((1, 32, 64, 64), np.uint64), np.ones((32, 1, 3, 3), np.uint64)
    spies = {name: mock.Mock(wraps=run) for name, run in convolving._VARIANTS.items()}
    choices = tuning.Choices(tmp_path / "variants.json")
    with mock.patch.object(tuning, "_choices", lambda: choices), mock.patch.dict(convolving._VARIANTS, spies):
        assert {int(convolution(images, filters).sum()) for _ in range(5)} == {32 * 190**2}
    assert sum(spy.call_count for spy in spies.values()) == 5
    assert all(spy.called for spy in spies.values())
    assert len(json.loads((tmp_path / "variants.json").read_bytes())) == 1
