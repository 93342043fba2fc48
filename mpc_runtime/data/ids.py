"""The IDs of a request's rows, kept in a local file while its shares travel."""

import json
from pathlib import Path

from mpc_runtime.data.dataset import Dataset
from mpc_runtime.data.files import MAX_JSON_BYTES, open_text
from mpc_runtime.errors import InputError
from mpc_runtime.service.files import write_atomically


def write_ids(path: Path, request: str, dataset: Dataset) -> None:
    write_atomically(
        path, [json.dumps({"version": 1, "request": request, "name": dataset.id_name, "ids": dataset.ids}).encode()]
    )


def read_ids(path: Path, request: str, rows: int | None) -> tuple[str, list[str]]:
    with open_text(path, MAX_JSON_BYTES) as text:
        try:
            stored = json.load(text)
        except (ValueError, RecursionError):
            stored = None
    match stored:
        case {"version": 1, "request": stored_request, "name": str(name), "ids": list(ids)}:
            if stored_request != request:
                raise InputError(f"{path} holds the IDs of another request; give the file that was made for {request}")
            if len(ids) != rows:
                raise InputError(f"the answer does not have one row for each ID in {path}; leave --ids out")
            return name, list(map(str, ids))
    raise InputError(f"{path} is not a file that `share-input --ids` wrote")
