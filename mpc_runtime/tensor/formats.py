"""Number formats, and the public bounds that say when a tensor must return to its format."""

import msgspec

# What a product leaves free at the top of its word, so that the guard sees an overflow.
RESERVED_BITS = 3
LEAST_RESERVED_BITS = 2  # for a large tensor in the 32-bit ring, where many values overflow together


class Format(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Signed numbers of `width` bits, of which `fraction` lie after the point."""

    fraction: int
    width: int

    @property
    def limit(self) -> float:
        """Values lie in [-limit, limit)."""
        return 2.0 ** (self.width - 1 - self.fraction)


class Bounds(msgspec.Struct, frozen=True, gc=False):
    """A closed interval of integers, in units of a tensor's last place."""

    low: int
    high: int

    @staticmethod
    def of_width(width: int) -> "Bounds":
        return Bounds(-(1 << width - 1), (1 << width - 1) - 1)

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def width(self) -> int:
        """Signed bits that hold every value, and at least two."""
        return max(-self.low - 1, self.high, 1).bit_length() + 1

    def __add__(self, other: "Bounds") -> "Bounds":
        return Bounds(self.low + other.low, self.high + other.high)

    def __neg__(self) -> "Bounds":
        return Bounds(-self.high, -self.low)

    def __mul__(self, other: "Bounds | int") -> "Bounds":
        low, high = (other, other) if isinstance(other, int) else (other.low, other.high)
        corners = self.low * low, self.low * high, self.high * low, self.high * high
        return Bounds(min(corners), max(corners))

    def __or__(self, other: "Bounds") -> "Bounds":
        return Bounds(min(self.low, other.low), max(self.high, other.high))

    def __lshift__(self, bits: int) -> "Bounds":
        return Bounds(self.low << bits, self.high << bits)

    def rounded(self, shift: int) -> "Bounds":
        """After a cut drops `shift` bits."""
        return Bounds((self.low >> shift) - 1, (self.high >> shift) + 2) if shift else self


ZERO = Bounds(0, 0)
BIT = Bounds(0, 1)
