"""2pc-owner: one server keeps the weights, and the client is the other party."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from harness import TOLERANCE, assert_right, assert_serves, eventually, expected, mlp, rows, running, state

import mpc_runtime as mpc
from mpc_runtime.cli.root import root
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import DeadlineError, InputError, PartyError, QuotaError
from mpc_runtime.model.plan import Request
from mpc_runtime.model.runner import estimate
from mpc_runtime.model.sharing import split_inputs
from mpc_runtime.ring.words import Ring
from mpc_runtime.transport.stream import DialedStream

MODEL, LONG = mlp(), mlp(layers=60)


@pytest.fixture(scope="module")
def server():
    with mpc.LocalCluster("2pc-owner") as started:
        yield started


@pytest.fixture(scope="module")
def remote(server):
    return server.deploy(MODEL, "mlp")


def test_one_server_answers_at_the_predicted_cost_and_the_client_opens_no_port(server, remote):
    def listening(process):
        return {each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN}

    before, seen = listening(psutil.Process()), []
    result = remote.infer(rows(40), progress=lambda *_: seen.append(listening(psutil.Process())))
    assert_right(result, MODEL, rows(40))
    cost = estimate(remote.plan, PROTOCOLS["2pc-owner"], Request({"x": (40, 16)}))
    assert (result.stats.bytes_sent, result.stats.rounds) == (cost.bytes_sent, cost.rounds)
    assert seen and all(each <= before for each in seen)
    status = server.client.status()
    assert status.healthy and [party.party for party in status.parties] == [0] and len(server.pids) == 1


def test_neither_the_input_nor_a_share_of_it_is_sent_and_no_weight_comes_back(remote, monkeypatch):
    sent, received, send, receive = [], [], DialedStream.send, DialedStream.receive
    monkeypatch.setattr(DialedStream, "send", lambda self, frame: (sent.append(frame), send(self, frame)))
    monkeypatch.setattr(DialedStream, "receive", lambda self: received.append(receive(self)) or received[-1])
    request, shares = split_inputs(remote.plan, rows())
    assert_right(remote.infer_shares(request, shares), MODEL, rows())
    weights = np.frombuffer(MODEL.graph.initializer[0].raw_data, np.float32)
    inputs = np.stack([shares[0]["x"], shares[1]["x"], shares[0]["x"] + shares[1]["x"]])
    for frames, secrets in [(sent, inputs), (received, Ring(64).encode(weights, remote.plan.weight_fraction))]:
        stream = b"".join(frames)
        assert len(stream) > 100_000 and not any(pair.tobytes() in stream for pair in secrets.reshape(-1, 2))


def test_requests_run_side_by_side(remote):
    with ThreadPoolExecutor(4) as pool:
        for seed, result in enumerate(pool.map(lambda seed: remote.infer(rows(seed=seed)), range(4))):
            assert_right(result, MODEL, rows(seed=seed))


def test_an_overflow_fails_its_own_row_and_an_input_out_of_range_is_refused(remote):
    inputs = rows()
    inputs["x"][1] = 32000 * np.sign(np.frombuffer(MODEL.graph.initializer[0].raw_data, np.float32)[::16])
    with pytest.raises(mpc.RangeError) as failure:
        remote.infer(inputs)
    assert failure.value.rows == [1] and failure.value.outputs["y"][0].any()
    with pytest.raises(mpc.RangeError, match="input 'x' is outside"):
        remote.infer({"x": inputs["x"] * 2})


def test_a_client_follows_a_replacement_and_is_held_to_its_cap(server):
    server.deploy(MODEL, "changing")
    following, replacement = server.client.model("changing"), mlp(seed=5, layers=1)
    assert_serves(following, MODEL)
    server.owner.deploy(replacement, "changing")
    assert_serves(following, replacement)
    server.owner.set_row_cap("changing", "client", 7)
    with pytest.raises(QuotaError):
        following.infer(rows())


def test_a_client_that_gives_up_frees_the_server(server, remote):
    long = server.deploy(LONG, "long")
    with pytest.raises(DeadlineError):
        long.infer(rows(5000), timeout=0.3)
    eventually(lambda: running(server) == 0)
    assert_serves(remote, MODEL)


def test_a_server_that_dies_is_named_and_serves_again_after_a_restart(server, remote):
    long = server.deploy(LONG, "long")
    with pytest.raises(PartyError, match="party 0"):
        long.infer(rows(5000), timeout=60, progress=lambda *_: server.process(0).kill())
    server.start_party(0)
    assert_serves(remote, MODEL)


def test_there_are_no_share_files(server, remote, tmp_path):
    client = server.client
    for attempt in (lambda: remote.share_input(rows(), tmp_path), lambda: client.submit(tmp_path)):
        with pytest.raises(InputError, match="no share files; use infer"):
            attempt()
    with pytest.raises(InputError, match="no share files"):
        client.fetch("0" * 32, tmp_path)
    assert not list(tmp_path.iterdir())


def test_there_is_one_bundle_and_it_says_that_it_holds_the_whole_weights(server, tmp_path):
    paths = mpc.share_model(server.folder / "owner", MODEL, tmp_path, "bundled")
    assert [path.name for path in paths] == ["party0.bundle", "model.card"]
    server.owner.deploy_bundles(tmp_path)
    assert_serves(server.client.model("bundled"), MODEL)
    stored = max(
        (path for path in state(server, 0).rglob("*") if path.parent.name == "bundled"),
        key=lambda path: path.stat().st_size,
    )
    assert all("the whole weights" in mpc.inspect_file(path).reveals for path in (paths[0], stored))


def test_a_cluster_has_one_address_and_no_party_1(tmp_path):
    with pytest.raises(InputError, match="one address each"):
        mpc.init_cluster(tmp_path, protocol="2pc-owner", addresses=[["127.0.0.1:7100", "127.0.0.1:7101"]])
    assert [path.name for path in mpc.init_cluster(tmp_path, protocol="2pc-owner")] == ["party0", "owner", "client"]


def test_the_command_line_deploys_and_infers(server, tmp_path):
    (tmp_path / "net.onnx").write_bytes(MODEL.SerializeToString())
    np.save(tmp_path / "x.npy", rows()["x"])
    server.wait()
    for arguments in (
        ["deploy", server.folder / "owner", "net.onnx"],
        ["infer", server.folder / "client", "net", "--input", "x.npy", "--output", "y.npy"],
    ):
        command = [sys.executable, "-c", "from mpc_runtime.cli import main; main()", *arguments]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=200)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected(MODEL, rows()), atol=TOLERANCE)


def test_every_command_works_or_says_what_to_do_instead(server, tmp_path, monkeypatch):
    def command(line, error=None):
        result = CliRunner().invoke(root, line.split())
        assert bool(result.exit_code) == bool(error) and (error or "") in result.output, (line, result.output)
        return result.output

    monkeypatch.chdir(tmp_path)
    (tmp_path / "all.onnx").write_bytes(MODEL.SerializeToString())
    np.save("x.npy", rows()["x"])
    party, owner, client = (server.folder / role for role in ("party0", "owner", "client"))
    server.wait()
    for line in (
        "init a --role party0",
        "init b --role owner",
        "init c --role client",
        "cluster create cluster.toml a/certificate.pem b/certificate.pem --protocol 2pc-owner --addresses host:7100",
        "cluster add cluster.toml c/certificate.pem",
        "cluster revoke cluster.toml client",
        "cluster list cluster.toml",
        "check all.onnx --protocol 2pc-owner --input x.npy",
        f"share-model {owner} all.onnx --output bundles",
        "inspect bundles/party0.bundle",
        f"deploy {owner} bundles",
        f"status {client}",
        f"models cap {owner} all client --rows 100",
        f"infer {client} all --input x.npy",
        f"models usage {owner} all",
        f"models pending {party} --state {state(server, 0)}",
        f"models list {client}",
    ):
        command(line)
    for line in (
        f"share-input {client} all --input x.npy --output shares",
        f"share-input {client} bundles/model.card --input x.npy --output shares",
        f"submit {client} bundles",
        f"fetch {client} {'0' * 32} --output shares",
    ):
        command(line, "no share files; use infer")
    command(f"deal {owner} all --units 1", "needs no dealer")
    command(f"models remove {owner} all")


def test_a_joint_request_names_the_protocol_that_has_them(remote):
    with pytest.raises(InputError, match="no joint requests; make a cluster with `init --protocol 2pc`"):
        remote.infer_jointly("0" * 32, rows(), program="", senders={"x": "client"}, receivers=["client"])
