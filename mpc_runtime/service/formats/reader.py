"""Reading exact lengths from data that arrives in chunks."""

from mpc_runtime.errors import StorageError
from mpc_runtime.service.files import Chunks


class Reader:
    """`size` bytes from a file or a stream. `source` names it in errors."""

    def __init__(self, chunks: Chunks, size: int, source: object) -> None:
        self.remaining = size
        self.source = source
        self._chunks = iter(chunks)
        self._pending = memoryview(b"")

    def damaged(self, how: str) -> StorageError:
        return StorageError(f"{self.source} is damaged ({how}); copy it again, or make a new one")

    def read(self, count: int) -> bytes:
        if count > self.remaining:
            raise self.damaged("cut short")
        pieces = []
        while count:
            pieces.append(self._take(count))
            count -= len(pieces[-1])
        return b"".join(pieces)

    def fill(self, target: memoryview) -> None:
        while target:
            piece = self._take(len(target))
            target[: len(piece)] = piece
            target = target[len(piece) :]

    def finish(self) -> None:
        """Run the source to its end, where it checks its checksum."""
        if self.remaining or self._pending or any(len(chunk) for chunk in self._chunks):
            raise self.damaged("longer than it should be")
        self._pending = memoryview(b"")  # an empty view still keeps all of its array alive

    def _take(self, most: int) -> memoryview:
        while not self._pending:
            chunk = next(self._chunks, None)
            if chunk is None:
                raise self.damaged("cut short")
            self._pending = memoryview(chunk)
        piece, self._pending = self._pending[:most], self._pending[most:]
        self.remaining -= len(piece)
        return piece
