"""A network in EzPC's style, written by hand and fed from .inp files, in the exact mode.

    python examples/ezpc_network.py [FOLDER]

It reads FOLDER/weights.inp and FOLDER/input.inp, after writing random ones if they are missing, and writes
FOLDER/output.txt. The parties' words equal those of EzPC's cleartext semantics, which `in_the_clear` spells out.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import mpc_runtime as mpc
from mpc_runtime import ezpc

SCALE, RING = 12, 32
IMAGE = (1, 12, 12, 1)
SHAPES = {"filters": (3, 3, 1, 4), "bias": (4,), "dense": (100, 10)}


def network(image: ezpc.ExactTensor, weights: dict[str, ezpc.Words]) -> dict[str, ezpc.ExactTensor]:
    x = ezpc.conv(image, weights["filters"]) + ezpc.scale_up(weights["bias"], SCALE)
    x = ezpc.relu(ezpc.max_pool(x, 2), shift_down=SCALE)
    scores = ezpc.scale_down(x.flatten(1) @ weights["dense"], SCALE)
    return {"scores": scores, "label": ezpc.argmax(scores)}


def in_the_clear(image: ezpc.Words, weights: dict[str, ezpc.Words]) -> np.ndarray:
    windows = sliding_window_view(image.values, (3, 3), (1, 2))
    x = np.einsum("nhwcij,ijco->nhwo", windows, weights["filters"].values) + (weights["bias"].values << SCALE)
    x = np.maximum(x.reshape(1, 5, 2, 5, 2, 4).max((2, 4)), 0) >> SCALE
    return x.reshape(1, -1) @ weights["dense"].values >> SCALE


def main(folder: Path) -> None:
    generator = np.random.default_rng(0)
    for name, shapes in (("weights.inp", SHAPES.values()), ("input.inp", [IMAGE])):
        if not (folder / name).exists():
            ezpc.write_inp(folder / name, *(ezpc.Words.from_real(generator.normal(0, 0.5, s), SCALE) for s in shapes))
    weights = ezpc.read_weights(folder / "weights.inp", SHAPES, SCALE, RING)
    image = ezpc.read_inp(folder / "input.inp", IMAGE, SCALE, RING)
    with mpc.LocalCluster() as cluster:
        model = cluster.deploy(lambda image: network(image, weights), ezpc.Input(IMAGE, SCALE, RING), ring=RING)
        outputs = model.infer({"image": image}).outputs
    ezpc.write_output(folder / "output.txt", outputs["scores"])
    print("scores", outputs["scores"][0], "label", outputs["label"][0])
    assert np.array_equal(outputs["scores"], in_the_clear(image, weights))
    print("equal to the cleartext words, bit for bit")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
