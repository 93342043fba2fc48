"""A mistake in a traced function is refused in the line that made it, with its numbers."""

import importlib.util

import numpy as np
import pytest

import mpc_runtime as mpc
from mpc_runtime import functional as F
from mpc_runtime.model.onnx_file import read_model

IMAGES = np.zeros((2, 6, 5, 5), np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def assign(x):
    x[0] = 1


def add_in_place(x):
    total = ones(5)
    total += x


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branch on a secret"),
        (lambda x: max(x, -x), "branch on a secret"),
        (lambda x: 0 < x < 1, "branch on a secret"),
        (lambda x: x * float(x.sum()), "no value that Python could read"),
        (lambda x: x * x.sum().item(), "no value that Python could read"),
        (lambda x: ones(6)[x.argmax()], r"take\(array, indices\)"),
        (lambda x: np.asarray(x), "no value that Python could read"),
        (lambda x: x[x > 0], "secret mask"),
        (assign, "in place"),
        (add_in_place, r"a = a \+ x"),
        (lambda x: np.linalg.inv(x), "numpy.inv does not take secret tensors"),
        (lambda x: np.sum(x, dtype=int), "numpy.sum .*dtype"),
        (lambda x: x // 2, "take integers"),
    ],
)
def test_what_would_reveal_a_secret_or_cannot_run(function, words):
    with pytest.raises(mpc.UnsupportedModelError, match=words):
        mpc.trace(function, IMAGES)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x + ones(4), r"\(2, 6, 5, 5\) and \(4,\)"),
        (lambda x: x @ ones(4, 3), r"\(2, 6, 5, 5\) and \(4, 3\)"),
        (lambda x: F.concatenate([x, x[:1, :2]]), r"\(2, 6, 5, 5\) and \(1, 2, 5, 5\)"),
        (lambda x: x.reshape(7, -1), r"\(2, 6, 5, 5\) cannot take the shape \(7, -1\)"),
        (lambda x: x.sum(4), "no axis 4"),
        (lambda x: x[:, 6], "index 6 lies outside axis 1"),
        (lambda x: x.squeeze(1), r"\(2, 6, 5, 5\)"),
        (lambda x: x.split([2, 3], 1), r"\[2, 3\]"),
        (lambda x: x[:0].argmax(0), "is empty"),
        (lambda x: F.conv(x, ones(8, 2, 3, 3), groups=4), "4 groups do not divide 6 channels and 8 filters"),
        (lambda x: F.conv(x, ones(8, 5, 3, 3)), "6 channels, but filters in 1 groups take 5"),
        (lambda x: F.conv(x, ones(8, 6, 3, 3), ones(7)), r"\(7,\), but there are 8"),
        (lambda x: F.conv(x, ones(8, 6, 3, 7)), r"output size \(3, -1\)"),
        (lambda x: F.conv(x, ones(8, 6, 3, 3), stride=(1, 1, 1)), r"2 axes need one stride"),
        (lambda x: F.conv_transpose(x, ones(6, 1, 1, 1), padding=3), r"output size \(-1, -1\)"),
        (lambda x: F.max_pool(x, 6), r"output size \(0, 0\)"),
    ],
)
def test_shapes_that_do_not_fit(function, words):
    with pytest.raises(mpc.ShapeError, match=words):
        mpc.trace(function, IMAGES)


@pytest.mark.parametrize(
    ("function", "examples", "words"),
    [
        (lambda x: x, None, "needs example_inputs"),
        (lambda x, y: x, IMAGES, "missing a required argument: 'y'"),
        (lambda x: x, {"z": IMAGES}, "do not fit"),
        (lambda x: x, np.array(["text"]), "pass real numbers"),
        (lambda x: None, IMAGES, "must return secret tensors"),
        (lambda x: {"x": x}, IMAGES, "cannot name"),
        (lambda x: x / 0, IMAGES, "holds a zero"),
        (lambda x: x.max(1), IMAGES, "write axis="),
        (lambda x: x[0, 0].transpose(0, 1), IMAGES, "write .T"),
        (lambda x: x > 0 & x, IMAGES, "brackets"),
    ],
)
def test_other_bad_input(function, examples, words):
    with pytest.raises(mpc.InputError, match=words):
        mpc.trace(function, examples)


@pytest.mark.parametrize("function", [lambda x: x / len(x), lambda x: x / x.shape[0], lambda x: x[: x.shape[0] // 2]])
def test_python_cannot_compute_with_a_dynamic_size(function):
    with pytest.raises(mpc.UnsupportedModelError, match="batch is dynamic"):
        mpc.trace(function, mpc.Input(["batch", 3]))


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    (tmp_path / "model.pt2").write_bytes(b"PK")
    with pytest.raises(mpc.InputError, match=r"mpc-runtime\[torch\]"):
        read_model(tmp_path / "model.pt2")
    with pytest.raises(mpc.InputError, match=r"mpc-runtime\[crypten\]"):
        mpc.crypten.import_crypten()


def test_a_tensor_does_not_outlive_its_trace():
    kept = []
    mpc.trace(lambda x: kept.append(x) or x, IMAGES)
    with pytest.raises(mpc.InputError, match="only while a function is traced"):
        kept[0] + 1
    with pytest.raises(mpc.InputError, match="another trace"):
        mpc.trace(lambda x: x + kept[0], IMAGES)
