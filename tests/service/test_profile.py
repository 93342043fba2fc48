"""A request's costs, layer by layer."""

import json
from itertools import pairwise

import numpy as np
import pytest
from harness import assert_right, mlp, rows
from support import make_model

import mpc_runtime as mpc
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.service import profile as profiles
from mpc_runtime.service.party_pb2 import Traffic
from mpc_runtime.transport import profiling
from mpc_runtime.transport.channel import FRAME_BYTES
from mpc_runtime.transport.memory import mesh

MODEL = mlp()
NAMES = ["set-up", "MatMul node 0", "Relu node 1", "MatMul node 2", "Relu node 3", "output"]


def assert_adds_up(result):
    layers = result.profile.layers
    assert sum(layer.bytes_sent for layer in layers) == result.stats.bytes_sent
    assert sum(layer.rounds for layer in layers) == result.stats.rounds
    assert all(0 <= layer.waiting_seconds <= layer.seconds for layer in layers)
    assert 0 < result.profile.total.waiting_seconds < result.profile.total.seconds < result.stats.seconds


def slices(profile, path):
    profile.write_trace(path)
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_layers_add_up_and_only_the_times_differ_between_inputs(protocol, tmp_path):
    with mpc.LocalCluster(protocol) as cluster:
        model = cluster.deploy(MODEL)
        plain, result, other = model.infer(rows()), *(model.infer(rows(seed=n), profile=True) for n in (1, 2))
    assert plain.profile is None
    assert (plain.stats.bytes_sent, plain.stats.rounds) == (result.stats.bytes_sent, result.stats.rounds)
    assert_right(result, MODEL, rows())
    assert_adds_up(result)
    costs, others = ([(x.name, x.bytes_sent, x.rounds) for x in each.profile.layers] for each in (result, other))
    assert costs == others and [name for name, *_ in costs] == NAMES
    events = slices(result.profile, tmp_path / "trace.json")
    assert len({event["pid"] for event in events}) == (3 if protocol == "3pc" else 2)
    assert sum(event["args"]["bytes_sent"] for event in events) == result.stats.bytes_sent


def test_units_of_material_that_run_in_step_are_profiled_as_one():
    with mpc.LocalCluster("2pc-dealer") as cluster, mpc.connect(cluster.folder / "client") as client:
        name = cluster.deploy(MODEL).name
        mpc.deal(cluster.folder / "dealer", name, 3)
        result = client.model(name).infer(rows(3), profile=True)
    assert_right(result, MODEL, rows(3))
    assert_adds_up(result)
    assert [layer.name for layer in result.profile.layers] == NAMES
    assert all(layer.bytes_sent for layer in result.profile.layers if "Relu" in layer.name)


def test_bytes_go_to_the_layer_that_sends_them(cluster):
    x = {"x": np.ones((1, 4096), np.float32)}
    model = cluster.deploy(make_model("a = Relu(x) b = Transpose(a) y = ReduceSum(b)", x))
    layers = {layer.name: layer for layer in model.infer(x, profile=True).profile.layers}
    assert layers["Transpose node 1"].bytes_sent == layers["Transpose node 1"].rounds == 0
    assert layers["Relu node 0"].bytes_sent > 4096 * 8


def test_added_profiles_sum_every_request_and_trace_the_first_in_turn(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(profiles, "MAX_TRACED_SPANS", 2 * 3 * len(NAMES))
    one = cluster.deploy(MODEL).infer(rows(), profile=True).profile
    three = one + one + one
    assert [layer.bytes_sent for layer in three.layers] == [3 * layer.bytes_sent for layer in one.layers]
    events = [event for event in slices(three, tmp_path / "trace.json") if event["pid"] == 1]
    assert [event["name"] for event in events] == 2 * NAMES
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(events))


def test_a_very_long_run_keeps_its_total_and_fits_a_frame():
    channel, count = profiling.ProfiledChannel(mesh(2)[0]), profiling.MAX_SPANS + 10
    for layer in range(count):
        channel.send(1, np.zeros(1, np.uint64))
        channel.mark(layer)
    assert len(channel.spans) == profiling.MAX_SPANS and channel.spans[-1].layer == profiling.REMAINDER
    assert sum(span.bytes_sent for span in channel.spans) == 8 * count
    large = profiling.Span(200_000, 30 * 10**9, 30 * 10**9, 10**10, 10_000)._asdict()
    assert Traffic(timelines=[{"spans": [large] * profiling.MAX_SPANS}] * 2).ByteSize() < FRAME_BYTES


@pytest.mark.parametrize("timelines", [[], [{"spans": [{"layer": 4}]}]])
def test_a_profile_that_does_not_fit_the_plan_is_the_parties_fault(cluster, timelines):
    with pytest.raises(mpc.PartyError, match="no profile that fits"):
        mpc.Profile.of(cluster.deploy(MODEL).plan, [Traffic(timelines=timelines)])
