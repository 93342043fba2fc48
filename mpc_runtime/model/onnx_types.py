"""What ONNX can tell of each value's type and shape.

It is asked about one node at a time. Left to itself, it lets a few dozen nodes that each double a rank fill the memory.
"""

import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping

import onnx
from onnx import helper

from mpc_runtime.errors import ModelError
from mpc_runtime.model.onnx_functions import opsets_of
from mpc_runtime.model.plan import MAX_RANK

SHAPE_ELEMENTS = 64  # inference reads the values of small constants only
_MOST_AXES = 4 * MAX_RANK  # a lesser excess is refused later, if the value is needed

Types = Mapping[str, onnx.TypeProto]


def inferred_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    types = {value.name: value.type for value in model.graph.input}
    _follow(model.graph, opsets_of(model), types, {})
    return types


def output_types(
    node: onnx.NodeProto,
    opsets: Mapping[str, int],
    types: Types,
    constants: Mapping[str, onnx.TensorProto],
    declared: Iterable[onnx.ValueInfoProto] = (),
) -> dict[str, onnx.TypeProto]:
    """Those that can be found, joined with what is `declared` of them."""
    for body in _bodies(node):  # ONNX follows a body to its end, so look through it first
        inner = {value.name: _with_some_shape(value.type) for value in body.input}
        _follow(body, opsets, ChainMap(inner, types), ChainMap({}, constants))  # type: ignore[arg-type]
    read = dict.fromkeys(_names_read(node))
    graph = helper.make_graph(
        [node],
        "node",
        [helper.make_value_info(name, types[name]) for name in read if name in types],
        list(declared),
        [constants[name] for name in read if name in constants],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()])
    try:
        graph = onnx.shape_inference.infer_shapes(model).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(f"the model is not valid ONNX ({str(error).strip()}); export it again") from None
    found = {value.name: value.type for value in (*graph.value_info, *graph.output) if value.name in node.output}
    for name, kind in found.items():
        if (axes := len(kind.tensor_type.shape.dim)) > _MOST_AXES:
            raise ModelError(f"{name!r} has {axes} axes, and the limit is {MAX_RANK}; export the model again")
    return found


def _follow(
    graph: onnx.GraphProto,
    opsets: Mapping[str, int],
    types: MutableMapping[str, onnx.TypeProto],
    constants: MutableMapping[str, onnx.TensorProto],
) -> None:
    for sparse in graph.sparse_initializer:
        types[sparse.values.name] = helper.make_tensor_type_proto(sparse.values.data_type, list(sparse.dims))
    for tensor in graph.initializer:
        types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, list(tensor.dims))
        if math.prod(tensor.dims) <= SHAPE_ELEMENTS:
            constants[tensor.name] = tensor
    outputs = {value.name: value for value in graph.output}
    for node in graph.node:
        types.update(output_types(node, opsets, types, constants, [outputs[n] for n in node.output if n in outputs]))
        if small := _small_constant(node):
            constants[small.name] = small
    for name, value in outputs.items():
        types.setdefault(name, value.type)


def _small_constant(node: onnx.NodeProto) -> onnx.TensorProto | None:
    if node.op_type != "Constant" or len(node.attribute) != 1 or len(node.output) != 1:
        return None
    attribute, tensor = node.attribute[0], onnx.TensorProto()
    if attribute.name == "value" and math.prod(attribute.t.dims) <= SHAPE_ELEMENTS:
        tensor.CopyFrom(attribute.t)
    elif attribute.name == "value_ints" and len(attribute.ints) <= SHAPE_ELEMENTS:
        tensor = helper.make_tensor("", onnx.TensorProto.INT64, [len(attribute.ints)], attribute.ints)
    else:
        return None
    tensor.name = node.output[0]
    return tensor


def _with_some_shape(kind: onnx.TypeProto) -> onnx.TypeProto:
    if not kind.HasField("tensor_type") or kind.tensor_type.HasField("shape"):
        return kind
    return helper.make_tensor_type_proto(kind.tensor_type.elem_type, [None, None])


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for body in _bodies(node):
        own = {value.name for value in body.input} | {name for inner in body.node for name in inner.output}
        yield from (name for inner in body.node for name in _names_read(inner) if name not in own)
