"""A model with text and maps, rewritten to hold numbers only. A text's code is its place among all of the model's."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import onnx
from msgspec.structs import replace
from onnx import AttributeProto, TensorProto

from mpc_runtime.errors import ModelError, UnsupportedModelError
from mpc_runtime.model.plan import ML_DOMAIN, Port

# Operators that pass text on as it is, and those that only ask which text it is.
_MOVES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Slice", "Split", "Gather"}
_MOVES |= {"Where", "ArrayFeatureExtractor"}
_READS = {"Equal", "Shape", "OneHotEncoder", "LabelEncoder"}
_TEXT_ATTRIBUTES = {
    "classlabels_strings": "classlabels_ints",
    "cats_strings": "cats_int64s",
    "keys_strings": "keys_int64s",
    "values_strings": "values_int64s",
    "default_string": "default_int64",
    "keys_tensor": "keys_tensor",
    "values_tensor": "values_tensor",
    "default_tensor": "default_tensor",
    "value": "value",
}
_GIVES_TEXT = {"classlabels_strings", "values_strings", "values_tensor", "value"}
_UNUSED = b"_Unused"  # ONNX's default for a LabelEncoder


def _strings(attribute: AttributeProto) -> list[bytes]:
    if attribute.name not in _TEXT_ATTRIBUTES:
        return []
    return [attribute.s] if attribute.type == AttributeProto.STRING else [*attribute.strings, *attribute.t.string_data]


def _decoded(texts: Iterable[bytes]) -> tuple[str, ...]:
    try:
        return tuple(text.decode() for text in texts)
    except UnicodeDecodeError:
        raise ModelError("a label or a category of the model is not UTF-8; export the model again") from None


def _refusal(node: onnx.NodeProto, what: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{node.op_type} node {node.name!r} {what}; text can only be a category or a class label, so do that step at "
        "the client, outside the model"
    )


def without_zipmaps(model: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, tuple[int | str, ...]]]:
    """A copy that gives matrices where the model gives maps, and the keys of each."""
    copy = onnx.ModelProto()
    keys: dict[str, tuple[int | str, ...]] = {}
    copy.CopyFrom(model)
    for node in copy.graph.node:
        if node.op_type == "Identity" and node.output and node.input and node.input[0] in keys:
            keys[node.output[0]] = keys[node.input[0]]
        elif (node.domain, node.op_type) == (ML_DOMAIN, "ZipMap") and node.output:
            numbers = tuple(key for each in node.attribute for key in each.ints)
            keys[node.output[0]] = numbers or _decoded(key for each in node.attribute for key in each.strings)
            node.domain, node.op_type = "", "Identity"
            del node.attribute[:]
    if all(entry.domain not in ("", "ai.onnx") for entry in copy.opset_import):
        copy.opset_import.append(onnx.helper.make_opsetid("", 13))
    for value in copy.graph.output:
        if value.name in keys:
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(TensorProto.FLOAT, [None, len(keys[value.name])]))
    del copy.graph.value_info[:]
    return copy, keys


class Coded:
    def __init__(self, source: onnx.ModelProto) -> None:
        self.model, self._keys = without_zipmaps(source)
        graph = self.model.graph
        for node in graph.node:
            _state_default_text(node)
        found = {text for tensor in graph.initializer for text in tensor.string_data}
        found |= {text for node in graph.node for attribute in node.attribute for text in _strings(attribute)}
        self._codes = {text: code for code, text in enumerate(sorted(found))}
        self.texts = _decoded(self._codes)
        self._text = {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.STRING}
        # What a client sends may be any text, and all texts that the model does not know share one code.
        self._open = {value.name for value in graph.input if _is_text(value)} - self._text
        self._text |= self._open
        self._categories: dict[str, tuple[int, ...]] = defaultdict(tuple)
        # The input behind each value that holds all of an input's texts and no others
        self._inputs = {value.name: value.name for value in graph.input}
        self._one_column = {
            v.name for v in graph.input if [n.dim_value for n in v.type.tensor_type.shape.dim[1:]] == [1]
        }
        for tensor in graph.initializer:
            self._recode_tensor(tensor)
        for node in graph.node:
            self._follow(node)
            self._recode_node(node)
        if echoed := [value.name for value in graph.output if value.name in self._open]:
            raise UnsupportedModelError(f"the outputs {echoed} hand a client's text back; leave them out of the model")
        for value in filter(_is_text, [*graph.input, *graph.output]):
            value.type.tensor_type.elem_type = TensorProto.INT64

    def input(self, port: Port) -> Port:
        return replace(port, dtype="str", categories=self._categories[port.name]) if port.name in self._text else port

    def output(self, port: Port) -> Port:
        return (
            replace(port, dtype="str") if port.name in self._text else replace(port, keys=self._keys.get(port.name, ()))
        )

    def _follow(self, node: onnx.NodeProto) -> None:
        """Note which results are text, and refuse whatever would compute with a code."""
        reads = [name for name in node.input if name in self._text]
        if self._text and any(attribute.HasField("g") for attribute in node.attribute):
            raise _refusal(node, "has a subgraph")
        if node.op_type == "Cast" and any(
            each.name == "to" and each.i == TensorProto.STRING for each in node.attribute
        ):
            if not reads:
                raise _refusal(node, "turns numbers into text")
            node.op_type = "Identity"
            del node.attribute[:]
        if reads and node.op_type not in _MOVES | _READS:
            raise _refusal(node, "computes with text")
        if node.op_type == "Equal" and len(reads) > 1 and self._open.issuperset(reads):
            raise _refusal(node, "compares two texts of the client")
        if reads and node.op_type in _MOVES:
            self._text.update(node.output)
            self._open.update(node.output if self._open.intersection(reads) else ())
            if self._inputs.get(reads[0]) in self._one_column and _keeps_the_column(node):
                self._inputs[node.output[0]] = self._inputs[reads[0]]
        if any(attribute.name in _GIVES_TEXT and _strings(attribute) for attribute in node.attribute):
            self._text.update(node.output[:1])

    def _recode_tensor(self, tensor: TensorProto) -> None:
        if tensor.data_type == TensorProto.STRING:
            tensor.int64_data.extend(self._codes[text] for text in tensor.string_data)
            tensor.data_type = TensorProto.INT64
            del tensor.string_data[:]

    def _recode_node(self, node: onnx.NodeProto) -> None:
        strict = any(attribute.name == "zeros" and not attribute.i for attribute in node.attribute)
        for attribute in node.attribute:
            if attribute.type == AttributeProto.TENSOR:
                self._recode_tensor(attribute.t)
            elif texts := _strings(attribute):
                codes: Any = [self._codes[text] for text in texts]
                name = _TEXT_ATTRIBUTES[attribute.name]
                if name == "cats_int64s" and strict and node.input and node.input[0] in self._inputs:
                    self._categories[self._inputs[node.input[0]]] = tuple(sorted(codes))
                if node.op_type == "TreeEnsembleClassifier":
                    name = "classlabels_int64s"
                single = attribute.type == AttributeProto.STRING
                attribute.CopyFrom(onnx.helper.make_attribute(name, codes[0] if single else codes))


def _keeps_the_column(node: onnx.NodeProto) -> bool:
    by_column = node.op_type == "Gather" and any(each.i in (1, -1) for each in node.attribute)
    return bool(node.output) and (by_column or node.op_type in ("Identity", "Reshape", "ArrayFeatureExtractor"))


def _is_text(value: onnx.ValueInfoProto) -> bool:
    return value.type.tensor_type.elem_type == TensorProto.STRING


def _state_default_text(node: onnx.NodeProto) -> None:
    """Leave a LabelEncoder just the default of its values' type, so that no other can take its place."""
    if node.op_type != "LabelEncoder":
        return
    given = {attribute.name: attribute for attribute in node.attribute}
    gives_text = any(_strings(given[name]) for name in _GIVES_TEXT.intersection(given))
    kept = [each for name, each in given.items() if name != ("default_int64" if gives_text else "default_string")]
    if gives_text and not {"default_string", "default_tensor"}.intersection(given):
        kept.append(onnx.helper.make_attribute("default_string", _UNUSED))
    node.CopyFrom(
        onnx.NodeProto(
            name=node.name,
            op_type=node.op_type,
            domain=node.domain,
            input=node.input,
            output=node.output,
            attribute=kept,
        )
    )
