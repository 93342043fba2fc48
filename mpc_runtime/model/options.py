"""What a model's owner may choose when sharing it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from numpy.typing import ArrayLike

from mpc_runtime.errors import InputError
from mpc_runtime.tensor.formats import RESERVED_BITS, Format

_EXTRA_WEIGHT_BITS = 4
_LEAST_WEIGHT_BITS = 6

Samples = Sequence[Mapping[str, ArrayLike]]


@dataclass(frozen=True)
class Options:
    """`range` and `fraction_bits` set one format for all tensors. With `calibrate` they are the least that one gets."""

    ring: int = 64
    range: float | None = None
    fraction_bits: int | None = None
    calibrate: Samples | None = None
    exact_rounding: bool = False  # for clients who also run a party
    public_inputs: Sequence[str] = ()  # those that an operator needs as structure, such as a shape
    padding: Mapping[str, float] | None = None  # what lengthens each input to fit a dealer's material

    def __post_init__(self) -> None:
        if not isinstance(self.public_inputs, list | tuple):
            raise InputError(f"public_inputs takes a list of names, not {self.public_inputs!r}")
        if self.padding is not None and not (
            isinstance(self.padding, Mapping) and all(isinstance(value, Real) for value in self.padding.values())
        ):
            raise InputError(f"padding takes a dictionary with a number for each input's name, not {self.padding!r}")
        if not isinstance(self.ring, int) or self.ring not in (32, 64):
            raise InputError(f"the ring has 32 or 64 bits, not {self.ring!r}")
        if self.range is not None and not (isinstance(self.range, Real) and 1 <= self.range < 2.0**self.ring):
            raise InputError(f"the range must be a number from 1 to 2^{self.ring}, not {self.range!r}")
        if self.fraction_bits is not None and not (
            isinstance(self.fraction_bits, Integral) and 1 <= self.fraction_bits < self.ring
        ):
            raise InputError(f"there must be from 1 to {self.ring - 1} fraction bits, not {self.fraction_bits!r}")
        if self.calibrate is not None and not (
            isinstance(self.calibrate, Sequence)
            and self.calibrate
            and all(isinstance(sample, Mapping) for sample in self.calibrate)
        ):
            raise InputError("calibrate takes a list of one or more samples, each a dictionary of arrays by input name")
        if self.weight_fraction < min(_LEAST_WEIGHT_BITS, self.format.fraction + _EXTRA_WEIGHT_BITS):
            raise InputError(
                f"a range of ±{self.format.limit:g} with {self.format.fraction} fraction bits leaves no room for "
                f"products in {self.ring} bits; lower --range or --fraction-bits"
            )

    @classmethod
    def named(cls, options: Mapping[str, Any]) -> "Options":
        if unknown := sorted(set(options) - set(cls.__dataclass_fields__)):
            raise InputError(f"{unknown[0]!r} is not an option; choose from {', '.join(cls.__dataclass_fields__)}")
        return cls(**options)

    @property
    def format(self) -> Format:
        """What is not chosen is ±32768 or 16 fraction bits. In the 32-bit ring it is the rest of half a word."""
        whole = None if self.range is None else math.ceil(math.log2(self.range))
        fraction = None if self.fraction_bits is None else int(self.fraction_bits)
        if fraction is None:
            fraction = 16 if self.ring == 64 else 8 if whole is None else max(1, 15 - whole)
        if whole is None:
            whole = 15 if self.ring == 64 else max(0, 15 - fraction)
        return Format(fraction, fraction + 1 + whole)

    @property
    def integer_format(self) -> Format:
        return Format(0, max(self.ring // 2, self.format.width - self.format.fraction))

    @property
    def weight_fraction(self) -> int:
        """A product takes the format's width, these bits and one more. The rest of the word shows an overflow."""
        room = self.ring - RESERVED_BITS - 1 - self.format.width
        return room if self.ring == 32 else min(room, self.format.fraction + _EXTRA_WEIGHT_BITS)
