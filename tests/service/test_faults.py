"""Parties that die, freeze, lose their network or their disk. Every process here is the test's own."""

import itertools
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from harness import Proxy, assert_right, assert_serves, audit, eventually, mlp, rows, state

import mpc_runtime as mpc
from mpc_runtime.service.trust.cluster import read_cluster

DEEP = mlp(layers=40)
LONG = rows(8000)
NAMED_WITHIN_SECONDS = 15


class Network:
    """A cluster in which each dialer, the client too, goes through a CONNECT proxy of its own."""

    def __init__(self, cluster, proxies):
        self.cluster, self.proxies = cluster, proxies
        self.ports = [int(a.split(":")[1]) for a in read_cluster(cluster.folder / "cluster.toml").lanes[0]]
        for party in (1, 2):
            self.restart(party)
        self.client = mpc.connect(cluster.folder / "client", proxy=proxies["client"].url)
        self.model = self.client.model(cluster.deploy(DEEP).name)

    def restart(self, party):
        self.cluster.start_party(party, **({"proxy": self.proxies[party].url} if party else {}))

    def cut_off(self, party):
        for dialer, proxy in self.proxies.items():
            proxy.cut = set(self.ports if dialer == party else self.ports[party : party + 1])

    def mend(self):
        for proxy in self.proxies.values():
            proxy.cut, proxy.bytes_per_second = set(), None

    def interrupt(self, fault):
        """The error of a request that meets the fault halfway."""
        self.proxies[2].bytes_per_second = 20e6
        start = self.proxies[1].carried
        with ThreadPoolExecutor(1) as pool:
            request = pool.submit(self.model.infer, LONG, timeout=25)
            eventually(lambda: self.proxies[1].carried > start + 4e6)
            fault()
            return request.exception(NAMED_WITHIN_SECONDS)


@pytest.fixture(scope="module")
def network():
    with mpc.LocalCluster() as cluster, Proxy() as first, Proxy() as second, Proxy() as third:
        network = Network(cluster, {"client": first, 1: second, 2: third})
        with network.client:
            yield network


@pytest.mark.parametrize("party", range(3))
@pytest.mark.parametrize("fault", ["kill", "freeze", "cut"])
def test_a_lost_party_is_named_and_can_return(network, fault, party):
    cluster, process = network.cluster, network.cluster.process(party)
    faults = {
        "kill": process.kill,
        "freeze": lambda: process.send_signal(signal.SIGSTOP),
        "cut": lambda: network.cut_off(party),
    }
    try:
        error = network.interrupt(faults[fault])
    finally:
        network.mend()
        process.send_signal(signal.SIGCONT)
        if fault == "kill":
            network.restart(party)
            cluster.wait()
    assert isinstance(error, mpc.PartyError)
    assert str(error).removeprefix("the connection to ").startswith(f"party {party} ")
    assert_serves(network.model, DEEP)


def test_a_slow_request_is_not_cut_off_and_the_helper_waits_for_its_evaluators(network):
    """Only party 1's link to party 0 is slow. The helper has 300 MB to send, and nobody may pile that up."""
    processes = [psutil.Process(pid) for pid in network.cluster.pids]
    assert_right(network.model.infer(LONG), DEEP, LONG)
    before, peak = [process.memory_info().rss for process in processes], [0, 0, 0]
    network.proxies[1].bytes_per_second = 100e3
    from_helper = network.proxies[2].carried
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(network.model.infer, LONG)
        for _ in range(100):  # longer than the silence that marks a party as lost
            time.sleep(0.1)
            peak = [max(most, process.memory_info().rss) for most, process in zip(peak, processes, strict=True)]
        ahead = network.proxies[2].carried - from_helper
        network.mend()
        assert_right(request.result(), DEEP, LONG)
    assert ahead < 64e6 < (network.proxies[2].carried - from_helper) / 4
    assert all(most - start < 48e6 for most, start in zip(peak, before, strict=True))


def test_status_shows_which_link_is_down(network):
    network.proxies[2].cut = {network.ports[1]}
    try:
        status = network.client.status(bandwidth=False)
    finally:
        network.mend()
    assert not status.healthy
    assert all(party.reachable for party in status.parties)
    assert [link.parties for link in status.links if not link.up] == [(1, 2)]


def test_the_helper_listens_on_no_port(network):
    listening = [
        [connection for connection in psutil.Process(pid).net_connections() if connection.status == "LISTEN"]
        for pid in network.cluster.pids
    ]
    assert list(map(len, listening)) == [1, 1, 0]
    assert network.proxies[2].carried > 0


@pytest.mark.parametrize("party", range(3))
def test_sigterm_lets_a_request_finish(network, party):
    cluster, process = network.cluster, network.cluster.process(party)
    try:
        assert network.interrupt(lambda: (process.terminate(), time.sleep(0.6), network.mend())) is None
        assert process.wait(10) == 0
        assert not mpc.party_ready(cluster.folder / f"party{party}")
    finally:
        network.restart(party)
        cluster.wait()
    assert mpc.party_ready(cluster.folder / f"party{party}")


