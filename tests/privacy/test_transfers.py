"""The masks of `2pc` come from oblivious transfers. Without them the test of views must fail."""

import numpy as np
import pytest
from views import ELEMENTS, view_is_uniform

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.protocol import split
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.two_party.ot.supply import Supply
from mpc_runtime.ring.words import Ring

RING = Ring(64)


def program(primitive, *arrays):
    shares = [split(RING.encode(array, 0)) for array in arrays]

    def work(party, channel):
        engine = PROTOCOLS["2pc"].engine(party, RING, channel)
        return engine.release(primitive(engine, *(Share(pair[party]) for pair in shares)))

    return work


def relu_looks_uniform():
    return view_is_uniform(2, program(lambda engine, x: engine.relu(x, Cut(5, 32)), np.arange(ELEMENTS)), 0)


def test_an_undamaged_relu_passes():
    assert relu_looks_uniform()


def choose_zero(ots):
    ots.choices[:] = 0


def lose_pads(ots):
    ots.zero[:] = ots.one[:] = 0


@pytest.mark.parametrize("damage", [choose_zero, lose_pads])
@pytest.mark.parametrize("order", range(6))  # the digits, three levels of the tree, the two bits, the selection
def test_losing_the_masks_of_any_one_step_of_a_relu_is_noticed(monkeypatch, damage, order):
    honest = Supply.take

    def take(self, *orders):
        batches = honest(self, *orders)
        for batch in batches:
            if vars(self).setdefault("served", 0) == order:
                damage(batch)
            self.served += 1
        return batches

    monkeypatch.setattr(Supply, "take", take)
    assert not relu_looks_uniform()
