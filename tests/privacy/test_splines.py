"""What an evaluator sees of splines and thresholds, and what a client who runs the helper could work out."""

import numpy as np
import pytest
from views import ELEMENTS, record, view_is_uniform

from mpc_runtime.engines.assisted.party import Evaluator, Helper
from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.protocol import split
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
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
