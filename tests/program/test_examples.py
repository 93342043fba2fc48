"""Each example checks its own answer. The two that fetch a model are run with docs/functions.md."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import f32, need, onnx_runtime

from mpc_runtime.cli.demo import FILES

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ezpc_network", "bit for bit"),
        ("conv3d_network", "largest error"),
        ("breast_cancer", "143 of 143 diagnoses equal"),
        ("joint_input", "the insurer learns: {'count'"),
    ],
)
def test_example(name, words):
    done = subprocess.run([sys.executable, EXAMPLES / f"{name}.py"], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert words in done.stdout


def test_training_makes_a_model_for_the_digits_that_the_demo_ships(tmp_path):
    need(importlib.util.find_spec("torch"), "needs pip install '.[torch]'")
    subprocess.run([sys.executable, EXAMPLES / "train_digits.py", tmp_path], check=True, timeout=280)
    made, shipped = np.load(tmp_path / "digits.npz"), np.load(FILES / "digits.npz")
    np.testing.assert_array_equal(made["images"], shipped["images"])
    scores = onnx_runtime(onnx.load(tmp_path / "digits.onnx"), {"image": f32(shipped["images"])})["scores"]
    assert (scores.argmax(1) == shipped["labels"]).mean() > 0.95
