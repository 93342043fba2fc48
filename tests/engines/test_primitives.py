"""The suite that every protocol must pass in every ring. Expected values are Python integers."""

import random

import numpy as np
import pytest

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.clear import ClearEngine, DryEngine
from mpc_runtime.engines.delivery import read_verdicts
from mpc_runtime.engines.protocol import split
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.rounding import rounding_exactly
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
from mpc_runtime.engines.threads import run_parties
from mpc_runtime.ring.bilinear import Convolution, Elementwise, MatrixProduct
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Ring


class Bench:
    """Runs a program of primitives on integers, and holds each run to its declared bytes and rounds."""

    def __init__(self, name, bits):
        self.protocol, self.ring, self.bits = PROTOCOLS.get(name), Ring(bits), bits

    def words(self, integers):
        return np.asarray(np.array(integers, object) % (1 << self.bits)).astype(self.ring.dtype)

    def signed(self, integers):
        return self.ring.signed(self.words(integers)).astype(object)

    def passed(self, rows, program, *integers):
        """For each row, whether the guard lets it through after the program."""

        def delivered(engine, *inputs):
            program(engine, *inputs)
            return engine.deliver(rows, engine.guard.faults(engine, rows), [])

        return read_verdicts(self.run(delivered, *integers, released=True)).tolist()

    def run(self, program, *integers, released=False):
        arrays = [self.words(values) for values in integers]

        def finish(engine, inputs):
            results = program(engine, *inputs)
            if released:
                return results
            return [engine.release(share) for share in (results if isinstance(results, tuple) else [results])]

        if self.protocol is None:
            results = finish(ClearEngine(PROTOCOLS["3pc"].tariff(self.ring)), map(Share, arrays))
        else:
            shares = [split(words) for words in arrays]

            def work(party, channel):
                engine = self.protocol.engine(party, self.ring, channel)
                return finish(engine, [Share(s[party]) if party < 2 else engine.zeros(s[0].shape) for s in shares])

            outputs, counted = run_parties(self.protocol.parties, work)
            dry = DryEngine(self.protocol.tariff(self.ring))
            finish(dry, [dry.zeros(words.shape) for words in arrays])
            assert counted == dry.traffic
            results = [np.asarray(np.add(a, b)) for a, b in zip(*outputs[:2], strict=True)]
        results = [self.ring.signed(words).astype(object) for words in results]
        return results if len(results) > 1 else results[0]


@pytest.fixture(params=[(name, bits) for name in (*PROTOCOLS, "clear") for bits in (64, 32)], ids=str)
def bench(request):
    return Bench(*request.param)


def numbers(bits, count=200, seed=0):
    """Signed numbers of so many bits: the edges, then every magnitude."""
    rng, top = random.Random(seed), 1 << bits - 1
    edges = [value for value in (-top, -top + 1, -2, -1, 0, 1, top - 2, top - 1) if -top <= value < top]
    return np.array([*edges, *(rng.randrange(-top, top) >> rng.randrange(bits) for _ in range(count))][:count], object)


def spread(engine, x):
    """The same value, but as a product leaves it."""
    return engine.exact_product(Elementwise(), x, engine.constant(engine.ring.encode(1, 0)))


def widths(bench):
    return [width for width in (2, 3, 5, 6, 13, 14, 16, 17, 24, 31, 32, 33, 37, 38, 56, 63, 64) if width <= bench.bits]


def test_signs_are_exact_at_every_width(bench):
    for width in widths(bench):
        x, cut = numbers(width), Cut(0, width)
        relu, value, sign, alone, only = bench.run(
            lambda e, x, cut=cut: (*e.split_sign(spread(e, x), cut), e.relu(x, cut), e.non_negative(x, cut)), x
        )
        assert value.tolist() == x.tolist()
        assert relu.tolist() == alone.tolist() == [max(v, 0) for v in x]
        assert sign.tolist() == only.tolist() == [int(v >= 0) for v in x]


