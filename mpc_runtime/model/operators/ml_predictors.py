"""The linear models and support vector machines of ai.onnx.ml."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.lowering import TRANSFORMS, Lowering, ml_operator, transformed
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.tabular.forest import size_class
from mpc_runtime.ops import logic, roots
from mpc_runtime.ops.comparison import argmax
from mpc_runtime.ops.lookup import take
from mpc_runtime.ops.shape import join
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Secret

_SVM_CHOICES = {"post_transform": ("NONE",), "kernel_type": ("LINEAR", "POLY", "RBF", "SIGMOID")}
_FEWEST_VECTORS = 32


@operator("Label", internal=True)
def label(scores: Secret, labels: Secret) -> Secret:
    """That of each row's first largest score."""
    if scores.shape[1:] != labels.shape:
        raise ValueError("there must be one score for each class")
    return take(labels, argmax(scores, 1).reshape(scores.shape[0]))


@operator("BinaryLabel", internal=True)
def binary_label(second: Secret, labels: Secret) -> Secret:
    return (labels[0] + second * (labels[1] - labels[0])).reshape(second.size).but(bounds=labels.bounds)


def _affine(then: Lowering, x: str, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> str:
    product = then("MatMul", then.real(x), np.reshape(coefficients, (count, -1)).T.copy())
    return then("Add", product, np.array(intercepts)) if intercepts else product


@ml_operator("LinearRegressor", choices={"post_transform": ("NONE",)})
def linear_regressor(
    graph: Graph,
    step: Step,
    x: str,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> None:
    then = Lowering(graph, step)
    then.give(_affine(then, x, coefficients, intercepts, targets))


@ml_operator("LinearClassifier", outputs=2, choices={"post_transform": TRANSFORMS})
def linear_classifier(
    graph: Graph,
    step: Step,
    x: str,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int],
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> None:
    if len(intercepts) != len(classlabels_ints) or len(intercepts) < 2:
        raise UnsupportedModelError("not one score for each class")
    then = Lowering(graph, step)
    scores = _affine(then, x, coefficients, intercepts, len(intercepts))
    then.give(then("Label", scores, np.array(classlabels_ints)), transformed(then, scores, post_transform))


def _decisions(
    then: Lowering,
    x: str,
    kernel: str,
    parameters: Sequence[float],
    vectors: Words,
    weights: Words,
    rho: Sequence[float],
) -> str:
    """`weights` has a row for each support vector. Their number is padded to a size class."""
    x = then.real(x)
    if kernel == "LINEAR":
        return then("Add", then("MatMul", x, vectors.T @ weights), np.array(rho))
    gamma, constant, degree = parameters
    if gamma < 0 or (kernel == "POLY" and (degree % 1 or degree < 1)):
        raise UnsupportedModelError("a negative gamma, or a degree that is no positive whole number")
    if kernel == "RBF":
        centre = vectors.mean(0)  # distances are differences of squares, which should be small
        x, vectors = then("Sub", x, centre), vectors - centre
    # On unscaled columns gamma is tiny, and its fourth root keeps more bits.
    x, vectors = then("Mul", then("Mul", x, gamma**0.25), gamma**0.25), vectors * gamma**0.5
    padding = ((0, size_class(max(len(vectors), _FEWEST_VECTORS)) - len(vectors)), (0, 0))
    vectors, weights = np.pad(vectors, padding), np.pad(weights, padding)
    if kernel == "RBF":
        exponents = then("Sub", then("MatMul", x, 2 * vectors.T), (vectors**2).sum(1))
        kernels = then("Exp", then("Sub", exponents, then("SquaredLength", x)))
    else:
        products = then("Add", then("MatMul", x, vectors.T.copy()), constant)
        kernels = then("Pow", products, np.array(int(degree))) if kernel == "POLY" else then("Tanh", products)
    return then("Add", then("MatMul", kernels, weights), np.array(rho))


@operator("SquaredLength", internal=True)
def squared_length(x: Secret) -> Secret:
    return (x * x).sum(-1, keepdims=True)


@ml_operator("SVMRegressor", choices=_SVM_CHOICES | {"one_class": (0,)})
def svm_regressor(
    graph: Graph,
    step: Step,
    x: str,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (0, 0, 0),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> None:
    then = Lowering(graph, step)
    if not n_supports:
        return then.give(_affine(then, x, coefficients, rho[:1], 1))
    vectors, weights = np.reshape(support_vectors, (n_supports, -1)), np.reshape(coefficients, (n_supports, 1))
    then.give(_decisions(then, x, kernel_type, kernel_params, vectors, weights, rho[:1]))


@ml_operator("SVMClassifier", outputs=2, choices=_SVM_CHOICES)
def svm_classifier(
    graph: Graph,
    step: Step,
    x: str,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (0, 0, 0),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str = "NONE",
) -> None:
    classes = len(classlabels_ints)
    if len(vectors_per_class) != classes or classes < 2:
        raise UnsupportedModelError("no support vectors for each class")
    if len(rho) != classes * (classes - 1) // 2 or sum(vectors_per_class) * (classes - 1) != len(coefficients):
        raise ValueError("its attributes' lengths do not fit together")
    # Each pair of classes has a decision, which weighs the vectors of those two. The matrix hides which they are.
    owners, rows = np.repeat(np.arange(classes), vectors_per_class), np.reshape(coefficients, (classes - 1, -1))
    weights = np.stack([rows[j - 1] * (owners == i) + rows[i] * (owners == j) for i, j in _pairs(classes)], 1)
    then, vectors = Lowering(graph, step), np.reshape(support_vectors, (len(owners), -1))
    scores = decisions = _decisions(then, x, kernel_type, kernel_params, vectors, weights, rho)
    if prob_a:
        odds = then("Add", then("Mul", decisions, np.negative(prob_a)), np.negative(prob_b))
        scores = then("Couple", then("Sigmoid", odds), classes=classes)
    elif classes == 2:
        scores = then("Concat", then("Neg", decisions), decisions, axis=1)
    then.give(then("Label", then("Votes", decisions, classes=classes), np.array(classlabels_ints)), scores)


def _pairs(classes: int) -> list[tuple[int, int]]:
    return list(combinations(range(classes), 2))


@operator("Votes", internal=True)
def votes(decisions: Secret, *, classes: int) -> Secret:
    """A positive decision is a vote for the first class of its pair, and any other for the second."""
    first = logic.less(np.array(0), decisions)
    assert isinstance(first, Secret)
    return _by_class(first, 1 - first, classes).sum(-1)


def _by_class(first: Secret, second: Secret, classes: int) -> Secret:
    """A matrix for each row: at [i, j], what the pair of the classes i and j holds for i. The diagonal is zero."""
    pairs = np.transpose(_pairs(classes))
    count = pairs.shape[1]
    places = np.full((classes, classes), 2 * count)
    places[pairs[0], pairs[1]], places[pairs[1], pairs[0]] = np.arange(2 * count).reshape(2, count)
    return join([first, second], 1).pad([(0, 1)]).take(places, 1)


@operator("Couple", internal=True)
def couple(pairwise: Secret, *, classes: int) -> Secret:
    """Class probabilities from those of the pairs, by the second method of Wu, Lin and Weng (2004).

    They minimise p'Qp and sum to 1, so they are a multiple of the solution of (Q + 1) u = 1. That matrix is positive
    definite, and elimination needs no pivoting.
    """
    if classes == 2:
        return join([pairwise, 1 - pairwise], 1)
    wins = _by_class(pairwise.settle(), 1 - pairwise, classes)
    losses = wins.transpose(0, 2, 1)
    square = (losses * losses).sum(-1, keepdims=True) * np.eye(classes, dtype=int) - wins * losses
    system = square.pad([(0, 1)]) + 1
    for index in range(classes):
        system.settle()
        row = roots.divide(system[:, index : index + 1, 1:], system[:, index : index + 1, :1])
        system = system[..., 1:] - (system[..., :1] - (np.arange(classes) == index)[:, None]) * row
    solution = system[..., 0].settle()
    return roots.divide(solution, solution.sum(-1, keepdims=True))
