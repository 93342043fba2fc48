"""Each example checks its own answer against one computed in the clear."""

import subprocess
import sys
from pathlib import Path

import pytest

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
