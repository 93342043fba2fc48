"""What the suite for all protocols does not reach: slices, both kinds of product, and the state of a request."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import chisquare

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.clear import DryEngine
from mpc_runtime.engines.protocol import split
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
from mpc_runtime.engines.threads import run_parties
from mpc_runtime.engines.two_party.ot.stock import SETUP_ROUNDS
from mpc_runtime.engines.two_party.protocol import TwoParty
from mpc_runtime.engines.two_party.tariff import SLICE, prefers_transfers
from mpc_runtime.errors import PartyError
from mpc_runtime.ring.bilinear import Elementwise
from mpc_runtime.ring.words import Ring
from mpc_runtime.transport.channel import Channel

RING = Ring(64)


def run(program, numbers):
    """The program's result on shares of the numbers, and its traffic, which must be as declared."""
    shares = split(numbers.view(np.uint64))

    def work(party, channel):
        engine = TwoParty().engine(party, RING, channel)
        return engine.release(program(engine, Share(shares[party])))

    (first, second), traffic = run_parties(2, work)
    dry = DryEngine(TwoParty().tariff(RING))
    program(dry, dry.zeros(numbers.shape))
    assert traffic == dry.traffic
    return (first + second).view(np.int64), traffic


def relu(engine, x):
    return engine.relu(x, Cut(0, 32))


def numbers(count, seed=0):
    return np.random.default_rng(seed).integers(-(2**31), 2**31, count)


def test_a_relu_of_several_slices_is_right_and_sends_under_75_bytes_an_element():
    x = numbers(SLICE + 1001)
    result, traffic = run(relu, x)
    assert np.array_equal(result, np.maximum(x, 0))
    assert traffic.bytes_sent < 75 * x.size


def test_a_small_request_stays_small():
    assert run(relu, numbers(10))[1].bytes_sent < 50_000
    assert run(lambda engine, x: x, numbers(10))[1].bytes_sent == 32


@pytest.mark.parametrize(("count", "by_transfers"), [(300, True), (20_000, False)])
def test_elementwise_products_by_either_method(count, by_transfers):
    assert prefers_transfers(RING, Elementwise(), (count,), (count,)) == by_transfers
    x = numbers(count)
    assert np.array_equal(run(lambda engine, x: engine.exact_product(Elementwise(), x, x), x)[0], x * x)


@pytest.mark.parametrize(("pieces", "step"), [(32, 12), (256, 5)])
def test_a_spline_of_small_values_is_exact_in_narrow_products(pieces, step):
    largest = np.array([2**40 - 2**38, 2 ** (37 - step), 2 ** (37 - 2 * step)])  # their values come close to 2^40
    rows = np.random.default_rng(0).integers(-largest, largest, (pieces, 3))
    rows[:2] = largest, -largest
    x = np.concatenate([[2**step - 1, 2 ** (step + 1) - 1], numbers(3000) % (pieces << step)])
    spline = Spline(rows.view(np.uint64), step, gated=False)
    result, traffic = run(lambda engine, x: engine.spline(x, Cut(0, spline.period_bits), spline), x)
    assert np.array_equal(result, (rows[x >> step] * (x[:, None] % 2**step) ** np.arange(3)).sum(axis=1))
    assert traffic.bytes_sent < 600 * x.size


@pytest.mark.parametrize("share", [0, 2**64 - 1])
def test_gates_send_uniform_bits_even_when_the_shares_are_constant(share):
    """Nothing but the OTs hides the shares here, for the parties' common refresh is replaced by zeros."""
    heard = []

    class Listener(Channel):
        def receive(self, peer, count, dtype):
            array = super().receive(peer, count, dtype)
            if self.rounds > 1 + SETUP_ROUNDS:
                heard.append(array.view(np.uint8))
            return array

    def work(party, channel):
        engine, x = TwoParty().engine(party, RING, channel), Share(np.full(512, share, np.uint64))
        engine._refreshed = np.copy
        engine.exact_product(Elementwise(), x, x)
        for primitive in engine.truncate, engine.split_sign, engine.non_negative:
            primitive(x, Cut(21, 32))
        engine.spline(x, Cut(21, 32), Spline(np.zeros((128, 3), np.uint64), 9, gated=True))
        engine.select(x, x)
        engine.keys_if_equal(np.full((8, 16), share % 256, np.uint8))

    run_parties(2, work, Listener)
    assert len(heard) > 100
    assert all(abs(np.unpackbits(message).mean() - 0.5) < 3.5 / np.sqrt(8 * message.size) for message in heard)
    assert chisquare(np.bincount(np.concatenate(heard), minlength=256)).pvalue > 1e-9


def test_requests_run_side_by_side_and_after_an_aborted_one():
    def aborted(party, channel):
        engine, x = TwoParty().engine(party, RING, channel), Share(np.zeros(5000, np.uint64))
        relu(engine, x)
        if party == 0:
            relu(engine, x)

    with pytest.raises(PartyError):
        run_parties(2, aborted)
    inputs = [numbers(3000, seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for x, (result, _) in zip(inputs, pool.map(lambda x: run(relu, x), inputs), strict=True):
            assert np.array_equal(result, np.maximum(x, 0))


@pytest.mark.parametrize(("count", "width"), [(5000, 32), (100_000, 8), (100_000, 64)])
def test_the_declared_working_memory_covers_a_relu(count, width):
    def program(engine, x):
        return engine.relu(x, Cut(0, width))

    x, tariff = numbers(count) >> 24, TwoParty().tariff(RING)
    dry = DryEngine(tariff)
    program(dry, dry.zeros(x.shape))
    run(program, x[:5000])  # loads the kernels
    tracemalloc.start()
    try:
        run(program, x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert tariff.working_bytes / 2 < peak < 2 * (tariff.working_bytes + 6 * x.nbytes)  # both parties are in here
