"""Small requests that wait together run as one batch, and none may harm or show to another."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import onnx
import pytest
from harness import assert_right, assert_serves, audit, eventually, expected, mlp, raw_session, rows

import mpc_runtime as mpc
from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.model.plan import Request
from mpc_runtime.model.runner import estimate
from mpc_runtime.model.sharing import split_inputs
from mpc_runtime.service import wire
from mpc_runtime.service.formats.arrays import decode_arrays, encode_arrays
from mpc_runtime.service.names import new_request_id
from mpc_runtime.service.party.admission import Admission, Limits, Ticket
from mpc_runtime.service.party_pb2 import Call, Infer, ModelName, Reply, Status
from mpc_runtime.transport.scope import Scope
from tests.support import make_model

MODEL = mlp()
OVERFLOWING = {"x": np.sign(onnx.numpy_helper.to_array(MODEL.graph.initializer[0])[:, :2].T) * 30_000}


class Queue:
    """A cluster that runs one thing at a time, and a way to make requests wait together."""

    def __init__(self, cluster):
        self.cluster, self.model, self.blocker = cluster, cluster.deploy(MODEL), cluster.deploy(MODEL)

    def state(self):
        with raw_session(self.cluster.folder / "owner", 0) as stream:
            return wire.ask(stream, Call(status=Status())).state

    @contextmanager
    def held(self):
        """Party 0 admits a request and waits for party 1, which gets its half when the block ends."""
        calls = halves(self.blocker, rows())
        with self.session(0) as first, self.session(1) as second, ThreadPoolExecutor(16) as self._pool:
            usage = self.cluster.owner.usage(self.blocker.name)
            wire.send(first, *calls[0])
            eventually(lambda: self.cluster.owner.usage(self.blocker.name) != usage)
            try:
                yield first
            finally:
                if first.alive:
                    wire.send(second, *calls[1])
                    wire.receive(first, Reply)

    def add(self, call, *arguments):
        """Returns once the call's request waits at party 0."""
        queued = self.state().queued
        future = self._pool.submit(call, *arguments)
        eventually(lambda: self.state().queued > queued or future.done())
        return future

    def session(self, party):
        return raw_session(self.cluster.folder / "client", party)

    def batches(self, results):
        """The batch of each result, on which all parties' audit logs must agree."""
        first, *others = (
            [{entry.get("request"): entry for entry in audit(self.cluster, party)}[r.request_id] for r in results]
            for party in range(self.cluster.parties)
        )
        batches = [entry.get("batch") for entry in first]
        assert all([entry.get("batch") for entry in other] == batches for other in others)
        assert [entry["rows"] for entry in first] == [len(result.outputs["y"]) for result in results]
        return batches

    def assert_together(self, futures, inputs, source=MODEL):
        results = [future.result() for future in futures]
        for result, batch in zip(results, inputs, strict=True):
            assert_right(result, source, batch)
        (batch,) = set(self.batches(results))
        assert batch
        return results


def halves(model, inputs):
    request, shares = split_inputs(model.plan, inputs)
    name = ModelName(name=model.name, version=model.version)
    infer = Infer(id=new_request_id(), model=name, request=request.to_bytes())
    return [(Call(infer=infer), encode_arrays(share)) for share in shares]


@pytest.fixture(scope="module")
def queue():
    with mpc.LocalCluster(max_running=1, clients=["other"]) as cluster:
        yield Queue(cluster)


INPUTS = [rows(count, seed) for seed, count in enumerate([1, 3, 2, 1])]


