"""What a plan tells whoever holds it: every party, and every client."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from mpc_runtime.model.plan import Plan

_LISTED_VALUES = 16


@dataclass(frozen=True)
class PublicConstant:
    used_by: list[str]
    shape: tuple[int, ...]
    values: list[str]  # the first few


@dataclass(frozen=True)
class Disclosure:
    """Beside the inputs, the outputs, and the operators in their order."""

    weight_shapes: list[tuple[int, ...]]  # their values stay secret
    secret_numbers: int
    constants: list[PublicConstant]
    attributes: dict[str, dict[str, list[Any]]]  # for each operator, the values that each attribute takes
    public_inputs: list[str]
    magnitudes: bool  # calibration has given each tensor a format that tells its size
    texts: tuple[str, ...]  # the categories and class labels


def disclosure(plan: Plan) -> Disclosure:
    readers: dict[int | None, set[str]] = defaultdict(set)
    attributes: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for node in plan.nodes:
        for value in node.inputs:
            readers[value].add(node.operator)
        for name, given in node.attributes.items():
            attributes[node.operator][name][repr(given)] = given
    constants = [
        PublicConstant(sorted(readers[each.value]), each.shape, list(map(str, each.array.flat[:_LISTED_VALUES])))
        for each in plan.constants
    ]
    return Disclosure(
        [weight.shape for weight in plan.weights],
        sum(math.prod(weight.shape) for weight in plan.weights),
        constants,
        {operator: {name: [*seen.values()] for name, seen in each.items()} for operator, each in attributes.items()},
        [port.name for port in plan.inputs if port.public],
        plan.calibrated,
        plan.texts,
    )
