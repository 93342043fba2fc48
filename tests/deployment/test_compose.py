import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from containers import Project, run
from support import f32, make_model, onnx_runtime

import mpc_runtime as mpc

pytestmark = [pytest.mark.compose, pytest.mark.timeout(1200)]
PARTIES = ["party0", "party1", "party2"]
rng = np.random.default_rng(0)
SMALL, LARGE = ({"v0": f32(rng.normal(size=(rows, 1024)))} for rows in (2, 1000))
BODY = " ".join(f"h{i} = Mul(v{i}, w) v{i + 1} = Relu(h{i})" for i in range(60))
MODEL = make_model(BODY, SMALL, {"w": f32(rng.uniform(0.97, 1, 1024))}, outputs="v60", dynamic=True)


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)


def assert_right(result):
    np.testing.assert_allclose(result.outputs["v60"], onnx_runtime(MODEL, SMALL)["v60"], atol=2e-3)


def wait_until_healthy(client):
    eventually(lambda: client.status(bandwidth=False).healthy)


def deploy(project):
    with mpc.connect(project.member("owner")) as owner:
        wait_until_healthy(owner)
        owner.deploy(MODEL, "deep")


@pytest.fixture(scope="module")
def project(image, tmp_path_factory):
    with Project(tmp_path_factory.mktemp("members")) as project:
        project("up", "-d")
        deploy(project)
        yield project


@pytest.fixture(scope="module")
def client(project):
    with mpc.connect(project.member("client")) as client:
        yield client


def test_one_more_command_runs_an_inference(project):
    facts = json.loads(project("run", "--rm", "-T", "client", "demo", "--cluster", "/cluster", "--json"))
    assert facts["protocol"] == "3pc" and facts["right"] >= 0.95 * facts["digits"]


def test_each_party_is_healthy_unprivileged_and_holds_only_its_own_key(project):
    volumes, keys = set(), set()
    for party in PARTIES:
        eventually(lambda party=party: project.inspect(party)["State"]["Health"]["Status"] == "healthy")
        details, inside = project.inspect(party), ("docker", "exec", project.container(party))
        bindings = list(itertools.chain(*(details["HostConfig"]["PortBindings"] or {}).values()))
        assert [binding["HostIp"] for binding in bindings] == ["127.0.0.1"] * (party != "party2")
        assert run(*inside, "id", "-u").strip() != "0"
        assert run(*inside, "find", "/party", "/cluster", "-name", "identity.pem").split() == ["/party/identity.pem"]
        own = {mount["Name"] for mount in details["Mounts"] if mount["Type"] == "volume"}
        assert volumes.isdisjoint(own)
        volumes |= own
        keys.add(run(*inside, "sha256sum", "/party/identity.pem"))
    assert len(keys) == 3


@pytest.mark.parametrize("order", list(itertools.permutations(PARTIES)), ids="-".join)
def test_any_start_order_serves_the_stored_model(project, client, order):
    run("docker", "kill", *map(project.container, PARTIES))
    for party in order:
        run("docker", "start", project.container(party))
        run("docker", "exec", project.container(party), "mpc-runtime", "ready", "/party", "--wait", "90")
    wait_until_healthy(client)
    assert_right(client.model("deep").infer(SMALL, timeout=60))


@pytest.mark.parametrize("fault", ["kill", "freeze", "cut"])
@pytest.mark.parametrize("number", range(3))
def test_a_fault_in_mid_request_names_the_party_and_passes(project, client, fault, number):
    party, network = PARTIES[number], f"{project.name}_default"
    harm, mend = {
        "kill": (["kill"], ["start"]),
        "freeze": (["pause"], ["unpause"]),
        "cut": (["network", "disconnect", network], ["network", "connect", "--alias", party, network]),
    }[fault]
    container, model, rounds = project.container(party), client.model("deep"), []
    others = [name for name in PARTIES if name != party]
    started = [project.inspect(name)["State"]["StartedAt"] for name in others]
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(model.infer, LARGE, timeout=120, progress=lambda _, done, total: rounds.append(done))
        eventually(lambda: any(rounds) or request.done())
        run("docker", *harm, container)
        try:
            with pytest.raises(mpc.PartyError, match=f"party {number}"):
                request.result(15)
        finally:
            run("docker", *mend, container)
    wait_until_healthy(client)
    assert_right(model.infer(SMALL, timeout=60))
    assert started == [project.inspect(name)["State"]["StartedAt"] for name in others]


def test_two_lanes_share_the_work_and_stand_in_for_each_other(image, tmp_path):
    with Project(tmp_path, "deploy/compose.lanes.yml") as project:
        project("up", "-d")
        deploy(project)
        with mpc.connect(project.member("client")) as client:
            model = client.model("deep")
            results = list(model.infer_many([SMALL] * 8, timeout=60))
            for service, state in (("party0", "/party/state"), ("lane1-party0", "/state")):
                audit = run("docker", "exec", project.container(service), "cat", f"{state}/audit.jsonl")
                assert 0 < sum(result.request_id in audit for result in results) < len(results)
            run("docker", "kill", project.container("party1"))
            for result in (*results, *model.infer_many([SMALL] * 4, timeout=60)):
                assert_right(result)


@pytest.mark.parametrize("protocol", ["2pc", "2pc-dealer"])
def test_two_parties_from_their_profile(image, tmp_path, protocol):
    with Project(tmp_path) as project:
        project.environment["MPC_PAIR_PROTOCOL"] = protocol
        project("--profile", "2pc", "up", "-d", "pair0", "pair1")
        output = project(
            "--profile", "2pc", "run", "--rm", "-T", "pair-client", "demo", "--cluster", "/cluster", "--json"
        )
        facts = json.loads(output)
        assert facts["protocol"] == protocol and facts["right"] >= 0.95 * facts["digits"]
        assert not project.container("party2")


def test_one_server_and_its_client_from_their_profile(image, tmp_path):
    with Project(tmp_path) as project:
        project("--profile", "2pc-owner", "up", "-d", "server")
        client = ("--profile", "2pc-owner", "run", "--rm", "-T", "server-client")
        facts = json.loads(project(*client, "demo", "--cluster", "/cluster", "--json"))
        assert facts["protocol"] == "2pc-owner" and facts["right"] >= 0.95 * facts["digits"]
        running = run("docker", "ps", "-q", "--no-trunc", f"--filter=label=com.docker.compose.project={project.name}")
        assert running.split() == [project.inspect("server")["Id"]]
