"""Trees, cut into blocks of one size that show nothing of their shapes.

Every branch is a sum of comparisons, and every leaf a sum of branches. A block is a run of leaves, from any trees,
with the comparisons that lie on the ways to them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.ring.words import Words

SMALLEST_BLOCK, LARGEST_BLOCK = 64, 2048
MOST_LEAVES = 1 << 21

Mode = Literal["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]


@dataclass(frozen=True)
class Branch:
    """A child is a branch's number, or a leaf's complement (~leaf). EQ and NEQ may have a set of values."""

    feature: int
    mode: Mode
    values: tuple[float, ...]
    if_missing: bool
    if_true: int
    if_false: int


@dataclass(frozen=True)
class Forest:
    roots: Sequence[int]
    branches: Mapping[int, Branch]
    leaves: Words  # a row of scores for each leaf


class Comparison(NamedTuple):
    """Whether a feature is above a value, or at least that."""

    feature: int
    value: float
    strict: bool
    if_missing: bool


@dataclass
class Block:
    comparisons: dict[Comparison, int] = field(default_factory=dict)  # the place of each
    ways: list[dict[int, int]] = field(default_factory=list)  # for each leaf, the factor of each comparison
    offsets: list[int] = field(default_factory=list)  # with which that sum is 0 at the leaf, and else negative
    leaves: list[int] = field(default_factory=list)


class _Way(NamedTuple):
    terms: tuple[tuple[Comparison, int], ...]
    offset: int


def size_class(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12 and 16, and from there four to each doubling, since padding then costs time."""
    power = 1 << max(count - 1, 0).bit_length()
    step = max(1, power // (4 if power <= 16 else 8))
    return -(-count // step) * step


def _merged(forest: Forest, branch: Branch) -> Branch:
    """LightGBM writes a set of categories as a chain of EQ branches with one true child."""
    values, if_missing, last = list(branch.values), branch.if_missing, branch
    while branch.mode == "EQ" and last.if_false >= 0 and len(values) <= LARGEST_BLOCK:
        following = forest.branches[last.if_false]
        if (following.mode, following.feature, following.if_true) != ("EQ", branch.feature, branch.if_true):
            break
        values, if_missing, last = [*values, *following.values], if_missing or following.if_missing, following
    return Branch(branch.feature, branch.mode, tuple(dict.fromkeys(values)), if_missing, branch.if_true, last.if_false)


def _condition(branch: Branch) -> tuple[tuple[tuple[Comparison, int], ...], int, int]:
    """Terms whose sum is 1 for the first child that follows, and 0 for the second."""
    negated = branch.mode in ("LEQ", "LT", "NEQ")
    missing = branch.if_missing != negated
    if branch.mode in ("EQ", "NEQ"):
        terms = tuple(
            (Comparison(branch.feature, value, strict, missing and not strict and not index), -1 if strict else 1)
            for index, value in enumerate(branch.values)
            for strict in (False, True)
        )
    else:
        terms = ((Comparison(branch.feature, branch.values[0], branch.mode in ("LEQ", "GT"), missing), 1),)
    return (terms, branch.if_false, branch.if_true) if negated else (terms, branch.if_true, branch.if_false)


def _ways(forest: Forest) -> Iterator[tuple[int, _Way]]:
    """Each leaf, in an order in which neighbours share most of their way."""
    waiting, count = [(root, _Way((), 0)) for root in forest.roots], 0
    while waiting:
        node, way = waiting.pop()
        if (count := count + (node < 0)) > MOST_LEAVES:
            raise UnsupportedModelError(f"the trees have over {MOST_LEAVES} leaves; train fewer or smaller trees")
        if len(way.terms) > LARGEST_BLOCK // 2 or way.offset < -LARGEST_BLOCK // 2:
            raise UnsupportedModelError(
                f"a leaf lies behind over {LARGEST_BLOCK // 2} comparisons, or a tree has a cycle; limit its depth"
            )
        if node < 0:
            yield ~node, way
            continue
        terms, if_one, if_zero = _condition(_merged(forest, forest.branches[node]))
        waiting.append((if_one, _Way(way.terms + terms, way.offset - 1)))
        waiting.append((if_zero, _Way(way.terms + tuple((each, -factor) for each, factor in terms), way.offset)))


def cut_into_blocks(forest: Forest) -> tuple[int, list[Block]]:
    """The blocks' size, and the blocks, of which the last may be empty."""
    ways = list(_ways(forest))
    longest = max((max(len(way.terms), -way.offset) for _, way in ways), default=0)
    size = max(SMALLEST_BLOCK, 2 << max(longest - 1, 0).bit_length())
    blocks = [Block()]
    for leaf, way in ways:
        block = blocks[-1]
        new = {each for each, _ in way.terms if each not in block.comparisons}
        if len(block.leaves) == size or len(block.comparisons) + len(new) > size:
            blocks.append(block := Block())
        factors: dict[int, int] = {}
        for each, factor in way.terms:
            place = block.comparisons.setdefault(each, len(block.comparisons))
            factors[place] = factors.get(place, 0) + factor
        block.ways.append(factors)
        block.offsets.append(way.offset)
        block.leaves.append(leaf)
    return size, blocks + [Block() for _ in range(size_class(len(blocks)) - len(blocks))]


def largest_sum(forest: Forest) -> float:
    """A bound on every score."""
    return len(forest.roots) * float(np.abs(forest.leaves).max(initial=0))
