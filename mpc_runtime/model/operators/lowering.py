"""What the operators of ai.onnx.ml have in common: each is written as a few standard ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mpc_runtime.model.graph import DOUBLE, FLOAT, Graph, Step
from mpc_runtime.model.operators.registry import Handler, operator
from mpc_runtime.model.plan import ML_DOMAIN

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC")  # in the order of TreeEnsemble's numbers
_STANDARD_OPSET = 21


def ml_operator(name: str, **traits: Any) -> Callable[[Handler], Handler]:
    return operator(f"{ML_DOMAIN}.{name}", lowering=True, **traits)


class Lowering:
    """Appends standard operators for a step. An argument that is no name becomes a secret constant."""

    def __init__(self, graph: Graph, step: Step) -> None:
        self._graph, self._like = graph, replace(step, version=_STANDARD_OPSET)

    def __call__(self, name: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._graph.constant(each) for each in inputs]
        return self._graph.then(self._like, name, names, **attributes)

    def give(self, *results: str) -> None:
        for result, output in zip(results, self._like.outputs, strict=False):
            if output:
                self._graph.then(self._like, "Identity", [result], output)

    def real(self, x: str) -> str:
        return x if self._graph.types.get(x) in (FLOAT, DOUBLE) else self("Cast", x, to=FLOAT)


def transformed(then: Lowering, scores: str, transform: str) -> str:
    if transform == "SOFTMAX":
        return then("Softmax", scores, axis=-1)
    return then("Sigmoid", scores) if transform == "LOGISTIC" else scores
