"""From an ONNX model to a graph: constants are folded, and every other node must have an operator."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import onnx

from mpc_runtime.errors import ModelError, UnsupportedModelError
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.onnx_file import PUBLIC, inferred_types, input_ports, port_of
from mpc_runtime.model.operators import find_operator
from mpc_runtime.model.plan import MAX_ELEMENTS
from mpc_runtime.ring.words import Words

OLDEST_OPSET = 7
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def import_graph(model: onnx.ModelProto) -> Graph:
    opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
    if opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
        raise UnsupportedModelError(
            f"the model uses opset {opsets['']}, and the oldest supported is {OLDEST_OPSET}; convert it with "
            "onnx.version_converter"
        )
    types = inferred_types(model)
    graph = Graph(input_ports(model), [])
    graph.ranks = {
        name: len(kind.tensor_type.shape.dim) for name, kind in types.items() if kind.tensor_type.HasField("shape")
    }
    graph.types = {name: kind.tensor_type.elem_type for name, kind in types.items()}
    graph.types |= {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    graph.constants = {tensor.name: _array(tensor) for tensor in model.graph.initializer}
    graph.public = {tensor.name for tensor in model.graph.initializer if tensor.doc_string == PUBLIC}
    known = {"", *graph.constants, *(port.name for port in graph.inputs)}
    unsupported: dict[str, list[str]] = defaultdict(list)
    for index, node in enumerate(model.graph.node):
        label = f"{node.op_type} node {node.name or index!r}"
        if not known.issuperset(node.input) or known.intersection(filter(None, node.output)) or not node.output:
            raise ModelError(f"{label} reads a value that nothing before it gives, or gives one twice; export it again")
        known.update(node.output)
        domain = _domain(node.domain)
        if _is_constant(graph, node, opsets):
            graph.constants |= _fold(graph, node, opsets, label)
            if node.input and graph.public.issuperset(node.input):
                graph.public.update(node.output)
            continue
        step = Step(node.op_type, opsets.get(domain, 0), _given(node.input), _given(node.output), {}, label)
        step.operator = f"{domain}.{node.op_type}" if domain else node.op_type
        step.attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
        if (reason := _add_step(graph, step)) is not None:
            unsupported[step.operator + (reason and f" ({reason})")].append(label)
    if unsupported:
        listed = "".join(
            f"\n  {what}: {len(labels)} times, first {labels[0]}" for what, labels in sorted(unsupported.items())
        )
        raise UnsupportedModelError(
            f"these operators cannot run securely:{listed.replace(': 1 times, first', ':')}\n"
            "docs/operators.md lists those that can. Replace these, or run them at the client, outside the model."
        )
    if missing := [value.name for value in model.graph.output if value.name not in known]:
        raise ModelError(f"nothing in the model gives the outputs {missing}; export it again")
    graph.outputs = [port_of(value.name, types[value.name]) for value in model.graph.output]
    return graph


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _given(names: Any) -> list[str]:
    given = list(names)
    while given and not given[-1]:
        given.pop()
    return given


def _add_step(graph: Graph, step: Step) -> str | None:
    """None, or why the step is not supported: empty if there is no such operator."""
    operator = find_operator(step.operator, step.version)
    if operator is None or operator.internal:
        return ""
    try:
        operator.add_to(graph, step)
    except UnsupportedModelError as error:
        return str(error)
    return None


def _array(tensor: onnx.TensorProto) -> Words:
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ModelError(f"the data of {tensor.name!r} lies in another file; pass the model's path instead")
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"the tensor {tensor.name!r} is corrupt ({error}); export the model again") from None


def _attribute(attribute: onnx.AttributeProto) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        if isinstance(value, onnx.TensorProto):
            return _array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return plain(onnx.helper.get_attribute_value(attribute))


def _is_constant(graph: Graph, node: onnx.NodeProto, opsets: dict[str, int]) -> bool:
    return (
        all(name in graph.constants for name in node.input if name)
        and _domain(node.domain) in opsets
        and onnx.defs.has(node.op_type, opsets[_domain(node.domain)], _domain(node.domain))
        and not node.op_type.startswith(_RANDOM)
        and not any(attribute.HasField("g") for attribute in node.attribute)
    )


def _fold(graph: Graph, node: onnx.NodeProto, opsets: dict[str, int], label: str) -> dict[str, Words]:
    """The owner computes in the clear what depends on constants alone."""
    inputs = {name: graph.constants[name] for name in node.input if name}
    if node.op_type == "Identity" and inputs:
        return {node.output[0]: inputs[node.input[0]]}
    if node.op_type == "Constant" and [attribute.name for attribute in node.attribute] == ["value"]:
        return {node.output[0]: _array(node.attribute[0].t)}
    from onnx.reference import ReferenceEvaluator  # slow to import, and most models never get here

    try:
        if _largest_output(node, opsets, inputs) > MAX_ELEMENTS:
            raise ValueError(f"it gives over {MAX_ELEMENTS} elements")
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(_alone(node, opsets, inputs)).run(None, inputs)
        return dict(zip(filter(None, node.output), map(np.asarray, results), strict=True))
    except Exception as error:  # the reference implementation raises whatever NumPy or its own asserts do
        raise ModelError(f"{label} cannot be computed from its constants ({error}); export it again") from None


def _alone(node: onnx.NodeProto, opsets: dict[str, int], inputs: dict[str, Words]) -> onnx.ModelProto:
    """A model of one node. Small inputs are initializers too, so that shape inference can read them."""
    helper = onnx.helper
    graph = helper.make_graph(
        [node],
        "constant",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        [onnx.numpy_helper.from_array(array, name) for name, array in inputs.items() if array.size <= 64],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()])


def _largest_output(node: onnx.NodeProto, opsets: dict[str, int], inputs: dict[str, Words]) -> int:
    outputs = onnx.shape_inference.infer_shapes(_alone(node, opsets, inputs)).graph.output
    return max(math.prod(size.dim_value or 1 for size in value.type.tensor_type.shape.dim) for value in outputs)
