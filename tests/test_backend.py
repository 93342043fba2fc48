"""The ONNX backend's interface. ONNX's own cases run through it in model/test_node_cases.py."""

import numpy as np
import onnx
import pytest

import mpc_runtime as mpc
from tests.support import f32, make_model

INPUTS = {"x": f32([[1, -2], [3, 4]]), "axes": np.array([1])}
MODEL = make_model("y = ReduceSum<keepdims=0>(x, axes) z = Relu(x)", INPUTS, outputs="y, z")


def test_it_declares_only_structure_public_and_runs_the_protocol(cluster):
    prepared = mpc.backend.prepare(MODEL, cluster=cluster)
    assert prepared.public_inputs == ["axes"]
    for outputs in (prepared.run(INPUTS), prepared.run(list(INPUTS.values()))):
        assert (outputs[0].tolist(), outputs["z"].tolist()) == ([-1, 7], [[1, 0], [3, 4]])
    with pytest.raises(mpc.InputError, match="not 1 inputs"):
        prepared.run([INPUTS["x"]])


def test_it_starts_a_cluster_of_its_own():
    (y,) = mpc.backend.run_node(onnx.helper.make_node("Abs", ["x"], ["y"]), [INPUTS["x"]])
    assert y.tolist() == [[1, 2], [3, 4]]


def test_what_it_supports():
    assert mpc.backend.supports_device("CPU")
    assert not mpc.backend.supports_device("CUDA")
    assert mpc.backend.is_compatible(MODEL)
    assert not mpc.backend.is_compatible(make_model("y = Unique(x)", INPUTS))


def test_models_that_are_no_longer_used_leave_the_cluster(cluster):
    for _ in range(3):
        mpc.backend.run_model(MODEL, INPUTS, cluster=cluster)
    assert sum(info.name.startswith("backend-") for info in cluster.owner.models()) <= 1
