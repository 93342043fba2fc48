"""Reading an ONNX file, and the types and shapes that it declares."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import onnx
from google.protobuf.message import DecodeError

from mpc_runtime.errors import InputError, ModelError, UnsupportedModelError
from mpc_runtime.model import torch_export
from mpc_runtime.model.onnx_external import load_external_data
from mpc_runtime.model.onnx_functions import too_deep
from mpc_runtime.model.plan import MAX_NODES, UNNAMED, ElementType, Port

Source = str | os.PathLike[str] | onnx.ModelProto
MAX_FILE_BYTES = 2 << 30  # protobuf's own limit; larger models keep their weights as external data
# How a traced program marks what ONNX has no field for.
PUBLIC = "mpc_runtime.public"  # as the doc string of an initializer that may go into the plan
SCALE = "mpc_runtime.scale="  # begins the denotation of a port of raw words


def read_model(source: Source) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        model, name = source, "the model"
    elif isinstance(source, str | os.PathLike):
        name = repr(os.fspath(source))
        with _reading(name):
            model = _read_file(Path(source))
    else:
        raise InputError(f"a model is a path or an onnx.ModelProto, not a {type(source).__name__}")
    if not (model.graph.output and model.opset_import):
        raise ModelError(f"{name} has no outputs or no operator set, so it is empty or cut short; export it again")
    if len(model.graph.node) > MAX_NODES:
        raise ModelError(f"{name} has {len(model.graph.node)} nodes, and the limit is {MAX_NODES}")
    with _reading(name):
        if external := list(filter(onnx.external_data_helper.uses_external_data, _tensors(model))):
            if isinstance(source, onnx.ModelProto):
                raise ModelError(
                    f"the data of {external[0].name!r} lies in another file; pass the model's path instead"
                )
            load_external_data(external, Path(source))
    return model


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except DecodeError:
        raise ModelError(f"{name} is not an ONNX model, or is cut short; export or download it again") from None
    except UnicodeError:
        raise ModelError(
            f"{name} holds a name that is not UTF-8, so it is corrupt; export or download it again"
        ) from None
    except RecursionError:
        raise too_deep() from None
    except (OSError, ValueError) as error:
        raise ModelError(f"{name} or its external data cannot be read ({error}); check the files") from None


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """All of them, however deep. It checks each name on the way: protobuf hands out bytes for one that is not UTF-8."""
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
        _check_text([message.name, *(entry.value for entry in message.external_data)])
        yield message
        return
    for field, content in message.ListFields():
        values = content if field.is_repeated else [content]
        if field.type == field.TYPE_STRING:
            _check_text(values)
        elif field.type == field.TYPE_MESSAGE:
            for value in values:
                yield from _tensors(value)


def _check_text(values: Iterable[str | bytes]) -> None:
    if not all(isinstance(value, str) for value in values):
        raise UnicodeError


def _read_file(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise InputError(f"there is no model file {str(path)!r}; check the path")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ModelError(f"{str(path)!r} is over 2 GiB; save it with its weights as external data")
    if path.suffix.lower() == ".pt2":
        return torch_export.from_file(path)
    return onnx.load(path, format="protobuf", load_external_data=False)


def port_of(name: str, declared: onnx.TypeProto) -> Port:
    tensor = declared.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype: Any = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if known else declared.WhichOneof("value")
    if dtype not in get_args(ElementType):
        raise UnsupportedModelError(
            f"{name!r} has the type {dtype}; inputs and outputs must be tensors of real numbers"
        )
    shape = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else _size_name(size.dim_param)
        for size in tensor.shape.dim
    )
    scale = re.fullmatch(re.escape(SCALE) + "(-?[0-9]{1,3})", declared.denotation)
    return Port(name, 0, dtype, shape, any_rank=not tensor.HasField("shape"), scale=int(scale[1]) if scale else None)


def _size_name(name: str) -> str:
    return UNNAMED if not name or name.startswith("unk__") else name


def input_ports(model: onnx.ModelProto) -> list[Port]:
    weights = {tensor.name for tensor in model.graph.initializer}
    weights |= {sparse.values.name for sparse in model.graph.sparse_initializer}
    return [port_of(value.name, value.type) for value in model.graph.input if value.name not in weights]
