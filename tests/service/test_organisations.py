"""Members that make their own keys, and operators with settings of their own."""

import contextlib
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import assert_right, assert_serves, audit, eventually, free_address, mlp, rows, state

import mpc_runtime as mpc
from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.model.runner import estimate
from mpc_runtime.model.sharing import split_inputs

MODEL = mlp()
NOTICE_SECONDS = 0.6  # for a changed cluster.toml
METRICS = free_address()


@pytest.fixture(scope="module")
def own():
    with mpc.LocalCluster(output_seconds=2, max_queued=1) as cluster:
        cluster.start_party(0, metrics=METRICS)
        yield cluster


def get(path):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{METRICS}{path}") as response:
        return response.read().decode()


def metrics():
    samples = (line.rsplit(" ", 1) for line in get("/metrics").splitlines() if not line.startswith("#"))
    return {name: float(value) for name, value in samples}


def join(cluster, folder, name, role="client", days=365):
    mpc.add_certificate(cluster.folder, mpc.create_identity(folder, role, name, days), role)
    shutil.copy(cluster.folder / "cluster.toml", folder)
    time.sleep(NOTICE_SECONDS)
    return mpc.connect(folder)


def test_separate_organisations_with_approval(tmp_path):
    folders = {role: tmp_path / role for role in ("party0", "party1", "party2", "owner", "client")}
    certificates = [mpc.create_identity(folder, role) for role, folder in folders.items()]
    mpc.create_cluster(tmp_path / "agreed.toml", certificates, [[free_address(), free_address()]])
    for folder in folders.values():
        shutil.copy(tmp_path / "agreed.toml", folder / "cluster.toml")
    (folders["party2"] / "party.toml").write_text("\ufeffrequire_approval = true\r\n", encoding="utf-8")
    with contextlib.ExitStack() as stack:
        for party in range(3):
            command = [sys.executable, "-m", "mpc_runtime.service", folders[f"party{party}"]]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)
        owner, client = (stack.enter_context(mpc.connect(folders[role])) for role in ("owner", "client"))
        eventually(lambda: all(mpc.party_ready(folders[f"party{party}"]) for party in range(3)), seconds=200)
        with pytest.raises(mpc.ApprovalError, match="party 2's operator"):
            owner.deploy(MODEL, "vetted")
        assert client.models() == []
        (pending,) = mpc.pending_models(folders["party2"])
        with pytest.raises(mpc.ApprovalError):
            owner.activate("vetted", pending.version)
        mpc.approve_model(folders["party2"], "vetted", pending.version[:8])
        owner.activate("vetted", pending.version)
        assert mpc.pending_models(folders["party2"]) == []
        with pytest.raises(mpc.ApprovalError):
            owner.deploy(mlp(7), "vetted")
        assert_serves(client.model("vetted"), MODEL)
        second = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert second.returncode == 1
        assert "another party is running" in second.stderr
        assert "Traceback" not in second.stderr


def test_clients_come_and_go_while_the_parties_run(own, tmp_path):
    name = own.deploy(MODEL).name
    with join(own, tmp_path, "alice") as alice:
        model = alice.model(name)
        assert_serves(model, MODEL)
        assert audit(own, 1)[-1]["client"] == "alice"
        mpc.revoke(own.folder, "alice")
        time.sleep(NOTICE_SECONDS)
        with pytest.raises(mpc.RefusedError, match="revoked"):  # on the connection that is already open
            model.infer(rows())
        with pytest.raises(mpc.PartyError, match="TLS handshake"):
            model.infer(rows())


def test_an_expired_certificate(own, tmp_path, monkeypatch):
    own.wait()
    with join(own, tmp_path, "brief", days=3 / 86400) as brief:
        brief.models()
        time.sleep(3)
        with pytest.raises(mpc.RefusedError, match="expired"):
            brief.models()
        with pytest.raises(mpc.RefusedError, match=r"expired.*renew"):
            brief.models()
        with monkeypatch.context() as patch, pytest.raises(mpc.PartyError, match="TLS handshake"):
            patch.setattr("mpc_runtime.service.trust.certificates.Certificate.in_date", True)
            brief.models()
        mpc.add_certificate(own.folder, mpc.renew_identity(tmp_path))
        shutil.copy(own.folder / "cluster.toml", tmp_path)
        time.sleep(NOTICE_SECONDS)
        brief.models()


def test_every_certificate_can_be_renewed_without_sharing_again(own, tmp_path):
    model = own.deploy(MODEL)
    model.share_input(rows(), tmp_path)
    roles = ("party0", "party1", "party2", "owner", "client")
    old = [each.fingerprint for each in mpc.list_certificates(own.folder) if each.name in roles]
    for role in roles:
        mpc.add_certificate(own.folder, mpc.renew_identity(own.folder / role, days=700))
    time.sleep(NOTICE_SECONDS)
    assert_serves(model, MODEL)
    for fingerprint in old:
        mpc.revoke(own.folder, fingerprint)
    time.sleep(2 * NOTICE_SECONDS)
    assert_serves(model, MODEL)
    assert_right(mpc.reconstruct(own.client.fetch(own.client.submit(tmp_path), tmp_path)), MODEL, rows())
    status = own.client.status(bandwidth=False)
    assert {party.certificate_expires for party in status.parties} <= {each.expires for each in status.certificates}


