"""A 3-D convolution network, written as a Python function, on secret volumes with secret weights.

    python examples/conv3d_network.py

The weights and volumes are random. The answer is compared with ONNX's reference implementation, in the clear.
"""

import numpy as np
from onnx.reference import ReferenceEvaluator

import mpc_runtime as mpc
from mpc_runtime import functional as F

generator = np.random.default_rng(0)
FIRST = generator.normal(0, 0.3, (8, 1, 3, 3, 3))
DEPTHWISE = generator.normal(0, 0.2, (8, 1, 3, 3, 3))
DENSE, BIAS = generator.normal(0, 0.3, (4, 8)), generator.normal(0, 0.1, 4)


def network(volume: mpc.Tensor) -> dict[str, mpc.Tensor]:
    x = F.max_pool(F.conv(volume, FIRST, padding=1).relu(), 2)
    x = x + F.conv(x, DEPTHWISE, padding=1, groups=8).relu()
    return {"scores": F.linear(x.mean((2, 3, 4)), DENSE, BIAS)}


def main() -> None:
    volumes = generator.normal(size=(2, 1, 8, 8, 8)).astype(np.float32)
    examples = mpc.Input(["batch", 1, 8, 8, 8])
    with mpc.LocalCluster() as cluster:
        result = cluster.deploy(network, examples).infer({"volume": volumes})
    (expected,) = ReferenceEvaluator(mpc.trace(network, examples)).run(None, {"volume": volumes})
    error = abs(result.outputs["scores"] - expected).max()
    print(result.outputs["scores"])
    print(f"largest error {error:.1e}; {result.stats.bytes_sent:,} bytes in {result.stats.rounds} rounds")
    assert error < 1e-3


if __name__ == "__main__":
    main()
