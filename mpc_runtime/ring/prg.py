"""The generator of every mask: AES-128 in counter mode."""

import functools
import math
import os
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import DTypeLike, NDArray

from mpc_runtime.ring.words import spans

KEY_BYTES = 16
_ZEROS = memoryview(bytes(1 << 20))  # never written, so all its pages are one and stay in the cache
_BYTES_PER_NONCE = 1 << 35  # GCM's 32-bit block counter ends just short of 2^36 bytes
_FIRST_COUNTER = (2).to_bytes(4)  # where GCM's key stream starts
_TRIAL_BYTES = 1 << 16
_BLOCK_SLACK = 15  # update_into may ask for this much room past the data


def fresh_key() -> bytes:
    return os.urandom(KEY_BYTES)


def _by_counter(cipher: algorithms.AES128, nonce: bytes) -> CipherContext:
    return Cipher(cipher, modes.CTR(nonce + _FIRST_COUNTER)).encryptor()


def _by_gcm(cipher: algorithms.AES128, nonce: bytes) -> CipherContext:
    """The same key stream. The tag is never used."""
    return Cipher(cipher, modes.GCM(nonce)).encryptor()


@functools.cache
def _fastest_mode() -> Callable[[algorithms.AES128, bytes], CipherContext]:
    """OpenSSL's GCM is twice as fast as its CTR on processors with AVX-512, and half as fast on others."""

    def seconds(mode: Callable[[algorithms.AES128, bytes], CipherContext]) -> float:
        stream, room = mode(algorithms.AES128(fresh_key()), bytes(12)), bytearray(_TRIAL_BYTES + _BLOCK_SLACK)
        return min(timeit.repeat(lambda: stream.update_into(_ZEROS[:_TRIAL_BYTES], room), number=1))

    return min(_by_counter, _by_gcm, key=seconds)


class Prg:
    """One stream of bytes for each key, however it is cut into draws."""

    def __init__(self, key: bytes) -> None:
        self._cipher = algorithms.AES128(key)
        self._nonces = 0
        self._left = 0
        self._stream: CipherContext

    def draw(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
        data = np.empty(size + _BLOCK_SLACK, np.uint8)
        if 0 < size <= self._left and size <= len(_ZEROS):  # as nearly every draw is
            self._stream.update_into(_ZEROS[:size], data.data)
            self._left -= size
            return np.ndarray(shape, dtype, data)
        room, done = data.data, 0
        while done < size:
            if not self._left:
                self._stream = _fastest_mode()(self._cipher, self._nonces.to_bytes(12))
                self._nonces += 1
                self._left = _BYTES_PER_NONCE
            step = min(size - done, len(_ZEROS), self._left)
            self._stream.update_into(_ZEROS[:step], room[done:])
            done += step
            self._left -= step
        return np.ndarray(shape, dtype, data)


@dataclass(frozen=True)
class Seeded:
    """An array that is drawn whenever NumPy asks for it. That is about as fast as reading it back from memory."""

    key: bytes = field(repr=False)
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._finish(Prg(self.key).draw(math.prod(self.shape), self.dtype), slice(None)).reshape(self.shape)

    def pieces(self, count: int) -> Iterator[NDArray[Any]]:
        """The flat array, so many elements at a time."""
        stream = Prg(self.key)
        for span in spans(math.prod(self.shape), count):
            yield self._finish(stream.draw(span.stop - span.start, self.dtype), span)

    def _finish(self, drawn: NDArray[Any], span: slice) -> NDArray[Any]:
        return drawn


@dataclass(frozen=True)
class Masked(Seeded):
    """Words plus or minus that array. Shares are then made a piece at a time, as they are sent."""

    words: NDArray[Any] = field(repr=False)
    combine: np.ufunc

    @functools.cached_property
    def _flat(self) -> NDArray[Any]:
        return self.words.reshape(-1)

    def _finish(self, drawn: NDArray[Any], span: slice) -> NDArray[Any]:
        self.combine(self._flat[span], drawn, out=drawn)
        return drawn