@pytest.fixture(scope="module")
def own():
    with mpc.LocalCluster() as cluster:
        yield cluster


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_any_start_order_works_and_models_survive(own, order):
    if "kept" not in [info.name for info in own.client.models()]:
        own.deploy(mlp(), "kept")
    for party in order:
        own.process(party).kill()
    for party in order:
        own.start_party(party)
        own.wait()
    assert_serves(own.client.model("kept"), mlp())


@pytest.mark.parametrize(
    ("party", "moment"), [(0, "uploading"), (1, "uploading"), (2, "staged"), (0, "activated"), (1, "activated")]
)
def test_kill_during_a_deploy_leaves_one_whole_model(own, party, moment):
    name, old, new = f"swap-{party}-{moment}", mlp(1, width=1024), mlp(2, width=1024)
    old_version, process = own.deploy(old, name).version, own.process(party)
    folder = state(own, party) / "models" / name

    def reached():
        if moment == "uploading":
            return any(folder.glob(".*.partial"))
        # Party 0 logs the activation just before it moves its pointer and tells the others.
        entries = audit(own, party if moment == "staged" else 0)
        return any(e["event"] == moment and e["model"] == name and e["version"] != old_version for e in entries)

    with ThreadPoolExecutor(1) as pool:
        deploy = pool.submit(own.owner.deploy, new, name)
        while not reached() and not deploy.done():
            time.sleep(0.0005)
        process.kill()
        error = deploy.exception(30)
    assert error is None or isinstance(error, mpc.PartyError)
    own.start_party(party)
    result = own.client.model(name).infer(rows(width=1024))
    assert error or result.version != old_version
    assert_right(result, old if result.version == old_version else new, rows(width=1024))
    eventually(lambda: not any(any(state(own, each).rglob("*.partial")) for each in range(3)))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize("party", [0, 1])
def test_a_write_that_finds_no_room_leaves_the_old_model(own, party):
    """A limit on file size fails a write halfway, as a full disk does, and needs no privileges."""
    old = own.deploy(mlp(1), "cramped")
    pid, unlimited = own.process(party).pid, resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (6 << 20, unlimited))
    try:
        with pytest.raises(mpc.StorageError, match=f"party {party}: cannot write.*free space"):
            own.deploy(mlp(2, width=1024), "cramped")
        assert not any(state(own, party).rglob("*.partial"))
        assert_serves(old, mlp(1))
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert_serves(own.deploy(mlp(2), "cramped"), mlp(2))


def test_a_stored_model_that_rots_is_refused(own):
    model = own.deploy(mlp(), "rotten")
    own.stop_party(1)
    (path,) = state(own, 1).glob("models/rotten/*.model")
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)
    own.start_party(1)
    with pytest.raises(mpc.StorageError, match="checksum"):
        model.infer(rows())
    assert_serves(own.deploy(mlp(), "rotten"), mlp())


def test_lanes_share_the_work_and_cover_for_each_other():
    batches = [rows(2, seed) for seed in range(24)]
    with mpc.LocalCluster(lanes=2) as cluster:
        model = cluster.deploy(mlp())
        results = list(model.infer_many(batches))
        assert all("request done" in cluster.log(0, lane).read_text() for lane in (0, 1))
        cluster.owner.set_row_cap(model.name, "client", 1001)
        assert cluster.owner.usage(model.name) == [mpc.Usage("client", 48, 1001)]
        cluster.process(1, lane=0).kill()
        results += model.infer_many(batches)
        for batch, result in zip(batches * 2, results, strict=True):
            assert_right(result, mlp(), batch)
        cluster.process(0, lane=1).kill()
        with pytest.raises(mpc.PartyError, match=r"(?=.*lane 0: party 1)(?=.*lane 1: party 0)"):
            model.infer(rows())


def test_a_script_without_a_main_guard_leaves_nothing_when_it_is_killed(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import sys, mpc_runtime as mpc\n"
        "cluster = mpc.LocalCluster()\n"
        "assert cluster.client.status().healthy and not {'numba', 'onnx'} & set(sys.modules)\n"
        "print(cluster.folder, *cluster.pids, flush=True)\n"
        "sys.stdin.read()\n"
    )
    with subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        folder, *pids = owner.stdout.readline().split()
        parties = [psutil.Process(int(pid)) for pid in pids]
        assert not any("onnx" in mapped.path for party in parties for mapped in party.memory_maps())
        owner.kill()
    assert len(parties) == 3
    eventually(lambda: not any(party.is_running() and party.status() != psutil.STATUS_ZOMBIE for party in parties))
    assert not Path(folder).exists()
