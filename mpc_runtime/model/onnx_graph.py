"""From an ONNX model to a flat graph: constants are folded, functions expanded, and the rest needs an operator."""

import contextlib
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import onnx

from mpc_runtime.errors import ModelError, UnsupportedModelError
from mpc_runtime.model import onnx_constants, onnx_functions
from mpc_runtime.model.graph import Body, Graph, Step
from mpc_runtime.model.onnx_file import PUBLIC, input_ports, port_of
from mpc_runtime.model.onnx_functions import Functions, opsets_of
from mpc_runtime.model.onnx_types import inferred_types, output_types
from mpc_runtime.model.operators import find_operator
from mpc_runtime.model.plan import MAX_NESTING
from mpc_runtime.ring.words import Words

OLDEST_OPSET = 7
_UNKNOWN = onnx.TypeProto()


@dataclass(frozen=True)
class _Scope:
    """The model's graph, a branch, a loop's body or one call of a function."""

    names: MutableMapping[str, str]  # from the file's names to the graph's
    opsets: Mapping[str, int]
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    depth: int = 0
    place: str = ""


def import_graph(model: onnx.ModelProto) -> Graph:
    opsets = opsets_of(model)
    if opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
        raise UnsupportedModelError(
            f"the model uses opset {opsets['']}, and the oldest supported is {OLDEST_OPSET}; convert it with "
            "onnx.version_converter"
        )
    importer = _Importer(model)
    graph = importer.graph
    scope = _Scope({"": ""} | {port.name: port.name for port in graph.inputs}, opsets)
    importer.add_graph(model.graph, scope)
    if importer.unsupported:
        listed = "".join(
            f"\n  {what}: {len(labels)} times, first {labels[0]}"
            for what, labels in sorted(importer.unsupported.items())
        )
        raise UnsupportedModelError(
            f"these operators cannot run securely:{listed.replace(': 1 times, first', ':')}\n"
            "docs/operators.md lists those that can. Replace these, or run them at the client, outside the model."
        )
    graph.outputs = [port_of(name, importer.type_of(name)) for name in _results(model.graph.output, scope)]
    return graph


def _results(outputs: Iterable[onnx.ValueInfoProto | str], scope: _Scope) -> list[str]:
    names = [each if isinstance(each, str) else each.name for each in outputs]
    if missing := [name for name in names if not scope.names.get(name)]:
        raise ModelError(f"nothing{scope.place or ' in the model'} gives the outputs {missing}; export it again")
    return [scope.names[name] for name in names]


def _given(names: Iterable[str]) -> list[str]:
    given = list(names)
    while given and not given[-1]:
        given.pop()
    return given


