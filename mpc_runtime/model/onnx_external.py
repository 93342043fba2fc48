"""Tensors that a model keeps in other files. ONNX's own loader confines them differently in each of its releases."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import onnx

_MOST_READINGS = 16  # of the files' size in all; tied weights share their bytes, and so would a bomb


class _Span(NamedTuple):
    file: Path
    offset: int
    length: int


def load_external_data(tensors: Sequence[onnx.TensorProto], model_file: Path) -> None:
    """Raises ValueError or OSError."""
    spans = [_span(tensor, model_file) for tensor in tensors]
    stored = sum(file.stat().st_size for file in {span.file for span in spans})
    if sum(span.length for span in spans) > _MOST_READINGS * stored:
        raise ValueError(f"its tensors name the same bytes over {_MOST_READINGS} times")
    for tensor, span in zip(tensors, spans, strict=True):
        with span.file.open("rb") as file:
            file.seek(span.offset)
            tensor.raw_data = file.read(span.length)
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _span(tensor: onnx.TensorProto, model_file: Path) -> _Span:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    file = _confined(entries.get("location", ""), model_file)
    size, offset = file.stat().st_size, int(entries.get("offset", 0))
    length = int(entries.get("length", size - offset))
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"{entries['location']!r} is too short for the tensor {tensor.name!r}")
    return _Span(file, offset, length)


def _confined(location: str, model_file: Path) -> Path:
    """Where the model is a link, as in Hugging Face's cache, its data may also lie beside the link's target."""
    relative, folder = Path(location), model_file.parent.resolve()
    if not (relative.anchor or ".." in relative.parts):
        if not (folder / relative).is_file():
            raise ValueError(f"there is no file {location!r} beside it")
        file = (folder / relative).resolve()
        if file.is_relative_to(folder) or file.parent == model_file.resolve().parent:
            return file
    raise ValueError(f"{location!r} leads out of the model's folder")