def test_widening_is_exact_in_the_whole_range_and_checked_past_it(bench):
    cuts = [Cut(min(bench.bits - width, 3), width) for width in widths(bench)]
    inputs = [numbers(cut.width) << cut.shift for cut in cuts]
    for cut, got in zip(cuts, bench.run(lambda e, *xs: tuple(map(e.widen, xs, cuts)), *inputs), strict=True):
        assert got.tolist() == numbers(cut.width).tolist()

    def program(engine, z):
        engine.widen(z, Cut(0, 12, rows=4))

    assert bench.passed(4, program, [2047, 2048, -2048, -2049]) == [1, 0, 1, 0]


@pytest.mark.parametrize("row_size", [1, 50])
def test_confining_passes_the_whole_range_and_nothing_past_four_thirds_of_it(bench, row_size):
    for width in (3, 6, bench.bits // 2, bench.bits - 4):
        end, cut = 1 << width - 1, Cut(0, width, rows=400)
        past = [4 * end // 3 + 1 + n * end // 35 for n in range(90)] + [end << n for n in range(1, 5)]
        x = np.zeros((400, row_size), object)
        x[:, -1] = [*numbers(width, 400 - 2 * len(past)), *past, *(-value for value in past)]
        passed = bench.passed(400, lambda e, x, cut=cut: e.confine(x, cut), x)
        assert passed == [-end <= value < end for value in x[:, -1]]
        inside = numbers(width)
        assert bench.run(lambda e, x, w=width: _confined(e, spread(e, x), w), inside).tolist() == inside.tolist()


def _confined(engine, x, width):
    x = engine.confine(x, Cut(0, width, rows=1))
    engine.finish_checks()
    return x


def test_rounding_off_gives_a_neighbouring_multiple_without_bias(bench):
    shift = bench.bits // 3
    z = np.array([random.Random(seed).randrange(-1 << bench.bits - 2, 1 << bench.bits - 2) for seed in range(9999)])
    z[:99] &= -1 << shift
    got = bench.run(lambda e, z: e.rounded_off(spread(e, z), shift), z)
    error = (got - z).astype(float) / 2**shift
    assert not (got % (1 << shift)).any() and abs(error).max() < 1 and abs(error.mean()) < 0.04


def test_truncation_is_exact_where_no_bit_is_lost(bench):
    for width in widths(bench):
        x, shift = numbers(width - 1), min(bench.bits - width, 21)
        assert bench.run(lambda e, z, cut=Cut(shift, width): e.truncate(z, cut), x << shift).tolist() == x.tolist()  # noqa: B008


@pytest.mark.parametrize("primitive", ["truncate", "relu"])
def test_rounding_is_small_and_unbiased(bench, primitive):
    rng, cut = random.Random(1), Cut(bench.bits // 3, bench.bits // 2)
    z = np.array(
        [rng.randrange(2 << cut.shift, (1 << cut.shift + cut.width - 2) - (2 << cut.shift)) for _ in range(9999)]
    )
    for got in bench.run(lambda e, z: tuple(getattr(e, primitive)(v, cut) for v in (z, spread(e, z))), z):
        error = ((got << cut.shift) - z).astype(float) / 2**cut.shift
        assert abs(error).max() < 1.5 and abs(error.mean()) < 0.04


def test_exact_rounding_is_to_nearest_whatever_the_shares(bench):
    cut = Cut(bench.bits // 3, bench.bits // 2)
    z, half = numbers(cut.shift + cut.width - 2, 500), 1 << cut.shift - 1
    z[:4] = half - 1, half, -half - 1, -half

    def program(engine, z):
        exact = rounding_exactly(engine)
        return exact.truncate(spread(engine, z), cut), exact.widen(z, cut), exact.relu(spread(engine, z), cut)

    truncated, widened, relu = bench.run(program, z)
    assert truncated.tolist() == widened.tolist() == [(value + half) >> cut.shift for value in z]
    assert relu.tolist() == [max(value, 0) for value in truncated]


PRODUCTS = [
    (Elementwise(), (3, 1, 5), (4, 5), np.multiply),
    (Elementwise(), (), (), np.multiply),
    (MatrixProduct(), (2, 3, 7), (7, 4), np.matmul),
    (MatrixProduct(), (3, 0), (0, 2), np.matmul),
    (
        Convolution(Window((2,), (1,), (1,), ((0, 0),))),
        (1, 3, 6),
        (4, 3, 2),
        lambda x, w: w[:, :, 0] @ x[:, :, :-1] + w[:, :, 1] @ x[:, :, 1:],
    ),
]


@pytest.mark.parametrize(("bilinear", "left", "right", "oracle"), PRODUCTS)
def test_products_wrap_like_integers(bench, bilinear, left, right, oracle):
    a, b = (numbers(bench.bits, int(np.prod(s)), seed).reshape(s) for seed, s in enumerate((left, right)))

    def program(engine, a, b):
        operands = engine.operands(spread(engine, a), b)
        exact = engine.exact_product(bilinear, a, spread(engine, b))
        return engine.product(bilinear, *operands), exact, engine.doubled(operands[0])

    twice, exact, doubled = bench.run(program, a, b)
    assert np.array_equal(exact, bench.signed(oracle(a, b)))
    assert np.array_equal(twice, bench.signed(2 * oracle(a, b)))
    assert np.array_equal(doubled, bench.signed(2 * a))


@pytest.mark.parametrize(("size", "contests"), [(2, 1), (3, 70), (5, 4000), (6, 33), (10, 1), (17, 300)])
@pytest.mark.parametrize("bits", [64, 32])
@pytest.mark.parametrize("name", ["3pc", "2pc-dealer", "clear"])
def test_a_contest_picks_the_entries_of_the_first_maximum(name, bits, size, contests):
    bench = Bench(name, bits)
    for width in (3, 14, bench.bits // 2 + 2, bench.bits):
        x = np.random.default_rng(0).choice(numbers(width - 1, 12), (size, contests))
        entries = numbers(bench.bits, 2 * x.size).reshape(2, *x.shape)
        plain, after_products = bench.run(
            lambda e, x, y, w=width: (e.at_largest(x, w, y), e.at_largest(spread(e, x), w, spread(e, y))), x, entries
        )
        assert plain.tolist() == after_products.tolist() == entries[:, x.argmax(0), np.arange(contests)].tolist()


def test_selection_broadcasts(bench):
    bits, x = np.array([[0], [1], [1]]), numbers(bench.bits, 11)
    assert np.array_equal(bench.run(lambda e, bits, x: e.select(spread(e, bits), x), bits, x), bits * x)


@pytest.mark.parametrize("row_size", [0, 1, 30_001])
def test_a_row_with_a_fault_is_noise(bench, row_size):
    faults, x = [[0, 0], [0, 1 << bench.bits - 1], [1, -1], [0, 0]], np.full((4, row_size), 5)
    verdicts, *got = bench.run(lambda e, f, x: e.deliver(4, [f], [x, spread(e, x)]), faults, x, released=True)
    assert read_verdicts(verdicts).tolist() == [True, False, False, True]
    got = np.concatenate(got, axis=1)
    assert (got[[0, 3]] == 5).all()
    if bench.protocol:
        assert 5 not in got[1:3, :9] and np.unique(bench.words(got[1:3])).size >= 0.999 * got[1:3].size


def test_cuts_whose_rounding_hides_each_others_overflow_are_tested_apart(bench):
    cuts = Cut(1, 4, rows=3), Cut(12, 8, rows=3)
    small, large = [[5], [40], [-7]], [[4000], [70_001], [1 << 20]]
    assert bench.passed(3, lambda e, *zs: list(map(e.relu, zs, cuts)), small, large) == [True, False, False]


@pytest.mark.parametrize("count", [0, 1, 63, 65, 70_001])
def test_any_size(bench, count):
    x, cut = numbers(15, count), Cut(0, 16, rows=1)
    relu, same = bench.run(lambda e, x: (e.relu(x, cut), e.truncate(x, cut)), x)
    assert relu.tolist() == [max(v, 0) for v in x] and same.tolist() == x.tolist()


@pytest.mark.parametrize("primitive", ["truncate", "relu"])
@pytest.mark.parametrize("row_size", [2, 50, 3000])
def test_guard_fails_just_the_rows_that_overflow(bench, primitive, row_size):
    cut = Cut(bench.bits // 3, bench.bits // 2 - 3, rows=6)
    step, half = 1 << cut.shift + cut.width, 1 << bench.bits - 1
    z = np.tile(numbers(cut.shift + cut.width - 2, row_size), (6, 1))
    z[1, 0] = step
    z[2, -1] = -step - 12345
    z[3, :2] = 2 * step, -2 * step  # a plain sum would cancel these
    z[4, :] = half  # and any even number of these

    def program(engine, z):
        getattr(engine, primitive)(spread(engine, z), cut)

    assert bench.passed(6, program, z) == [1, 0, 0, 0, 0, 1]


def test_guard_tells_the_neighbours_of_a_long_row_apart(bench):
    length, cut = (1 << 14) + 3, Cut(0, 12, rows=6)
    z = np.tile(numbers(10, length), (6, 1))
    z[1, -1] = 1 << 12
    z[2, 8:10] = z[3, 8:17:8] = 1 << 13, -(1 << 13)  # these share their choices, or their sums
    z[4, :] = 1 << bench.bits - 1
    assert bench.passed(6, lambda engine, z: engine.truncate(z, cut), z) == [1, 0, 0, 0, 0, 1]


def test_guard_is_exact_at_the_edge_of_a_signed_cut(bench):
    def program(engine, z):
        engine.relu(z, Cut(0, 12, rows=4))

    assert bench.passed(4, program, [2047, 2048, -2048, -2049]) == [1, 0, 1, 0]


@pytest.mark.parametrize(("whole", "expected"), [(0, [1, 0, 1]), (1, [0, 0, 0])])
def test_a_flag_that_belongs_to_no_row_fails_all(bench, whole, expected):
    def program(engine, by_row, other):
        engine.guard.flag(by_row, 3)
        engine.guard.flag(other, 1)

    assert bench.passed(3, program, [[0, 0], [1, 1], [0, 0]], [0, whole]) == expected


@pytest.mark.parametrize(
    ("pieces", "step", "spare", "count"),
    [(32, 1, 0, 1), (64, 9, 0, 301), (32, 13, 2, 300), (128, 3, 16, 300), (32, 4, 3, 0)],
)
@pytest.mark.parametrize("unread", [0, 24])
def test_splines_are_exact(bench, pieces, step, spare, count, unread):
    rows = numbers(bench.bits, 3 * pieces, 1).reshape(pieces, 3)
    rows[-1] *= not spare
    spline = Spline(bench.words(rows), step, gated=spare > 0, unread=unread)
    cut, rng = Cut(3, spline.period_bits + spare), random.Random(2)
    inside = [rng.randrange(pieces) * 2**step + rng.choice([0, -1, rng.randrange(2**step)]) for _ in range(count)]
    x = np.array([*inside, *(v for v in numbers(cut.width, count) if v < pieces << step)], object)
    expected = [
        sum(a * (v % 2**step) ** power for power, a in enumerate(rows[(v >> step) % pieces])) * (v >= 0 or not spare)
        for v in x
    ]
    got = bench.run(lambda e, z: e.spline(z, cut, spline), x << 3)
    assert bench.words(got << unread).tolist() == bench.words(np.array(expected, object) << unread).tolist()


@pytest.mark.parametrize(
    ("width", "shape", "count"), [(5, (3,), 2), (13, (2, 100), 3), (17, (2000,), 19), (29, (128,), 1)]
)
def test_thresholds_are_exact(bench, width, shape, count):
    width += (bench.bits - 32) * (width > 16)
    x, thresholds = numbers(width - 1, np.prod(shape)).reshape(shape), numbers(width - 1, count, 1)
    x.flat[:2] = thresholds[-1], thresholds[-1] - 1
    got = bench.run(lambda e, z: e.reached(z, Cut(2, width), bench.words(thresholds)), x << 2)
    assert got.tolist() == (x[..., None] >= thresholds).tolist()


@pytest.mark.parametrize("width", [2, 13, 20])
@pytest.mark.parametrize("helped", [False, True])
def test_a_narrow_relu_is_right_in_its_low_bits(bench, width, helped):
    x, cut = numbers(width), Cut(0, width, narrow=True)
    got = bench.run(lambda e, z: e.relu(spread(e, z) if helped else z, cut), x)
    assert (got % 2**width).tolist() == np.maximum(x, 0).tolist()