def test_waiting_requests_run_as_one_and_share_its_cost(queue):
    model = queue.cluster.deploy(MODEL)
    senders = [model, queue.cluster.clients["other"].model(model.name)] * 2
    with queue.held():
        futures = [queue.add(sender.infer, batch) for sender, batch in zip(senders, INPUTS, strict=True)]
    results = queue.assert_together(futures, INPUTS)
    cost = estimate(model.plan, protocol_named("3pc"), Request({"x": (7, 16)}))
    assert sum(result.stats.bytes_sent for result in results) == cost.bytes_sent
    assert {result.stats.rounds for result in results} == {cost.rounds}
    assert queue.cluster.owner.usage(model.name) == [mpc.Usage("client", 3, None), mpc.Usage("other", 4, None)]
    for party in (0, 1):
        call, body = halves(model, INPUTS[0])[party]
        call.infer.id = results[0].request_id
        with pytest.raises(mpc.RefusedError, match="sent before"), queue.session(party) as stream:
            wire.ask(stream, call, body)
    assert queue.batches([model.infer(rows())]) == [None]


def test_a_client_receives_its_own_rows_and_nothing_else(queue):
    calls = halves(queue.model, rows(2))
    with queue.session(0) as first, queue.session(1) as second:
        with queue.held():
            futures = [queue.add(queue.model.infer, INPUTS[0])]
            wire.send(second, *calls[1])
            wire.send(first, *calls[0])
            eventually(lambda: queue.state().queued == 2)
            futures.append(queue.add(queue.model.infer, INPUTS[1]))
        answers = [decode_arrays(wire.body_of(each, wire.receive(each, Reply), "")) for each in (first, second)]
    queue.assert_together(futures, INPUTS[:2])
    for answer in answers:
        assert {name: x.shape for name, x in answer.items()} == {"0": (2, 16), "verdicts": (2, 2), "fractions": (1,)}


@pytest.mark.parametrize("protocol", ["3pc", "2pc"])
def test_an_overflow_or_garbage_fails_only_its_own_rows(queue, protocol):
    with ExitStack() as cleanup:
        if protocol != "3pc":
            queue = Queue(cleanup.enter_context(mpc.LocalCluster(protocol, max_running=1)))
        partly = {"x": np.concatenate([rows(1)["x"], OVERFLOWING["x"]]).astype(np.float32)}
        request, shares = split_inputs(queue.model.plan, rows(2))
        unrelated = [shares[0], split_inputs(queue.model.plan, rows(2))[1][1]]
        with queue.held():
            futures = [queue.add(queue.model.infer, INPUTS[0])]
            overflow = queue.add(queue.model.infer, partly)
            garbage = queue.add(queue.model.infer_shares, request, unrelated)
            futures.append(queue.add(queue.model.infer, INPUTS[1]))
        (batch,) = set(queue.batches(queue.assert_together(futures, INPUTS[:2])))
        assert sum(entry.get("batch") == batch for entry in audit(queue.cluster, 0)) == 4
    assert (overflow.exception().rows, garbage.exception().rows) == ([1, 2], [0, 1])
    np.testing.assert_allclose(overflow.exception().outputs["y"][:1], expected(MODEL, rows(1)), atol=1e-3)


@pytest.mark.parametrize("fault", ["silent", "stalled", "malformed", "other shape", "gone"])
def test_a_faulty_client_at_the_head_of_the_queue_fails_alone(queue, fault):
    model = queue.cluster.deploy(MODEL)
    calls = halves(model, rows(2))
    with queue.session(0) as first, queue.session(1) as second:
        with queue.held():
            call, body = calls[1]
            if fault == "stalled":
                call.body_size = body.size
                wire.send(second, call)
            elif fault == "malformed":
                wire.send(second, call, encode_arrays({"x": np.zeros((5, 16), np.uint64)}))
            elif fault == "other shape":
                call.infer.request = Request({"x": (5, 16)}).to_bytes()
                wire.send(second, call, encode_arrays({"x": np.zeros((5, 16), np.uint64)}))
            wire.send(first, *calls[0])
            eventually(lambda: queue.state().queued == 1)
            futures = [queue.add(model.infer, batch) for batch in INPUTS]
            if fault == "gone":
                first.cancel()
        queue.assert_together(futures, INPUTS)
        first.cancel()
    eventually(lambda: queue.cluster.owner.usage(model.name) == [mpc.Usage("client", 7, None)])


