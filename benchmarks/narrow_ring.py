"""Calibrated ResNet-50 in the 32-bit ring: its cost beside the 64-bit ring's, and its accuracy on unseen photos."""

from pathlib import Path

import numpy as np
import onnxruntime
from harness import Workload, argument_parser, measure, show
from PIL import Image

import mpc_runtime as mpc

# From scikit-image's data folder, whose README and docstrings credit them. No photo is in both lists.
SEEN = ["astronaut.png", "coffee.png", "hubble_deep_field.jpg", "brick.png", "coins.png"]
UNSEEN = ["chelsea.png", "rocket.jpg", "motorcycle_left.png", "camera.png", "ihc.png", "grass.png", "clock_motion.png"]
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def crops(folder: Path, names: list[str], count: int) -> list[np.ndarray]:
    """Squares of half to all of a photo's shorter side, prepared as for ImageNet."""
    rng, photos, made = np.random.default_rng(0), [Image.open(folder / name).convert("RGB") for name in names], []
    for index in range(count):
        photo = photos[index % len(photos)]
        side = rng.uniform(0.5, 1) * min(photo.size)
        left, top = (rng.uniform(0, size - side) for size in photo.size)
        pixels = np.asarray(photo.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side)))
        made.append(((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32))
    return made


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="scikit-image's data folder")
    parser.add_argument("--crops", type=int, default=200, help="unseen crops; 0 skips the accuracy")
    arguments = parser.parse_args()
    workload = Workload(arguments.workloads / "resnet50")
    session = onnxruntime.InferenceSession(workload.file(".onnx"))
    name = session.get_inputs()[0].name
    narrow = {"ring": 32, "calibrate": [{name: x} for x in crops(arguments.photos, SEEN, 10)]}
    if arguments.repeats:
        rings = {"32 bits": narrow, "64 bits": {}}
        show("ResNet-50", {ring: measure(workload, arguments.repeats, **options) for ring, options in rings.items()})
    if not arguments.crops:
        return
    errors, agreed = [], 0
    with mpc.LocalCluster() as cluster:
        model = cluster.deploy(workload.file(".onnx"), **narrow)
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
