"""The carry out of the sum of the two parties' numbers, on which every comparison rests.

Each 4-bit digit takes one 1-out-of-16 OT, and a tree of ANDs joins the digits. A node of the tree is a byte of two
shared bits: GENERATES if its digits carry out by themselves, PROPAGATES if they add up to all ones.
"""

import numpy as np

from mpc_runtime.engines.two_party.gates import Gates, half
from mpc_runtime.engines.two_party.ot.supply import Transfers
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words

GENERATES, PROPAGATES = 1, 2
DIGIT_BITS = 4
TABLE_BITS = 30
# A table has 16 entries for GENERATES, then 16 for PROPAGATES. These are the entries whose index has bit i set.
_INDEX_BITS = (0xAAAAAAAA, 0xCCCCCCCC, 0xF0F0F0F0, 0xFF00FF00)


def digit_count(width: int) -> int:
    return -(-width // DIGIT_BITS)


@kernel
def _shifts(values: In, choices: In, shifts: Out, places: Out) -> None:
    """The OTs' choices spell the one place in a table that the receiver can read. It asks for its digit there."""
    for digit in range(len(shifts)):
        bits, shift, place = choices[digit], shifts[digit], places[digit]
        for i in range(values.size):
            place[i] = bits[0, i] | bits[1, i] << 1 | bits[2, i] << 2 | bits[3, i] << 3
            shift[i] = (np.uint8(~values[i] >> np.uint64(DIGIT_BITS * digit)) - place[i]) & 15


@kernel
def _tables(values: In, shifts: In, zero: In, one: In, tables: Out, nodes: Out) -> None:
    """The answers for every digit that the receiver may have, rotated by its shift and encrypted."""
    for digit in range(len(tables)):
        shift, zeros, ones, table, node = shifts[digit], zero[digit], one[digit], tables[digit], nodes[digit]
        for i in range(values.size):
            equal = np.uint32(1 << ((values[i] >> np.uint64(DIGIT_BITS * digit)) & np.uint64(15)))
            less, equal = np.uint32((equal - 1) * 0x10001) >> shift[i], np.uint32(equal * 0x10001) >> shift[i]
            word = np.uint32(less & 0xFFFF | equal << 16)
            for bit in range(DIGIT_BITS):
                word ^= np.uint32(zeros[bit, i] & ~_INDEX_BITS[bit] | ones[bit, i] & _INDEX_BITS[bit])
            share = np.uint32(word & 0x10001)
            word ^= share * 0xFFFF  # our share is the first entry, which becomes 0 and need not be sent
            table[i] = word >> 1 & 0x7FFF | word >> 17 << 15
            node[i] = (share | share >> 15) & 3


@kernel
def _read(tables: In, places: In, chosen: In, nodes: Out) -> None:
    for digit in range(len(tables)):
        table, place, pads, node = tables[digit], places[digit], chosen[digit], nodes[digit]
        for i in range(table.size):
            word = np.uint32((table[i] & 0x7FFF) << 1 | table[i] >> 15 << 17)
            word = np.uint32(word ^ pads[0, i] ^ pads[1, i] ^ pads[2, i] ^ pads[3, i]) >> place[i]
            node[i] = word & 1 | word >> 15 & 2


def _leaves(gates: Gates, values: Words, width: int, ots: Transfers) -> Words:
    """A node for each digit, lowest first. Two rounds."""
    sending, receiving = gates.halves(values.astype(np.uint64) & (1 << width) - 1)
    digits, count = digit_count(width), sending.size
    # Ones above the width, on one side only, pass the carry on.
    receiving = receiving | (1 << DIGIT_BITS * digits) - (1 << width)
    zero, one, choices, chosen = (
        part.reshape(digits, DIGIT_BITS, count) for part in (ots.zero, ots.one, ots.choices, ots.chosen)
    )
    shifts, places, sent, received = np.empty((4, digits, count), np.uint8)
    tables = np.empty((digits, count), np.uint32)
    _shifts(receiving, choices, shifts, places)
    (their_shifts,) = gates.exchange((shifts, DIGIT_BITS))
    _tables(sending, their_shifts, zero, one, tables, sent)
    _read(gates.exchange((tables, TABLE_BITS))[0], places, chosen, received)
    return gates.whole(sent, received, values.size)


def join(gates: Gates, low: Words, high: Words, ots: Transfers) -> Words:
    """The nodes of numbers that have the digits of `high` above those of `low`. One round."""
    passed = gates.both((high >> 1).reshape(-1), low.reshape(-1), 2, ots)
    return passed.reshape(low.shape) ^ high & GENERATES


def tree_levels(width: int) -> list[int]:
    """How many pairs of nodes each level joins."""
    levels, nodes = [], digit_count(width)
    while nodes > 1:
        levels.append(nodes // 2)
        nodes -= nodes // 2
    return levels


def carry(gates: Gates, values: Words, width: int) -> Words:
    """The node of the low `width` bits of the parties' flat arrays."""
    for_leaves, *for_levels = gates.take(
        (half(values.size) * digit_count(width) * DIGIT_BITS, np.uint32),
        *((pairs * values.size, np.uint8) for pairs in tree_levels(width)),
    )
    nodes = _leaves(gates, values, width, for_leaves)
    for ots in for_levels:
        paired = len(nodes) // 2 * 2
        nodes = np.concatenate([join(gates, nodes[:paired:2], nodes[1:paired:2], ots), nodes[paired:]])
    return nodes[0]
