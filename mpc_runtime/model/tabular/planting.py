"""Forests as the weights of a Trees step, which compares the client's own floats.

A scaler or an imputer before a tree keeps or reverses the order of a column. So the owner moves each threshold back
through such steps, in the model's own floating point, to the first input at which the comparison changes.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from mpc_runtime.errors import ModelError, RangeError, UnsupportedModelError
from mpc_runtime.model import coding
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.passes import drop_unused
from mpc_runtime.model.plan import Weight
from mpc_runtime.model.tabular.columns import MOST_SELECTORS, Part, Source, Tracer, pick, width_of
from mpc_runtime.model.tabular.forest import Comparison, Forest, cut_into_blocks, largest_sum
from mpc_runtime.ops import trees
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.formats import Format


def _boundaries(part: Part, values: Words, strict: Words, if_missing: Words) -> tuple[Words, Words, Words]:
    """For one comparison on each column: the key at which it changes, whether it holds below that key rather than
    from it on, and whether a missing value belongs above.
    """
    source = part.source

    def holds(inputs: Words) -> Words:
        features = part.apply(inputs).astype(np.float64)
        return np.where(np.isnan(features), if_missing, np.where(strict, features > values, features >= values))

    below, above = np.full(len(values), -source.last), np.full(len(values), source.last + 1)
    at_first = holds(source.values(below))
    for _ in range(source.last.bit_length() + 2):
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        same = holds(source.values(middle)) == at_first
        below, above = np.where(same, middle, below), np.where(same, above, middle)
    if not source.keyed:
        return above, at_first, np.zeros(len(values), bool)
    # Where a key stands for several doubles, it goes the way of the one that equals the threshold.
    keys = np.where(strict != at_first, coding.as_keys(below, source.kind) + 1, coding.as_keys(above, source.kind))
    return keys, at_first, holds(np.full(len(values), np.nan, source.kind)) != at_first


def _locate(parts: list[Part], comparisons: list[Comparison]) -> tuple[list[Source], Words, Words, Words]:
    """The sources, and for each comparison its column among theirs, its key, and whether it is reversed."""
    sources = list(dict.fromkeys(part.source for part in parts))
    starts = np.cumsum([0, *(source.keys for source in sources)])
    start_of = dict(zip(sources, starts, strict=False))
    features, values, strict, if_missing = np.array(comparisons, np.float64).reshape(-1, 4).T
    columns, keys, reversed_ = (np.zeros(len(features), np.int64) for _ in range(3))
    for part in pick(parts, features.astype(np.int64)):
        at = part.places
        keys[at], reversed_[at], high = _boundaries(part, values[at], strict[at] != 0, if_missing[at] != 0)
        columns[at] = start_of[part.source] + part.columns + high * part.source.width
    return sources, columns, keys, reversed_


def _plant(graph: Graph, step: Step, forest: Forest, parts: list[Part]) -> None:
    if any(not 0 <= branch.feature < width_of(parts) for branch in forest.branches.values()):
        raise ModelError(f"{step.label} reads a column that its input does not have; export the model again")
    if not largest_sum(forest) < trees.SCORES.limit:
        raise RangeError(f"the leaves of {step.label} could sum past ±{trees.SCORES.limit:g}; scale the targets down")
    size, blocks = cut_into_blocks(forest)
    sources, columns, keys, reversed_ = _locate(parts, [each for block in blocks for each in block.comparisons])
    width = sum(source.keys for source in sources)
    if len(blocks) * size * max(width, size, forest.leaves.shape[1]) > MOST_SELECTORS:
        raise UnsupportedModelError(
            f"{step.label} makes {len(blocks) * size} comparisons over {width} keys, which takes over {MOST_SELECTORS} "
            "weights; train fewer or smaller trees, or select fewer features before exporting"
        )
    selectors, ways = np.zeros((len(blocks), size, width), np.int8), np.zeros((len(blocks), size, size), np.int16)
    thresholds, offsets = np.zeros((2, len(blocks), size, 1), np.int64)
    scores = np.zeros((len(blocks), size, forest.leaves.shape[1]))
    ends = pairwise(np.cumsum([0, *(len(block.comparisons) for block in blocks)]))
    for index, (block, (start, end)) in enumerate(zip(blocks, ends, strict=True)):
        count, leaves = end - start, len(block.leaves)
        selectors[index, np.arange(count), columns[start:end]] = 1
        thresholds[index, :count, 0] = keys[start:end]
        for leaf, factors in enumerate(block.ways):
            ways[index, leaf, list(factors)] = list(factors.values())
        offsets[index, :leaves, 0] = block.offsets + ways[index, :leaves, :count] @ reversed_[start:end]
        ways[index, :, :count] *= 1 - 2 * reversed_[start:end]
        scores[index, :leaves] = forest.leaves[block.leaves]

    def stated(array: Words, format: Format, gain: int = 0, terms: int = 0) -> str:
        name = graph.constant(array)
        graph.stated[name] = Weight(0, array.shape, format, "real" if gain else "integer", gain, terms)
        return name

    small = Format(0, size.bit_length() + 1)
    weights = [
        stated(selectors, Format(0, 2), 1, width),
        stated(thresholds, Format(0, max(source.bits for source in sources))),
        stated(ways, small, size // 2, size),
        stated(offsets, small),
        stated(scores, trees.SCORES, 1 << trees.SCORES.width - 1, 1),
    ]
    kinds = [source.kind for source in sources]
    graph.then(step, "Trees", [*weights, *(source.name for source in sources)], step.outputs[0], kinds=kinds)
    keyed = {source.name for source in sources if source.keyed}
    graph.inputs = [replace(port, views=("low", "high")) if port.name in keyed else port for port in graph.inputs]


def plant_forests(graph: Graph, widths: Mapping[str, int]) -> None:
    tracer, steps, graph.steps = Tracer(graph, widths), graph.steps, []
    for step in steps:
        if step.operator != "Forest":
            graph.steps.append(step)
            continue
        try:
            parts = tracer.parts(step.inputs[0])
        except IndexError:
            raise ModelError(f"a step before {step.label} picks a column that is not there; export again") from None
        if parts is None:
            raise UnsupportedModelError(
                f"{step.label} needs a table whose number of columns is fixed; export the model with the shape "
                "[None, columns]"
            )
        _plant(graph, step, step.attributes["forest"], parts)
    drop_unused(graph)