def test_the_client_that_leads_a_batch_can_leave_while_it_runs(queue):
    model, helper = queue.cluster.deploy(MODEL), queue.cluster.process(2)
    with queue.session(0) as first, queue.session(1) as second, queue.held() as blocker:
        for stream, half in zip((first, second), halves(model, rows(2)), strict=True):
            wire.send(stream, *half)
        eventually(lambda: queue.state().queued == 1)
        futures = [queue.add(model.infer, batch) for batch in INPUTS]
        helper.send_signal(signal.SIGSTOP)
        try:
            blocker.cancel()
            eventually(lambda: queue.state().queued == 0)
        finally:
            first.cancel()
            second.cancel()
            helper.send_signal(signal.SIGCONT)
    queue.assert_together(futures, INPUTS)


def test_a_cap_holds_within_a_batch(queue):
    model = queue.cluster.deploy(MODEL)
    queue.cluster.owner.set_row_cap(model.name, "client", 4)
    with queue.held():
        futures = [queue.add(model.infer, batch) for batch in INPUTS]
    queue.assert_together(futures[:2], INPUTS[:2])
    assert all(isinstance(future.exception(), mpc.QuotaError) for future in futures[2:])


def test_a_model_with_a_fixed_batch_of_one_is_batched_too(queue):
    source = make_model("h = MatMul(x, w) y = Relu(h)", rows(1), {"w": rows(16)["x"]})
    model, inputs = queue.cluster.deploy(source), [rows(1, seed) for seed in range(3)]
    with queue.held():
        futures = [queue.add(model.infer, batch) for batch in inputs]
    queue.assert_together(futures, inputs, source)


def test_other_models_and_rows_that_mix_stay_out_of_a_batch(queue):
    centring = make_model("m = ReduceMean(x) y = Sub(x, m)", rows(), dynamic=True)
    sources = [centring, centring, MODEL, mlp(1)]
    models = [queue.cluster.deploy(centring)] * 2 + [queue.model, queue.cluster.deploy(mlp(1))]
    with queue.held():
        futures = [queue.add(model.infer, batch) for model, batch in zip(models, INPUTS, strict=True)]
    for future, source, batch in zip(futures, sources, INPUTS, strict=True):
        assert_right(future.result(), source, batch)
    assert queue.batches([future.result() for future in futures]) == [None] * 4


def test_either_evaluator_can_turn_batching_off_and_limit_the_rate(queue):
    queue.cluster.start_party(1, batch_requests=False, requests_per_second=8)
    try:
        assert_serves(queue.model, MODEL)
        with queue.held():
            futures = [queue.add(queue.model.infer, batch) for batch in INPUTS]
        assert queue.batches([future.result() for future in futures]) == [None] * 4
        with pytest.raises(mpc.BusyError, match="8 requests a second"), queue.session(1) as stream:
            for _ in range(1000):
                wire.ask(stream, Call(status=Status()))
        assert_serves(queue.cluster.clients["other"].model(queue.model.name), MODEL)
    finally:
        queue.cluster.start_party(1)
        queue.cluster.wait()


def test_a_profiled_request_runs_alone_so_that_it_shows_nothing_of_the_others(queue):
    with queue.held():
        futures = [queue.add(queue.model.infer, batch) for batch in INPUTS]
        profiled = queue.add(lambda: queue.model.infer(INPUTS[0], profile=True))
    queue.assert_together(futures, INPUTS)
    assert queue.batches([profiled.result()]) == [None]


def test_a_request_waits_for_company_only_briefly():
    admission = Admission(lambda: Limits(memory_bytes=100, running=4), max_queued=64)
    with Scope(20), admission.admitted(1, "lenet"):
        assert admission.would_wait(1, "lenet") and not admission.would_wait(1, "other")
        with admission.admitted_together(ticket := Ticket(1, "lenet", patient=True)) as batch:
            assert batch == [ticket] and admission.reserved_bytes == 2
    assert admission.reserved_bytes == 0 and not admission.would_wait(1, "lenet")
