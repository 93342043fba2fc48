"""Calibrated ResNet-50 in the 32-bit ring: its accuracy on unseen photos."""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

import mpc_runtime as mpc
from benchmarks.networks import IMAGENET_DEVIATION, IMAGENET_MEAN
from benchmarks.workloads import workload

# From scikit-image's data folder, whose README and docstrings credit them. No photo is in both lists.
SEEN = ["astronaut.png", "coffee.png", "hubble_deep_field.jpg", "brick.png", "coins.png"]
UNSEEN = ["chelsea.png", "rocket.jpg", "motorcycle_left.png", "camera.png", "ihc.png", "grass.png", "clock_motion.png"]


def crops(folder: Path, names: list[str], count: int) -> list[np.ndarray]:
    """Squares of half to all of a photo's shorter side, prepared as for ImageNet."""
    rng, photos, made = np.random.default_rng(0), [Image.open(folder / name).convert("RGB") for name in names], []
    for index in range(count):
        photo = photos[index % len(photos)]
        side = rng.uniform(0.5, 1) * min(photo.size)
        left, top = (rng.uniform(0, size - side) for size in photo.size)
        pixels = np.asarray(photo.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side)))
        made.append(((pixels / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1)[None].astype(np.float32))
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=Path, help="take resnet50 from this folder, rather than build it")
    parser.add_argument("--photos", type=Path, required=True, help="scikit-image's data folder")
    parser.add_argument("--crops", type=int, default=200, help="unseen crops")
    arguments = parser.parse_args()
    source = workload("resnet50", arguments.workloads).model
    session = onnxruntime.InferenceSession(source)
    name = session.get_inputs()[0].name
    narrow = {"ring": 32, "calibrate": [{name: x} for x in crops(arguments.photos, SEEN, 10)]}
    errors, agreed = [], 0
    with mpc.LocalCluster() as cluster:
        model = cluster.deploy(source, **narrow)
        for x in crops(arguments.photos, UNSEEN, arguments.crops):
            try:
                (logits,) = model.infer({name: x}).outputs.values()
            except mpc.RangeError:
                continue
            (expected,) = session.run(None, {name: x})
            errors.append(abs(logits - expected).max())
            agreed += logits.argmax() == expected.argmax()
    print(f"Top-1 agreement: {agreed} of {arguments.crops}; refused as out of range: {arguments.crops - len(errors)}")
    print(f"Largest logit error of a crop: median {np.median(errors):.3f}, worst {max(errors):.3f}")


if __name__ == "__main__":
    main()
