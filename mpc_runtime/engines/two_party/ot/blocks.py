"""Blocks of 128 bits, and the hash that breaks their correlation.

A correlated OT is a block K at the sender and K ^ (choice * delta) at the receiver. The lowest bit of K is 0 and
that of delta is 1, so the receiver's choice is the lowest bit of its block.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from mpc_runtime.engines.two_party.ot import aes
from mpc_runtime.engines.two_party.ot.aes import BLOCKS, LANES
from mpc_runtime.engines.two_party.ot.base import derive
from mpc_runtime.engines.two_party.steps import step
from mpc_runtime.ring.jit import In, Out, inline, kernel
from mpc_runtime.ring.words import Words

Blocks = Words  # uint64, with a last axis of two: low word, high word
BLOCK_BITS = 128
BLOCK_BYTES = 16
BATCH = 1 << 16  # blocks that are made together


def empty_blocks(*shape: int) -> Blocks:
    return np.empty((*shape, 2), np.uint64)


class Lanes:
    """Emits vector instructions on LANES blocks at a time."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def load(self, array: Any) -> Any:
        return self.builder.load(self.builder.bitcast(array, BLOCKS.as_pointer()), align=8)

    def store(self, array: Any, value: Any) -> None:
        self.builder.store(value, self.builder.bitcast(array, value.type.as_pointer()), align=8)

    def spread(self, pair: Any) -> Any:
        """The block that is this pair of words, in every lane."""
        block = ir.VectorType(BLOCKS.element, 2)(None)
        for place, word in enumerate(cgutils.unpack_tuple(self.builder, pair)):
            block = self.builder.insert_element(block, word, ir.IntType(32)(place))
        return aes.shuffle(self.builder, block, block, [0, 1] * LANES)

    def count(self, pair: Any) -> Any:
        """That block in lane 0, and its low word counting up from there."""
        return self.builder.add(self.spread(pair), BLOCKS([word for lane in range(LANES) for word in (lane, 0)]))

    def hash(self, first_tweak: Any, blocks: Any) -> Any:
        """AES_i(s(y)) ^ s(y) for the tweak i, where s(a, b) = (a ^ b, a)."""
        builder = self.builder
        mixed = builder.xor(aes.permute(builder, blocks, [1, 0]), aes.permute(builder, blocks, [0, None]))
        return builder.xor(aes.encrypt(builder, self.count(first_tweak), mixed), mixed)

    def store_low_words(self, array: Any, blocks: Any) -> None:
        self.store(array, aes.shuffle(self.builder, blocks, blocks, range(0, 2 * LANES, 2)))


def lanes_step(emit: Callable[..., None]) -> Any:
    """A step of `emit(lanes, scalar, *pointers)`."""
    return step(lambda builder, *arguments: emit(Lanes(builder), *arguments))


@lanes_step
def _hash_lanes(lanes: Lanes, tweak: Any, blocks: Any, words: Any) -> None:
    lanes.store_low_words(words, lanes.hash(tweak, lanes.load(blocks)))


@lanes_step
def _hash_pair_lanes(lanes: Lanes, tweak: Any, blocks: Any, deltas: Any, zero: Any, one: Any) -> None:
    """LLVM lets the two hashes share their round keys."""
    first = lanes.load(blocks)
    for words, each in (zero, first), (one, lanes.builder.xor(first, lanes.load(deltas))):
        lanes.store_low_words(words, lanes.hash(tweak, each))


@inline
def _copy(source: Words, target: Words, start: int, count: int) -> None:
    for lane in range(count):
        target[np.uint64(start + lane)] = source[lane]


@inline
def _last_lanes(blocks: Words) -> Words:
    """The blocks past the last whole vector, and then zeros."""
    last, count = np.zeros(2 * LANES, np.uint64), blocks.size % (2 * LANES)
    _copy(blocks[blocks.size - count :], last, 0, count)
    return last


@kernel
def _hash(low: int, high: int, blocks: In, pads: Out) -> None:
    words, whole = np.empty(LANES, np.uint64), pads.size // LANES * LANES
    for start in range(0, whole, LANES):
        _hash_lanes((low + start, high), ((blocks, 2 * start), (words, 0)))
        _copy(words, pads, start, LANES)
    _hash_lanes((low + whole, high), ((_last_lanes(blocks), 0), (words, 0)))
    _copy(words, pads, whole, pads.size - whole)


@kernel
def _hash_pairs(low: int, high: int, blocks: In, deltas: In, zero: Out, one: Out) -> None:
    zeros, ones, whole = np.empty(LANES, np.uint64), np.empty(LANES, np.uint64), zero.size // LANES * LANES
    for start in range(0, whole, LANES):
        _hash_pair_lanes((low + start, high), ((blocks, 2 * start), (deltas, 0), (zeros, 0), (ones, 0)))
        _copy(zeros, zero, start, LANES)
        _copy(ones, one, start, LANES)
    _hash_pair_lanes((low + whole, high), ((_last_lanes(blocks), 0), (deltas, 0), (zeros, 0), (ones, 0)))
    _copy(zeros, zero, whole, zero.size - whole)
    _copy(ones, one, whole, zero.size - whole)


class Tweaks:
    """The hash's public keys for one direction. They count up from a random start, and both ends take the same ones."""

    def __init__(self, session: bytes, sender: int) -> None:
        low, self._high = np.frombuffer(derive(b"tweak", session, bytes([sender])), np.int64).tolist()
        self._low: int = low >> 1  # so that it never overflows

    def take(self, count: int) -> tuple[int, int]:
        """The low and high word of the first of `count` keys that are new."""
        self._low += count
        return self._low - count, self._high

    def hash_into(self, blocks: Blocks, pads: Words) -> None:
        """As many low bits of each block's hash as the pads' type holds."""
        _hash(*self.take(len(blocks)), blocks.reshape(-1), pads)

    def hash_pairs_into(self, blocks: Blocks, delta: Blocks, zero: Words, one: Words) -> None:
        """The sender's side of `hash_into`."""
        _hash_pairs(*self.take(len(blocks)), blocks.reshape(-1), delta[None].repeat(LANES, axis=0), zero, one)


@kernel
def read_choices(blocks: In, choices: Out) -> None:
    for i in range(choices.size):
        choices[i] = blocks[2 * i] & np.uint64(1)
