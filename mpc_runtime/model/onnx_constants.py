"""A model's constants as arrays. The owner computes in the clear what depends on constants alone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from mpc_runtime.errors import ModelError, ShapeError
from mpc_runtime.model.onnx_types import SHAPE_ELEMENTS
from mpc_runtime.model.plan import MAX_ELEMENTS, within_limits
from mpc_runtime.ring.words import Words

MAX_MADE_ELEMENTS = 1 << 27
_MADE_FOR_EACH_STORED = 16  # a quantised weight may be widened, scaled and turned, for each of its uses
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_NOT_TENSORS = ("Sequence", "Optional", "SplitToSequence")
_UNCOUNTED = ("StringConcat",)  # its elements grow
_DEQUANTIZE_SINCE = 19  # the reference implementation starts there; the operator only gained types since opset 10


def array_of(tensor: onnx.TensorProto) -> Words:
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"the tensor {tensor.name!r} is corrupt ({error}); export the model again") from None


def widened(array: Words) -> Words:
    """In a type of NumPy's own. That holds every value of bfloat16, and of the types of 8 bits and fewer."""
    if array.dtype.name.startswith(("int2", "int4", "uint2", "uint4")):
        return array.astype(np.int8)
    narrow = array.dtype.name.startswith(("bfloat", "float4", "float6_", "float8"))
    return array.astype(np.float32) if narrow else array


def plain(attribute: onnx.AttributeProto) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(convert, value))
        if isinstance(value, onnx.TensorProto):
            return widened(array_of(value))
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    try:
        return convert(onnx.helper.get_attribute_value(attribute))
    except ValueError:
        raise ModelError(f"the attribute {attribute.name!r} is corrupt; export the model again") from None


def can_fold(node: onnx.NodeProto, opsets: Mapping[str, int]) -> bool:
    """If its inputs are constants."""
    return (
        node.domain in opsets
        and onnx.defs.has(node.op_type, opsets[node.domain], node.domain)
        and not node.op_type.startswith((*_RANDOM, *_NOT_TENSORS, *_UNCOUNTED))
        and not (node.op_type == "Dropout" and len(node.input) > 2)
        and not any(attribute.HasField("g") for attribute in node.attribute)
    )


class Maker:
    """Makes one model's constants, but not vastly more elements than its file holds."""

    def __init__(self) -> None:
        self._allowed, self._made = MAX_MADE_ELEMENTS, 0

    def _spend(self, elements: int) -> None:
        self._made += elements
        if self._made > self._allowed or elements > MAX_ELEMENTS:
            raise ValueError(f"that takes the model past the limit of {self._allowed} elements that it does not store")

    def stored(self, tensor: onnx.TensorProto) -> Words:
        array = array_of(tensor)
        self._allowed += _MADE_FOR_EACH_STORED * array.size
        return array

    def dense(self, sparse: onnx.SparseTensorProto) -> Words:
        """Zeros are weights like any other, so the plan does not say where they are."""
        values, indices = self.stored(sparse.values), self.stored(sparse.indices)
        try:
            shape = within_limits(list(sparse.dims))
            if (
                values.dtype.kind == "O"
                or values.ndim != 1
                or indices.shape not in (values.shape, (values.size, len(shape)))
            ):
                raise ValueError("it needs one number for each index")
            self._spend(math.prod(shape))
            array = np.zeros(shape, values.dtype)
            # Unlike indexing, this refuses a negative index.
            places = np.ravel_multi_index(
                tuple(np.atleast_2d(indices.T)), shape if indices.ndim == 2 else (array.size,)
            )
        except (ShapeError, ValueError, TypeError) as error:
            raise ModelError(
                f"the sparse tensor {sparse.values.name!r} is not valid ({error}); export it again"
            ) from None
        array.flat[places] = values
        return array

    def fold(
        self, node: onnx.NodeProto, opsets: Mapping[str, int], inputs: dict[str, Words], label: str
    ) -> list[Words]:
        """The outputs that the node names."""
        if node.op_type == "Identity" and inputs:
            return [inputs[node.input[0]]]
        if node.op_type == "Constant" and [attribute.name for attribute in node.attribute] == ["value"]:
            return [self.stored(node.attribute[0].t)]
        if node.op_type == "Constant" and [attribute.name for attribute in node.attribute] == ["sparse_value"]:
            return [self.dense(node.attribute[0].sparse_tensor)]
        if node.op_type == "DequantizeLinear" and not node.domain:
            opsets = {"": max(opsets[""], _DEQUANTIZE_SINCE)}
        from onnx.reference import ReferenceEvaluator  # slow to import, and most models never get here

        try:
            model = _alone(node, opsets, inputs)
            self._spend(foreseen := _elements_given(model))
            with np.errstate(all="ignore"):
                results = list(map(np.asarray, ReferenceEvaluator(model).run(None, inputs)))
            self._spend(sum(result.size for result in results) - foreseen)
            return results
        except Exception as error:  # the reference implementation raises whatever NumPy or its own asserts do
            raise ModelError(f"{label} cannot be computed from its constants ({error}); export it again") from None


def type_of(array: Words) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _alone(node: onnx.NodeProto, opsets: Mapping[str, int], inputs: dict[str, Words]) -> onnx.ModelProto:
    """A model of one node. Small inputs are initializers too, so that shape inference can read them."""
    helper = onnx.helper
    graph = helper.make_graph(
        [node],
        "constant",
        [helper.make_value_info(name, type_of(array)) for name, array in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        [onnx.numpy_helper.from_array(array, name) for name, array in inputs.items() if array.size <= SHAPE_ELEMENTS],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()])


def _elements_given(model: onnx.ModelProto) -> int:
    outputs = onnx.shape_inference.infer_shapes(model).graph.output
    return sum(math.prod(abs(size.dim_value) or 1 for size in value.type.tensor_type.shape.dim) for value in outputs)
