"""Compiling a protocol's kernels, or loading them from disk, before the first request needs them."""

import numpy as np

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.protocol import Protocol
from mpc_runtime.engines.spline import FEWEST_PIECES, Spline
from mpc_runtime.engines.threads import run_parties
from mpc_runtime.ring.bilinear import Convolution, MatrixProduct
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Ring
from mpc_runtime.transport.channel import Channel

_ELEMENTS = 1024  # enough that the guard sums subsets, and that oblivious transfers are made in bulk


def compile_kernels(protocol: Protocol, ring: Ring) -> None:
    """Run each primitive on zeros, with every mix of half and whole words."""
    half = ring.bits // 2
    cuts = [Cut(1, half, 1), Cut(1, half + 1), Cut(half + 1, 4)]

    def work(party: int, channel: Channel) -> None:
        engine = protocol.engine(party, ring, channel)
        x = engine.constant(np.zeros((1, _ELEMENTS), ring.dtype))
        (operand,) = engine.operands(x)
        engine.product(MatrixProduct(), operand, operand.T)
        for cut in cuts:
            engine.relu(x, cut)
            engine.truncate(x, cut)
            engine.split_sign(x, cut)
        for width in (3, half, ring.bits - 4):
            engine.confine(x, Cut(0, width, 1))
        for width in (half, half + 1, ring.bits):
            engine.spline(
                x[:, :1], Cut(0, width), Spline(np.zeros((FEWEST_PIECES, 3), ring.dtype), 1 + (width < ring.bits), True)
            )
        engine.reached(x, Cut(0, half), np.ones(1, ring.dtype))

    run_parties(protocol.parties, work)
    Convolution(Window((1,), (1,), (1,), ((0, 0),)), variant="loop")(*np.zeros((2, 1, 1, 1), ring.dtype))
    protocol.compile_rare_kernels()
