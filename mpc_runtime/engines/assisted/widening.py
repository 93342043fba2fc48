"""From an opened cut back to shares of whole words, with no further round.

As integers, x = c - m + 2^width wrap, and the wrap follows from the top bits of c and m once the sign of x is known.
"""

from functools import partial

import numpy as np

from mpc_runtime.engines.assisted.party import Evaluator, Helper
from mpc_runtime.engines.base import Cut
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words

_ONE = np.uint64(1)


@kernel
def _complete_words(m: In, beta: In, shares: Out) -> None:
    first, second, third = shares[0], shares[1], shares[2]
    for i in range(m.size):
        first[i] = beta[i] - first[i]
        second[i] = m[i] - second[i]
        third[i] = beta[i] * m[i] - third[i]


@kernel
def _complete_tops(m: In, beta: In, top: np.uint64, shares: Out) -> None:
    first, second = shares[0], shares[1]
    for i in range(m.size):
        mu = m[i] >> m.dtype.type(top)
        first[i] = mu - first[i]
        second[i] = (mu & beta[i]) - second[i]


@kernel
def _select(
    z: In, c: In, flipped: In, words: In, tops: In, relu: Out, rest: Out, one: np.uint64, shift: int, top: int
) -> None:
    """Shares of ReLU(x); and in `rest` of the residue, of x, and of b = [x >= 0]. flipped = b ^ beta is public."""
    word = z.dtype.type
    beta, m, beta_m, mu, beta_mu = words[0], words[1], words[2], tops[0], tops[1]
    residue, value, sign = rest[0], rest[1], rest[2]
    for i in range(z.size):
        flip, high = np.uint64(0) - flipped[i], np.uint64(0) - (c[i] >> word(top))
        b = word(beta[i] + (flip & (one - beta[i] - beta[i])))
        b_m = word(beta_m[i] + (flip & (m[i] - beta_m[i] - beta_m[i])))
        b_mu = word(beta_mu[i] + (flip & (mu[i] - beta_mu[i] - beta_mu[i])))
        relu[i] = b * c[i] - b_m + ((b_mu & ~high) << word(top) << _ONE)
        wrap = word((b_mu & ~high) - (high & (one - b - mu[i] + b_mu)))
        x = word(one * c[i] - m[i] + (wrap << word(top) << _ONE))
        residue[i], value[i], sign[i] = z[i] - (x << word(shift)), x, b


@kernel
def _unwrap(z: In, c: In, m: In, mu: In, value: Out, residue: Out, one: np.uint64, shift: int, top: int) -> None:
    """x + offset is not negative and has no top bit, so it wrapped just if m has its top bit and c has not."""
    word = z.dtype.type
    offset = word(_ONE << np.uint64(top - 1))
    keep = word((offset << np.uint64(2)) - _ONE)
    for i in range(z.size):
        moved = word((c[i] + offset) & keep)
        wrap = word(mu[i] & ((moved >> word(top)) - _ONE))
        value[i] = one * (moved - offset) - m[i] + (wrap << word(top) << _ONE)
        residue[i] = z[i] - (value[i] << word(shift))


def deal_selection(helper: Helper, m: Words, beta: Words, cut: Cut) -> None:
    """Deal beta, m and beta m; then m's top bit mu and beta mu, whose low bits suffice."""
    ring, spare = helper.ring, helper.ring.bits - cut.width
    helper.deal((3, m.size), ring.dtype, ring.bits, partial(_complete_words, m, beta))
    helper.deal((2, m.size), ring.holder(spare), spare, partial(_complete_tops, m, beta, np.uint64(cut.width - 1)))


def select(party: Evaluator, z: Words, c: Words, flipped: Words, cut: Cut, relu: Words) -> Words:
    """Write the ReLU, and return the rows: residue, value, sign."""
    ring, spare = party.ring, party.ring.bits - cut.width
    words, tops = party.dealt((3, c.size), ring.dtype, ring.bits), party.dealt((2, c.size), ring.holder(spare), spare)
    rest = np.empty((3, c.size), ring.dtype)
    _select(z, c, flipped, words, tops, relu, rest, np.uint64(party.leads), cut.shift, cut.width - 1)
    return rest


def deal_unwrapping(helper: Helper, m: Words, cut: Cut) -> None:
    spare, mu = helper.ring.bits - cut.width, m >> cut.width - 1
    helper.deal_words(m)
    helper.deal(m.shape, helper.ring.holder(spare), spare, lambda share: np.subtract(mu, share, out=share))


def unwrap(party: Evaluator, z: Words, c: Words, cut: Cut, value: Words) -> Words:
    """Write the value, and return the residue."""
    spare, residue = party.ring.bits - cut.width, np.empty_like(value)
    m, mu = party.dealt_words(c.size), party.dealt(c.shape, party.ring.holder(spare), spare)
    _unwrap(z, c, m, mu, value, residue, np.uint64(party.leads), cut.shift, cut.width - 1)
    return residue


def unmask_bits(party: Evaluator, flipped: Words) -> Words:
    """Shares of b, from the public b ^ beta and a deal of beta."""
    beta = party.dealt_words(flipped.size)
    return np.where(flipped, party.ring.word(party.leads) - beta, beta)
