"""The scheme's fixed sizes, and the widths that follow from its noise bounds. protocols/2pc-lattice.md derives them."""

import math

DEGREE = 8192
PRIMES = tuple(2**50 - 2 * DEGREE * index + 1 for index in (1, 13, 67, 91))
LIMBS = len(PRIMES)
DIGIT_BITS = 50
MODULUS = math.prod(PRIMES)
MODULUS_BITS = LIMBS * DIGIT_BITS

ERROR_COINS = 21  # a centred binomial with a standard deviation of 3.24
PUBLIC_KEY_WIDTH = 136
FLOOD_MARGIN_BITS = 58  # a flood is this much wider than the root mean square of the noise that it hides
HINT_BITS = 3  # all that a reply holds of each coefficient of its body
MOST_BLOCKS = 128  # ciphertexts summed into one
MOST_MERGED = 64  # sums merged into one reply

_ERROR_VARIANCE = 11  # 10.5 from the error, and at most 1/4 from encoding
_ROUNDING_VARIANCE_DIVISOR = 11  # 12 for a uniform error, less a margin for the uneven ends of the range


def flood_bits(plain_bits: int) -> int:
    """A flood spans a quarter of the gap between two plaintexts, to either side."""
    return MODULUS_BITS - plain_bits - 2


def reply_width(plain_bits: int) -> int:
    """The bits sent of each coefficient of a reply's mask."""
    return plain_bits + 12


def digit_widths(width: int) -> list[int]:
    """The bits sent of each mixed-radix digit, lowest digit first, when a coefficient is cut to `width` bits."""
    return [min(max(width - DIGIT_BITS * (LIMBS - 1 - limb), 0), DIGIT_BITS) for limb in range(LIMBS)]


def digit_step(limb: int, bits: int) -> int:
    """A digit is rounded to a multiple of this. The number of levels is odd, so that rounding has no bias."""
    return -(-PRIMES[limb] // max(2**bits - 1, 1))


def rounding_step(width: int) -> int:
    """Twice the largest error of a coefficient that is cut to `width` bits, or slightly more."""
    limb, bits = next((limb, bits) for limb, bits in enumerate(digit_widths(width)) if bits)
    return (digit_step(limb, bits) | 1) * math.prod(PRIMES[:limb])


def fresh_width(plain_bits: int, squared_norm: int) -> int:
    """The fewest bits of a fresh coefficient for which weights of this Euclidean norm use half the noise budget."""
    budget = 4 ** (flood_bits(plain_bits) - FLOOD_MARGIN_BITS - 1)
    for width in range(plain_bits + FLOOD_MARGIN_BITS, MODULUS_BITS + 1):
        if (_ERROR_VARIANCE + rounding_step(width) ** 2 // _ROUNDING_VARIANCE_DIVISOR) * squared_norm <= budget:
            return width
    raise ValueError("no flood hides the noise of weights this large")