def test_a_broken_cluster_file_leaves_the_last_good_one_in_force(own):
    model, path = own.deploy(MODEL), own.folder / "party0/cluster.toml"
    good = path.read_bytes()
    path.write_bytes(good[:200])
    try:
        eventually(lambda: "kept the previous cluster.toml" in own.log(0).read_text())
        assert_serves(model, MODEL)
    finally:
        path.write_bytes(good)


def test_a_model_belongs_to_its_owner(own, tmp_path):
    model = own.deploy(MODEL, "mine")
    with join(own, tmp_path, "rival", "owner") as rival:
        for attempt in (lambda: rival.deploy(MODEL, "mine"), lambda: rival.remove("mine")):
            with pytest.raises(mpc.RefusedError, match="belongs to owner"):
                attempt()
        with pytest.raises(mpc.RefusedError, match="belongs to owner"):
            rival.set_row_cap("mine", "client", None)
    assert_serves(model, MODEL)


def test_row_caps_hold_across_restarts_and_replacements_and_at_each_evaluator(own):
    own.deploy(MODEL, "capped")
    own.owner.set_row_cap("capped", "*", 10)
    own.client.model("capped").infer(rows(6))
    own.deploy(MODEL, "capped")
    for party in (0, 1):
        own.process(party).kill()
        own.process(party).wait()
    for party in (0, 1):
        own.start_party(party, **({} if party else {"metrics": METRICS}))
    model = own.client.model("capped")
    assert own.owner.usage("capped") == [mpc.Usage("*", 0, 10), mpc.Usage("client", 6, None)]
    with pytest.raises(mpc.QuotaError, match="6 of its 10"):
        model.infer(rows(5))
    own.stop_party(0)  # as if the client ran party 0, and wiped its records
    for path in state(own, 0).glob("ledger.sqlite*"):
        path.unlink()
    own.start_party(0, metrics=METRICS)
    with pytest.raises(mpc.QuotaError, match="6 of its 10"):
        model.infer(rows(5))
    model.infer(rows(4))
    own.owner.set_row_cap("capped", "client", 13)
    assert_serves(model, MODEL)


def test_uncollected_outputs_expire(own, tmp_path):
    request_id = own.client.submit(own.deploy(MODEL).share_input(rows(), tmp_path))
    outputs = [state(own, party) / f"outputs/{request_id}.share" for party in (0, 1)]
    eventually(lambda: all(path.exists() for path in outputs))
    eventually(lambda: not any(path.exists() for path in outputs))
    with pytest.raises(mpc.RefusedError, match="expired"):
        own.client.fetch(request_id, tmp_path)


def test_admission_by_memory_with_a_bounded_queue(own):
    model, batch = own.deploy(MODEL), rows(1000)
    needed = estimate(model.plan, protocol_named("3pc"), split_inputs(model.plan, batch)[0]).memory_bytes
    own.start_party(2, memory_bytes=needed * 3 // 2)  # the smallest party limits all: one batch fits, two do not
    assert_serves(model, MODEL)
    with pytest.raises(mpc.InputError, match="raise memory_bytes"):
        model.infer(rows(10_000))
    with ThreadPoolExecutor(2) as pool:
        own.process(2).send_signal(signal.SIGSTOP)
        try:
            requests = [pool.submit(model.infer, batch) for _ in range(2)]
            eventually(lambda: metrics()["mpc_requests_queued"] == 1)
            assert needed <= metrics()["mpc_reserved_bytes"] < 2 * needed
            with pytest.raises(mpc.BusyError):
                model.infer(rows())
        finally:
            own.process(2).send_signal(signal.SIGCONT)
    for request in requests:
        assert_right(request.result(), MODEL, batch)


def test_a_submission_that_failed_says_why_and_can_be_sent_again(own, tmp_path):
    own.deploy(MODEL).share_input(rows(), tmp_path)
    own.stop_party(2)
    with pytest.raises(mpc.PartyError, match="party 2"):
        own.client.fetch(own.client.submit(tmp_path), tmp_path)
    own.start_party(2)
    assert_right(mpc.reconstruct(own.client.fetch(own.client.submit(tmp_path), tmp_path)), MODEL, rows())


def test_metrics_and_probes(own):
    model = own.deploy(MODEL)
    before = metrics()
    model.infer(rows(7))
    assert metrics()["mpc_rows_total"] - before["mpc_rows_total"] == 7
    assert metrics()['mpc_link_up{peer="2"}'] == 1
    assert get("/readyz") == get("/healthz") == "OK\n"
