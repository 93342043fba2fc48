"""What ties a dealer's material to the code that made it.

Material is the helper's raw stream. Any change to a protocol's steps, an operator or the order of nodes gives it
another meaning, and nothing in the stream would show that. So it is used only by the very same code.
"""

import functools
import hashlib
from pathlib import Path

_LAYERS = ("ring", "transport", "engines", "tensor", "ops", "model")


@functools.cache
def recipe() -> str:
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    names = (path.relative_to(package).as_posix() for layer in _LAYERS for path in (package / layer).rglob("*.py"))
    for name in sorted(names):
        digest.update(f"{name}\0{(package / name).read_text('utf-8')}\0".encode())  # line ends do not count
    return digest.hexdigest()[:16]
