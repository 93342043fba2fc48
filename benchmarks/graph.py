"""Writing small ONNX models as Python expressions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

INPUT = "input"


class Graph:
    """`g.Relu(x)` adds a node and returns its result's name. An array of floats becomes a weight."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._arrays: list[onnx.TensorProto] = []

    def __getattr__(self, operator: str) -> Callable[..., str]:
        return functools.partial(self._node, operator)

    def _node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        name = f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, list(map(self._name, operands)), [name], name, **attributes))
        return name

    def _name(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        self._arrays.append(onnx.numpy_helper.from_array(single(operand), f"array{len(self._arrays)}"))
        return self._arrays[-1].name

    def weights(self, *shape: int, gain: float = 1) -> np.ndarray:
        """Random, with one row for each output, at the scale that multiplies the variance by `gain`."""
        return self.rng.normal(0, math.sqrt(gain / math.prod(shape[1:])), shape)

    def dense(self, x: str, inputs: int, outputs: int, gain: float = 1) -> str:
        return self.Gemm(x, self.weights(outputs, inputs, gain=gain), self.rng.normal(0, 0.1, outputs), transB=1)

    def conv(self, x: str, inputs: int, outputs: int, size: int, gain: float = 1, **attributes: Any) -> str:
        filters = self.weights(outputs, inputs // attributes.get("group", 1), size, size, gain=gain)
        return self.Conv(x, filters, self.rng.normal(0, 0.1, outputs), **{"pads": [size // 2] * 4} | attributes)

    def model(self, x: np.ndarray) -> onnx.ModelProto:
        """The last node gives the output."""
        self._nodes[-1].output[0] = "output"
        given = helper.make_tensor_value_info(INPUT, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        graph = helper.make_graph(self._nodes, "workload", [given], [onnx.ValueInfoProto(name="output")], self._arrays)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)


# Adds a model's nodes to the graph, and returns its input.
Recipe = Callable[[Graph], np.ndarray]


def single(values: Any) -> np.ndarray:
    array = np.asarray(values)
    return array.astype(np.float32, order="C") if array.dtype.kind == "f" else array
