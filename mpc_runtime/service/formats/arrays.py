"""Integer arrays in the safetensors format, streamed.

The safetensors package works on whole buffers, which would double or triple a party's memory while it loads a model.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from mpc_runtime.ring.prg import Seeded
from mpc_runtime.ring.words import spans
from mpc_runtime.service.files import CHUNK_BYTES, Chunks
from mpc_runtime.service.formats.reader import Reader

Arrays = dict[str, NDArray[Any]]
_DTYPES = {f"{kind}{bits}": np.dtype(f"<{kind.lower()}{bits // 8}") for kind in "UI" for bits in (8, 16, 32, 64)}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_MAX_INDEX_BYTES = 64 << 20
_Length = Annotated[int, msgspec.Meta(ge=0, lt=1 << 48)]


class Body(NamedTuple):
    """Data on its way out. Its chunks can be read once."""

    chunks: Chunks
    size: int

    @classmethod
    def of(cls, data: bytes) -> "Body":
        return cls([data], len(data))


class _Entry(msgspec.Struct):
    dtype: str
    shape: Annotated[tuple[_Length, ...], msgspec.Meta(max_length=32)]
    data_offsets: tuple[int, int]


_decode_index = msgspec.json.Decoder(dict[str, _Entry]).decode


def encode_arrays(arrays: Mapping[str, NDArray[Any] | Seeded]) -> Body:
    entries, end = {}, 0
    for name, array in arrays.items():
        size = math.prod(array.shape) * array.dtype.itemsize
        entries[name] = _Entry(_DTYPE_NAMES[array.dtype], array.shape, (end, end + size))
        end += size
    index = msgspec.json.encode(entries)
    index += b" " * (-len(index) % 8)

    def chunks() -> Iterator[bytes | memoryview]:
        yield len(index).to_bytes(8, "little") + index
        for array in arrays.values():
            yield from _chunks_of(array)

    return Body(chunks(), 8 + len(index) + end)


def decode_arrays(reader: Reader) -> Arrays:
    """Allocates no more than the reader holds."""
    index_size = int.from_bytes(reader.read(8), "little")
    if index_size > _MAX_INDEX_BYTES:
        raise reader.damaged("its list of arrays is too long")
    arrays, end = {}, 0
    try:
        entries = _decode_index(reader.read(index_size))
        for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
            size = math.prod(entry.shape) * _DTYPES[entry.dtype].itemsize
            if entry.data_offsets != (end, end + size) or size > reader.remaining:
                raise ValueError
            arrays[name] = np.empty(entry.shape, _DTYPES[entry.dtype])
            reader.fill(_bytes_of(arrays[name]))
            end += size
    except (msgspec.DecodeError, KeyError, ValueError, RecursionError):
        raise reader.damaged("its list of arrays is not valid") from None
    reader.finish()
    return arrays


def _chunks_of(array: NDArray[Any] | Seeded) -> Iterator[memoryview]:
    if isinstance(array, Seeded):
        return map(_bytes_of, array.pieces(CHUNK_BYTES // array.dtype.itemsize))
    data = _bytes_of(np.ascontiguousarray(array))
    return (data[piece] for piece in spans(len(data), CHUNK_BYTES))


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
