"""What a model's owner may choose when sharing it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from mpc_runtime.errors import InputError
from mpc_runtime.tensor.formats import Format

_DEFAULT_RANGE, _DEFAULT_FRACTION = 32768, 16
_EXTRA_WEIGHT_BITS = 4


@dataclass(frozen=True)
class Options:
    ring: int = 64
    range: float | None = None
    fraction_bits: int | None = None
    calibrate: Sequence[Mapping[str, ArrayLike]] | None = None

    def __post_init__(self) -> None:
        if self.ring != 64 or self.calibrate is not None:
            raise InputError("only the 64-bit ring without calibration is available")
        if self.range is not None and not 1 <= self.range < math.inf:
            raise InputError(f"the range must be a number of at least 1, not {self.range}")
        if self.fraction_bits is not None and self.fraction_bits < 1:
            raise InputError(f"there must be at least one fraction bit, not {self.fraction_bits}")
        if self.format.width + self.weight_fraction + 4 > self.ring:
            raise InputError(
                f"a range of ±{self.format.limit:g} with {self.format.fraction} fraction bits leaves no room for "
                f"products in {self.ring} bits; lower --range or --fraction-bits"
            )

    @property
    def format(self) -> Format:
        fraction = self.fraction_bits or _DEFAULT_FRACTION
        return Format(fraction, fraction + 1 + math.ceil(math.log2(self.range or _DEFAULT_RANGE)))

    @property
    def weight_fraction(self) -> int:
        return self.format.fraction + _EXTRA_WEIGHT_BITS
