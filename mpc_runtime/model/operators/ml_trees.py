"""The tree ensembles of ai.onnx.ml. Each becomes a Forest step, which model/tabular/planting.py turns into Trees."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.coding import KEY_BITS
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.lowering import TRANSFORMS, Lowering, ml_operator, transformed
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.plan import within_limits
from mpc_runtime.model.tabular.forest import Branch, Forest, Mode
from mpc_runtime.ops import trees
from mpc_runtime.ops.shape import join
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.formats import Bounds, Format
from mpc_runtime.tensor.secret import Secret

_MODES = get_args(Mode)  # in the order of TreeEnsemble's numbers
_MEMBER = len(_MODES)
Attributes = Mapping[str, Any]


def _numbers(given: Attributes, name: str) -> Words:
    return np.ravel(given.get(f"{name}_as_tensor", given.get(name, ()))).astype(np.float64)


def _branch(feature: int, mode: Mode, values: Sequence[float], tracks_true: int, *children: int) -> Branch:
    if np.isnan(values).any():
        raise ValueError("a threshold is NaN")
    return Branch(feature, mode, tuple(values), bool(tracks_true) or mode == "NEQ", *children)


def _leaves(count: int, targets: int, places: tuple[Any, Any], weights: Words) -> Words:
    leaves = np.zeros(within_limits((count, targets)))
    if np.min(places[1], initial=0) < 0:
        raise ValueError("a leaf's target is negative")
    np.add.at(leaves, places, weights)
    return leaves


def _listed_forest(given: Attributes, prefix: str, targets: int) -> Forest:
    """From the lists of TreeEnsembleClassifier and TreeEnsembleRegressor, in which a tree's first node is its root."""
    names = list(zip(given["nodes_treeids"], given["nodes_nodeids"], strict=True))
    modes, values = given["nodes_modes"], _numbers(given, "nodes_values").tolist()
    numbers = {name: ~index if modes[index] == "LEAF" else index for index, name in enumerate(names)}
    tracks = given.get("nodes_missing_value_tracks_true") or [0] * len(names)
    if not len(names) == len(numbers) == len(values):
        raise ValueError("its nodes need distinct numbers, and a value each")
    branches = {}
    for index, (tree, _) in enumerate(names):
        if modes[index] != "LEAF":
            mode = _MODES[_MODES.index(modes[index].removeprefix("BRANCH_"))]
            children = (numbers[tree, given[f"nodes_{side}nodeids"][index]] for side in ("true", "false"))
            branches[index] = _branch(given["nodes_featureids"][index], mode, [values[index]], tracks[index], *children)
    roots = {tree: numbers[tree, node] for tree, node in reversed(names)}
    owners = np.array(
        [numbers[name] for name in zip(given[f"{prefix}_treeids"], given[f"{prefix}_nodeids"], strict=True)]
    )
    places = np.where(owners < 0, ~owners, owners), np.array(given[f"{prefix}_ids"])
    return Forest(
        list(roots.values()), branches, _leaves(len(names), targets, places, _numbers(given, f"{prefix}_weights"))
    )


def _scores(then: Lowering, x: str, forest: Forest, base: Words, average: bool = False) -> str:
    """The base is one more tree, of a single leaf, so that the plan does not show whether there is one."""
    leaves = np.vstack([forest.leaves / (len(forest.roots) if average else 1), np.resize(base, forest.leaves.shape[1])])
    forest = replace(forest, roots=[*forest.roots, ~(len(leaves) - 1)], leaves=leaves)
    return then("Forest", then.real(x), forest=forest)


@ml_operator("TreeEnsembleRegressor", choices={"aggregate_function": ("SUM", "AVERAGE"), "post_transform": ("NONE",)})
def tree_ensemble_regressor(graph: Graph, step: Step, x: str, *, n_targets: int = 1, **given: Any) -> None:
    then, forest = Lowering(graph, step), _listed_forest(given, "target", n_targets)
    average = given.get("aggregate_function") == "AVERAGE"
    then.give(_scores(then, x, forest, _numbers(given, "base_values"), average))


