"""Models as their exporters write them, and their comparison with ONNX Runtime."""

import numpy as np
import onnxmltools
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import datasets
from support import onnx_runtime, run_securely

CANCER, DIAGNOSES = datasets.load_breast_cancer(return_X_y=True)
IRIS, SPECIES = datasets.load_iris(return_X_y=True)
CANCER, IRIS = CANCER.astype(np.float32), IRIS.astype(np.float32)
NAMES = np.array(["setosa", "versicolor", "virginica"])[SPECIES]


def export(estimator, x, y=None, final_types=None, **fitting):
    """Fit and convert. The input of an array is named X."""
    estimator.fit(x, y, **fitting)
    library = type(estimator).__module__.split(".")[0]
    if library == "sklearn":
        return skl2onnx.to_onnx(estimator, x[:1], final_types=final_types)
    convert = getattr(onnxmltools, f"convert_{library}")
    return convert(estimator, initial_types=[("X", FloatTensorType([None, x.shape[1]]))])


def feeds(x):
    return {name: x[[name]].to_numpy() for name in x} if hasattr(x, "columns") else {"X": x}


def with_gaps(x, share=0.15):
    return np.where(np.random.default_rng(0).random(x.shape) < share, np.nan, x).astype(x.dtype)


def assert_same(got, expected, tolerance):
    """Labels exactly, and reals within the tolerance, absolute plus relative."""
    assert list(got) == list(expected)
    for name, want in expected.items():
        have = got[name]
        if isinstance(want, list):
            assert [list(row) for row in have] == [list(row) for row in want]
            have, want = (np.array([list(row.values()) for row in rows]) for rows in (have, want))
        if want.dtype.kind == "f":
            np.testing.assert_allclose(have, want, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(have, want, strict=True)


def assert_agrees(model, x, tolerance=3e-4, **options):
    assert_same(run_securely(model, feeds(x), **options), onnx_runtime(model, feeds(x)), tolerance)
