"""How a tensor returns to its format: which cut to take, and what is known afterwards. All of this is public."""

from dataclasses import dataclass
from functools import lru_cache

from mpc_runtime.errors import RangeError
from mpc_runtime.tensor.formats import LEAST_RESERVED_BITS, Bounds, Format

NARROW = "pass samples with --calibrate, or narrow --range or --fraction-bits"


@dataclass(frozen=True, slots=True)
class Settlement:
    shift: int
    width: int
    checked: bool  # the bounds do not prove that the value fits, so the guard must
    fraction: int
    bounds: Bounds

    @property
    def confined(self) -> Bounds:
        """What `Engine.confine` proves in place of this signed cut, with no bit dropped."""
        end = (2 << self.shift + self.width) // 3
        return Bounds(-end, end)


def fits(ring_bits: int, fraction: int, bounds: Bounds, target: Format) -> bool:
    """Whether a later cut to `target` will be right or caught.

    The word may pass 2^(k-1), as long as it cannot wrap all the way round into the range that the guard accepts.
    """
    step = target.width + 1 + fraction - target.fraction
    return bounds.magnitude <= 1 << ring_bits - 3 or guard_can_tell(ring_bits, bounds, step)


def likely_fits(ring_bits: int, fraction: int, target: Format) -> bool:
    """What the 32-bit ring settles for where `fits` fails. A value that wraps the word is caught unless it happens to
    land in the format's range, which takes up little of the word.
    """
    return ring_bits == 32 and target.width + fraction - target.fraction <= ring_bits - LEAST_RESERVED_BITS


def guard_can_tell(ring_bits: int, bounds: Bounds, step: int) -> bool:
    return step < ring_bits and bounds.magnitude <= (1 << ring_bits) - (1 << max(step, 0))


def unprovable(target: Format) -> RangeError:
    return RangeError(
        f"with a range of ±{target.limit:g} and {target.fraction} fraction bits, a result could wrap the word "
        f"unnoticed; {NARROW}"
    )


@lru_cache(4096)
def plan(ring_bits: int, fraction: int, bounds: Bounds, target: Format, signed: bool) -> Settlement:
    """A `signed` cut compares, and proves the format's range. The other is cheaper, and proves three times that."""
    shift = min(max(0, fraction - target.fraction), ring_bits - 5)
    rounded = bounds.rounded(shift)
    allowed = max(3, target.width - (target.fraction - (fraction - shift)))
    width, checked = min(rounded.width, allowed), rounded.width > allowed
    if shift and not signed and width == ring_bits // 2:
        # The cut needs a spare bit, and giving up the last place keeps it within half a word.
        return plan(ring_bits, fraction, bounds, Format(fraction - shift - 1, width - 1), signed)
    if checked:
        rounded = Bounds.of_width(width) * (1 if signed else 3)
    width += not signed
    caught = shift + width < ring_bits if ring_bits == 32 else guard_can_tell(ring_bits, bounds, shift + width)
    if shift + width > ring_bits or (checked and not caught):
        raise unprovable(target)
    return Settlement(shift, width, checked, fraction - shift, rounded)
