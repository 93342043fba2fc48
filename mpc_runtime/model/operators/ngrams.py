"""Counting n-grams of integer tokens. The plan shows the number of columns, and not which n-gram each one counts."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model.graph import FLOAT, Graph, Step
from mpc_runtime.model.operators.lowering import Lowering
from mpc_runtime.model.operators.ml_columns import match
from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.plan import within_limits
from mpc_runtime.ops import logic
from mpc_runtime.tensor.secret import Secret, Value


@operator("TfIdfVectorizer", lowering=True, choices={"mode": ("TF", "IDF", "TFIDF")})
def tf_idf(
    graph: Graph,
    step: Step,
    x: str,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> None:
    if not 1 <= min_gram_length <= max_gram_length <= len(ngram_counts) or min(max_skip_count, *ngram_indexes) < 0:
        raise ValueError("a length, a count or an index is out of range")
    if len(set(ngram_indexes)) < len(ngram_indexes):
        raise UnsupportedModelError("two n-grams in one column")
    parts = enumerate(pairwise([*ngram_counts, len(pool_int64s)]), 1)
    grams = [tuple(gram) for n, (start, end) in parts for gram in np.reshape(pool_int64s[start:end], (-1, n))]
    shape = within_limits([max_gram_length, max(ngram_indexes) + 1])
    if len(set(grams)) < len(grams) or 0 < len(weights) < shape[1]:
        raise ValueError("an n-gram is listed twice, or a column has no weight")
    if mode != "TF" and weights and [weights[column] for column in ngram_indexes] != list(weights):
        raise UnsupportedModelError(
            "weights with reordered ngram_indexes, which ONNX's implementations read differently"
        )
    tokens, lengths = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    for gram, column in zip(grams, ngram_indexes, strict=True):
        if min_gram_length <= len(gram) <= max_gram_length:
            tokens[: len(gram), column], lengths[len(gram) - 1, column] = gram, 1
    then = Lowering(graph, step)
    counts = then("CountGrams", x, tokens, lengths, shortest=min_gram_length, skips=max_skip_count)
    y = then("Cast", then("Greater", counts, np.array(0)) if mode == "IDF" else counts, to=FLOAT)
    then.give(then("Mul", y, np.array(weights[: shape[1]], np.float32)) if weights and mode != "TF" else y)


@operator("CountGrams", internal=True)
def count_grams(x: Secret, tokens: Secret, lengths: Secret, *, shortest: int, skips: int) -> Value:
    """Each column of `tokens` is an n-gram with padding after it, and that of `lengths` marks its last token."""
    if x.ndim > 2:
        raise ValueError("it takes a sequence of tokens, or a batch of them")
    x = x if x.ndim else x[None]
    within_limits([*x.shape, *tokens.shape])
    size, matches = x.shape[-1], match(x[..., None], tokens)  # [..., position, token of the n-gram, column]
    counts: Value = np.zeros((*x.shape[:-1], tokens.shape[1]), np.int64)
    for n in range(shortest, min(tokens.shape[0], size) + 1):
        for stride in range(1, 2 if n == 1 else min(skips + 1, (size - 1) // (n - 1)) + 1):
            starts = size - stride * (n - 1)
            found = reduce(logic.logical_and, (matches[..., i * stride : i * stride + starts, i, :] for i in range(n)))
            counts = counts + found.sum(-2) * lengths[n - 1]
    return counts
