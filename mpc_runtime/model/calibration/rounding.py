"""Rounding weights so that their errors cancel on inputs like the samples. The 32-bit ring has few bits for them.

The terms of a sum are rounded one by one, and each error is passed on to the later terms whose inputs go with its own,
as in GPTQ (Frantar et al., 2022). Only weights change, so the parties learn nothing more.
"""

import math

import numpy as np

from mpc_runtime.model.weights import Parameter
from mpc_runtime.ring.bilinear import Bilinear, Convolution, MatrixProduct
from mpc_runtime.ring.patches import pad, unfold
from mpc_runtime.ring.words import Words

_BLOCK = 160  # terms that share their errors; the time grows with this
_POSITIONS = 384  # looked at in one sample
_DAMPING = 0.005  # of the mean square, and more where few positions were seen


class Moments:
    """The second moments of the inputs that one weight is multiplied by: [groups, blocks, terms, terms]."""

    def __init__(self, parameter: Parameter, bilinear: Bilinear) -> None:
        self.parameter, self._bilinear = parameter, bilinear
        self._groups = bilinear.groups if isinstance(bilinear, Convolution) else 1
        taps = math.prod(parameter.array.shape[2:])
        whole = taps if taps <= _BLOCK else 1  # neighbouring pixels go together best, so a block holds whole windows
        self._blocks = -(-parameter.terms // (_BLOCK // whole * whole))
        self._block = -(-parameter.terms // (self._blocks * whole)) * whole
        self._sums = np.zeros((self._groups, self._blocks, self._block, self._block))
        self._count = 0

    @staticmethod
    def suit(parameter: Parameter, bilinear: Bilinear) -> bool:
        """For the right operand of a product."""
        matrix = isinstance(bilinear, MatrixProduct) and parameter.array.ndim == 2
        return (matrix or isinstance(bilinear, Convolution)) and parameter.terms > 1 and parameter.largest > 0

    def _in_blocks(self, rows: Words) -> Words:
        """[groups, n, terms] as [groups, blocks, block, n]."""
        padded = pad(rows, [(0, self._blocks * self._block - rows.shape[-1])])
        return np.ascontiguousarray(padded.reshape(*rows.shape[:2], self._blocks, self._block).transpose(0, 2, 3, 1))

    def see(self, bilinear: Bilinear, numbers: Words, fraction: int) -> None:
        if bilinear != self._bilinear or not numbers.size:
            return
        if isinstance(bilinear, Convolution):
            positions = _some(math.prod(bilinear.window.output(numbers.shape[2:])), -(-_POSITIONS // len(numbers)))
            numbers = unfold(numbers, bilinear.window, positions).swapaxes(1, 2)
        rows = numbers.reshape(-1, self._groups, self.parameter.terms)
        rows = rows[_some(len(rows), 2 * _POSITIONS)].astype(np.float32)
        blocks = self._in_blocks(rows.swapaxes(0, 1))
        self._sums += np.ldexp(blocks @ blocks.swapaxes(2, 3), -2 * fraction, dtype=np.float64)
        self._count += len(rows)

    def _factor(self) -> Words:
        """An upper triangular R, for which R R^T is the damped mean."""
        mean = self._sums / max(1, self._count)
        level = np.einsum("gbii->gb", mean) / self._block
        damping = np.where(level > 0, level, 1e-30) * max(_DAMPING, 0.1 * self._block / max(1, self._count))
        damped = mean + damping[..., None, None] * np.eye(self._block)
        return np.linalg.cholesky(damped[..., ::-1, ::-1])[..., ::-1, ::-1]

    def input_fraction(self, total: int, by_client: bool) -> int:
        """Of `total` fraction bits for the input and the weights, the input's part that makes the least noise."""
        weights = self.parameter.array
        outputs = weights.size // self.parameter.terms
        # A client rounds to nearest, and a cut at random. A weight's error is the same everywhere, so it counts double.
        from_input = np.square(weights, dtype=np.float64).sum() / outputs / (12 if by_client else 4)
        from_weights = np.square(np.einsum("gbii->gbi", self._factor())).sum() / self._groups / 6
        return round(total / 2 + math.log2(from_input / from_weights) / 4)

    def rounded(self, fraction: int) -> Parameter:
        parameter, factor = self.parameter, self._factor()
        matrix = isinstance(self._bilinear, MatrixProduct)
        rows = (parameter.array.T if matrix else parameter.array).reshape(self._groups, -1, parameter.terms)
        units = self._in_blocks(np.ldexp(rows, fraction, dtype=np.float64))
        passed_on = (factor / np.einsum("gbii->gbi", factor)[..., None, :]).swapaxes(2, 3).astype(np.float32, order="C")
        errors = np.zeros(units.shape, np.float32)
        for term in range(self._block):
            owed = passed_on[..., term, None, :term] @ errors[..., :term, :]
            whole = np.rint(units[..., term, :] + owed[..., 0, :])
            errors[..., term, :], units[..., term, :] = units[..., term, :] - whole, whole
        rows = units.transpose(0, 3, 1, 2).reshape(rows.shape[0] * rows.shape[1], -1)[:, : parameter.terms]
        array = np.ldexp(rows.T if matrix else rows, -fraction, order="C").reshape(parameter.array.shape)
        return Parameter(parameter.value, array, parameter.label, parameter.summed)


def _some(count: int, most: int) -> Words:
    """A fixed choice, so that calibration can be repeated."""
    return np.random.default_rng(0).choice(count, min(count, most), replace=False)
