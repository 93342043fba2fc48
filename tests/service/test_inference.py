import asyncio
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import onnx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import assert_right, assert_serves, audit, eventually, expected, mlp, rows, running, state

import mpc_runtime as mpc
from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.model.runner import estimate
from mpc_runtime.model.sharing import split_inputs
from mpc_runtime.service import wire
from mpc_runtime.service.trust.membership import Membership

MODEL = mlp()
DEEP, LONG = mlp(layers=60, width=128), rows(5000, width=128)  # seconds of work


@pytest.fixture(scope="module")
def model(cluster):
    return cluster.deploy(MODEL, notes={"labels": ["ä", "b"]})


@pytest.fixture(scope="module")
def slow(cluster):
    return cluster.deploy(DEEP)


@pytest.mark.parametrize("count", [1, 3, 10_000])
def test_answers_are_right_and_cost_what_was_declared(model, count):
    result = model.infer(rows(count))
    assert_right(result, MODEL, rows(count))
    cost = estimate(model.plan, protocol_named("3pc"), split_inputs(model.plan, rows(count))[0])
    assert (result.stats.bytes_sent, result.stats.rounds) == (cost.bytes_sent, cost.rounds)


def test_results_and_every_audit_log_record_the_version(cluster, model):
    result = model.infer(rows(5))
    assert (result.model, result.version, result.notes) == (model.name, model.version, {"labels": ["ä", "b"]})
    for party in range(3):
        (entry,) = (entry for entry in audit(cluster, party) if entry.get("request") == result.request_id)
        assert (entry["version"], entry["client"], entry["rows"]) == (model.version, "client", 5)


def test_logs_are_json_and_hold_only_public_fields(cluster, model):
    model.infer(rows())
    public = {"time", "event", "level", "party", "lane", "listen", "version", "peer", "error", "type", "caller"}
    public |= {"model", "owner", "request", "client", "seconds", "bytes_sent"}
    for party in range(3):
        entries = [json.loads(line) for line in cluster.log(party).read_text().splitlines()]
        assert any(entry["event"] == "request done" for entry in entries)
        assert {key for entry in entries for key in entry} <= public


def test_concurrent_requests_get_their_own_answers(model):
    batches = [rows(1 + seed % 7, seed) for seed in range(64)]
    with ThreadPoolExecutor(16) as pool:
        for batch, result in zip(batches, pool.map(model.infer, batches), strict=True):
            assert_right(result, MODEL, batch)


def test_infer_many_keeps_the_order_and_yields_failures(model):
    batches = [rows(2, seed) for seed in range(9)]
    batches[4] = {"x": np.full((2, 16), np.nan)}
    results = list(model.infer_many(iter(batches)))
    assert isinstance(results.pop(4), mpc.InputError)
    for batch, result in zip(batches[:4] + batches[5:], results, strict=True):
        assert_right(result, MODEL, batch)


def test_progress_reaches_its_totals(cluster):
    seen = []
    deployed = cluster.deploy(MODEL, progress=lambda *step: seen.append(step))
    deployed.infer(rows(), progress=lambda *step: seen.append(step))
    last = {stage: (done, total) for stage, done, total in seen}
    assert list(last) == ["sharing", "uploading", "computing"]
    assert all(done == total > 0 for done, total in last.values())


def test_a_deadline_stops_the_parties_too(cluster, model, slow):
    with pytest.raises(mpc.DeadlineError, match=r"0\.3 s"):
        slow.infer(LONG, timeout=0.3)
    assert_serves(model, MODEL)
    eventually(lambda: running(cluster) == 0)
    assert not any(slow.name in line for line in cluster.log(0).read_text().splitlines() if "request done" in line)


def test_asyncio_form_and_its_cancellation(cluster, model, slow):
    async def main():
        async with mpc.connect_async(cluster.folder / "client") as client:
            remote = await client.model(model.name)
            assert remote.version == model.version
            results = await asyncio.gather(*(remote.infer(rows(2, seed)) for seed in range(4)))
            results += [result async for result in remote.infer_many(rows(2, seed) for seed in range(4, 8))]
            for seed, result in enumerate(results):
                assert_right(result, MODEL, rows(2, seed))
            task = asyncio.create_task((await client.model(slow.name)).infer(LONG))
            await asyncio.to_thread(eventually, lambda: task.done() or running(cluster) == 1)
            assert task.cancel(), task.result()
            await asyncio.to_thread(eventually, lambda: running(cluster) == 0)

    asyncio.run(main())
    assert not any(slow.name in line for line in cluster.log(0).read_text().splitlines() if "request done" in line)


def test_replacing_a_model_under_load_never_mixes_versions(cluster):
    versions = {cluster.deploy(MODEL, "replaced").version: MODEL}
    pinned, following = cluster.client.model("replaced", next(iter(versions))[:8]), cluster.client.model("replaced")
    results, done = [], []

    def keep_asking():
        while not done:
            results.append(following.infer(rows()))

    with ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for seed in range(1, 5):
                version = cluster.deploy(mlp(seed), "replaced").version
                versions[version] = mlp(seed)
                eventually(lambda version=version: any(result.version == version for result in results))
        finally:
            done.append(True)
        for asker in askers:
            asker.result()
    answers = {version: expected(source, rows()) for version, source in versions.items()}
    for result in results:
        np.testing.assert_allclose(result.outputs["y"], answers[result.version], atol=1e-3)
    with pytest.raises(mpc.StaleModelError):
        pinned.infer(rows())
    with pytest.raises(mpc.StaleModelError, match=version):
        cluster.client.model("replaced", pinned.version)
    for party in range(3):
        assert [path.stem for path in (state(cluster, party) / "models/replaced").glob("*.model")] == [version]


