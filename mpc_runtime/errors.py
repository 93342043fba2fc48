"""The errors that users see. Each message names the cause and the next step, and never a secret."""

from collections.abc import Mapping, Sequence
from typing import Any


class MpcError(Exception):
    """The base of every error that this package raises on purpose."""


class InputError(MpcError):
    """An input, a file or an option is not what was asked for."""


class ShapeError(InputError):
    """Tensors do not fit each other or their operator."""


class ModelError(MpcError):
    """A model or a plan is corrupt, or past a limit."""


class UnsupportedModelError(ModelError):
    """A valid model needs something that cannot run securely."""


class PartyError(MpcError):
    """A party is unreachable, silent or out of step."""


class RangeError(MpcError):
    """A value does not fit its number format.

    After an overflow inside a model, `rows` lists the rows of the batch that failed, and `outputs` holds the
    answers of the others, with zeros in the failed rows.
    """

    def __init__(self, message: str, rows: Sequence[int] = (), outputs: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.rows = list(rows)
        self.outputs = dict(outputs or {})


class RefusedError(MpcError):
    """A party will not do this, or not for this certificate."""


class BusyError(RefusedError):
    """A party has no room just now. The same request may succeed later."""


class QuotaError(RefusedError):
    """A request would take a client past its cap on rows."""


class MaterialError(RefusedError):
    """The parties have used up the dealer's material for a request of these shapes."""


class ApprovalError(RefusedError):
    """A deployed version waits for an operator's approval."""


class StaleModelError(RefusedError):
    """The version that was asked for is not the one being served."""


class DeadlineError(MpcError):
    """A request ran out of time, or was cancelled."""


class StorageError(MpcError):
    """A file is damaged, or cannot be read or written."""


class PublicInputWarning(UserWarning):
    """An input goes to the parties in the clear, because the model's owner has declared it public."""
