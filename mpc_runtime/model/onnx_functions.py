"""Operators that are defined by other operators: a model's own functions, and those of the ONNX standard."""

from collections.abc import Iterable, Mapping, Sequence

import onnx

from mpc_runtime.errors import ModelError, UnsupportedModelError
from mpc_runtime.model.plan import MAX_NESTING, MAX_NODES

Key = tuple[str, str, str]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


def too_deep() -> ModelError:
    return ModelError(f"functions, branches and loops nest over {MAX_NESTING} deep, or call themselves; flatten them")


class Functions:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._local = {(domain_of(each.domain), each.name, each.overload): each for each in model.functions}
        self._sizes: dict[Key, int] = {}
        if (count := self._count(model.graph.node, 0)) > MAX_NODES:
            raise ModelError(f"with its functions and branches the model has {count} nodes; the limit is {MAX_NODES}")

    def _count(self, nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        """Counted before anything is expanded, since a few small functions can stand for a great many nodes."""
        if depth > MAX_NESTING:
            raise too_deep()
        total = 0
        for node in nodes:
            key = domain_of(node.domain), node.op_type, node.overload
            if key in self._local and key not in self._sizes:
                self._sizes[key] = self._count(self._local[key].node, depth + 1)
            bodies = (attribute.g.node for attribute in node.attribute if attribute.HasField("g"))
            total += 1 + self._sizes.get(key, 0) + sum(self._count(body, depth + 1) for body in bodies)
        return total

    def local(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._local.get((node.domain, node.op_type, node.overload))


def standard_body(node: onnx.NodeProto, version: int, types: Sequence[onnx.TypeProto]) -> onnx.FunctionProto | None:
    """ONNX's definition of a node, with the defaults of its attributes."""
    if not onnx.defs.has(node.op_type, version, node.domain):
        return None
    schema = onnx.defs.get_schema(node.op_type, version, node.domain)
    fixed, dependent = (
        [each for each in versions if each <= version]
        for versions in (schema.function_opset_versions, schema.context_dependent_function_opset_versions)  # type: ignore[attr-defined]
    )
    if dependent:
        encoded = [kind.SerializeToString() for kind in types]
        try:
            data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                max(dependent), node.SerializeToString(), encoded
            )
        except (RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError):
            data = b""
        if not data:
            raise UnsupportedModelError("attributes or types for which ONNX gives no definition")
    elif fixed:
        data = schema.get_function_with_opset_version(max(fixed))  # type: ignore[attr-defined]
    else:
        return None
    body = onnx.FunctionProto.FromString(data)
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            body.attribute_proto.append(attribute.default_value)
            body.attribute_proto[-1].name = name
    return body


def resolved(node: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """A node with its domain's usual name, and with the attributes that it takes from its function's caller."""
    if node.domain == domain_of(node.domain) and not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    copy = onnx.NodeProto(
        input=node.input,
        output=node.output,
        op_type=node.op_type,
        domain=domain_of(node.domain),
        overload=node.overload,
    )
    for attribute in node.attribute:
        if source := given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            copy.attribute.append(source)
            copy.attribute[-1].name = attribute.name
    return copy
