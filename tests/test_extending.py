"""What docs/architecture.md promises: a new operator is one file, and a new protocol one folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import mpc_runtime as mpc

OPERATOR = """
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.tensor.secret import Secret

@operator("com.example.Cube")
def cube(x: Secret, *, offset: float = 0.0) -> Secret:
    return x * x * x + offset
"""
PROTOCOL = """
from mpc_runtime.engines.assisted.protocol import ThreeParty

class Trial(ThreeParty):
    name = "trial"

    def engine(self, party, ring, channel):
        open(f"party{party}.ran", "w").close()
        return super().engine(party, ring, channel)
"""
MODEL = """<ir_version: 8, opset_import: ["" : 17, "com.example" : 1]>
graph (float[batch, 3] x) => (float[batch, 3] y) { y = com.example.Cube<offset = 0.5>(x) }"""


def test_added_files_run_through_real_parties_with_no_file_changed(tmp_path, cluster):
    cluster.wait()  # the copy then has the compiled kernels
    unfinished = shutil.ignore_patterns("*.tmp*", "*.pyc*")
    package = shutil.copytree(Path(mpc.__file__).parent, tmp_path / "copy" / "mpc_runtime", ignore=unfinished)
    (package / "model" / "operators" / "cube.py").write_text(OPERATOR)
    (folder := package / "engines" / "trial").mkdir()
    (folder / "__init__.py").touch()
    (folder / "protocol.py").write_text(PROTOCOL)
    x = np.random.default_rng(0).uniform(-2, 2, (4, 3)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    arguments = ["run", "model.onnx", "--protocol", "trial", "--input", "x.npy", "--output", "y.npy", "--json"]
    environment = {**os.environ, "PYTHONPATH": str(package.parent)}
    report = subprocess.check_output([sys.executable, "-m", "mpc_runtime", *arguments], cwd=tmp_path, env=environment)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), x**3 + 0.5, atol=1e-3)
    assert json.loads(report)["stats"]["bytes_sent"] > 0
    assert len(list(tmp_path.glob("party?.ran"))) == 3
