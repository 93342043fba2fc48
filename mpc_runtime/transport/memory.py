"""Links between threads of one process."""

import queue
from itertools import combinations

from mpc_runtime.errors import PartyError

_PATIENCE_SECONDS = 120


class MemoryLink:
    def __init__(self, peer: int, outbox: "queue.SimpleQueue[bytes]", inbox: "queue.SimpleQueue[bytes]") -> None:
        self._peer, self._outbox, self._inbox = peer, outbox, inbox

    def send(self, frame: bytes) -> None:
        self._outbox.put(frame)

    def receive(self) -> bytes:
        try:
            frame = self._inbox.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            raise PartyError(f"party {self._peer} sent nothing for {_PATIENCE_SECONDS} s") from None
        if not frame:
            raise PartyError(f"party {self._peer} has stopped")
        return frame

    def close(self) -> None:
        self._outbox.put(b"")


def mesh(parties: int) -> list[dict[int, MemoryLink]]:
    """For each party, its links to all the others."""
    links: list[dict[int, MemoryLink]] = [{} for _ in range(parties)]
    for a, b in combinations(range(parties), 2):
        there: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        back: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        links[a][b], links[b][a] = MemoryLink(b, there, back), MemoryLink(a, back, there)
    return links
