"""The ai.onnx.ml operators that prepare a table. Text reaches them as codes (model/tabular/text.py)."""

import math
from collections.abc import Sequence

import numpy as np

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.graph import FLOAT, INT64, Graph, Step
from mpc_runtime.model.operators.lowering import Lowering, ml_operator
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.ops import logic, roots
from mpc_runtime.ops.comparison import amax, comparable
from mpc_runtime.ops.lookup import take
from mpc_runtime.ops.normalization import standardize
from mpc_runtime.ops.precise import at_most, room, times
from mpc_runtime.ring.bilinear import MatrixProduct
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.formats import ZERO
from mpc_runtime.tensor.secret import Secret, Value


@ml_operator("Scaler")
def scaler(graph: Graph, step: Step, x: str, *, offset: Sequence[float], scale: Sequence[float]) -> None:
    then = Lowering(graph, step)
    scaled = then("Mul", then("Sub", then.real(x), np.array(offset, np.float32)), np.array(scale, np.float32))
    then.give(then("Cast", scaled, to=FLOAT))


@ml_operator("Binarizer")
def binarizer(graph: Graph, step: Step, x: str, *, threshold: float = 0.0) -> None:
    then = Lowering(graph, step)
    then.give(then("Cast", then("Greater", x, np.float32(threshold)), to=graph.types.get(x) or FLOAT))


@ml_operator("Imputer")
def imputer(
    graph: Graph,
    step: Step,
    x: str,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> None:
    then, dtype = Lowering(graph, step), np.float32 if imputed_value_floats else np.int64
    values = np.array(imputed_value_floats or imputed_value_int64s, dtype)
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    if math.isnan(replaced):
        then.give(then("Impute", x, values))
    else:
        then.give(then("Where", then("Equal", x, np.array(replaced, dtype)), values, x))


@ml_operator("Normalizer", choices={"norm": ("MAX", "L1", "L2")})
def normalizer(graph: Graph, step: Step, x: str, *, norm: str = "MAX") -> None:
    then = Lowering(graph, step)
    then.give(then("Normalize", then.real(x), norm=norm))


@operator("Normalize", internal=True)
def normalize(x: Secret, *, norm: str) -> Secret:
    """A row whose norm is zero stays as it is."""
    if norm == "L2":
        return standardize(x, (x.ndim - 1,), 1e-30, centre=False) * x.shape[-1] ** -0.5
    x = comparable(x)
    size = amax(x, -1) if norm == "MAX" else logic.absolute(x).sum(-1, keepdims=True)
    return roots.divide(x, size + logic.equal(size, np.array(0)))


@ml_operator("ArrayFeatureExtractor")
def array_feature_extractor(graph: Graph, step: Step, x: str, indices: str) -> None:
    then = Lowering(graph, step)
    then.give(then("Select", x, indices))


@operator("Select", internal=True)
def select(x: Value, indices: Secret) -> Secret:
    (indices < 0).forbid()
    picked = take(x, indices.reshape(indices.size), -1)
    return picked.reshape(1, indices.size) if x.ndim == 1 else picked


@operator("SelectByMatrix", internal=True)
def select_by_matrix(x: Secret, chosen: Secret) -> Secret:
    """Each column of `chosen` holds one 1. Nothing is rounded, so columns of any sizes keep their format."""
    return times(x, chosen, x.bounds, MatrixProduct()).but(format=x.format)


@ml_operator("FeatureVectorizer")
def feature_vectorizer(graph: Graph, step: Step, *tables: str, inputdimensions: Sequence[int]) -> None:
    then = Lowering(graph, step)
    fitted = (then("FitWidth", then.real(x), width=width) for x, width in zip(tables, inputdimensions, strict=True))
    then.give(then("Concat", *fitted, axis=1))


@operator("FitWidth", internal=True)
def fit_width(x: Secret, *, width: int) -> Secret:
    x = x.reshape(x.shape[0], -1) if x.ndim > 1 else x[None]
    return x[:, :width].pad([(0, max(0, width - x.shape[1]))])


@ml_operator("OneHotEncoder")
def one_hot_encoder(graph: Graph, step: Step, x: str, *, cats_int64s: Sequence[int], zeros: int = 1) -> None:
    then = Lowering(graph, step)
    matches = then("Match", then("Cast", x, to=INT64), np.array(cats_int64s, np.int64), strict=not zeros)
    then.give(then("Cast", matches, to=FLOAT))


@operator("Match", internal=True)
def match(x: Secret, keys: Secret, *, strict: bool = False) -> Value:
    """Along a new last axis, 1 for the key that equals x. If `strict`, a row without one fails."""
    matches = logic.equal(comparable(x)[..., None], keys)
    if strict and isinstance(matches, Secret):
        (matches.sum(-1) < 1).forbid()
    return matches


@ml_operator("LabelEncoder", since=2)
def label_encoder(
    graph: Graph,
    step: Step,
    x: str,
    *,
    keys_int64s: Sequence[int] = (),
    keys_floats: Sequence[float] = (),
    keys_tensor: Words | None = None,
    values_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    values_tensor: Words | None = None,
    default_int64: int = -1,
    default_float: float = 0.0,
    default_tensor: Words | None = None,
) -> None:
    keys = np.array(keys_int64s or keys_floats) if keys_tensor is None else keys_tensor
    values = np.array(values_int64s or values_floats) if values_tensor is None else values_tensor
    real = values.dtype.kind == "f"
    default = (default_float if real else default_int64) if default_tensor is None else default_tensor.item()
    if np.isnan(keys).any() or np.isnan(values).any():
        raise UnsupportedModelError("NaN as a key or a value")
    table = dict(zip(keys.tolist(), values.tolist(), strict=True))  # the last of equal keys counts
    then, strict = Lowering(graph, step), math.isnan(default)
    matches = then("Match", x, np.array(list(table)), strict=strict)
    then.give(then("Choose", matches, np.array([*table.values(), 0 if strict else default], float if real else int)))


@operator("Choose", internal=True)
def choose(matches: Secret, values: Secret) -> Secret:
    """The value of the key that matches, or else the last."""
    values = at_most(values, room(values) - 2)
    changes = values[:-1] - values[-1:]
    chosen = times(matches[..., None, :], changes[:, None], changes.bounds | ZERO, MatrixProduct())
    return (chosen.reshape(matches.shape[:-1]) + values[-1]).but(bounds=values.bounds)
