"""Whole models under `2pc`, on real party processes."""

import numpy as np
import pytest
from support import f32, make_model, onnx_runtime

import mpc_runtime as mpc

rng = np.random.default_rng(0)
IMAGES = {"x": f32(rng.normal(size=(3, 2, 12, 12)))}
CNN = make_model(
    """
    c = Conv<pads=[1, 1, 1, 1]>(x, filters, bias)
    r = Relu(c)
    p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r)
    f = Flatten(p)
    y = MatMul(f, w)
    """,
    IMAGES,
    {
        "filters": f32(rng.normal(size=(4, 2, 3, 3))),
        "bias": f32(rng.normal(size=4)),
        "w": f32(rng.normal(size=(144, 5)) / 12),
    },
    dynamic=True,
)


@pytest.fixture(scope="module")
def model():
    with mpc.LocalCluster(protocol="2pc") as cluster:
        yield cluster.deploy(CNN)


def test_a_cnn_agrees_with_onnx_runtime(model):
    np.testing.assert_allclose(model.infer(IMAGES).outputs["y"], onnx_runtime(CNN, IMAGES)["y"], atol=3e-4)


def test_an_overflow_fails_its_row_alone(model):
    x = IMAGES["x"].copy()
    x[1] = 30000
    with pytest.raises(mpc.RangeError) as failure:
        model.infer({"x": x})
    expected = onnx_runtime(CNN, IMAGES)["y"] * f32([[1], [0], [1]])
    assert failure.value.rows == [1]
    np.testing.assert_allclose(failure.value.outputs["y"], expected, atol=3e-4)
