"""Altered calls to parties on loopback, and altered frames of each protocol."""

import json

import numpy as np
import pytest
from mutation import campaign, damaged, mutate_message, mutated

import mpc_runtime as mpc
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.threads import run_parties
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.runner import LoadedModel
from mpc_runtime.model.sharing import combine_outputs, split_inputs, split_weights
from mpc_runtime.service import wire
from mpc_runtime.service.formats.arrays import encode_arrays
from mpc_runtime.service.party_pb2 import Call, Cap, Empty, Infer, ModelName, Reply, RequestId, Stage, Status
from mpc_runtime.transport.channel import Channel
from mpc_runtime.transport.lockstep import in_lockstep
from tests.service.harness import assert_serves, mlp, raw_session, rows

MODEL = mlp(layers=1)


@pytest.fixture
def cluster():
    """Its own, since half of a request may be left waiting."""
    with mpc.LocalCluster() as started:
        yield started


def test_altered_calls_get_a_reply_or_a_refusal(cluster, tmp_path):
    remote, logs = cluster.deploy(MODEL, "fuzzed"), [cluster.log(party) for party in range(3)]
    request, shares = split_inputs(remote.plan, rows())
    named, share = ModelName(name=remote.name, version=remote.version), b"".join(encode_arrays(shares[0]).chunks)
    bundle = mpc.share_model(cluster.folder / "owner", MODEL, tmp_path, "unserved")[0].read_bytes()
    share_file = remote.share_input(rows(), tmp_path)[0].read_bytes()
    terms = {"senders": {"x": "owner"}, "receivers": {"y": ["owner"]}}

    def attempt(rng):
        def json_of(document):
            return json.dumps(mutated(document, rng) if rng.random() < 0.4 else document).encode()

        fields = {"id": mpc.new_request_id(), "model": named, "request": json_of(json.loads(request.to_bytes()))}
        calls = [
            (Call(infer=Infer(**fields)), share),
            (Call(infer=Infer(**fields, terms=json_of(terms), nonce="0" * 32, wait_seconds=0.01)), share),
        ] * 3 + [
            (Call(submit=Empty()), share_file),
            (Call(stage=Stage(party=rng.randrange(3))), bundle),
            (Call(add_material=Empty()), bundle),
            (Call(fetch=RequestId(id=fields["id"])), b""),
            (Call(forget=RequestId(id=fields["id"])), b""),
            (Call(set_cap=Cap(model="unserved", client="nobody", rows=5)), b""),
            (Call(status=Status()), b""),
            *((Call(**{action: named}), b"") for action in ("describe", "check", "activate", "usage")),
            (Call(remove=ModelName(name="unserved")), b""),
        ]
        call, call.body = rng.choice(calls)
        call.body_size = len(call.body)
        for _ in range(rng.choice([1, 1, 2])):
            mutate_message(call, rng)
        # A call that is still valid waits for its other half, so hang up on it.
        with raw_session(cluster.folder / "owner", rng.randrange(2)) as stream, stream.within(0.15):
            stream.send(call.SerializeToString())
            wire.receive(stream, Reply)

    campaign(120, attempt, cap_memory=False)
    assert_serves(remote, MODEL)
    faults = [line for log in logs for line in log.read_text().splitlines() if "internal error" in line]
    assert not faults


class Altering:
    """A link that alters one of the frames that it receives."""

    def __init__(self, link, rng):
        self._link, self._rng, self._before = link, rng, rng.choice([0, 0, 1, 2, rng.randrange(40)])
        self.send = link.send

    def receive(self):
        frame, self._before = self._link.receive(), self._before - 1
        return damaged(frame, self._rng) if self._before == -1 else frame


@pytest.mark.parametrize(("name", "count"), [("3pc", 150), ("2pc", 12), ("2pc-owner", 12)])
def test_altered_frames_end_a_run_cleanly(name, count):
    """A party that alters frames is outside the security model, so the answer may be anything."""
    model, protocol = load_model(MODEL, Options()), PROTOCOLS[name]
    parties = [LoadedModel(model.plan, protocol, n, held) for n, held in enumerate(split_weights(model, protocol))]
    request, shares = split_inputs(model.plan, rows())

    def run(channel_type):
        answers, _ = run_parties(len(parties), lambda n, c: parties[n].run(c, request, [*shares, {}][n]), channel_type)
        combine_outputs(model.plan, answers[:2])

    def attempt(rng):
        run(lambda links: Channel({n: Altering(x, rng) if rng.random() < 0.4 else x for n, x in links.items()}))

    run(Channel)
    campaign(count, attempt)


def test_an_altered_index_of_a_round_in_lock_step():
    def work(link):
        link.send(bytes(8))
        return link.receive()

    def attempt(rng):
        def party(number, channel):
            if number == 0:
                return in_lockstep(channel, 1, [work] * 2)
            for message in ([0, 2], [0, 8, 1, 8], [0, 0], [0, 0], [1, 0]):
                odd = [rng.choice([0, 2, 7, 2**31, 2**32 - 1]) if rng.random() < 0.1 else each for each in message]
                channel.send(0, np.array(odd, np.uint32))

        run_parties(2, party)

    campaign(200, attempt)
