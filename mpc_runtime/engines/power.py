"""Powers of two of a secret, which a protocol with shortcuts finds from one opening."""

from dataclasses import dataclass

import numpy as np

from mpc_runtime.ring.words import Words

STEP = 20  # fraction bits of an exponent
EDGE_STEP = STEP - 3  # its edges are known to an eighth
LOWEST = 9  # eighths, from which a gate is sure to be open
HELD_BITS = 61  # the most octaves and bits of precision together


@dataclass(frozen=True, slots=True)
class Power:
    """At v = cut / 2^STEP with 1 <= v < octaves, its value is 2^(v + scale).

    The error is under one unit plus 2^(1 - precision) of the value, and depends on the masks.
    """

    octaves: int
    scale: int  # at least two under `precision`
    precision: int  # at most 30
    gated: bool = False  # it is zero for v <= 1, and may be for v < 9/8
    limit: int = 0  # of a gated one, in eighths: v is reported if it is an eighth past this, and may be if it is past
    mirrored: bool = False  # a switch that is off negates the value, which it otherwise clears
    whole: bool = False  # the cut is v itself. A whole value y is then exact, but with probability y / 2^64

    @property
    def edges(self) -> list[int]:
        return [LOWEST] * self.gated + [self.limit + 1] * bool(self.limit)

    def __call__(self, numbers: Words, switch: Words | None) -> tuple[Words, Words]:
        """In the clear, at signed numbers: the values, and where they are past the limit."""
        numbers = numbers if self.gated else (numbers << STEP * self.whole) % (64 << STEP)
        eighths, exponents = numbers >> EDGE_STEP, np.clip(numbers / 2**STEP, 0, self.octaves)
        on = eighths >= LOWEST if self.gated else True if switch is None else switch & 1
        values = np.rint(np.exp2(exponents + self.scale)) * np.where(on, 1, -self.mirrored)
        return np.asarray(values).astype(np.int64), np.asarray((eighths > self.limit) & bool(self.limit))
