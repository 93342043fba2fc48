"""ONNX's own tests of the ai.onnx.ml operators."""

import importlib
import pkgutil

import numpy as np
import pytest
from onnx.backend.test.case import node
from onnx.backend.test.case.node import ai_onnx_ml
from support import run_securely

# Importing a module registers its cases. The standard operators' take long to make, and are left alone.
for module in pkgutil.iter_modules(ai_onnx_ml.__path__):
    importlib.import_module(f"{ai_onnx_ml.__name__}.{module.name}")
CASES = [case for case in node._NodeTestCases if case.name.startswith("test_ai_onnx_ml")]


def test_the_cases_were_found():
    assert len(CASES) >= 8


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    for inputs, outputs in case.data_sets:
        got = run_securely(case.model, dict(zip((value.name for value in case.model.graph.input), inputs, strict=True)))
        for have, want in zip(got.values(), outputs, strict=True):
            assert have.dtype == want.dtype
            np.testing.assert_allclose(have, want, rtol=1e-6, atol=2e-5)
