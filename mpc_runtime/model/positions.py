"""Which operators tell the rows of a batch apart by their position. One that is not named here is taken to."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from mpc_runtime.model.operators.slicing import onnx_slice
from mpc_runtime.model.plan import EXACT_DOMAIN, MAX_ELEMENTS, Node
from mpc_runtime.tensor.fixed import Origin
from mpc_runtime.tensor.secret import Secret, Value

_ELEMENTWISE = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil
    CentreIntegers Choose Clip Cos Cosh Dequantize Div DivideExactly DivideIntegers Elu Equal Erf Exp Expm1 Floor Gelu
    Greater GreaterOrEqual HardSigmoid HardSwish Hidden InverseRoot IsInf IsNaN LeakyRelu Less LessOrEqual Log Log1p
    Match Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Quantize QuantizeByRatio Reciprocal Relu Round RoundToFormat
    ScaleChannels ScaleColumns ScaleExactly ScaledElu Selu Shrink Sigmoid Sign Silu Sin Sinh Softplus Softsign Sqrt Sub
    Sum Tan Tanh ThresholdedRelu Unrounded Where Xor
"""
# If one of these works along the rows, its result's origin or shape shows that.
_ALONG_AXES = """
    ArgMax ArgMin AveragePool BinaryLabel Col2Im Conv ConvTransposeInGroups ConvTransposeOfSecrets CountGrams Couple
    CumProd CumSum DFT DeformConv Det DynamicQuantizeLinear Einsum GlobalAveragePool GlobalLpPool GlobalMaxPool
    GridSample GroupNormalization Hardmax InstanceNormalization LRN Label LogCumSumExp LogSoftmax LpNormalization LpPool
    MaskedAttention MaskedSoftmax MatMul MaxPool MaxPoolBeforeRelu MaxRoiPool MeanVarianceNormalization Normalize
    NormalizeChannels Recurrent ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare Rescale Resize RoiAlign RootMeanSquare Rotate STFT Softmax SquaredLength Standardize TopK
    Trees Votes
"""
_MOVES = """
    CenterCropPad Compress Concat ConcatFromSequence DepthToSpace Embedding Expand FitWidth Flatten Gather GatherND
    Identity InputMask InputValues NoneMissing OneHot Optional OptionalGetElement Pad Present Repeat Reshape
    ReverseSequence Select SelectByMatrix SequenceAt SpaceToDepth SplitInto Squeeze SwapLastAxes Tile Transpose
    Unsqueeze While
"""
_EXACT = """
    Add ArgMaxAlong ClearLowBits Concat Conv ConvTranspose DivideBy FromReal MatMul MaxAlong Mul PadZeros Relu
    ShiftRight Sub SumAlong Times ToReal
"""
BLIND = frozenset(
    [*(_ELEMENTWISE + _ALONG_AXES + _MOVES).split(), *(f"{EXACT_DOMAIN}.{name}" for name in _EXACT.split())]
)


def reads_positions(node: Node, values: Mapping[int, Value], rank: int, axis: int) -> bool:
    """Whether a node may tell the rows along `axis` apart, though it leaves each of a few where it was."""

    def is_fixed(place: int) -> bool:
        x = values[cast(int, node.inputs[place])]
        return not isinstance(x, Secret) or x.origin is Origin.NONE

    match node.operator:
        case "Slice":
            longest = np.broadcast_to(0, [MAX_ELEMENTS if each == axis else 1 for each in range(rank)])
            bounds: list[Any] = [None if value is None else values[value] for value in node.inputs[1:]]
            return bool(onnx_slice(longest, *bounds, **node.attributes).shape[axis] != MAX_ELEMENTS)
        case "GatherElements":  # each row reads its own line of the table
            return axis != node.attributes.get("axis", 0) % rank and is_fixed(0)
        case "Scatter" | "ScatterElements" | "ScatterND":  # fixed indices name some rows and not the others
            return is_fixed(1)
        case "TensorScatter":
            return bool(axis == node.attributes.get("axis", -2) % rank)
        case "Trilu":
            return axis >= rank - 2
    return node.operator not in BLIND
