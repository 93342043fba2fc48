"""Predicted times, on networks so slow that this machine's speed is no part of them."""

import numpy as np
import pytest

import mpc_runtime as mpc
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.model.forecast import Forecast, replay
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.network import Network
from mpc_runtime.model.options import Options
from mpc_runtime.model.rehearsal import Event
from mpc_runtime.model.report import check_model
from mpc_runtime.transport.grpc_options import WINDOW_BYTES
from tests.support import f32, make_model

INPUTS = {"x": f32(np.ones((64, 8)))}
MODEL = make_model("h = MatMul(x, w) y = Relu(h)", INPUTS, {"w": f32(np.eye(8))}, dynamic=True)


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
def test_rounds_and_bytes_bound_the_time(protocol):
    model = load_model(MODEL, Options())
    report = check_model(model, protocol, INPUTS)
    forecast, cost = Forecast(model, protocol, report.request), report.cost
    # Where the parties take turns, a round is a whole round trip.
    assert cost.rounds / 2 <= forecast.seconds(Network(1e12, 2000)) / 1000 <= 2 * cost.rounds + 4
    assert cost.bytes_sent / 4 <= forecast.seconds(Network(1e-3, 0)) / 1000 <= cost.bytes_sent + 1


def test_directions_overlap_and_a_reply_waits_for_its_question():
    exchange = [[Event(0, 0, 1, 100), Event(0, 1, 0, 300)], [Event(7, 1, 0, 300), Event(0, 0, 1, 100)]]
    assert replay(exchange, Network(1, 20), False) == pytest.approx(7 + 300 + 10, abs=0.01)
    exchange[1].reverse()
    assert replay(exchange, Network(1, 20), False) == pytest.approx(100 + 10 + 7 + 300 + 10, abs=0.01)


@pytest.mark.parametrize(("has_dealer", "seconds"), [(False, 500 + 1000), (True, 0)])
def test_the_helper_is_at_most_a_window_ahead(has_dealer, seconds):
    deals = [Event(0, 2, 0, WINDOW_BYTES + 1)] * 2
    assert replay([deals, [], deals], Network(1e12, 1000), has_dealer) == pytest.approx(seconds, abs=1)


def test_units():
    assert Network.parse("100Mbit", "40ms") == Network.parse("0.1 Gbit/s", "0.04s") == Network(12.5e6, 0.04)
    small, large = (mpc.predict_seconds(MODEL, x, bandwidth="0.001kbit", round_trip="0us") for x in (None, INPUTS))
    assert 2 * small < large


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(({"bandwidth": text}, "like 100Mbit") for text in ("100", "100MB", "0Mbit", "-1Gbit", "nanMbit", 1e8)),
        *(({"round_trip": text}, "like 40ms") for text in ("40", "-1ms", "infs", "")),
        ({"rnig": 32}, "not an option"),
    ],
)
def test_what_is_unclear_is_refused(given, message):
    with pytest.raises(mpc.InputError, match=message):
        mpc.predict_seconds(MODEL, **{"bandwidth": "1Gbit", "round_trip": "1ms"} | given)
