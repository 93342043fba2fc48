"""A model's inputs as rows, with their IDs, and its outputs likewise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from mpc_runtime.errors import InputError
from mpc_runtime.model.coding import holds_maps, without_maps

Tensors = dict[str, np.ndarray]
Failures = dict[int, str]  # why each failed row failed, by its index


def storable(outputs: Tensors) -> Tensors:
    """With no Python objects: text gets a fixed width, and dictionaries become records with a field "[key]" each."""

    def stored(values: np.ndarray) -> np.ndarray:
        if holds_maps(values):
            return without_maps(values).view([(f"[{key}]", np.float32) for key in values[0]])[:, 0]
        return values.astype(str) if values.dtype == object else values

    return {name: stored(values) for name, values in outputs.items()}


class Rows(Protocol):
    """An array, or files that stand in for one. Reading a row may raise InputError."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, row: int, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Dataset:
    """Inputs by name. The IDs never leave this machine."""

    tensors: Mapping[str, Rows]
    ids: list[str] | None = None
    id_name: str = "row"
    failures: Failures = field(default_factory=dict)
    notes: Sequence[str] = ()  # what reading took on trust

    def __len__(self) -> int:
        shape = next(iter(self.tensors.values())).shape
        return shape[0] if shape else 1

    def take(self, rows: Sequence[int]) -> tuple[list[int], Tensors, Failures]:
        """Returns those of the rows that can be read, their values, and what is wrong with the others."""
        failures = {row: self.failures[row] for row in rows if row in self.failures}
        decoded: dict[str, dict[int, np.ndarray]] = {}
        for name, tensor in self.tensors.items():
            if not isinstance(tensor, np.ndarray):
                decoded[name] = {}
                for row in rows:
                    try:
                        decoded[name][row] = tensor[row]
                    except InputError as error:
                        failures[row] = str(error)
        good = [row for row in rows if row not in failures]
        tensors = {
            name: np.asarray(tensor[good])
            if isinstance(tensor, np.ndarray)
            else np.array([decoded[name][row] for row in good])
            for name, tensor in self.tensors.items()
        }
        return good, tensors, failures

    def whole(self) -> Tensors:
        """All inputs at once, for a single request. Any bad row is an InputError."""
        if self.failures:
            row = min(self.failures)
            raise InputError(f"{len(self.failures)} row(s) cannot be read; the first: {self.failures[row]}")
        return {
            name: np.asarray(
                tensor if isinstance(tensor, np.ndarray) else [tensor[row] for row in range(tensor.shape[0])]
            )
            for name, tensor in self.tensors.items()
        }


@dataclass(frozen=True)
class Answers:
    """Outputs by name. `rows` is None where they are not one for each row of the inputs."""

    outputs: Tensors
    rows: int | None
    ids: list[str] | None = None
    id_name: str = "row"
    failures: Failures = field(default_factory=dict)

    def id_of(self, row: int) -> str | int:
        return self.ids[row] if self.ids else row
