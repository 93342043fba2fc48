import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from mpc_runtime.cli.root import root


@pytest.fixture
def cluster(cluster):
    """Commands open their own connections, which do not wait for parties to start."""
    cluster.wait()
    return cluster


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in this process and in a new folder. With --json, returns its document."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(root, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return invoke


@pytest.fixture
def save_model(tmp_path):
    """Saves y = last(relu(x @ w) @ v), with three columns in and two out."""

    def save(name="model.onnx", batch="batch", before="", last="Identity(z)", output="float[{}, 2]"):
        model = onnx.parser.parse_model(
            f"""<ir_version: 8, opset_import: ["" : 17]>
            graph (float[{batch}, 3] x) => ({output.format(batch)} y)
            <float[3, 2] w = {{1, -2, 0.5, 3, 40, 0.25}}, float[2, 2] v = {{1, -1, 0.5, 2}}>
            {{ h = MatMul(x, w)  r = Relu(h)  z = MatMul(r, v)  {before}  y = {last} }}"""
        )
        onnx.save(model, tmp_path / name)
        return name

    return save


@pytest.fixture
def rows():
    return np.random.default_rng(0).uniform(-2, 2, (12, 3)).astype(np.float32)
