"""One party's ordered streams of arrays to its peers, for one request."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mpc_runtime.errors import PartyError

FRAME_BYTES = 1 << 20
_ALIGNMENT = 8
_EXCHANGED_BYTES = 4 << 20  # well within gRPC's window, so that an exchange never waits for room in it


class Link(Protocol):
    """Ordered frames of at most FRAME_BYTES to and from one peer. A failure or a missed deadline is a PartyError.

    A link may also have `exchange`, which sends a frame and returns the next.
    """

    def send(self, frame: bytes) -> None:
        """Queue a frame. Only the helper's links may block, when its window is full."""

    def receive(self) -> bytes:
        """Wait for the next frame."""


def wire_bytes(size: int) -> int:
    """What an array of `size` bytes adds to the count. Padding keeps the next one aligned."""
    return size + -size % _ALIGNMENT


class _Stream:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.exchange: Callable[[bytes], bytes] | None = getattr(link, "exchange", None)
        self.outgoing: list[bytes] = []
        self.outgoing_bytes = 0
        self.incoming = b""
        self.taken = 0
        self.rounds = 0
        self.listening = False

    def frame(self) -> bytes:
        """Of all that is buffered."""
        frame, self.outgoing, self.outgoing_bytes = b"".join(self.outgoing), [], 0
        return frame


class Channel:
    """Packs arrays into frames, and counts bytes and rounds. A receiver asks for the very sizes that were sent."""

    def __init__(self, links: Mapping[int, Link]) -> None:
        self._streams = {peer: _Stream(link) for peer, link in links.items()}
        self.bytes_sent = 0
        self.counted = True  # a dealer's frames are stored, and are no part of a request's traffic
        self.mark: Callable[[int], None] | None = None  # under a profile, told of each layer as it ends

    def connect(self, peer: int, link: Link) -> None:
        self._streams[peer] = _Stream(link)

    @property
    def links(self) -> dict[int, Link]:
        return {peer: stream.link for peer, stream in self._streams.items()}

    @property
    def rounds(self) -> int:
        """How often this party turned from sending to waiting, on its busiest link."""
        return max((stream.rounds for stream in self._streams.values()), default=0)

    def start_run(self) -> None:
        """Count the next wait as a round, as on a new channel, so that the rounds of several runs add up."""
        for stream in self._streams.values():
            stream.listening = False

    def send(self, peer: int, array: NDArray[Any]) -> None:
        """Send a copy of the array, at the latest when this party next flushes or waits."""
        stream = self._streams[peer]
        stream.listening = False
        if (size := array.nbytes) > FRAME_BYTES:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            for start in range(0, data.size, FRAME_BYTES):
                self._put(stream, data[start : start + FRAME_BYTES].tobytes())
        elif size:
            self._put(stream, np.ascontiguousarray(array).tobytes())

    def _put(self, stream: _Stream, piece: bytes) -> None:
        size = len(piece)
        spare = -size % _ALIGNMENT
        if stream.outgoing_bytes + size + spare > FRAME_BYTES:
            self.flush()
        stream.outgoing += (piece, bytes(spare)) if spare else (piece,)
        stream.outgoing_bytes += size + spare
        self.bytes_sent += (size + spare) * self.counted

    def flush(self) -> None:
        """Send what is buffered, to every peer: one of them may wait for another, which waits for us."""
        for stream in self._streams.values():
            if stream.outgoing:
                stream.link.send(stream.frame())

    def receive(self, peer: int, count: int, dtype: DTypeLike) -> NDArray[Any]:
        """The next array from a peer: flat, and not to be written to."""
        stream = self._streams[peer]
        if not stream.listening:
            stream.rounds, stream.listening = stream.rounds + 1, True
        size = count * np.dtype(dtype).itemsize
        if 0 < size <= FRAME_BYTES:
            return self._take(peer, count, dtype, size)
        self.flush()
        data = np.empty(size, np.uint8)
        for start in range(0, size, FRAME_BYTES):
            step = min(FRAME_BYTES, size - start)
            data[start : start + step] = self._take(peer, step, np.uint8, step)
        return data.view(dtype)

    def _take(self, peer: int, count: int, dtype: DTypeLike, size: int) -> NDArray[Any]:
        stream = self._streams[peer]
        if stream.taken == len(stream.incoming):
            stream.incoming, stream.taken = self._next_frame(stream), 0
        elif stream.outgoing:
            self.flush()
        start = stream.taken
        stream.taken += wire_bytes(size)
        if stream.taken > len(stream.incoming):
            raise PartyError(f"party {peer} sent a message of the wrong size; check that all parties run one version")
        return np.frombuffer(stream.incoming, dtype, count, start)

    def _next_frame(self, stream: _Stream) -> bytes:
        if stream.outgoing and stream.exchange and self.bytes_sent < _EXCHANGED_BYTES:
            frame = stream.frame()
            self.flush()
            return stream.exchange(frame)
        self.flush()
        return stream.link.receive()
