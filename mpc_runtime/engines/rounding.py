"""Rounding to nearest, whatever the shares. A client who runs a party could find weights from random rounding."""

from typing import Any, cast

import numpy as np

from mpc_runtime.engines.base import Cut, Engine
from mpc_runtime.engines.share import Share

_CUTS = frozenset(["truncate", "relu", "split_sign", "widen", "non_negative", "reached", "spline"])


def nearest(engine: Engine, x: Share, shift: int) -> Share:
    """The nearest multiple of 2^shift, not spread. The evaluators clear their low bits, and add those bits' carry."""
    ring = engine.ring
    x = engine.refreshed(x.plus(engine.constant(ring.encode(1, shift - 1))))
    low = x if x.blank else Share(np.asarray(x.words & (1 << shift) - 1))
    carry = engine.constant(ring.encode(1, 0)).plus(engine.non_negative(low, Cut(0, shift + 1)), subtract=True)
    return x.plus(low, subtract=True).plus(carry, shift)


class _ExactRounding:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._engine, name)

        def cut_exactly(x: Share, cut: Cut, *rest: Any) -> Any:
            return member(nearest(self._engine, x, cut.shift) if cut.shift and not cut.final else x, cut, *rest)

        return cut_exactly if name in _CUTS else member


def rounding_exactly(engine: Engine) -> Engine:
    """The same engine, but that each cut is first given a number with no bits to lose."""
    return cast(Engine, _ExactRounding(engine))
