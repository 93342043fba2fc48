"""Several runs of a two-party protocol over one channel, in the rounds of one run.

The runs take turns. Each goes on until it must wait for the peer; then all that they sent travels as one message.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

from mpc_runtime.errors import PartyError
from mpc_runtime.transport.channel import FRAME_BYTES, Channel, Link

T = TypeVar("T")
_MOST_FRAMES = 1 << 20  # in one round


class _Run(Generic[T]):
    """Implements Link. Its thread runs only while `advance` waits for it, and never touches the network."""

    result: T

    def __init__(self, work: Callable[[Link], T]) -> None:
        self.outbox: list[bytes] = []
        self.inbox: deque[bytes] = deque()
        self.done = False
        self._error: BaseException | None = None
        self._turn, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._work, args=(work,), name="lockstep", daemon=True).start()
        self._paused.acquire()

    def send(self, frame: bytes) -> None:
        self.outbox.append(frame)

    def receive(self) -> bytes:
        if not self.inbox:
            self._paused.release()
            self._turn.acquire()
        if not self.inbox:
            raise PartyError("the request was abandoned")
        return self.inbox.popleft()

    def advance(self) -> None:
        if self.inbox:
            self._resume()
        if self._error:
            raise self._error

    def abandon(self) -> None:
        self.inbox.clear()
        while not self.done:
            self._resume()

    def _resume(self) -> None:
        if not self.done:
            self._turn.release()
            self._paused.acquire()

    def _work(self, work: Callable[[Link], T]) -> None:
        try:
            self.result = work(self)
        except BaseException as error:
            self._error = error
        self.done = True
        self._paused.release()


def in_lockstep(channel: Channel, peer: int, works: Sequence[Callable[[Link], T]]) -> list[T]:
    """Each work gets a link to its counterpart at the peer, which must pass as many."""
    runs: list[_Run[T]] = []
    try:
        runs.extend(map(_Run, works))
        while True:
            for run in runs:
                run.advance()
            if _exchange(channel, peer, runs):
                return [run.result for run in runs]
    finally:
        for run in runs:
            run.abandon()


def _exchange(channel: Channel, peer: int, runs: Sequence[_Run[T]]) -> bool:
    """One round. Returns whether both sides are done."""
    done = all(run.done for run in runs)
    index = [(number, len(frame)) for number, run in enumerate(runs) for frame in run.outbox]
    channel.send(peer, np.array([done, len(index)], np.uint32))
    channel.send(peer, np.array(index, np.uint32))
    for run in runs:
        for frame in run.outbox:
            channel.send(peer, np.frombuffer(frame, np.uint8))
        run.outbox.clear()
    peer_done, count = channel.receive(peer, 2, np.uint32).tolist()
    out_of_step = PartyError(f"party {peer} is out of step; check that all parties run one version")
    if count > _MOST_FRAMES:
        raise out_of_step
    for number, size in channel.receive(peer, 2 * count, np.uint32).reshape(-1, 2).tolist():
        if number >= len(runs) or size > FRAME_BYTES:
            raise out_of_step
        runs[number].inbox.append(channel.receive(peer, size, np.uint8).tobytes())
    if not (index or count or (done and peer_done)):
        raise out_of_step
    return bool(done and peer_done)
