"""What calls return, and how they report progress."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    from mpc_runtime.service.profile import Profile

Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class Stats:
    """`bytes_sent` is what all parties sent to one another, the helper included."""

    seconds: float
    bytes_sent: int
    rounds: int


@dataclass(frozen=True)
class Result:
    outputs: dict[str, NDArray[Any]]
    stats: Stats
    model: str
    version: str
    request_id: str
    notes: dict[str, Any] = field(repr=False)
    profile: "Profile | None" = field(default=None, repr=False)


@dataclass(frozen=True)
class Usage:
    """The client "*" stands for every client that has no cap of its own."""

    client: str
    rows: int
    cap: int | None
