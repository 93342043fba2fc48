"""How large a tensor was on the samples, and which format suits that."""

import math
from dataclasses import dataclass

import numpy as np

from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Weight
from mpc_runtime.model.weights import Parameter
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.formats import LEAST_RESERVED_BITS, RESERVED_BITS, Format

UNEVEN_BITS = 6  # between a table's largest and smallest column
_SMALL_COLUMN_BITS = 8  # a column may be small by chance, so it is followed only so far
_TINY_BITS = 4
_MOST_COLUMNS = 1 << 16
_MANY, _FEW = 4096, 64  # values seen
_LARGE = 1 << 16  # values a row
_LEAST_EXPONENT, _MOST_EXPONENT = -48, 64


def exponent_above(magnitude: float) -> int:
    return min(max(math.frexp(magnitude)[1], _LEAST_EXPONENT), _MOST_EXPONENT)


@dataclass
class Size:
    peak: float = 0.0
    count: int = 0
    columns: Words | None = None  # the peak of each column of a table

    def see(self, values: Words, table: bool = False) -> "Size":
        peak = max(float(values.max(initial=0)), -float(values.min(initial=0)))
        if table and 0 < values.ndim <= 2 and values.shape[-1] <= _MOST_COLUMNS:
            return self.include(Size(peak, values.size, np.abs(np.atleast_2d(values)).max(0, initial=0)))
        return self.include(Size(peak, values.size))

    def include(self, other: "Size") -> "Size":
        if other.columns is not None and (self.columns is None or self.columns.shape != other.columns.shape):
            self.columns = other.columns
        elif other.columns is not None and self.columns is not None:
            self.columns = np.maximum(self.columns, other.columns)
        self.peak, self.count = max(self.peak, other.peak), self.count + other.count
        return self

    @property
    def exponent(self) -> int:
        return exponent_above(self.peak)

    @property
    def least_exponent(self) -> int:
        """That of the smallest column."""
        if self.columns is None or not self.columns.any():
            return self.exponent
        least = exponent_above(self.columns[self.columns > 0].min())
        return max(least, min(self.exponent, 0) - _SMALL_COLUMN_BITS)

    @property
    def uneven(self) -> bool:
        return self.exponent - self.least_exponent >= UNEVEN_BITS


class Policy:
    """The 64-bit ring has bits to spare, so it keeps the usual fraction wherever that serves."""

    headroom = 4
    precision = 16  # bits below the largest value
    narrowest, widest, widest_table = 26, 36, 48
    narrowest_integer = 24
    most_gain_bits = 32

    def __init__(self, options: Options) -> None:
        self.bits, self._options = options.ring, options
        self._least_whole = math.ceil(math.log2(options.range)) if options.range else _LEAST_EXPONENT

    def _whole_bits(self, size: Size) -> int:
        return max(size.exponent + self.headroom, self._least_whole)

    def _fraction(self, size: Size) -> int:
        # A tiny tensor is magnified later, and its rounding with it.
        extra = _TINY_BITS if size.exponent < -_TINY_BITS else 0
        return max(self._options.format.fraction, self.precision + extra - size.exponent)

    def real(self, size: Size) -> Format:
        whole, fraction = self._whole_bits(size), self._fraction(size)
        if size.uneven:
            fraction = max(fraction, self.precision - 2 - size.least_exponent)
        fraction = min(fraction, (self.widest_table if size.uneven else self.widest) - 1 - whole)
        if self._options.fraction_bits:
            fraction = max(fraction, min(self._options.fraction_bits, self.widest_table - 1 - whole))
        return Format(fraction, max(1 + whole + fraction, self.narrowest))

    def integer(self, size: Size) -> Format:
        return Format(0, min(max(self._whole_bits(size) + 1, self.narrowest_integer), self.bits - RESERVED_BITS))

    def addend(self, parameter: Parameter, fraction: int) -> Weight:
        whole = exponent_above(parameter.largest * 1.01)
        if not parameter.real:
            return parameter.as_addend(Format(0, max(whole + 1, self.narrowest_integer)))
        fraction = min(fraction, self.widest_table - 1 - whole)
        return parameter.as_addend(Format(fraction, max(1 + whole + fraction, self.narrowest)))

    def reserve(self, values: int) -> int:
        """For a result of so many values a row."""
        return RESERVED_BITS

    def product_fraction(self, result: Format, values: int) -> int:
        """The most fraction bits of two factors that leave the result its reserve in the word."""
        return self.bits - self.reserve(values) - 1 - result.width + result.fraction

    def factor(self, parameter: Parameter, other: Format, total: int) -> Weight:
        """As many fraction bits as the product has left, and as prove that the word cannot wrap."""
        fraction = total - other.fraction
        provable = self.fraction_for_gain(parameter, min(self.bits - 3 - other.width, self.most_gain_bits))
        return self.with_fraction(parameter, self._choose(parameter, fraction, provable))

    def _choose(self, parameter: Parameter, roomy: int, provable: int) -> int:
        return min(roomy, provable)

    def fraction_for_gain(self, parameter: Parameter, gain_bits: int) -> int:
        return gain_bits - exponent_above(parameter.norm * 1.01)

    def with_fraction(self, parameter: Parameter, fraction: int) -> Weight:
        fraction = min(fraction, self.bits + 16)
        gain = 1 << math.ceil(parameter.units(fraction)).bit_length()
        return parameter.as_factor(fraction, gain, min(gain.bit_length() + 1, self.bits - 2))


class NarrowPolicy(Policy):
    """In the 32-bit ring a tensor takes half a word, and each bit of headroom is one less of precision."""

    precision = 12
    narrowest, widest, widest_table = 16, 16, 26
    narrowest_integer = 16

    def _whole_bits(self, size: Size) -> int:
        return max(size.exponent + 1 + (size.count < _MANY) + (size.count < _FEW), self._least_whole)

    def _fraction(self, size: Size) -> int:
        return self.widest - 1 - self._whole_bits(size)

    def factor(self, parameter: Parameter, other: Format, total: int) -> Weight:
        """A wider input gives up its last places as it is multiplied."""
        excess = max(0, other.width - NarrowPolicy.widest)
        return super().factor(parameter, Format(other.fraction - excess, other.width - excess), total)

    def reserve(self, values: int) -> int:
        return LEAST_RESERVED_BITS if values >= _LARGE else RESERVED_BITS

    def _choose(self, parameter: Parameter, roomy: int, provable: int) -> int:
        """A proof is worth one bit, and no more."""
        if provable >= roomy - 1:
            return min(roomy, provable)
        return min(roomy, self.bits - 5 - exponent_above(parameter.largest))


class FinePolicy(NarrowPolicy):
    """For a model that half a word cannot serve. It sends more, and only what is not multiplied gains by it."""

    narrowest = widest = 24
