"""Random graphs of operators against ONNX Runtime. Each result is right, or an error."""

import numpy as np
import pytest

from mpc_runtime.errors import MpcError
from tests.model.random_graphs import RandomGraph
from tests.support import run_securely


@pytest.mark.parametrize(
    ("seeds", "protocol", "calibrated"),
    [(range(250), "3pc", False), (range(1000, 1060), "3pc", True), (range(2000, 2012), "2pc", False)],
)
def test_random_graphs_are_right_or_refused(seeds, protocol, calibrated):
    refused = []
    for seed in seeds:
        model, inputs, expected = RandomGraph(seed).model()
        try:
            got = run_securely(model, inputs, protocol, calibrate=[inputs] if calibrated else None)
        except MpcError:
            refused.append(seed)
            continue
        for name, array in expected.items():
            allowed = 5e-3 * (array.dtype.kind == "f")
            np.testing.assert_allclose(got[name], array, allowed, allowed, err_msg=f"seed {seed}", strict=True)
    assert len(refused) <= len(seeds) // 10