class _Importer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = Functions(model)
        self.graph = Graph(input_ports(model), [])
        self._types: dict[str, onnx.TypeProto] = {}
        self.unsupported: dict[str, list[str]] = defaultdict(list)
        self._constants: dict[str, Words] = {}  # in the file's own types
        self._maker = onnx_constants.Maker()
        for name, kind in inferred_types(model).items():
            self._set_type(name, kind)

    def type_of(self, name: str) -> onnx.TypeProto:
        """Of a value that a lowering made, only the element type may be known."""
        element = self.graph.types.get(name)
        if element and not self._types.get(name, _UNKNOWN).tensor_type.elem_type:
            return onnx.helper.make_tensor_type_proto(element, None)
        return self._types.get(name, _UNKNOWN)

    def _set_type(self, name: str, kind: onnx.TypeProto) -> None:
        self._types[name], self.graph.types[name] = kind, kind.tensor_type.elem_type
        if kind.tensor_type.HasField("shape"):
            self.graph.ranks[name] = len(kind.tensor_type.shape.dim)

    def _set_constant(self, name: str, array: Words, public: bool) -> None:
        self._constants[name], self.graph.constants[name] = array, onnx_constants.widened(array)
        with contextlib.suppress(ValueError):  # a type that ONNX has no name for
            self._set_type(name, onnx_constants.type_of(array))
        if public:
            self.graph.public.add(name)

    def _define(self, name: str, scope: _Scope) -> str:
        scope.names[name] = self.graph.new_name() if name and scope.depth else name
        return scope.names[name]

    def add_graph(self, source: onnx.GraphProto, scope: _Scope) -> None:
        for sparse in source.sparse_initializer:
            self._set_constant(self._define(sparse.values.name, scope), self._maker.dense(sparse), False)
        for tensor in source.initializer:
            array = self._maker.stored(tensor)
            self._set_constant(self._define(tensor.name, scope), array, tensor.doc_string == PUBLIC)
        self._add_nodes(source.node, scope)

    def _add_nodes(self, nodes: Iterable[onnx.NodeProto], scope: _Scope) -> None:
        if scope.depth > MAX_NESTING:
            raise onnx_functions.too_deep()
        for index, written in enumerate(nodes):
            node = onnx_functions.resolved(written, scope.attributes)
            label = f"{node.op_type} node {written.name or index!r}{scope.place}"
            outputs = [name for name in node.output if name]
            repeated = not scope.depth and any(name in scope.names for name in outputs)
            if repeated or not outputs or not all(name in scope.names for name in node.input):
                raise ModelError(
                    f"{label} reads a value that nothing before it gives, or gives one twice; export it again"
                )
            inputs = _given(scope.names[name] for name in node.input)
            operator = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
            step = Step(operator, scope.opsets.get(node.domain, 0), inputs, [], {}, label)
            step.outputs = _given(name and (self.graph.new_name() if scope.depth else name) for name in node.output)
            try:
                self._add_node(node, step, scope)
            except UnsupportedModelError as error:
                self.unsupported[operator + (f" ({error})" if error.args else "")].append(label)
            scope.names.update(zip(node.output, step.outputs, strict=False))

    def _add_node(self, node: onnx.NodeProto, step: Step, scope: _Scope) -> None:
        if function := self._functions.local(node):
            return self._call(function, node, step, scope)
        match step.operator, step.inputs:
            # Only the type of the second is read. torch writes a missing bias so, and it must fold for batch norm to.
            case "CastLike", [source, like] if source in self._constants and self.graph.types.get(like):
                cast = onnx.helper.make_node("Cast", node.input[:1], node.output, to=self.graph.types[like])
                cast.attribute.extend(node.attribute)
                return self._fold(cast, {node.input[0]: source}, step, scope)
        given = {name: scope.names[name] for name in node.input if scope.names[name]}
        if all(name in self._constants for name in given.values()) and onnx_constants.can_fold(node, scope.opsets):
            return self._fold(node, given, step, scope)
        if not all(self.graph.types.get(name) for name in step.outputs if name):
            self._infer_types(node, given, step, scope)
        operator = find_operator(step.operator, step.version)
        if operator is None or operator.internal:
            types = [self.type_of(scope.names[name]) for name in node.input]
            if function := onnx_functions.standard_body(node, step.version, types):
                return self._call(function, node, step, scope)
            raise UnsupportedModelError
        for attribute in node.attribute:
            body = self._body(attribute.g, step, scope) if attribute.HasField("g") else None
            step.attributes[attribute.name] = body or onnx_constants.plain(attribute)
        operator.add_to(self.graph, replace(step, inputs=list(step.inputs), outputs=list(step.outputs)))

    def _fold(self, node: onnx.NodeProto, given: Mapping[str, str], step: Step, scope: _Scope) -> None:
        if len(given) < len(set(filter(None, node.input))):  # a function's caller has left an input out
            node = onnx.NodeProto.FromString(node.SerializeToString())
            node.input[:] = [name if name in given else "" for name in node.input]
        arrays = {local: self._constants[name] for local, name in given.items()}
        results = self._maker.fold(node, scope.opsets, arrays, step.label)
        if len(results) < len(named := [name for name in step.outputs if name]):
            raise ModelError(f"{step.label} has more outputs than the operator gives; export the model again")
        for name, array in zip(named, results, strict=False):
            self._set_constant(name, array, bool(given) and self.graph.public.issuperset(given.values()))

    def _infer_types(self, node: onnx.NodeProto, given: Mapping[str, str], step: Step, scope: _Scope) -> None:
        """For what the inference of the whole model does not reach: functions, branches, and all that follows them."""
        types = {local: kind for local, name in given.items() if (kind := self.type_of(name)).WhichOneof("value")}
        found = output_types(node, scope.opsets, types, {})
        for local, name in zip(node.output, step.outputs, strict=False):
            if name and not self.graph.types.get(name) and found.get(local, _UNKNOWN).WhichOneof("value"):
                self._set_type(name, found[local])

    def _call(self, function: onnx.FunctionProto, node: onnx.NodeProto, step: Step, scope: _Scope) -> None:
        if len(step.inputs) > len(function.input) or len(step.outputs) > len(function.output):
            raise ModelError(f"{step.label} has more inputs or outputs than its function; export the model again")
        names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, step.inputs, strict=False))
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
        inner = _Scope(names, {**scope.opsets, **opsets_of(function)}, attributes, scope.depth + 1, f" in {step.label}")
        self._add_nodes(function.node, inner)
        for local, name in zip(function.output, step.outputs, strict=False):
            if name:
                self._copy(_results([local], inner)[0], name, step)

    def _copy(self, source: str, name: str, step: Step) -> None:
        if source in self._constants:
            return self._set_constant(name, self._constants[source], source in self.graph.public)
        self.graph.then(replace(step, version=OLDEST_OPSET), "Identity", [source], name)
        if not self.graph.types.get(name):
            self._set_type(name, self.type_of(source))

    def _body(self, source: onnx.GraphProto, step: Step, scope: _Scope) -> Body:
        return Body(len(source.output), partial(self._add_body, source, step, scope))

    def _add_body(self, source: onnx.GraphProto, step: Step, scope: _Scope, arguments: Sequence[str]) -> list[str]:
        names = ChainMap({}, scope.names)
        inner = replace(scope, names=names, depth=scope.depth + 1, place=f" in {step.label}")
        for value, name in zip(source.input, arguments, strict=True):
            names[value.name] = name
            if element := value.type.tensor_type.elem_type or self.graph.types.get(name):
                self._set_type(name, onnx.helper.make_tensor_type_proto(element, None))
        self.add_graph(source, inner)
        return _results(source.output, inner)
