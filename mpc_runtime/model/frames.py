"""Data frames, whose columns have names that an array of their values would lose."""

from collections.abc import Mapping
from typing import Any

from mpc_runtime.errors import InputError

NOTES_KEY = "files"  # where a model's notes hold its owner's description of the inputs


def in_stored_order(inputs: Mapping[str, Any], notes: Mapping[str, Any]) -> Mapping[str, Any]:
    """Picks a lone data frame's columns by the names that the owner stored with the model."""
    match notes.get(NOTES_KEY), list(inputs.items()) if isinstance(inputs, Mapping) else None:
        case {"columns": [str(), *_] as columns}, [(name, frame)] if hasattr(frame, "columns"):
            present = list(frame.columns)
            if missing := [column for column in columns if column not in present]:
                raise InputError(
                    f"input {name!r} lacks {len(missing)} of the model's columns, such as {missing[0]!r}; "
                    "rename its columns, or pass an array in the model's order"
                )
            return {name: frame[list(columns)]}
    return inputs
