"""Inputs and weights are shared once and then held fixed, so each view here is joint with the client and the owner."""

import functools
import itertools

import numpy as np
import pytest
from support import f32, make_model, run_securely
from views import ELEMENTS, looks_uniform, record, twice, view_is_uniform

from mpc_runtime.engines.assisted.party import Evaluator
from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.protocol import HELPER, split
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.share import Share
from mpc_runtime.errors import RangeError
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.runner import LoadedModel
from mpc_runtime.model.sharing import combine_outputs, split_inputs, split_weights
from mpc_runtime.ring.bilinear import Elementwise
from mpc_runtime.ring.prg import Prg
from mpc_runtime.ring.words import Ring

THREE = PROTOCOLS["3pc"]
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
rng = np.random.default_rng(0)


def every_primitive(protocol, bits):
    ring = Ring(bits)
    shares = split(ring.encode(rng.integers(-99, 99, ELEMENTS), 0))

    def work(party, channel):
        engine = protocol.engine(party, ring, channel)
        x = Share(shares[party]) if party < 2 else engine.zeros((ELEMENTS,))
        z = engine.product(Elementwise(), *engine.operands(x, x))
        y = engine.relu(engine.confine(x, Cut(0, 8, rows=1)), Cut(2, bits // 2))
        y = y.plus(engine.constant(ring.encode(2 ** (bits // 2) - 200, 0)))  # a carry in mid-range is uniform anyway
        bit = engine.non_negative(engine.truncate(y, Cut(1, bits // 2 + 1)), Cut(0, 14))
        z = engine.exact_product(Elementwise(), z, bit)
        if engine.round_bytes:
            engine.at_largest(x.reshape(8, -1), 9, z.reshape(1, 8, -1))
        y = engine.widen(z, Cut(3, 12)).plus(engine.truncate(z, Cut(2, 16)))
        return engine.release(engine.split_sign(z.plus(y), Cut(1, 9))[2])

    return work


class Job:
    def __init__(self, protocol, x, w, body="h = MatMul(x, w) y = Relu(h)"):
        self.model = load_model(make_model(body, {"x": f32(x)}, {"w": f32(w)}), Options())
        self.stored = split_weights(self.model, protocol)
        self.parties = [LoadedModel(self.model.plan, protocol, i, held) for i, held in enumerate(self.stored)]
        self.request, self.shares = split_inputs(self.model.plan, {"x": x})

    def __call__(self, party, channel):
        return self.parties[party].run(channel, self.request, [*self.shares, {}][party])

    def answer(self, run):
        return combine_outputs(self.model.plan, run.results[:2])["y"]


def layer(protocol, body="h = MatMul(x, w) y = Relu(h)"):
    return Job(protocol, rng.normal(size=(1, 64, 64)), rng.normal(size=(64, 64)), body)


@every_protocol
@pytest.mark.parametrize("bits", [64, 32])
@pytest.mark.parametrize("observer", [0, 1])
def test_every_primitive_shows_an_evaluator_uniform_bits(protocol, bits, observer):
    assert view_is_uniform(protocol.parties, every_primitive(protocol, bits), observer)


@every_protocol
@pytest.mark.parametrize("observer", [0, 1])
def test_a_model_shows_an_evaluator_uniform_bits(protocol, observer):
    assert view_is_uniform(protocol.parties, layer(protocol), observer)


@every_protocol
def test_sizes_and_plan_are_the_same_whatever_the_secrets(protocol):
    secrets = [(0.0, 1.0), (-1.5, 0.25), (30000.0, 100.0)]  # the last overflows
    body = "h = MatMul(x, w) r = Relu(h) y = ArgMax<axis=1>(r)"
    jobs = [Job(protocol, np.full((2, 8), x), w * np.tri(8), body) for x, w in secrets]
    runs = [record(protocol.parties, job) for job in jobs]
    assert runs[0].sizes() == runs[1].sizes() == runs[2].sizes()
    assert len({job.model.plan.to_bytes() for job in jobs}) == 1
    assert not runs[0].received[HELPER]


@every_protocol
def test_what_a_party_is_given_is_uniform(protocol):
    first, second = (
        Job(protocol, np.ones((1, 64, 64)), np.ones((64, 64)), "h = MatMul(x, w) y = Add(h, w)") for _ in "ab"
    )
    if protocol.client_computes:  # nothing is shared: the owner keeps the weights, and the client the input
        assert not first.stored[1]
        return
    for party in (0, 1):
        given = [[*map(np.asarray, job.stored[party].values()), *job.shares[party].values()] for job in (first, second)]
        assert len(given[0]) == 3 and looks_uniform([x.reshape(-1) for x in itertools.chain(*given)])


@every_protocol
def test_the_client_gets_nothing_of_a_row_that_overflowed(protocol):
    job = Job(protocol, [[30000.0, 1], [1, 2]], [[100.0, 3], [1, 4]])
    with pytest.raises(RangeError) as failure:
        job.answer(record(protocol.parties, job))
    assert failure.value.rows == [0]
    assert not failure.value.outputs["y"][0].any()


@every_protocol
def test_a_client_who_runs_a_party_gets_nothing_of_a_withheld_row(protocol):
    ring = Ring(64)
    shares = [split(ring.encode(array, 0)) for array in ([[0], [1]], np.ones((2, ELEMENTS)))]

    def work(party, channel):
        engine = protocol.engine(party, ring, channel)
        faults, x = (Share(pair[party]) if party < 2 else engine.zeros(pair[0].shape) for pair in shares)
        return (engine.deliver(2, [faults], [x]) or [None])[-1]

    for observer in range(protocol.parties):
        first, second = (run.results[0] + run.results[1] for run in twice(protocol.parties, work, observer))
        assert (first[0] == 1).all() and (second[0] == 1).all()
        assert looks_uniform([first[1] - second[1]])


def client_with_helper():
    """Whether output shares, and rounding noise, are beyond what a client who also runs the helper can work out."""
    job = layer(THREE, "y = MatMul(x, w)")
    first, second = twice(3, job, HELPER)
    ring = Ring(64)
    given = split(ring.encode(rng.integers(-99, 99, ELEMENTS), 0))

    def unchecked(party, channel):  # with no guard, nothing but the refresh hides the shares
        engine = THREE.engine(party, ring, channel)
        x = Share(given[party]) if party < 2 else engine.zeros((ELEMENTS,))
        return engine.deliver(1, [], [engine.product(Elementwise(), *engine.operands(x, x))])

    checked = [run.results[0]["0"].reshape(-1) for run in (first, second)]
    bare = [run.results[0][-1] for run in twice(3, unchecked, HELPER)]
    hidden = looks_uniform([np.subtract(*checked), np.subtract(*bare)])
    return hidden, np.mean(job.answer(first) != job.answer(second)) > 0.2


def test_a_client_who_runs_the_helper_sees_fresh_shares_and_fresh_noise():
    assert client_with_helper() == (True, True)


def test_skipping_the_refresh_is_noticed(monkeypatch):
    monkeypatch.setattr(Evaluator, "refresh_pad", lambda self, shape, dtype: np.zeros(shape, dtype))
    assert client_with_helper() == (False, False)


@pytest.mark.parametrize("observer", [0, 1])
def test_a_client_who_runs_an_evaluator_cannot_predict_how_the_helper_rounds(observer):
    """Were this noise repeatable, the answers to an input of zeros would give the weights away."""
    ring = Ring(64)
    first, rest = split(np.zeros(ELEMENTS, ring.dtype))
    shares = [first, *split(rest)]

    def work(party, channel):
        engine = THREE.engine(party, ring, channel)
        return engine.release(engine.truncate(Share(shares[party], spread=True), Cut(21, 32)))

    noises = [ring.signed(np.add(*run.results[:2])) for run in twice(3, work, observer)]
    assert np.abs(noises).max() == 1
    assert np.mean(noises[0] != noises[1]) > 0.15


@every_protocol
@pytest.mark.parametrize("exact", [True, False])
def test_exact_rounding_leaves_no_noise_for_a_client_to_correlate_with_its_share(protocol, exact):
    """The large weight would show one unit of hidden noise as many. The output's own last place stays random."""
    inputs = {"x": f32(rng.normal(size=(1, 200)))}
    model = make_model("h = Mul(x, v) r = Relu(h) y = Mul(r, w)", inputs, {"v": f32(0.37), "w": f32(500)})
    first, second = (run_securely(model, inputs, protocol.name, exact_rounding=exact)["y"] for _ in "ab")
    assert (abs(first - second).max() < 1e-3) == (exact or protocol.client_computes)


def sabotage(monkeypatch, change):
    """Pass each generator's draws through change(draws so far, the new one). All holders of a key still agree."""
    honest = Prg.draw

    @functools.wraps(honest)
    def draw(self, shape, dtype):
        draws = vars(self).setdefault("draws", [])
        draws.append(change(draws, honest(self, shape, dtype)))
        return draws[-1].copy()

    monkeypatch.setattr(Prg, "draw", draw)


@pytest.mark.parametrize("position", range(18))
def test_zeroing_any_one_mask_is_noticed(monkeypatch, position):
    work = every_primitive(THREE, 64)
    sabotage(monkeypatch, lambda draws, new: new * (len(draws) != position))
    assert not view_is_uniform(3, work, 0) and not view_is_uniform(3, work, 1)


def test_reusing_a_mask_is_noticed(monkeypatch):
    work = every_primitive(THREE, 64)
    sabotage(monkeypatch, lambda draws, new: draws[0] if len(draws) == 1 and new.dtype == draws[0].dtype else new)
    assert not view_is_uniform(3, work, 0) and not view_is_uniform(3, work, 1)


def alone(primitive):
    """Of shares whose differences repeat, as ties do."""
    ring = Ring(64)
    shares = split(ring.encode(rng.integers(-2, 2, ELEMENTS), 0))

    def work(party, channel):
        engine = THREE.engine(party, ring, channel)
        x = Share(shares[party]) if party < 2 else engine.zeros((ELEMENTS,))
        if primitive == "confine":
            engine.confine(x, Cut(0, 7))
            return engine.finish_checks()
        return engine.at_largest(x.reshape(8, -1), 8, x.reshape(1, 8, -1))

    return work


@pytest.mark.parametrize(("primitive", "masks"), [("confine", (2, 2)), ("contest", (9, 8))])
@pytest.mark.parametrize("observer", [0, 1])
def test_a_check_or_a_contest_needs_each_of_the_other_evaluators_masks(monkeypatch, primitive, masks, observer):
    work = alone(primitive)
    assert view_is_uniform(3, work, observer)
    for position in range(masks[observer]):
        with monkeypatch.context() as patch:
            sabotage(patch, lambda draws, new, position=position: new * (len(draws) != position))
            assert not view_is_uniform(3, work, observer), position
