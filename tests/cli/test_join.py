"""Several clients' commands in one request, as processes of their own."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

GRAPH = """<ir_version: 8, opset_import: ["" : 17]>
graph (float[n, 1] debts, float[n, 1] claims) => (float[n, 1] y) { y = Mul(debts, claims) }"""
SENDERS = ["--sender", "debts=client", "--sender", "claims=owner"]


@pytest.fixture
def joined(cluster, cli, tmp_path):
    onnx.save(onnx.parser.parse_model(GRAPH), tmp_path / "product.onnx")
    (tmp_path / "debts.csv").write_text("id,debt\nann,2\nbob,-3\n")
    np.save(tmp_path / "claims.npy", np.float32([[1.5], [4]]))
    name, request = cluster.deploy(tmp_path / "product.onnx").name, cli("request-id").strip()
    return lambda member: ["join", cluster.folder / member, name, request, *SENDERS, "--receiver", "y=client"]


def test_only_the_receiver_gets_the_answer(cluster, cli, joined):
    digest = cli("models", "show", cluster.folder / "owner", joined("owner")[2], "--json")["plan_digest"]
    other = [sys.executable, "-m", "mpc_runtime", *joined("owner"), "--program", digest, "-i", "claims.npy", "--json"]
    own = ["--program", "product.onnx", "-i", "debts.csv", "--id-column", "id", "--json"]
    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(subprocess.run, other, capture_output=True, check=True, timeout=120)
        results = cli(*joined("client"), *own, "--wait", 60)["results"]
    assert [row.pop("id") for row in results] == ["ann", "bob"]
    np.testing.assert_allclose(np.ravel([list(row.values()) for row in results]), [3, -12], atol=1e-3)
    assert "results" not in json.loads(sender.result().stdout)


def test_mistakes_are_found_before_a_share_is_sent(cli, joined):
    program = ["--program", "product.onnx"]
    assert "client sends debts" in cli(*joined("client"), *program, status=2)
    assert "receives no output" in cli(*joined("owner"), *program, "-i", "claims.npy", "-o", "y.npy", status=2)
    assert "one sender" in cli(*joined("client"), *program, "--sender", "debts=owner", status=2)
    assert "nothing was sent" in cli(*joined("owner"), "--program", "0" * 64, "-i", "claims.npy", status=7)
