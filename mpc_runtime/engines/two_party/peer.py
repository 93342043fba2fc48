"""The one other party."""

from numpy.typing import DTypeLike

from mpc_runtime.ring.words import Words
from mpc_runtime.transport.channel import Channel


class Peer:
    def __init__(self, channel: Channel, party: int) -> None:
        self._channel = channel
        self.me, self.other = party, 1 - party

    def send(self, array: Words) -> None:
        self._channel.send(self.other, array)

    def flush(self) -> None:
        self._channel.flush()

    def receive(self, count: int, dtype: DTypeLike) -> Words:
        return self._channel.receive(self.other, count, dtype)

    def exchange(self, *arrays: Words) -> list[Words]:
        """Send arrays, and get the peer's arrays of the same shapes: one round."""
        for array in arrays:
            self.send(array)
        return [self.receive(array.size, array.dtype).reshape(array.shape) for array in arrays]
