"""What one party sees of a run, less the pads that it knows.

A run is made twice. The second replays every key that the observed party drew or was sent, and draws all the others
afresh. Whatever the party can compute for itself is then the same in both, so the difference of its two views must be
uniform: a bit that is not, or two that are related, would be a function of the secrets and of what the party knows.
"""

import os
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

from mpc_runtime.engines.threads import run_parties
from mpc_runtime.transport.channel import Channel

ELEMENTS = 4096  # in each tensor under test; more than the bits that a party receives for one element


@dataclass
class Run:
    keys: dict = field(default_factory=lambda: defaultdict(list))  # by the party that drew them
    received: dict = field(default_factory=lambda: defaultdict(list))  # (sender, array) by receiver
    opened: dict = field(default_factory=lambda: defaultdict(list))  # each, joined with what was sent in exchange
    results: list = field(default_factory=list)

    def sizes(self):
        return {party: [(sender, x.dtype, x.size) for sender, x in seen] for party, seen in self.received.items()}

    def known_to(self, observer):
        seen = b"".join(x.tobytes() for _, x in self.received[observer] if x.nbytes <= 128)
        return {
            (party, index): key
            for party, keys in self.keys.items()
            for index, key in enumerate(keys)
            if party == observer or key in seen
        }


def record(parties, work, replayed=None):
    run, local, urandom = Run(), threading.local(), os.urandom

    def draw(size):
        if not hasattr(local, "party"):
            return urandom(size)
        keys = run.keys[local.party]
        keys.append((replayed or {}).get((local.party, len(keys))) or urandom(size))
        return keys[-1]

    unanswered = defaultdict(list)

    class Tap(Channel):
        def send(self, peer, array):
            unanswered[local.party, peer, array.dtype, array.size].append(array.flatten())
            super().send(peer, array)

        def receive(self, peer, count, dtype):
            array = super().receive(peer, count, dtype)
            run.received[local.party].append((peer, array.copy()))
            sent = unanswered[local.party, peer, array.dtype, count]
            join = np.add if count % ELEMENTS == 0 else np.bitwise_xor
            run.opened[local.party].append(join(array, sent.pop(0)) if sent else array.copy())
            return array

    def observed(party, channel):
        local.party = party
        return work(party, channel)

    with mock.patch("os.urandom", draw):
        run.results, _ = run_parties(parties, observed, Tap)
    return run


def twice(parties, work, observer):
    first = record(parties, work)
    return first, record(parties, work, first.known_to(observer))


def looks_uniform(differences):
    """Every bit is balanced, and no bit of an element is an XOR of others. Chance fails this once in 10^8 runs."""
    rows = []
    for x in differences:
        if x.size % ELEMENTS == 0:  # words: one row for each bit
            bits = np.unpackbits(x.view(np.uint8).reshape(-1, ELEMENTS, x.itemsize), axis=2).swapaxes(1, 2)
            rows.extend(np.packbits(bits, axis=2).reshape(-1, ELEMENTS // 8))
        else:  # bit planes, or something else in whole rows
            data = x.view(np.uint8)
            rows.extend(data[: data.size - data.size % (ELEMENTS // 8)].reshape(-1, ELEMENTS // 8))
    for start in range(0, len(rows), ELEMENTS // 2):
        basis = {}
        for row in (int.from_bytes(row.tobytes()) for row in rows[start : start + ELEMENTS - 128]):
            if abs(row.bit_count() - ELEMENTS / 2) > 3.7 * ELEMENTS**0.5:
                return False
            while row.bit_length() in basis:
                row ^= basis[row.bit_length()]
            if not row:
                return False
            basis[row.bit_length()] = row
    return bool(rows)


def view_is_uniform(parties, work, observer):
    first, second = twice(parties, work, observer)
    received = [[x for _, x in run.received[observer]] for run in (first, second)]
    return all(
        looks_uniform([a - b if a.size % ELEMENTS == 0 else a ^ b for a, b in zip(*views, strict=True)])
        for views in (received, (first.opened[observer], second.opened[observer]))
    )
