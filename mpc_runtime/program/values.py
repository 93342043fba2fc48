"""What is known of a tensor while a function is traced, and the constants that it meets."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.errors import InputError, UnsupportedModelError
from mpc_runtime.model.arrays import as_numbers
from mpc_runtime.model.plan import UNNAMED
from mpc_runtime.ring.words import Words

if TYPE_CHECKING:
    from mpc_runtime.program.recording import Recording

RECORDING: ContextVar["Recording"] = ContextVar("recording")


def recording() -> "Recording":
    if (current := RECORDING.get(None)) is None:
        raise InputError("secret tensors exist only while a function is traced; pass the function to deploy or trace")
    return current


@dataclass(frozen=True, eq=False)
class Dynamic:
    """A size that each request chooses: that of `axis` in the value `source`. `reshape` takes it; arithmetic cannot."""

    name: str
    source: str
    axis: int

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Dynamic):
            return NotImplemented
        return self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> object:
        return (self.source, self.axis) if self.name == UNNAMED else self.name

    def refuse(self, *_: object) -> NoReturn:
        raise UnsupportedModelError(
            f"the size {self.name} is dynamic, so Python cannot compute with it; give that axis a fixed size, or use "
            "mean, flatten or reshape with -1"
        )

    __index__ = __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __sub__ = __rsub__ = refuse
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = __array__ = refuse


Size = int | Dynamic


def fixed(size: Size) -> int:
    return size.refuse() if isinstance(size, Dynamic) else size


@dataclass(frozen=True)
class Value:
    """A value of the graph."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[Size, ...]


@dataclass(frozen=True, eq=False)
class Public:
    values: Words

    __array_ufunc__ = None


def public(values: ArrayLike) -> Public:
    """A constant that goes into the plan in the clear, and so is cheaper to use. Every other constant is secret."""
    return Public(as_numbers("a constant", values))
