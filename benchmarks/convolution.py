"""Depthwise, 3-D and transposed convolutions beside the peers', and the memory of a very large one.

The models are made here and written to --workloads. They hold convolutions alone, with no activation between them.
"""

import itertools
import math
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import psutil
from harness import Workload, argument_parser, measure, measure_peer, peak_mib, show

import mpc_runtime as mpc
from mpc_runtime.ring.bilinear import Convolution
from mpc_runtime.ring.window import Window

_UPWARD = {"strides": [2, 2], "pads": [1] * 4}
# The input's shape, and each layer's operator, filters and attributes
MODELS = {
    "depthwise": ((1, 144, 56, 56), [("Conv", (144, 1, 3, 3), {"pads": [1] * 4, "group": 144})] * 8),
    "volume": ((1, 32, 16, 28, 28), [("Conv", (32, 32, 3, 3, 3), {"pads": [1] * 6})] * 4),
    "transposed": (
        (1, 512, 8, 8),
        [("ConvTranspose", (*pair, 4, 4), _UPWARD) for pair in itertools.pairwise([512, 256, 128, 64, 3])],
    ),
}


def make_model(shape: tuple[int, ...], layers: list) -> onnx.ModelProto:
    helper, rng, nodes, weights = onnx.helper, np.random.default_rng(0), [], []
    names = ["input", *(f"x{index}" for index in range(1, len(layers))), "output"]
    for index, (operator, filters, attributes) in enumerate(layers):
        terms = math.prod(filters[1:]) if operator == "Conv" else 4 * filters[0]
        weights.append(onnx.numpy_helper.from_array(rng.normal(0, terms**-0.5, filters).astype("f"), f"w{index}"))
        nodes.append(helper.make_node(operator, [names[index], f"w{index}"], [names[index + 1]], **attributes))
    ports = [helper.make_tensor_value_info("input", 1, shape)], [helper.make_tensor_value_info("output", 1, None)]
    graph = helper.make_graph(nodes, "convolutions", *ports, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return onnx.shape_inference.infer_shapes(model)


def write_workload(folder: Path, name: str, depth: int | None) -> Workload:
    (shape, layers), workload = MODELS[name], Workload(folder / name)
    model, x = make_model(shape, layers[:depth]), np.random.default_rng(1).normal(size=shape).astype("f")
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, workload.file(".onnx"))
    np.save(workload.file(".input.npy"), x)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"input": x})
    np.save(workload.file(".expected.npy"), expected)
    return workload


def show_memory(side: int) -> None:
    shape, filters, window = (1, 16, side, side), (16, 16, 3, 3), Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    shares = 2 * 8 * math.prod(shape) / 2**20
    print(f"A 3x3 convolution of {shape}: a party's input and output shares take {shares:,.0f} MiB")
    for variant in ("panels", "loop"):
        Convolution(window, 1, variant)(np.ones((1, 16, 8, 8), np.uint64), np.ones(filters, np.uint64))
        tracemalloc.start()
        Convolution(window, 1, variant)(np.ones(shape, np.uint64), np.ones(filters, np.uint64))
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"  the product, by {variant}: {peak:,.0f} MiB, {peak / shares:.2f} times that")
    with mpc.LocalCluster() as cluster:
        model = cluster.deploy(make_model(shape, [("Conv", filters, {"pads": [1] * 4})]))
        parties = list(map(psutil.Process, cluster.pids))
        idle = [party.memory_info().rss / 2**20 for party in parties]
        model.infer({"input": np.ones(shape, np.float32)})
        for number, (party, before) in enumerate(zip(parties, idle, strict=True)):
            peak = peak_mib(party) - before
            print(f"  a whole request, at party {number}: {peak:,.0f} MiB over idle, {peak / shares:.2f} times that")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", default=[*MODELS, "memory"], help=f"of {', '.join(MODELS)} and memory")
    parser.add_argument("--layers", type=int, help="keep only the first so many")
    parser.add_argument("--side", type=int, default=2048, help="of the image whose memory is measured")
    arguments, wrapper = parser.parse_args(), Path(__file__).with_name("convolution_peer.py")
    for name in arguments.names:
        if name == "memory":
            show_memory(arguments.side)
            continue
        workload = write_workload(arguments.workloads, name, arguments.layers)
        results = {"mpc-runtime": measure(workload, arguments.repeats)}
        if name != "volume":  # neither peer has a 3-D convolution
            for peer, protocol in (("crypten", "tfp"), ("spu", "aby3")):
                results[f"{peer} ({protocol})"] = measure_peer(arguments, workload, peer, protocol, wrapper=wrapper)
        show(name, results)


if __name__ == "__main__":
    main()
