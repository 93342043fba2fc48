"""What an evaluator sees of splines, thresholds and shortcuts, and what a client who runs the helper could work out."""

import numpy as np
import pytest
from support import f32, make_model, run_securely
from views import ELEMENTS, record, twice, view_is_uniform

from mpc_runtime.engines.assisted.party import Evaluator, Helper
from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.power import Power
from mpc_runtime.engines.protocol import split
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
from mpc_runtime.engines.staircase import Staircase
from mpc_runtime.ring.words import Ring

RING = Ring(64)


def spline_of_fixed_shares(protocol, gated, unread=0):
    rng = np.random.default_rng(0)
    table = RING.encode(rng.integers(-99, 99, (32, 3)), 0)
    table[-1] = 0
    spline, shares = Spline(table, 11, gated, unread), split(RING.encode(rng.integers(-9000, 9000, ELEMENTS), 0))

    def work(party, channel):
        engine = protocol.engine(party, RING, channel)
        x = Share(shares[party]) if party < 2 else engine.zeros((ELEMENTS,))
        return engine.release(engine.spline(x, Cut(0, 32 if gated else 16), spline))

    return work


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
@pytest.mark.parametrize(("gated", "unread"), [(True, 0), (False, 0), (True, 24)])
@pytest.mark.parametrize("observer", [0, 1])
def test_a_spline_shows_an_evaluator_uniform_bits(protocol, gated, unread, observer):
    assert view_is_uniform(protocol.parties, spline_of_fixed_shares(protocol, gated, unread), observer)


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
@pytest.mark.parametrize("observer", [0, 1])
def test_thresholds_and_narrow_relus_show_an_evaluator_uniform_bits(protocol, observer):
    shares = split(RING.encode(np.random.default_rng(0).integers(-9, 9, ELEMENTS), 0))

    def work(party, channel):
        engine = protocol.engine(party, RING, channel)
        x = Share(shares[party]) if party < 2 else engine.zeros((ELEMENTS,))
        x = engine.relu(x, Cut(0, 20, narrow=True))
        return engine.release(engine.reached(x, Cut(0, 20), RING.encode([-1, 0, 0, 4], 0)))

    assert view_is_uniform(protocol.parties, work, observer)


def test_unmasked_coefficients_are_noticed(monkeypatch):
    mask, masks = Evaluator.mask, Helper.masks

    def spoiled(words):
        return words * (words.shape != (3, ELEMENTS))

    monkeypatch.setattr(Evaluator, "mask", lambda *arguments: spoiled(mask(*arguments)))
    monkeypatch.setattr(Helper, "masks", lambda *arguments: tuple(map(spoiled, masks(*arguments))))
    work = spline_of_fixed_shares(PROTOCOLS["3pc"], True)
    assert not view_is_uniform(3, work, 0) and not view_is_uniform(3, work, 1)


def test_the_result_does_not_depend_on_the_masks():
    work = spline_of_fixed_shares(PROTOCOLS["3pc"], True)
    first, second = (np.add(*record(3, work).results[:2]) for _ in range(2))
    assert first.any() and np.array_equal(first, second)


STAIRS = Staircase(RING.encode([1, 5, 5], 0), RING.encode([16, -12, -3], 0), 0, 3, 13)
OVERLAPPING = Spline(RING.encode(np.arange(96).reshape(32, 3), 9), 11, False, 24, overlaps=True, dropped=4)
SHORTCUTS = {
    "gated power": lambda e, x, bit: e.power(x, Cut(0, 40), Power(30, 16, 24, gated=True, limit=200))[0],
    "switched power": lambda e, x, bit: e.power(x, Cut(0, 31), Power(30, 16, 24), bit)[0],
    "whole power": lambda e, x, bit: e.power(x, Cut(0, 7), Power(30, -2, 24, mirrored=True, whole=True), bit)[0],
    "staircase": lambda e, x, bit: e.staircase(e.staircase(x, Cut(0, 40), STAIRS)[0], Cut(2, 32), STAIRS)[0],
    "overlapping spline": lambda e, x, bit: e.spline(x, Cut(0, 16), OVERLAPPING),
}


def shortcut_of_fixed_shares(name, protocol=PROTOCOLS["3pc"]):
    rng = np.random.default_rng(0)
    shares = [split(RING.encode(rng.integers(*ends, ELEMENTS), 0)) for ends in [(-9 << 20, 29 << 20), (0, 2)]]

    def work(party, channel):
        engine = protocol.engine(party, RING, channel)
        x, bit = (Share(pair[party]) if party < 2 else engine.zeros((ELEMENTS,)) for pair in shares)
        return engine.release(SHORTCUTS[name](engine, x, bit))

    return work


@pytest.mark.parametrize("protocol", [name for name in PROTOCOLS if PROTOCOLS[name].tariff(RING).shortcuts])
@pytest.mark.parametrize("name", SHORTCUTS)
@pytest.mark.parametrize("observer", [0, 1])
def test_a_shortcut_shows_an_evaluator_uniform_bits(protocol, name, observer):
    assert view_is_uniform(3, shortcut_of_fixed_shares(name, PROTOCOLS[protocol]), observer)


def test_the_helper_cannot_predict_how_a_power_rounds():
    first, second = (np.add(*run.results[:2]) for run in twice(3, shortcut_of_fixed_shares("gated power"), 2))
    assert np.mean(first != second) > 0.1


@pytest.mark.parametrize("function", ["Exp", "Sqrt", "Log", "Reciprocal", "Softmax"])
@pytest.mark.parametrize("exact", [True, False])
def test_exact_rounding_takes_no_shortcut(function, exact):
    """The large weight shows one unit of hidden noise as many."""
    inputs = {"x": f32(np.random.default_rng(0).uniform(0.1, 3, (100, 5)))}
    model = make_model(f"h = {function}(x) r = Relu(h) y = Mul(r, w)", inputs, {"w": f32(500)})
    first, second = (run_securely(model, inputs, exact_rounding=exact)["y"] for _ in "ab")
    assert (abs(first - second).max() < 1e-3) == exact
