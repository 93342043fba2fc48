"""Reading an ONNX file, and the types and shapes that it declares."""

import math
import os
import re
from pathlib import Path
from typing import Any, get_args

import onnx
from google.protobuf.message import DecodeError

from mpc_runtime.errors import InputError, ModelError, UnsupportedModelError
from mpc_runtime.model import torch_export
from mpc_runtime.model.plan import MAX_NODES, UNNAMED, ElementType, Port

Source = str | os.PathLike[str] | onnx.ModelProto
MAX_FILE_BYTES = 2 << 30  # protobuf's own limit; larger models keep their weights as external data
_SHAPE_ELEMENTS = 64  # shape inference reads the values of small constants only
# How a traced program marks what ONNX has no field for.
PUBLIC = "mpc_runtime.public"  # as the doc string of an initializer that may go into the plan
SCALE = "mpc_runtime.scale="  # begins the denotation of a port of raw words


def read_model(source: Source) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        model, name = source, "the model"
    elif isinstance(source, str | os.PathLike):
        model, name = _read_file(Path(source)), repr(os.fspath(source))
    else:
        raise InputError(f"a model is a path or an onnx.ModelProto, not a {type(source).__name__}")
    if not (model.graph.output and model.opset_import):
        raise ModelError(f"{name} has no outputs or no operator set, so it is empty or cut short; export it again")
    if len(model.graph.node) > MAX_NODES:
        raise ModelError(f"{name} has {len(model.graph.node)} nodes, and the limit is {MAX_NODES}")
    if not _text_is_sound(model):
        raise ModelError(f"{name} holds a name that is not UTF-8, so it is corrupt; export or download it again")
    return model


def _text_is_sound(message: Any) -> bool:
    """Protobuf hands out bytes where a string does not decode."""
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
        return isinstance(message.name, str)
    for field, content in message.ListFields():
        values = content if field.is_repeated else [content]
        if field.type == field.TYPE_STRING and not all(isinstance(value, str) for value in values):
            return False
        if field.type == field.TYPE_MESSAGE and not all(map(_text_is_sound, values)):
            return False
    return True


def _read_file(path: Path) -> onnx.ModelProto:
    try:
        if not path.is_file():
            raise InputError(f"there is no model file {str(path)!r}; check the path")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"{str(path)!r} is over 2 GiB; save it with its weights as external data")
        if path.suffix.lower() == ".pt2":
            return torch_export.from_file(path)
        return onnx.load(path, format="protobuf")
    except DecodeError:
        raise ModelError(f"{str(path)!r} is not an ONNX model, or is cut short; export or download it again") from None
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"{str(path)!r} or its external data cannot be read ({error}); check the files") from None


def inferred_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """What ONNX can tell of each value. It works on a copy without the weights, which would only slow it."""
    graph = model.graph
    small = [tensor for tensor in graph.initializer if math.prod(tensor.dims) <= _SHAPE_ELEMENTS]
    known = {value.name for value in graph.input} | {tensor.name for tensor in small}
    large = [
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, list(tensor.dims))
        for tensor in graph.initializer
        if tensor.name not in known
    ]
    large += [
        onnx.helper.make_tensor_value_info(sparse.values.name, sparse.values.data_type, list(sparse.dims))
        for sparse in graph.sparse_initializer
        if sparse.values.name not in known
    ]
    light = onnx.helper.make_model(
        onnx.helper.make_graph(graph.node, "graph", [*graph.input, *large], graph.output, small),
        opset_imports=model.opset_import,
    )
    try:
        graph = onnx.shape_inference.infer_shapes(light, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(f"the model is not valid ONNX ({str(error).strip()}); export it again") from None
    return {value.name: value.type for value in (*graph.value_info, *graph.input, *graph.output)}


def port_of(name: str, declared: onnx.TypeProto) -> Port:
    tensor = declared.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype: Any = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if known else declared.WhichOneof("value")
    if dtype not in get_args(ElementType):
        raise UnsupportedModelError(
            f"{name!r} has the type {dtype}; inputs and outputs must be tensors of real numbers"
        )
    shape = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else _size_name(size.dim_param)
        for size in tensor.shape.dim
    )
    scale = re.fullmatch(re.escape(SCALE) + "(-?[0-9]{1,3})", declared.denotation)
    return Port(name, 0, dtype, shape, any_rank=not tensor.HasField("shape"), scale=int(scale[1]) if scale else None)


def _size_name(name: str) -> str:
    return UNNAMED if not name or name.startswith("unk__") else name


def input_ports(model: onnx.ModelProto) -> list[Port]:
    weights = {tensor.name for tensor in model.graph.initializer}
    weights |= {sparse.values.name for sparse in model.graph.sparse_initializer}
    return [port_of(value.name, value.type) for value in model.graph.input if value.name not in weights]
