"""Rewrites that save traffic. Each looks at structure alone, so the plan says nothing of the weights' values."""

from collections import Counter

import numpy as np

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.rewrites import attention, masks, spelled
from mpc_runtime.model.rewrites.exactness import match_integer_types, recognise_lengths, round_before_jumps
from mpc_runtime.model.rewrites.quantized import scale_before_summing
from mpc_runtime.model.rewrites.siblings import bring_siblings_together
from mpc_runtime.ring.words import Words


def optimise(graph: Graph) -> None:
    drop_identities(graph)
    for rewrite in (
        match_integer_types,
        scale_before_summing,
        spelled.drop_real_casts,
        spelled.recognise_norms,
        spelled.recognise_activations,
        recognise_lengths,
        masks.split_masks,
        attention.drop_nan_checks,
        attention.multiply_by_constants,
        fold_scales,
        attention.fuse_attention,
        pool_before_relu,
        round_before_jumps,
        bring_siblings_together,
    ):
        rewrite(graph)
        drop_identities(graph)


def drop_unused(graph: Graph) -> None:
    needed, kept = {port.name for port in graph.outputs}, []
    for step in reversed(graph.steps):
        if needed.intersection(filter(None, step.outputs)):
            needed.update(step.inputs)
            kept.append(step)
    graph.steps = kept[::-1]
    graph.constants = {name: array for name, array in graph.constants.items() if name in needed}


def drop_identities(graph: Graph) -> None:
    sources: dict[str, str] = {}
    for step in graph.steps:
        step.inputs = [sources.get(name, name) for name in step.inputs]
        if step.operator == "Identity":
            sources[step.outputs[0]] = step.inputs[0]
    drop_unused(graph)


def _private_producers(graph: Graph, ignored: str = "") -> dict[str, Step]:
    """The step behind each value that has just one reader, beside those with the `ignored` operator."""
    readers = graph.readers() - Counter(step.inputs[0] for step in graph.steps if step.operator == ignored)
    return {step.outputs[0]: step for step in graph.steps if readers[step.outputs[0]] == 1}


def _real_constant(graph: Graph, step: Step) -> int | None:
    """Which input of a binary step is a real constant."""
    return next(
        (i for i in (1, 0) if (c := graph.constants.get(step.inputs[i])) is not None and c.dtype.kind == "f"), None
    )


def fold_scales(graph: Graph) -> None:
    """Multiply constant scales, batch normalisation among them, into the weights of the product before them."""
    producers, for_scalars = _private_producers(graph), _private_producers(graph, "Shape")  # which change no shape
    for step in graph.steps:
        if step.operator == "Conv" and step.inputs[1] in graph.constants:  # inference stops at any computed axis
            graph.ranks[step.outputs[0]] = graph.constants[step.inputs[1]].ndim
        elif step.operator == "ScaleChannels" and all(name in graph.constants for name in step.inputs[1:]):
            source, scale, shift = step.inputs[0], *(graph.constants[name] for name in step.inputs[1:])
            if source not in graph.ranks:
                continue
            shape = (*scale.shape, *[1] * (graph.ranks[source] - 1 - scale.ndim))
            if _absorb(graph, producers, source, scale.reshape(shape)):
                step.operator, step.inputs = "Add", [source, graph.constant(shift.reshape(shape))]
                _merge_bias(graph, producers, step)
        elif step.operator == "Mul" and (side := _real_constant(graph, step)) is not None:
            source, scale = step.inputs[1 - side], graph.constants[step.inputs[side]]
            secret = step.inputs[side] not in graph.public  # folding would make a public scale secret
            if secret and _absorb(graph, producers if scale.ndim else for_scalars, source, scale):
                step.operator, step.inputs = "Identity", [source]


def _merge_bias(graph: Graph, producers: dict[str, Step], step: Step) -> None:
    """Add a shift of each channel to the convolution's own bias."""
    before = producers[step.inputs[0]]
    if before.operator == "Conv" and len(before.inputs) > 2:
        bias = graph.constants[before.inputs[2]] + graph.constants[step.inputs[1]].reshape(-1)
        before.inputs[2], step.operator, step.inputs = graph.constant(bias), "Identity", step.inputs[:1]


def _absorb(graph: Graph, producers: dict[str, Step], name: str, scale: Words, depth: int = 0) -> bool:
    """Make the steps behind a value give `scale` times that value, if they can do so at no cost."""
    step = producers.get(name)
    if step is None or depth > 12:
        return False
    constants = [graph.constants.get(each) for each in step.inputs]
    factors: dict[int, Words] = {}
    if step.operator == "Identity" or (step.operator in ("Reshape", "Transpose") and not scale.ndim):
        return _absorb(graph, producers, step.inputs[0], scale, depth + 1)
    if step.operator == "MatMul" and not scale.ndim and all(constant is None for constant in constants):
        return any(_absorb(graph, producers, factor, scale, depth + 1) for factor in step.inputs)
    if step.operator in ("Add", "Mul") and (side := _real_constant(graph, step)) is not None:
        if step.operator == "Mul" or _absorb(graph, producers, step.inputs[1 - side], scale, depth + 1):
            factors[side] = scale
    elif (
        step.operator == "Conv" and (filters := constants[1]) is not None and all(c is not None for c in constants[2:])
    ):
        if _varies_only_along(scale, filters.ndim, 1, len(filters)):
            factors = {1: scale.reshape(-1, *[1] * (filters.ndim - 1)), 2: scale.reshape(-1)}
    elif step.operator == "MatMul" and (matrix := constants[1]) is not None and matrix.ndim == 2:
        rank = graph.ranks.get(name, 1)
        if _varies_only_along(scale, rank, rank - 1, matrix.shape[1]):
            factors[1] = scale.reshape(-1)
    for index, constant in enumerate(constants):
        if index in factors and constant is not None:
            step.inputs[index] = graph.constant(np.multiply(constant, factors[index], dtype=np.float64))
    return bool(factors)


def _varies_only_along(scale: Words, rank: int, axis: int, size: int) -> bool:
    shape = (1,) * (rank - scale.ndim) + scale.shape
    return scale.ndim <= rank and scale.size == shape[axis] and scale.size in (1, size)


def pool_before_relu(graph: Graph) -> None:
    """ReLU commutes with a maximum, and there is less to compare after it."""
    producers = _private_producers(graph)
    for index, step in enumerate(graph.steps):
        before = producers.get(step.inputs[0]) if step.operator == "MaxPool" else None
        if before is not None and before.operator == "Relu":
            graph.steps[index] = Step("Relu", before.version, step.inputs, step.outputs, {}, before.label)
            before.operator, before.version, before.attributes = "MaxPoolBeforeRelu", step.version, step.attributes
            before.label = step.label
