"""The chart against a real API server. No pod runs: that would need a node."""

import json
import secrets
import shutil
import subprocess
import time
import tomllib
from contextlib import ExitStack

import pytest
from containers import ROOT, free_port, need, run, works
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import mpc_runtime as mpc
from mpc_runtime.service.party.settings import load_settings

CHART = ROOT / "deploy" / "helm" / "mpc-party"
TOOLS = ("helm", "kubectl", "kube-apiserver", "etcd")


@pytest.fixture(scope="module")
def access(tmp_path_factory):
    """The options with which helm and kubectl reach an API server on loopback."""
    need(all(map(shutil.which, TOOLS)), f"these must be on the PATH: {', '.join(TOOLS)}")
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex()
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "key").write_bytes(pem)
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "apiserver.crt")}
    configuration = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "mpc"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(configuration))
    commands = (
        f"etcd --listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peers}",
        f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port} --cert-dir=. "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens "
        "--service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer=test "
        "--disable-admission-plugins=ServiceAccount",
    )
    with ExitStack() as cleanup:
        for command in commands:
            process = cleanup.enter_context(subprocess.Popen(command.split(), cwd=folder, stderr=subprocess.DEVNULL))
            cleanup.callback(process.kill)
        options, deadline = (f"--kubeconfig={folder / 'config'}",), time.monotonic() + 120
        while not works("kubectl", *options, "get", "--raw=/readyz"):
            assert time.monotonic() < deadline, "the API server did not start"
            time.sleep(0.5)
        run("kubectl", *options, "create", "namespace", "mpc")
        run("kubectl", *options, "label", "namespace", "mpc", "pod-security.kubernetes.io/enforce=restricted")
        yield options


@pytest.mark.parametrize("party", range(3))
def test_each_organisation_installs_its_own_party(access, tmp_path, party):
    mpc.init_cluster(tmp_path, addresses=[[f"a{lane}.example:7100", f"b{lane}.example:7100"] for lane in range(2)])
    name, folder = f"party{party}", tmp_path / f"party{party}"
    settings = {"require_approval": True, "memory_bytes": 3_000_000_000, "proxy": "http://proxy.example:3128"}
    values = {"party": party, "lanes": 2, "image": "mpc-runtime", "identitySecret": name, "settings": settings}
    (tmp_path / "values.json").write_text(json.dumps(values))
    arguments = (CHART, f"--values={tmp_path / 'values.json'}", f"--set-file=cluster={folder / 'cluster.toml'}")
    run("helm", "lint", "--strict", *arguments)
    run("kubectl", *access, "create", "secret", "generic", name, f"--from-file={folder / 'identity.pem'}")
    run("helm", *access, "install", name, *arguments)

    def installed(kind):
        return json.loads(run("kubectl", *access, "get", kind, f"-lapp.kubernetes.io/instance={name}", "-ojson"))[
            "items"
        ]

    services = [service["metadata"]["name"] for service in installed("services")]
    assert services == ([f"{name}-0", f"{name}-1"] if party < 2 else [])
    assert len(installed("networkpolicies")[0]["spec"].get("ingress", [])) == (party < 2)
    files = installed("configmaps")[0]["data"]
    assert tomllib.loads(files["cluster.toml"]) == tomllib.loads((folder / "cluster.toml").read_text())
    (folder / "party.toml").write_text(files["party.toml"])
    assert {field: getattr(load_settings(folder), field) for field in settings} == settings

    # Only a pod is held to the namespace's security level, so make the one that the controller would.
    (statefulset,) = installed("statefulsets")
    pod = {"apiVersion": "v1", "kind": "Pod", **statefulset["spec"]["template"]}
    pod["metadata"]["name"] = f"{name}-0"
    pod["spec"]["volumes"].append({"name": "state", "persistentVolumeClaim": {"claimName": f"state-{name}-0"}})
    run("kubectl", *access, "create", "--dry-run=server", "--filename=-", input=json.dumps(pod))
    assert statefulset["spec"]["replicas"] == 2
    assert "PRIVATE KEY" not in run("helm", *access, "get", "all", name)
