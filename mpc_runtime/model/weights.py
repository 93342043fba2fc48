"""A model's secret constants, and the public facts about them that a plan states."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpc_runtime.errors import ModelError, UnsupportedModelError
from mpc_runtime.model.plan import Weight
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.formats import Format

SURVIVING_BITS = 6  # the least that a product's weights may keep


@dataclass(eq=False)
class Parameter:
    """A secret constant in the clear. One that is multiplied has the axes that one result sums over."""

    value: int
    array: Words
    label: str
    summed: tuple[int, ...] | None

    def __post_init__(self) -> None:
        if self.array.dtype.kind not in "biuf":
            raise UnsupportedModelError(
                f"{self.label} has a constant of type {self.array.dtype}, which is not a real number"
            )
        if not math.isfinite(self.largest):
            raise ModelError(f"a weight of {self.label} is NaN or infinite; check the training run and export it again")

    @property
    def real(self) -> bool:
        return self.array.dtype.kind == "f"

    @cached_property
    def largest(self) -> float:
        return max(abs(float(self.array.min(initial=0))), abs(float(self.array.max(initial=0))))

    @cached_property
    def norm(self) -> float:
        """The most that the magnitudes of one result's factors sum to."""
        return float(np.abs(self.array).sum(self.summed, np.float64).max(initial=0))

    @property
    def terms(self) -> int:
        return math.prod(self.array.shape[axis] for axis in self.summed or ())

    def units(self, fraction: int) -> float:
        """A bound on the norm once the factors are rounded, in units of the last place."""
        return math.ldexp(self.norm, fraction) + self.terms / 2

    def fits(self, format: Format) -> bool:
        return self.largest < format.limit - 2.0**-format.fraction / 2

    def as_addend(self, format: Format) -> Weight:
        if self.real:
            return Weight(self.value, self.array.shape, format)
        return Weight(self.value, self.array.shape, format, "bit" if self.array.dtype.kind == "b" else "integer")

    def as_factor(self, fraction: int, gain: int, width: int) -> Weight:
        return Weight(self.value, self.array.shape, Format(fraction, width), gain=gain, terms=self.terms)
