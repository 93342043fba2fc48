"""Links between threads of one process."""

import queue
from itertools import combinations

from mpc_runtime.errors import PartyError
from mpc_runtime.transport.channel import Link

_PATIENCE_SECONDS = 120


class MemoryLink:
    def __init__(self, peer: int, outbox: "queue.SimpleQueue[bytes]", inbox: "queue.SimpleQueue[bytes]") -> None:
        self._peer, self._outbox, self._inbox = peer, outbox, inbox

    def send(self, frame: bytes) -> None:
        self._outbox.put(frame)

    def receive(self) -> bytes:
        try:
            return self._inbox.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            raise PartyError(f"party {self._peer} sent nothing for {_PATIENCE_SECONDS} s") from None


def mesh(parties: int) -> list[dict[int, Link]]:
    """For each party, its links to all the others."""
    links: list[dict[int, Link]] = [{} for _ in range(parties)]
    for a, b in combinations(range(parties), 2):
        there: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        back: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        links[a][b], links[b][a] = MemoryLink(b, there, back), MemoryLink(a, back, there)
    return links
