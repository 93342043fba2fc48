"""One layer of each family of operators that communicate, at three sizes.

Inputs stay where the peers' approximations hold. Those of a comparison lie on a grid that every runtime holds exactly.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.graph import INPUT, Graph, Recipe

SIZES = ("small", "medium", "large")
_ELEMENTS = [(1 << 10,), (1 << 15,), (1 << 20,)]
_POINTS = [(1 << 10,), (1 << 14,), (1 << 18,)]
_ROWS = [(8, 128), (128, 128), (512, 512)]
_IMAGES = [(8, 14), (32, 28), (64, 112)]  # channels and side


def _part(g: Graph, index: int) -> str:
    return g.Gather(INPUT, index, axis=1)


def product(g: Graph, count: int) -> np.ndarray:
    g.Mul(_part(g, 0), _part(g, 1))
    return g.rng.normal(size=(1, 2, count))


def division(g: Graph, count: int) -> np.ndarray:
    g.Div(_part(g, 0), _part(g, 1))
    return g.rng.uniform(0.5, 20, (1, 2, count))


def secret_matmul(g: Graph, side: int) -> np.ndarray:
    g.MatMul(_part(g, 0), _part(g, 1))
    return g.rng.normal(0, side**-0.25, (1, 2, side, side))


def dense(g: Graph, rows: int, width: int) -> np.ndarray:
    g.dense(INPUT, width, width)
    return g.rng.normal(size=(rows, width))


def convolution(g: Graph, channels: int, side: int) -> np.ndarray:
    g.conv(INPUT, channels, channels, 3)
    return g.rng.normal(size=(1, channels, side, side))


def depthwise(g: Graph, channels: int, side: int) -> np.ndarray:
    g.conv(INPUT, channels, channels, 3, group=channels)
    return g.rng.normal(size=(1, channels, side, side))


def transposed(g: Graph, channels: int, side: int) -> np.ndarray:
    g.ConvTranspose(INPUT, g.weights(channels, channels // 2, 4, 4), strides=[2, 2], pads=[1] * 4)
    return g.rng.normal(size=(1, channels, side, side))


def where(g: Graph, count: int) -> np.ndarray:
    g.Where(g.Less(_part(g, 0), _part(g, 1)), _part(g, 2), _part(g, 0))
    return g.rng.integers(-1024, 1024, (1, 3, count)) / 256


def pool(operator: str, g: Graph, channels: int, side: int) -> np.ndarray:
    getattr(g, operator)(INPUT, kernel_shape=[3, 3], strides=[2, 2])
    return g.rng.normal(size=(1, channels, side, side))


def maximum(g: Graph, rows: int, width: int) -> np.ndarray:
    g.ReduceMax(INPUT, [1], keepdims=0)
    return g.rng.normal(size=(rows, width))


def argmax(g: Graph, rows: int, width: int) -> np.ndarray:
    g.ArgMax(INPUT, axis=1, keepdims=0)
    return g.rng.random((rows, width)).argsort() / 64


def function(operator: str, low: float, high: float, g: Graph, *shape: int) -> np.ndarray:
    getattr(g, operator)(INPUT)
    return g.rng.uniform(low, high, (1, *shape)[-2:])


def layer_norm(g: Graph, rows: int, width: int) -> np.ndarray:
    g.LayerNormalization(INPUT, g.rng.uniform(0.5, 1.5, width), g.rng.normal(0, 0.1, width))
    return g.rng.normal(size=(rows, width))


def embedding(g: Graph, tokens: int, vocabulary: int, width: int) -> np.ndarray:
    g.Gather(g.rng.normal(size=(vocabulary, width)), INPUT)
    return g.rng.integers(0, vocabulary, (1, tokens), np.int32)


_FAMILIES: dict[str, tuple[Callable[..., np.ndarray], list[Any]]] = {
    "product": (product, _ELEMENTS),
    "secret_matmul": (secret_matmul, [(32,), (128,), (512,)]),
    "dense": (dense, [(1, 128), (32, 512), (128, 1024)]),
    "convolution": (convolution, [(8, 14), (32, 28), (64, 56)]),
    "depthwise": (depthwise, [(8, 14), (32, 28), (144, 56)]),
    "transposed": (transposed, [(8, 7), (32, 14), (64, 32)]),
    "relu": (partial(function, "Relu", -4, 4), _ELEMENTS),
    "where": (where, _ELEMENTS),
    "max_pool": (partial(pool, "MaxPool"), _IMAGES),
    "average_pool": (partial(pool, "AveragePool"), _IMAGES),
    "max": (maximum, _ROWS),
    "argmax": (argmax, _ROWS),
    "sigmoid": (partial(function, "Sigmoid", -6, 6), _POINTS),
    "tanh": (partial(function, "Tanh", -4, 4), _POINTS),
    "gelu": (partial(function, "Gelu", -4, 4), _POINTS),
    "exp": (partial(function, "Exp", -4, 2), _POINTS),
    "log": (partial(function, "Log", 0.1, 50), _POINTS),
    "reciprocal": (partial(function, "Reciprocal", 0.5, 50), _POINTS),
    "division": (division, _POINTS),
    "sqrt": (partial(function, "Sqrt", 0.5, 50), _POINTS),
    "softmax": (partial(function, "Softmax", -4, 4), _ROWS),
    "layer_norm": (layer_norm, _ROWS),
    "embedding": (embedding, [(4, 256, 32), (16, 2048, 64), (64, 8192, 128)]),
}


def _sized(build: Callable[..., np.ndarray], size: tuple[int, ...]) -> Recipe:
    return lambda g: build(g, *size)


FAMILIES = {
    f"{family}-{label}": _sized(build, size)
    for family, (build, sizes) in _FAMILIES.items()
    for label, size in zip(SIZES, sizes, strict=True)
}
