"""What a model's owner learns before deploying, and the table of operators."""

from pathlib import Path

import numpy as np
import pytest

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.model.catalogue import catalogue
from mpc_runtime.model.disclosure import disclosure
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.report import check_model
from tests.support import f32, make_model

WEIGHTS = {"w": f32([[400, 1], [100, 2]]), "b": f32([1, 2])}


@pytest.mark.parametrize(
    ("body", "blamed"),
    [
        (
            "r = Relu(x) h = MatMul(r, w) a = Add(h, b) t = Transpose(a) y = Relu(t)",
            "MatMul node 1, which gives 140000",
        ),
        ("r = Relu(x) y = MatMul(r, w)", "MatMul node 1, which gives 140000"),
        ("h = MatMul(x, w) z = Sub(h, h) n = Sub(z, x) y = Log(n)", "Log node 3, which is given a value outside"),
        ("r = Relu(x) y = Exp(r)", "Exp node 1"),
        ("y = Add(x, b)", None),
    ],
)
def test_the_first_node_that_overflows_is_named(body, blamed):
    inputs = {"x": f32([[300, 200]])}
    report = check_model(load_model(make_model(body, inputs, WEIGHTS), Options()), PROTOCOLS["3pc"], inputs)
    assert report.overflow.startswith(blamed) if blamed else report.overflow is None


def test_what_the_plan_reveals():
    inputs = {"x": f32([[1, 2]]), "shape": np.array([2])}
    body = "h = MatMul(x, w) c = Clip(h, low) s = Softmax<axis=1>(c) y = Reshape(s, shape)"
    model = make_model(body, inputs, WEIGHTS | {"low": f32(-1.5)})
    revealed = disclosure(load_model(model, Options(public_inputs=["shape"])).plan)
    assert (revealed.weight_shapes, revealed.public_inputs, revealed.magnitudes) == ([(2, 2)], ["shape"], False)
    assert [(each.used_by, each.values) for each in revealed.constants] == [(["Clip"], ["-1.5"])]
    assert revealed.attributes == {"Softmax": {"axis": [1]}}
    assert disclosure(load_model(model, Options(public_inputs=["shape"], calibrate=[inputs])).plan).magnitudes


def test_the_table_of_operators_is_current():
    page = Path(__file__).parents[2] / "docs" / "operators.md"
    assert page.read_text() == catalogue(), "run: python -m mpc_runtime.model.catalogue > docs/operators.md"