@ml_operator("TreeEnsembleClassifier", outputs=2, choices={"post_transform": TRANSFORMS})
def tree_ensemble_classifier(
    graph: Graph, step: Step, x: str, *, classlabels_int64s: Sequence[int], post_transform: str = "NONE", **given: Any
) -> None:
    then, labels, base = Lowering(graph, step), np.array(classlabels_int64s), _numbers(given, "base_values")
    forest, scored = _listed_forest(given, "class", len(labels)), set(given["class_ids"])
    if len(labels) != 2 or len(scored) == 2:
        if len(base) not in (0, len(labels)):
            raise UnsupportedModelError("not one base value for each class")
        scores = _scores(then, x, forest, base)
        return then.give(then("Label", scores, labels), transformed(then, scores, post_transform))
    if len(set(base)) > 1 or post_transform == "SOFTMAX":
        raise UnsupportedModelError("one score for two classes, with SOFTMAX or with two base values")
    # The one score is the second class's: its probability if no leaf is negative, or else a margin.
    score = _scores(then, x, replace(forest, leaves=forest.leaves.sum(1, keepdims=True)), base[:1])
    middle = 0.5 * (post_transform == "NONE" and forest.leaves.min() >= 0)
    second = transformed(then, score, post_transform)
    first = then("Sub", 1.0 if post_transform == "LOGISTIC" else 2 * middle, second)
    then.give(then("BinaryLabel", then("Greater", score, middle), labels), then("Concat", first, second, axis=1))


@ml_operator("TreeEnsemble", since=5, choices={"aggregate_function": (0, 1), "post_transform": range(len(TRANSFORMS))})
def tree_ensemble(
    graph: Graph,
    step: Step,
    x: str,
    *,
    n_targets: int = 1,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **given: Any,
) -> None:
    members = _numbers(given, "membership_values")
    sets = (part[~np.isnan(part)].tolist() for part in np.split(members, np.flatnonzero(np.isnan(members))))
    modes, splits = np.ravel(given["nodes_modes"]).tolist(), _numbers(given, "nodes_splits").tolist()
    tracks, branches = given.get("nodes_missing_value_tracks_true") or [0] * len(modes), {}
    for index, mode in enumerate(modes):
        children = (
            ~child if given[f"nodes_{side}leafs"][index] else range(len(modes)).index(child)
            for side in ("true", "false")
            for child in [given[f"nodes_{side}nodeids"][index]]
        )
        kind, values = ("EQ", next(sets, [])) if mode == _MEMBER else (_MODES[mode], [splits[index]])
        branches[index] = _branch(given["nodes_featureids"][index], kind, values, tracks[index], *children)  # type: ignore[arg-type]
    weights = _numbers(given, "leaf_weights")
    if any(not -len(weights) <= child < len(modes) for b in branches.values() for child in (b.if_true, b.if_false)):
        raise ValueError("a branch leads to no node")
    leaves = _leaves(len(weights), n_targets, (np.arange(len(weights)), np.array(given["leaf_targetids"])), weights)
    forest = Forest([range(len(modes)).index(root) for root in given["tree_roots"]], branches, leaves)
    if post_transform and n_targets == 1:
        raise UnsupportedModelError("a post_transform of a single target")
    then = Lowering(graph, step)
    scores = _scores(then, x, forest, np.zeros(0), average=aggregate_function == 0)
    then.give(transformed(then, scores, TRANSFORMS[post_transform]))


@operator("Trees", internal=True)
def evaluate_trees(
    selectors: Secret,
    thresholds: Secret,
    ways: Secret,
    offsets: Secret,
    scores: Secret,
    *tables: Secret,
    kinds: Sequence[str],
) -> Secret:
    """A table of a float's kind is an input, whose first two views are its keys."""
    keys = [
        _input_keys(x, KEY_BITS[kind]) if kind in KEY_BITS else trees.computed_keys(x, kind)
        for x, kind in zip(tables, kinds, strict=True)
    ]
    return trees.forest_scores(join(keys, 1), selectors, thresholds, ways, offsets, scores)


@operator("Unrounded", internal=True)
def unrounded(x: Secret) -> Secret:
    return x if x.fills_word else x.but(format=Format(x.fraction, x.bounds.width))


def _input_keys(views: Secret, bits: int) -> Secret:
    engine, (rows, columns, _) = views.context.engine, views.shape
    share = views[..., :2].transpose(0, 2, 1).reshape(rows, 2 * columns).share
    bounds = Bounds.of_width(bits if engine.trusts_inputs else engine.ring.bits)
    return trees.checked_integers(Secret(views.context, share, 0, bounds, views.origin, integer=True), bits)
