"""Einstein sums, as one matrix product for each further operand."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from mpc_runtime.errors import ShapeError
from mpc_runtime.ops.rounding import round_to_format
from mpc_runtime.ops.shape import pick, positions
from mpc_runtime.tensor.secret import Secret

Labels = list[str]  # the axes that an ellipsis stands for are numbered from its end


def _labels(term: str, rank: int) -> Labels:
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if not re.fullmatch("[A-Za-z]*", before + after) or hidden < 0 or (hidden and not dots):
        raise ShapeError(f"the term {term!r} does not describe a tensor with {rank} axes")
    return [*before, *map(str, reversed(range(hidden))), *after]


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_labels(term, rank) for term, rank in zip(left.split(","), ranks, strict=True)]
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    hidden = sum(label.isdigit() for label in counts) * ("..." in right)
    return terms, _labels(right, len(right.replace("...", "")) + hidden)


def _keep(x: Secret, labels: Labels, needed: set[str]) -> tuple[Secret, Labels]:
    """Take the diagonal of repeated axes, and sum those that are not needed."""
    distinct = list(dict.fromkeys(labels))
    if len(distinct) < len(labels):
        diagonal = pick(x, np.einsum(positions(x.shape), list(map(distinct.index, labels)), list(range(len(distinct)))))
        assert isinstance(diagonal, Secret)
        x = diagonal
    summed = [axis for axis, label in enumerate(distinct) if label not in needed]
    return x.sum(summed) if summed else x, [label for label in distinct if label in needed]


def _contract(a: Secret, left: Labels, b: Secret, right: Labels, needed: set[str]) -> tuple[Secret, Labels]:
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]
    sizes = dict(zip(left, a.shape, strict=True))
    sizes |= {label: size for label, size in zip(right, b.shape, strict=True) if sizes.get(label, 1) == 1}

    def matrices(x: Secret, labels: Labels, first: Labels, second: Labels) -> Secret:
        x = x.transpose(*map(labels.index, batch + first + second))
        outer = x.shape[: len(batch)]
        x = x.broadcast_to((*outer, *(sizes[label] for label in first + second)))
        return x.reshape(*outer, *(math.prod(sizes[label] for label in group) for group in (first, second)))

    product = matrices(a, left, rows, inner) @ matrices(b, right, inner, columns)
    return product.reshape(tuple(sizes[label] for label in batch + rows + columns)), batch + rows + columns


def einsum(equation: str, *operands: Secret) -> Secret:
    terms, wanted = _parse(equation, [x.ndim for x in operands])
    result, labels = _keep(operands[0], terms[0], set(wanted).union(*terms[1:]))
    for index in range(1, len(operands)):
        needed = set(wanted).union(*terms[index + 1 :])
        if index > 1:  # the next factor would magnify a random last place
            result = round_to_format(result)
        result, labels = _contract(result, labels, *_keep(operands[index], terms[index], needed | {*labels}), needed)
    return result.transpose(*map(labels.index, wanted))
