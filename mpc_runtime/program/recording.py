"""The ONNX model that grows while a function is traced. ONNX's own inference gives each result's shape at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from mpc_runtime.errors import InputError, ModelError, ShapeError
from mpc_runtime.model.onnx_file import PUBLIC, SCALE
from mpc_runtime.model.plan import MAX_NODES, UNNAMED
from mpc_runtime.program.values import Dynamic, Size, Value
from mpc_runtime.ring.words import Words

OPSET, _IR_VERSION = 21, 10
_INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError)


def _type(dtype: np.dtype[Any], shape: Sequence[Size | str], scale: int | None = None) -> onnx.TypeProto:
    sizes = [size if isinstance(size, int) else None if str(size) == UNNAMED else str(size) for size in shape]
    declared = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), sizes)
    if scale is not None:
        declared.denotation = f"{SCALE}{scale}"
    return declared


def _value(name: str, dtype: np.dtype[Any], shape: Sequence[Size | str]) -> Value:
    return Value(name, dtype, tuple(Dynamic(s, name, i) if isinstance(s, str) else s for i, s in enumerate(shape)))


class Recording:
    def __init__(self) -> None:
        self.model = helper.make_model(
            helper.make_graph([], "program", [], []),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
        )
        self._graph = self.model.graph
        self._structure: dict[str, onnx.TensorProto] = {}
        self._weights: dict[tuple[int, np.dtype[Any]], tuple[Words, Value, onnx.TensorProto]] = {}

    def input(self, name: str, dtype: np.dtype[Any], shape: Sequence[int | str], scale: int | None = None) -> Value:
        self._graph.input.append(helper.make_value_info(self._port_name(name), _type(dtype, shape, scale)))
        return _value(name, dtype, shape)

    def output(self, name: str, value: Value, scale: int | None = None) -> None:
        self._graph.node.append(helper.make_node("Identity", [value.name], [self._port_name(name)]))
        self._graph.output.append(helper.make_value_info(name, _type(value.dtype, value.shape, scale)))

    def _port_name(self, name: str) -> str:
        taken = [port.name for port in (*self._graph.input, *self._graph.output)]
        if not isinstance(name, str) or not name or name.startswith("/") or name in taken:
            raise InputError(f"{name!r} cannot name an input or an output; choose text other than {taken}")
        return name

    def weight(self, array: Words, dtype: np.dtype[Any]) -> Value:
        """A secret constant. An array that is used again, unchanged, is stored once."""
        if known := self._weights.get((id(array), dtype)):
            _, value, tensor = known
            if value.shape == array.shape and tensor.raw_data == array.astype(dtype).tobytes():
                return value
        value, tensor = self._initializer(array.astype(dtype, copy=False))
        self._weights[id(array), dtype] = array, value, tensor
        return value

    def public(self, array: Words) -> Value:
        value, tensor = self._initializer(array)
        tensor.doc_string = PUBLIC
        if array.dtype == np.int64 and array.ndim < 2:
            self._structure[value.name] = tensor
        return value

    def integers(self, values: Any) -> Value:
        return self.public(np.asarray(values, np.int64))

    def _initializer(self, array: Words) -> tuple[Value, onnx.TensorProto]:
        name = f"/constant{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return Value(name, array.dtype, array.shape), self._graph.initializer[-1]

    def emit(self, operator: str, *inputs: Value, **attributes: Any) -> Value:
        """A standard operator with one result."""
        dtype, shape = self.infer(operator, *inputs, **attributes)
        return self.emit_typed(operator, inputs, dtype, shape, **attributes)

    def emit_typed(
        self,
        operator: str,
        inputs: Sequence[Value],
        dtype: np.dtype[Any],
        shape: Sequence[Size | str],
        /,
        **attributes: Any,
    ) -> Value:
        """The caller knows the result. The operator's name may begin with its domain."""
        if len(self._graph.node) >= MAX_NODES:
            raise ModelError(f"the function makes over {MAX_NODES} operations; work on whole tensors, not in loops")
        (domain, _, kind), name = operator.rpartition("."), f"/{len(self._graph.node)}"
        if all(entry.domain != domain for entry in self.model.opset_import):
            self.model.opset_import.append(helper.make_opsetid(domain, 1))
        self._graph.node.append(helper.make_node(kind, [x.name for x in inputs], [name], domain=domain, **attributes))
        return _value(name, dtype, shape)

    def infer(self, operator: str, *inputs: Value, **attributes: Any) -> tuple[np.dtype[Any], list[int | str]]:
        node = helper.make_node(operator, [x.name for x in inputs], ["/result"], **attributes)
        types = {x.name: _type(x.dtype, x.shape) for x in inputs}
        try:
            schema = onnx.defs.get_schema(operator, OPSET)
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, self._structure)["/result"].tensor_type
            if not found.HasField("shape"):
                raise ValueError("the result has no shape")
        except _INFERENCE_ERRORS as error:
            shapes = " and ".join(str(x.shape) for x in inputs if x.name not in self._structure or len(inputs) == 1)
            given = "".join(
                f", {onnx.numpy_helper.to_array(self._structure[x.name]).tolist()}"
                for x in inputs
                if x.name in self._structure
            )
            reason = str(error).rpartition("Error] ")[2].strip().rstrip(".")
            raise ShapeError(f"{operator} cannot take the shapes {shapes}{given[:200]}: {reason}") from None
        shape = [
            size.dim_value if size.HasField("dim_value") else size.dim_param or UNNAMED for size in found.shape.dim
        ]
        return helper.tensor_dtype_to_np_dtype(found.elem_type), shape
