"""One request's random OTs. Each is handed out once, and nothing outlives the request."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mpc_runtime.engines.two_party.ot.blocks import Blocks, Tweaks, empty_blocks, read_choices
from mpc_runtime.engines.two_party.ot.ferret import Ferret
from mpc_runtime.engines.two_party.ot.softspoken import SoftSpoken
from mpc_runtime.engines.two_party.ot.stock import Stock
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.ring.words import Words


@dataclass(frozen=True)
class Transfers:
    """As many OTs in each direction. `chosen` is the peer's `one` where `choices` is 1, and else its `zero`."""

    zero: Words
    one: Words
    choices: Words
    chosen: Words


class _End:
    """One end of one direction."""

    def __init__(self, tweaks: Tweaks) -> None:
        self.tweaks = tweaks
        self.ready = empty_blocks(0)
        self.more: Iterator[Blocks] | None = None

    def pieces(self, count: int) -> Iterator[tuple[slice, Blocks]]:
        """The next blocks, and where each piece of them belongs."""
        done = 0
        while done < count:
            if not len(self.ready) and self.more:
                self.ready = next(self.more)
            piece, self.ready = self.ready[: count - done], self.ready[count - done :]
            yield slice(done, done + len(piece)), piece
            done += len(piece)


class Supply:
    """Both parties must ask for the same counts in the same order."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._softspoken = SoftSpoken(peer)
        self._delta = self._softspoken.delta
        self._sender, self._receiver = (_End(Tweaks(self._softspoken.session, end)) for end in (peer.me, peer.other))
        self._stock = Stock()

    def take(self, *orders: tuple[int, DTypeLike]) -> list[Transfers]:
        """For each order, so many OTs of random words of that type. The orders of one call share their round."""
        self._restock(sum(count for count, _ in orders))
        batches = [
            Transfers(np.empty(count, dtype), np.empty(count, dtype), np.empty(count, np.uint8), np.empty(count, dtype))
            for count, dtype in orders
        ]
        for batch in batches:
            for span, blocks in self._sender.pieces(batch.zero.size):
                self._sender.tweaks.hash_pairs_into(blocks, self._delta, batch.zero[span], batch.one[span])
        for batch in batches:
            for span, blocks in self._receiver.pieces(batch.chosen.size):
                self._receiver.tweaks.hash_into(blocks, batch.chosen[span])
                read_choices(blocks.reshape(-1), batch.choices[span])
        return batches

    def _restock(self, count: int) -> None:
        delivery = self._stock.take(count)
        if not delivery.direct:
            return
        ends = self._sender, self._receiver
        for end, blocks, delta in zip(ends, self._softspoken.extend(delivery.direct), (self._delta, None), strict=True):
            if delivery.trees:
                end.more = Ferret(self._peer, end.tweaks, delta).expand(blocks)
            else:
                end.ready = np.concatenate([end.ready, blocks])