def test_one_file_deployed_twice_gives_two_models(cluster, tmp_path):
    path, deployed = tmp_path / "my model (1).onnx", []
    for seed in (1, 2):
        onnx.save(mlp(seed), path)
        deployed.append(cluster.deploy(path))
    assert deployed[0].name == "my-model-1"
    for seed, remote in enumerate(deployed, 1):
        assert_serves(remote, mlp(seed))


def test_listing_and_removing(cluster):
    doomed = cluster.deploy(MODEL, "doomed")
    assert doomed.info in cluster.client.models()
    cluster.owner.remove("doomed")
    assert "doomed" not in [info.name for info in cluster.client.models()]
    assert not any((state(cluster, party) / "models/doomed").exists() for party in range(3))
    with pytest.raises(mpc.StaleModelError):
        doomed.infer(rows())
    for call in (cluster.client.model, cluster.owner.remove):
        with pytest.raises(mpc.RefusedError, match="no model named doomed"):
            call("doomed")


def test_the_whole_flow_through_files(cluster, tmp_path):
    written = mpc.share_model(cluster.folder / "owner", MODEL, tmp_path / "bundles", "from-files")
    mpc.install_bundle(cluster.folder / "party2", tmp_path / "bundles/party2.bundle")
    (tmp_path / "bundles/party2.bundle").rename(tmp_path / "handed-over")
    version = cluster.owner.deploy_bundles(tmp_path / "bundles").version
    inputs = mpc.share_input(cluster.folder / "client", tmp_path / "bundles/model.card", rows(9000), tmp_path / "in")
    request_id = cluster.client.submit(tmp_path / "in")
    outputs = cluster.client.fetch(request_id, tmp_path / "out")
    result = mpc.reconstruct(tmp_path / "out")
    assert_right(result, MODEL, rows(9000))
    assert (result.version, result.request_id) == (version, request_id)
    files = [written[0], written[-1], inputs[0], outputs[0], next(state(cluster, 0).glob("models/from-files/*.model"))]
    kinds = ["bundle", "model card", "input share", "output share", "stored model"]
    assert [mpc.inspect_file(path).kind for path in files] == kinds
    assert {mpc.inspect_file(path).details["version"] for path in files} == {version}
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    with pytest.raises(mpc.RefusedError, match="was collected"):
        cluster.client.fetch(request_id, tmp_path / "again")


def test_status_covers_every_party_and_link(cluster):
    status = cluster.client.status()
    assert status.healthy
    assert [(party.party, party.version) for party in status.parties] == [(n, mpc.__version__) for n in range(3)]
    assert [link.parties for link in status.links] == [(0, 1), (0, 2), (1, 2)]
    assert all(link.round_trip_seconds > 0 and link.bytes_per_second > 0 for link in status.links)
    expiry = {certificate.role: certificate.expires for certificate in status.certificates}
    assert all(party.certificate_expires == expiry[f"party{party.party}"] for party in status.parties)


def test_party_0_gets_a_fresh_seed_and_party_1_only_masked_words(cluster, monkeypatch):
    model, calls, frames = cluster.deploy(mlp()), [], wire.frames
    monkeypatch.setattr(wire, "frames", lambda call, body=None: calls.append(call) or frames(call, body))
    zeros = {"x": np.zeros_like(rows(8)["x"])}
    for _ in range(2):
        assert_right(model.infer(zeros), mlp(), zeros)
    first, second, third, fourth = (call for call in calls if call.HasField("infer"))
    assert not (first.body_size or third.body_size or second.infer.seeds or fourth.infer.seeds)
    assert first.infer.seeds["x"] != third.infer.seeds["x"] and second.body != fourth.body
    assert first.infer.seeds["x"] not in second.SerializeToString() and bytes(8) not in second.body[8:]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the policies")
def test_scheduling_follows_the_size_of_requests(cluster):
    model, cores = cluster.deploy(mlp()), os.sched_getaffinity(0)
    model.infer(rows(20_000))
    assert [(os.sched_getscheduler(pid), os.sched_getaffinity(pid)) for pid in cluster.pids] == [
        (os.SCHED_BATCH, cores)
    ] * 3
    model.infer(rows())
    assert [os.sched_getscheduler(pid) for pid in cluster.pids] == [os.SCHED_OTHER] * 3
    first, second, helper = map(os.sched_getaffinity, cluster.pids)
    assert helper == cores and (len(cores) == 1 or not first & second)


def test_grpc_health_check(cluster):
    cluster.wait()
    target = wire.target(Membership(cluster.folder / "client").view, 0, 1, None)
    options = [("grpc.ssl_target_name_override", target.server_name), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(target.address, target.credentials, options) as channel:
        health, Request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest
        assert health.Check(Request(), timeout=10).status == health_pb2.HealthCheckResponse.SERVING
        assert next(health.Watch(Request(), timeout=10)).status == health_pb2.HealthCheckResponse.SERVING
        assert health.Check.future(Request(service="other"), timeout=10).code() is grpc.StatusCode.NOT_FOUND
