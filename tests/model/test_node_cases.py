"""ONNX's own node tests, through the backend: real party processes, and the secure protocol."""

import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import mpc_runtime as mpc

TYPES = ("float32", "float64", "int32", "int64", "bool")
TOLERANCE = 5e-3
LEAST_RIGHT = 1000 if tuple(map(int, onnx.__version__.split(".")[:2])) >= (1, 24) else 750


def has_fixed_point_meaning(case):
    inputs, outputs = case.data_sets[0]
    return "_expanded" not in case.name and all(
        isinstance(x, np.ndarray | np.generic) and x.dtype.name in TYPES and (np.abs(x * 1.0) < 2**15).all()
        for x in (*inputs, *outputs)
    )


def is_right(got, expected):
    allowed = TOLERANCE * (expected.dtype.kind == "f")
    alike = (got.shape, got.dtype) == (expected.shape, expected.dtype)
    return alike and np.allclose(got * 1.0, expected * 1.0, allowed, allowed)


@pytest.mark.timeout(900)
def test_every_node_case_is_right_or_refused(cluster):
    with warnings.catch_warnings(action="ignore"):  # some cases are made by overflowing on purpose
        cases = list(filter(has_fixed_point_meaning, collect_testcases(None)))
    verdicts = {}
    for case in cases:
        inputs, expected = case.data_sets[0]
        try:
            outputs = mpc.backend.run_model(case.model, inputs, cluster=cluster)
        except mpc.PartyError:
            raise
        except mpc.MpcError:
            verdicts[case.name] = "refused"
        else:
            right = all(is_right(*pair) for pair in zip(outputs, expected, strict=True))
            verdicts[case.name] = "right" if right else "wrong"
    counts = Counter(verdicts.values())
    print(f"onnx {onnx.__version__}: {dict(counts)}")
    assert [name for name, verdict in verdicts.items() if verdict == "wrong"] == []
    assert counts["right"] >= LEAST_RIGHT
