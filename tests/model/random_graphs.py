"""Random graphs of standard operators. ONNX Runtime runs each node as it is added, and what it refuses is dropped."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper

OPSET = 20
_QUIET = onnxruntime.SessionOptions()
_QUIET.log_severity_level, _QUIET.intra_op_num_threads = 4, 1
_QUIET.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

SMOOTH = "Sigmoid Tanh Erf Gelu Softplus Softsign Elu Selu Celu LeakyRelu HardSigmoid HardSwish Mish Sin Cos Atan Asinh"
STEEP = "Exp Log Sqrt Reciprocal Tan Sinh Cosh Asin Acos Acosh Atanh"
REDUCTIONS = "ReduceSum ReduceMax ReduceMin ReduceL1 ReduceSumSquare ReduceProd"
# Their results are not exact in fixed point, so nothing that jumps or is steep may take them.
APPROXIMATE = {
    *SMOOTH.split(),
    *STEEP.split(),
    "Softmax",
    "LogSoftmax",
    "ReduceL2",
    "ReduceLogSumExp",
    "LpNormalization",
}
APPROXIMATE |= {"LayerNormalization", "InstanceNormalization", "GridSample", "Resize", "AveragePool", "Mean", "Pow"}
APPROXIMATE |= {"BatchNormalization", "RNN", "GRU", "LSTM"}
# Their results may be a last place off. That decides a tie, or the direction of a vector of zeros, for the operators
# below; and with calibration, for any that jumps.
PRODUCTS = "Mul Div Mod PRelu MatMul Einsum Gemm Conv ConvTranspose ReduceProd ReduceSumSquare ReduceMean"
PRODUCTS += " ScatterElements ScatterND GlobalAveragePool"
DELICATE = "ArgMax ArgMin Hardmax LpNormalization LayerNormalization InstanceNormalization"


@dataclass
class Tensor:
    name: str
    array: np.ndarray
    exact: bool = True
    multiplied: bool = False


class RandomGraph:
    most_elements = 400
    largest = 1000  # of an exact result

    def __init__(self, seed, nodes=8, calibrated=False):
        self.calibrated = calibrated
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights, self.results = [], {}, {}, []
        shape = self.first_shape()
        self.pool = [self.fresh(shape, kind, secret=True) for kind in ("float32", self.one_of("float32 int64 bool"))]
        makers = [getattr(self, name) for name in self.makers()]
        for _ in range(20 * nodes):
            if len(self.nodes) < nodes:
                self.one_of(makers)(self.pool[-1] if self.rng.random() < 0.6 else self.one_of(self.pool))

    def first_shape(self):
        return tuple(self.rng.integers(1, 5, self.rng.integers(1, 5)).tolist())

    def makers(self):
        return [name for name in dir(self) if name.startswith("add_")]

    def model(self):
        read = {name for node in self.nodes for name in node.input}
        outputs = [x for x in self.results if x.name not in read or self.rng.random() < 0.2]
        self.inputs = {name: x for name, x in self.inputs.items() if name in read}
        weights = [onnx.numpy_helper.from_array(w, name) for name, w in self.weights.items() if name in read]
        graph = helper.make_graph(
            self.nodes, "random", _declared(self.inputs), _declared({x.name: x.array for x in outputs}), weights
        )
        return _model(graph), self.inputs, {x.name: x.array for x in outputs}

    def one_of(self, choices):
        choices = choices.split() if isinstance(choices, str) else choices
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return int(self.rng.integers(2))

    def axis(self, x):
        return int(self.rng.integers(-x.array.ndim, x.array.ndim)) if x.array.ndim else 0

    def given(self, array, secret=False):
        name = f"v{len(self.inputs) + len(self.weights)}"
        (self.inputs if secret else self.weights)[name] = array = np.asarray(array)
        return Tensor(name, array)

    def fresh(self, shape, dtype, secret=None):
        """Few distinct values, so that ties are common."""
        whole = self.rng.integers(-12, 13, shape) * self.one_of([1, 1, 1, 7])
        array = whole > 0 if dtype == "bool" else whole / 4 if "float" in str(dtype) else whole
        return self.given(np.asarray(array).astype(dtype), self.flag() if secret is None else secret)

    def partner(self, x, dtype=None):
        dtype = dtype or x.array.dtype
        alike = [y for y in self.pool if (y.array.dtype, y.array.shape) == (dtype, x.array.shape)]
        if alike and self.flag():
            return self.one_of(alike)
        return self.fresh([self.one_of([size, size, 1]) for size in x.array.shape][self.flag() :], dtype)

    def indices(self, size, shape):
        return self.given(self.rng.integers(-size, size, shape), self.flag())

    def node(self, operator, *inputs, outputs=1, jumps=False, **attributes):
        tensors = [x for x in inputs if x is not None]
        if jumps and not all(x.exact for x in tensors):
            return
        multiplied = any(x.multiplied for x in tensors)
        if multiplied and (operator in DELICATE.split() or (jumps and self.calibrated)):
            return
        multiplied |= operator in PRODUCTS.split()
        names = [f"n{len(self.nodes)}_{index}" for index in range(outputs)]
        node = helper.make_node(operator, [x.name if x else "" for x in inputs], names, **attributes)
        feeds = {x.name: x.array for x in tensors}
        graph = helper.make_graph([node], "one", _declared(feeds), map(helper.make_empty_tensor_value_info, names))
        try:
            arrays = onnxruntime.InferenceSession(_model(graph).SerializeToString(), _QUIET).run(None, feeds)
        except Exception:
            return
        most = self.largest if all(x.exact for x in tensors) else 30  # so that products do not magnify errors much
        if all(0 < y.size <= self.most_elements and np.abs(y * 1.0).max() <= most for y in arrays):
            self.nodes.append(node)
            for name, y in zip(names, arrays, strict=True):
                representable = operator not in APPROXIMATE and not (y * 1024.0 % 1).any()
                self.results.append(Tensor(name, y, representable and all(x.exact for x in tensors), multiplied))
                self.pool.append(self.results[-1])

    def add_arithmetic(self, x):
        pair = [x, self.partner(x)][:: self.one_of([1, -1])]
        self.node(self.one_of("Add Sub Mul Mul Max Min Sum Mean PRelu"), *pair)

    add_more_arithmetic = add_arithmetic

    def add_division(self, x):
        divisor = self.partner(x)
        if divisor.array.all():
            operator = self.one_of("Div Div Mod")
            attributes = {"fmod": int(x.array.dtype.kind == "f" or self.flag())} if operator == "Mod" else {}
            self.node(operator, x, divisor, jumps=True, **attributes)

    def add_power(self, x):
        exponents = [2, 3, 0.5, -1, 1.5] if x.array.dtype.kind == "f" else [2, 3]
        self.node("Pow", x, self.given(np.float32(self.one_of(exponents))), jumps=True)

    def add_comparison(self, x):
        operators = "Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor BitwiseAnd BitwiseOr BitwiseXor"
        self.node(self.one_of(operators), x, self.partner(x), jumps=True)

    def add_piecewise(self, x):
        self.node(self.one_of("Relu Abs Neg Not BitwiseNot Identity"), x)

    def add_smooth(self, x):
        self.node(self.one_of(SMOOTH), x)

    def add_steep(self, x):
        self.node(self.one_of(STEEP), x, jumps=True)

    def add_jump(self, x):
        self.node(self.one_of("Floor Ceil Round Sign ThresholdedRelu Shrink Hardmax"), x, jumps=True)

    def add_cast(self, x):
        dtype = np.dtype(self.one_of("float32 float32 int64 int32 bool int8 uint8 int16"))
        if x.array.dtype.kind != "f" or dtype.itemsize > 2 or dtype.kind == "b":  # else C leaves it undefined
            self.node("Cast", x, jumps=True, to=helper.np_dtype_to_tensor_dtype(dtype))

    def add_where(self, x):
        self.node("Where", self.partner(x, "bool"), *[x, self.partner(x)][:: self.one_of([1, -1])])

    def add_clip(self, x):
        self.node("Clip", x, *(self.fresh((), x.array.dtype) if self.rng.random() < 0.8 else None for _ in range(2)))

    def add_reduction(self, x):
        operator = self.one_of(REDUCTIONS + " ReduceMean ReduceL2 ReduceLogSumExp" * (x.array.dtype.kind == "f"))
        self.node(
            operator, x, self.given([self.axis(x)]) if self.flag() and x.array.ndim else None, keepdims=self.flag()
        )

    def add_running_total(self, x):
        self.node("CumSum", x, self.given(self.axis(x)), exclusive=self.flag(), reverse=self.flag())

    def add_normalisation(self, x):
        operator = self.one_of("Softmax LogSoftmax LpNormalization LayerNormalization")
        if operator == "LayerNormalization":
            self.node(operator, x, self.fresh(x.array.shape[-1:], "float32"), jumps=True)
        else:
            self.node(operator, x, axis=self.axis(x), jumps=operator == "LpNormalization")

    def add_ranking(self, x):
        if self.flag():
            last, operator = self.flag(), self.one_of("ArgMax ArgMin")
            self.node(operator, x, jumps=True, axis=self.axis(x), keepdims=self.flag(), select_last_index=last)
        else:
            k = self.given(self.rng.integers(1, 5, 1))
            self.node("TopK", x, k, outputs=2, jumps=True, axis=self.axis(x), largest=self.flag())

    def add_product(self, x):
        other = self.fresh([*x.array.shape[-1:], 3][: self.one_of([1, 2, 2])], x.array.dtype)
        if self.flag():
            self.node("MatMul", x, other)
        else:
            self.node("Einsum", x, other, equation=self.one_of(["...i,ij->...j", "...i,i", "ai,ij->ja", "bai,ij->bj"]))

    def add_reshape(self, x):
        if self.flag():
            self.node("Transpose", x, perm=self.rng.permutation(x.array.ndim).tolist() or [0])
        else:
            self.node("Reshape", x, self.given(self.one_of([[-1], [0, -1], [-1, 2], [1, 2, -1], [0, 1, 1, -1]])))

    def add_slice(self, x):
        start, end = (self.given([self.one_of([-(2**62), -5, -2, -1, 0, 1, 2, 2**62])]) for _ in range(2))
        self.node("Slice", x, start, end, self.given([self.axis(x)]), self.given([self.one_of([1, 1, 2, -1, -2])]))

    def add_join(self, x):
        if self.flag():
            self.node("Concat", x, self.partner(x), axis=self.axis(x))
        else:
            self.node("Split", x, outputs=2, axis=self.axis(x), num_outputs=2)

    def add_repeat(self, x):
        operator = self.one_of("Tile Expand Trilu")
        self.node(operator, x, self.given(self.rng.integers(1, 3, () if operator == "Trilu" else x.array.ndim)))

    def add_pad(self, x):
        mode = self.one_of("constant edge reflect wrap")
        pads = self.given(self.rng.integers(-(mode == "constant"), 2, 2 * x.array.ndim))
        self.node("Pad", x, pads, self.fresh((), x.array.dtype) if self.flag() else None, mode=mode)

    def add_gather(self, x):
        if x.array.ndim:
            axis, shape = self.axis(x), x.array.shape
            self.one_of(
                [
                    lambda: self.node("Gather", x, self.indices(shape[axis], (2,) * self.flag()), axis=axis),
                    lambda: self.node("GatherElements", x, self.indices(shape[axis], shape), axis=axis),
                    lambda: self.node("GatherND", x, self.indices(min(shape), (2, min(2, len(shape))))),
                ]
            )()

    def add_scatter(self, x):
        if x.array.ndim and x.array.dtype != bool:
            axis, shape, reduction = self.axis(x), x.array.shape, self.one_of("none add mul max min")
            if self.flag():
                part = [int(self.rng.integers(1, size + 1)) for size in shape]
                updates, indices = self.fresh(part, x.array.dtype), self.indices(shape[axis], part)
                self.node("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)
            else:
                updates, indices = self.fresh((3, *shape[2:]), x.array.dtype), self.indices(min(shape), (3, 2))
                self.node("ScatterND", x, indices, updates, reduction=reduction)

    def add_one_hot(self, x):
        self.node("OneHot", x, self.given(4), self.fresh((2,), "float32"), jumps=True, axis=self.axis(x))

    def add_shape(self, x):
        self.node(self.one_of("Shape Size"), x)

    def add_image_operator(self, x):
        if x.array.ndim == 4 and x.array.dtype.kind == "f":
            batch, channels, *_ = x.array.shape
            window = {"kernel_shape": [2, 2], "pads": self.rng.integers(0, 2, 4).tolist()}
            match self.one_of("Conv MaxPool AveragePool InstanceNormalization GridSample"):
                case "Conv":
                    self.node("Conv", x, self.fresh((2, channels, 2, 2), "float32"), **window)
                case "MaxPool":
                    self.node("MaxPool", x, outputs=1 + self.flag(), jumps=True, **window)
                case "InstanceNormalization" as operator:
                    self.node(operator, x, *(self.fresh((channels,), "float32") for _ in range(2)), jumps=True)
                case "GridSample":
                    grid = self.given(self.rng.uniform(-1, 1, (batch, 2, 2, 2)).astype(np.float32), True)
                    padding, mode = self.one_of("zeros border reflection"), self.one_of("linear nearest cubic")
                    self.node("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=self.flag())
                case operator:
                    self.node(operator, x, **window)

    def add_dense_layer(self, x):
        if x.array.ndim == 2 and x.array.dtype.kind == "f":
            turned, bias = self.flag(), self.fresh(self.one_of([(), (3,), (1, 3)]), "float32")
            weight = self.fresh((x.array.shape[1], 3)[:: 1 - 2 * turned], "float32")
            self.node("Gemm", x, weight, bias, transB=turned, alpha=self.one_of([1.0, 0.5]), beta=float(self.flag()))

    def add_channel_operator(self, x):
        if x.array.ndim > 2 and x.array.dtype.kind == "f":
            channels, axes = x.array.shape[1], x.array.ndim - 2
            window = {"strides": [1 + self.flag()] * axes, "dilations": [1 + self.flag()] * axes}
            match self.one_of("BatchNormalization Conv ConvTranspose GlobalAveragePool GlobalMaxPool SpaceToDepth"):
                case "BatchNormalization" as operator:
                    statistics = [self.fresh((channels,), "float32", False) for _ in range(3)]
                    variance = self.given(np.full(channels, 16, np.float32))
                    self.node(operator, x, *statistics, variance)
                case "Conv" | "ConvTranspose" as operator:
                    filters, bias = (self.fresh(each, "float32") for each in ((channels, 1, *[2] * axes), (channels,)))
                    self.node(operator, x, filters, bias, group=channels, pads=[1] * 2 * axes, **window)
                case "SpaceToDepth":
                    self.node(self.one_of("SpaceToDepth DepthToSpace"), x, blocksize=2)
                case operator:
                    self.node(operator, x)

    def add_recurrence(self, x):
        if x.array.ndim == 3 and x.array.dtype.kind == "f":
            operator, gates = self.one_of([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
            shapes = (1, 2 * gates, x.array.shape[2]), (1, 2 * gates, 2)
            weights = [self.given(np.float32(self.rng.integers(-4, 5, shape) / 4)) for shape in shapes]
            self.node(operator, x, *weights, outputs=2, hidden_size=2, direction=self.one_of("forward reverse"))

    def add_axis(self, x):
        if self.flag():
            self.node("Flatten", x, axis=self.axis(x))
        else:
            self.node(self.one_of("Squeeze Unsqueeze"), x, self.given([self.axis(x)]))

    def add_resize(self, x):
        if x.array.ndim in (2, 4) and x.array.dtype.kind == "f":
            scales = np.float32([1, 1, *(self.one_of([0.5, 0.75, 1.5, 2, 2, 3]) for _ in range(2))][-x.array.ndim :])
            self.node(
                "Resize",
                *(x, None, self.given(scales)),
                mode=self.one_of("nearest linear cubic"),
                nearest_mode=self.one_of("round_prefer_floor round_prefer_ceil floor ceil"),
                coordinate_transformation_mode=self.one_of("half_pixel pytorch_half_pixel align_corners asymmetric"),
            )


class LargeGraph(RandomGraph):
    """Protocols take other paths for long rows and large tensors, and cut them into chunks."""

    most_elements = 300_000

    def first_shape(self):
        return self.one_of([(2, 35_001), (1, 66_000), (301, 223), (33_000, 2), (2, 3, 107, 109), (5, 700), (3, 4100)])

    def makers(self):
        kinds = "arithmetic comparison piecewise smooth jump where clip product reshape slice join channel_operator"
        return [f"add_{kind}" for kind in kinds.split()]

    def add_product(self, x):
        if x.array.ndim and x.array.shape[-1] < 1000:
            self.node("MatMul", x, self.given(np.float32(self.rng.integers(-2, 3, (x.array.shape[-1], 3)) / 4)))


class EdgeGraph(RandomGraph):
    """Values near the ends of the default range, and results past them."""

    largest = 2**21

    def makers(self):
        kinds = "arithmetic more_arithmetic piecewise where clip running_total product dense_layer join ranking smooth"
        return [f"add_{kind}" for kind in kinds.split()]

    def fresh(self, shape, dtype, secret=None):
        if not secret or dtype != "float32":
            return super().fresh(shape, dtype, secret)
        ends = self.rng.choice([-32768, -32767, -16384, -1, 0, 1, 16384, 32767], shape)
        return self.given(np.float32(ends // self.one_of([1, 1, 2, 8, 64])), True)


def _declared(arrays):
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]


def _model(graph):
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=9)
