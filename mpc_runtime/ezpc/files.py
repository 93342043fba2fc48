"""EzPC's text files: decimal integers in C order, with no header."""

import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpc_runtime.errors import InputError
from mpc_runtime.ezpc.tensor import DEFAULT_SCALE, Words, word_type
from mpc_runtime.model.plan import MAX_ELEMENTS
from mpc_runtime.ring.words import spans
from mpc_runtime.service.files import PathLike, write_atomically

MAX_FILE_BYTES = 8 << 30
_BLOCK = 1 << 20
_INTEGER = re.compile(r"[-+]?[0-9]{1,20}")
_FOREIGN = re.compile(r"[^-+0-9\s]")


def read_inp(path: PathLike, shape: Sequence[int] = (-1,), scale: int = DEFAULT_SCALE, ring: int = 64) -> Words:
    """One tensor, which must use the whole file. One size may be -1."""
    return Words(_shaped(path, shape, ring, unsigned=False), scale, ring)


def read_output(path: PathLike, shape: Sequence[int] = (-1,), scale: int = DEFAULT_SCALE, ring: int = 64) -> Words:
    """As `read_inp`, but a negative word may also be written as the unsigned number with the same bits."""
    return Words(_shaped(path, shape, ring, unsigned=True), scale, ring)


def read_weights(
    path: PathLike, shapes: Mapping[str, Sequence[int]], scale: int = DEFAULT_SCALE, ring: int = 64
) -> dict[str, Words]:
    """Tensors that follow one another in the order of `shapes`, and use the whole file."""
    if any(size < 0 for shape in shapes.values() for size in shape):
        raise InputError(f"the shapes {dict(shapes)} hold a negative size; give every size")
    counts = [math.prod(shape) for shape in shapes.values()]
    pieces = np.split(_shaped(path, [sum(counts)], ring, unsigned=False), np.cumsum(counts)[:-1])
    return {name: Words(piece.reshape(shapes[name]), scale, ring) for name, piece in zip(shapes, pieces, strict=False)}


def write_inp(path: PathLike, *tensors: Any) -> Path:
    """`Words` or integer arrays, one after another, as signed numbers."""
    return write_atomically(Path(path), _lines([_integers(x) for x in tensors], " "))


def write_output(path: PathLike, words: Any) -> Path:
    """One word a line, in two's complement at the width of the array's type, so -1 is 2^ring - 1."""
    array = _integers(words)
    if array.itemsize < 4:
        raise InputError(f"an output is words of 32 or 64 bits, not {array.dtype}")
    return write_atomically(Path(path), _lines([array.astype(f"u{array.itemsize}")], "\n"))


def _integers(tensor: Any) -> NDArray[Any]:
    if (array := np.asarray(tensor)).dtype.kind not in "iu":
        raise InputError(f"these files hold whole numbers, not {array.dtype}; encode reals with Words.from_real")
    return array.reshape(-1)


def _lines(arrays: list[NDArray[Any]], separator: str) -> Iterator[bytes]:
    for array in arrays:
        for span in spans(array.size, _BLOCK // 16):
            yield (separator.join(map(str, array[span].tolist())) + "\n").encode()


def _shaped(path: PathLike, shape: Sequence[int], ring: int, unsigned: bool) -> NDArray[Any]:
    name, sizes = repr(str(path)), tuple(shape)
    known = math.prod(size for size in sizes if size != -1)
    if min(sizes, default=0) < -1 or sizes.count(-1) > 1 or known > MAX_ELEMENTS:
        raise InputError(f"{sizes} is no shape of at most {MAX_ELEMENTS} elements with at most one -1")
    most, count, blocks = MAX_ELEMENTS if -1 in sizes else known, 0, [np.empty(0, word_type(ring))]
    try:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{name} is over {MAX_FILE_BYTES >> 30} GiB, the limit; split it")
        with Path(path).open(encoding="utf-8-sig") as file:
            for line, text in _blocks(file, name):
                blocks.append(_parse(text, name, line, ring, unsigned))
                if (count := count + blocks[-1].size) > most + _BLOCK:
                    raise InputError(f"{name} holds over {count - 1} numbers, but {sizes} takes at most {most}")
    except OSError as error:
        raise InputError(f"{name} cannot be read ({error.strerror}); check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{name} is not plain text; save it as ASCII or UTF-8") from None
    if count > most or ((not known or count % known) if -1 in sizes else count != known):
        wanted = f"a multiple of {known}" if -1 in sizes else known
        raise InputError(f"{name} holds {count} numbers, but the shape {sizes} takes {wanted}; check both")
    return np.concatenate(blocks).reshape(sizes)


def _blocks(file: io.TextIOBase, name: str) -> Iterator[tuple[int, str]]:
    """Pieces that end between two numbers, each with the number of its first line."""
    line, rest, read = 1, "", 0
    while block := file.read(_BLOCK):
        if (read := read + len(block)) > MAX_FILE_BYTES or len(rest) > _BLOCK:
            raise InputError(f"{name}, line {line}: the text does not end, or holds no spaces; it is no .inp file")
        text = rest + block
        rest = "" if text[-1].isspace() else text.rsplit(None, 1)[-1]
        yield line, text[: len(text) - len(rest)]
        line += text.count("\n")
    yield line, rest


def _parse(text: str, name: str, line: int, ring: int, unsigned: bool) -> NDArray[Any]:
    low, high = -(1 << ring - 1), (1 << ring - (not unsigned)) - 1
    try:
        numbers = [] if _FOREIGN.search(text) else list(map(int, text.split()))
    except ValueError:
        numbers = []
    if numbers and low <= min(numbers) and max(numbers) <= high:
        words = [number & (1 << ring) - 1 for number in numbers] if unsigned else numbers
        return np.array(words, f"{'u' * unsigned}int{ring}").view(word_type(ring))
    for token in re.finditer(r"\S+", text):
        if not (whole := _INTEGER.fullmatch(token[0])) or not low <= int(token[0]) <= high:
            line += text.count("\n", 0, token.start())
            place = f"{name}, line {line}: {token[0][:40]!r}"
            if whole:
                raise InputError(f"{place} does not fit a word of {ring} bits; check the ring and the scale")
            raise InputError(f"{place} is not a whole number; write each value times 2^scale, with spaces between")
    return np.empty(0, word_type(ring))
