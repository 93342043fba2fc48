"""torch modules and exported programs as ONNX models, through torch's own exporter."""

import copy
import importlib.util
import io
import json
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpc_runtime.errors import InputError, ModelError, MpcError, UnsupportedModelError
from mpc_runtime.model.plan import Port

if TYPE_CHECKING:
    import onnx

_OPSET = 21
_PROBE_SIZE = 3  # of a dynamic axis; torch takes 0 and 1 for fixed
MAX_ARCHIVE_BYTES = 4 << 30
_PLAIN_PARTS = re.compile(
    r"archive_format|archive_version|byteorder|\.data/(version|serialization_id)|models/model\.json"
    r"|data/weights/(weight_\d+|model_weights_config\.json)|data/constants/(tensor_\d+|model_constants_config\.json)"
)
_SAMPLES = "data/sample_inputs/model.pt"


def _torch() -> Any:
    if missing := [name for name in ("torch", "onnxscript") if importlib.util.find_spec(name) is None]:
        raise InputError(f"torch models need {' and '.join(missing)}; run: pip install 'mpc-runtime[torch]'")
    return importlib.import_module("torch")


@contextmanager
def _exporting(what: str) -> Iterator[None]:
    """Quietly, and with the first line of torch's innermost complaint as the error."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    except MpcError:
        raise
    except Exception as error:  # the exporter raises whatever the module's own code does
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        if "data-dependent" in reason.lower():
            raise UnsupportedModelError(
                f"{what} branches on a secret, which would reveal it; compute both sides and choose with torch.where"
            ) from error
        raise ModelError(
            f"torch cannot export {what} ({type(cause).__name__}: {reason[:400]}); check that torch.export.export "
            "takes it with inputs of these shapes"
        ) from error
    finally:
        logger.setLevel(level)


def from_module(module: Any, inputs: Sequence[Port], positional: int) -> "onnx.ModelProto":
    """In evaluation mode, which the module is put back from. The first inputs go by position, the rest by name."""
    torch = _torch()
    names = dict.fromkeys(size for port in inputs for size in port.shape if isinstance(size, str))
    probes = {name: _PROBE_SIZE + index for index, name in enumerate(names)}
    examples = {
        port.name: torch.zeros([probes.get(size, size) for size in port.shape], dtype=getattr(torch, port.dtype))  # type: ignore[arg-type]
        for port in inputs
    }
    dynamic = torch.export.ShapesCollection()
    for port in inputs:
        axes = [axis for axis, size in enumerate(port.shape) if isinstance(size, str)]
        dynamic[examples[port.name]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    arguments, keywords = tuple(examples.values())[:positional], dict(list(examples.items())[positional:])
    if any(tensor.device.type != "cpu" for tensor in module.state_dict().values() if torch.is_tensor(tensor)):
        module = copy.deepcopy(module).cpu()
    modes = [(part, part.training) for part in module.modules()]
    try:
        with _exporting("the module"):
            program = torch.export.export(module.eval(), arguments, keywords, dynamic_shapes=dynamic if names else None)
    finally:
        for part, training in modes:
            part.training = training
    model = from_exported(program, [port.name for port in inputs])
    _name_sizes(model, inputs)
    return model


def _name_sizes(model: "onnx.ModelProto", inputs: Sequence[Port]) -> None:
    graph = model.graph
    names = {
        size.dim_param: wanted
        for value, port in zip(graph.input, inputs, strict=True)
        for size, wanted in zip(value.type.tensor_type.shape.dim, port.shape, strict=True)
        if isinstance(wanted, str) and size.dim_param
    }
    for value in (*graph.input, *graph.output, *graph.value_info):
        for size in value.type.tensor_type.shape.dim:
            if size.dim_param in names:
                size.dim_param = names[size.dim_param]


def from_exported(program: Any, input_names: Sequence[str] | None = None) -> "onnx.ModelProto":
    torch = _torch()
    count = len(program.graph_signature.user_outputs)
    outputs = _output_names(program.call_spec.out_spec, count)
    with _exporting("the program"):
        # torch's optimiser merges equal weights and drops zero biases, which would show in the public plan.
        exported = torch.onnx.export(
            program, input_names=input_names, output_names=outputs, opset_version=_OPSET, optimize=False, verbose=False
        )
        return exported.model_proto


def _output_names(structure: Any, count: int) -> list[str]:
    keys = structure.context if structure.type is dict else getattr(structure.context, "_fields", ())
    if len(keys) == count and all(isinstance(key, str) for key in keys):
        return list(keys)
    return ["output"] if structure.is_leaf() else [f"output{index}" for index in range(count)]


def from_file(path: Path) -> "onnx.ModelProto":
    torch = _torch()
    try:
        with zipfile.ZipFile(path) as archive:
            plain = _without_pickles(archive, repr(str(path)))
    except (zipfile.BadZipFile, ValueError, KeyError, TypeError, AttributeError, RuntimeError, EOFError):
        raise ModelError(
            f"{str(path)!r} is no .pt2 archive, or is cut short; write it with torch.export.save"
        ) from None
    with _exporting(repr(str(path))):
        return from_exported(torch.export.load(plain))


def _without_pickles(archive: zipfile.ZipFile, name: str) -> io.BytesIO:
    """A copy with only the graph and the raw tensors. torch would unpickle the rest, and run its guards as code."""
    if sum(entry.file_size for entry in archive.infolist()) > MAX_ARCHIVE_BYTES:
        raise ModelError(f"{name} unpacks to over {MAX_ARCHIVE_BYTES >> 30} GiB, the limit")
    parts = {entry.partition("/")[2]: entry for entry in archive.namelist()}
    if "models/model.json" not in parts or "data/weights/model_weights_config.json" not in parts:
        raise ModelError(f"{name} holds no exported program in today's format; write it with torch.export.save")
    plain = io.BytesIO()
    with zipfile.ZipFile(plain, "w") as kept:
        for part in filter(_PLAIN_PARTS.fullmatch, parts):
            data = archive.read(parts[part])
            if part.endswith("_config.json") and any(
                each["use_pickle"] for each in json.loads(data)["config"].values()
            ):
                raise UnsupportedModelError(f"{name} holds pickled objects, which are never loaded; use plain tensors")
            if part == "models/model.json":
                data = json.dumps(json.loads(data) | {"guards_code": []}).encode()
            kept.writestr(f"archive/{part}", data)
        kept.writestr(f"archive/{_SAMPLES}", b"")
    plain.seek(0)
    return plain
