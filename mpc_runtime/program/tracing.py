"""From a Python function or a torch module to an ONNX model."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from mpc_runtime.errors import InputError
from mpc_runtime.model.arrays import as_numbers, is_torch
from mpc_runtime.model.plan import MAX_RANK, Port
from mpc_runtime.program.tensor import Tensor
from mpc_runtime.program.traced import Traced
from mpc_runtime.program.values import RECORDING, recording

if TYPE_CHECKING:
    import onnx


class Input:
    """Stands in for an example input. A size that is text is dynamic: each request chooses it."""

    def __init__(self, shape: Sequence[int | str], dtype: DTypeLike = np.float32) -> None:
        try:
            self.shape = tuple(size if isinstance(size, str) else operator.index(size) for size in shape)
            self.dtype = np.dtype(dtype)
        except TypeError as error:
            raise InputError(f"an input takes a tuple of sizes and a NumPy type ({error})") from None
        if any(size < 0 if isinstance(size, int) else not size for size in self.shape) or len(self.shape) > MAX_RANK:
            raise InputError(f"the shape {shape} needs at most {MAX_RANK} sizes, each a name or a number from 0 up")
        if self.dtype.kind not in "biuf":
            raise InputError(f"an input cannot hold {self.dtype}; choose a real, integer or bool type")

    def tensor(self, name: str) -> Traced:
        return Tensor(recording().input(name, self.dtype, self.shape))


def _described(name: str, example: Any) -> Input:
    if hasattr(example, "as_input"):
        return example.as_input()
    if isinstance(example, Input):
        return example
    array = as_numbers(f"the example of {name!r}", example)
    return Input(array.shape, array.dtype)


def _named_examples(function: Callable[..., Any], examples: Any) -> tuple[dict[str, Any], int]:
    """The examples by the names of the function's parameters, and how many of them go by position."""
    if examples is None:
        raise InputError("a function or a module needs example_inputs, from which it takes only shapes and types")
    by_name = dict(examples) if isinstance(examples, Mapping) else {}
    in_order = () if isinstance(examples, Mapping) else examples if isinstance(examples, tuple | list) else [examples]
    try:
        signature = inspect.signature(function)
        signature.bind(*in_order, **by_name)
    except (TypeError, ValueError) as error:
        raise InputError(f"the example inputs do not fit the function's parameters ({error})") from None
    names = [name for name, each in signature.parameters.items() if each.kind < inspect.Parameter.VAR_POSITIONAL]
    names += [f"input{index}" for index in range(len(names), len(in_order))]
    if not in_order and not by_name:
        raise InputError("a program needs at least one input; pass its example in example_inputs")
    return dict(zip(names, in_order, strict=False)) | by_name, len(in_order)


def _named_outputs(results: Any) -> dict[str, Any]:
    if isinstance(results, Mapping):
        return dict(results)
    if hasattr(results, "_asdict"):
        return results._asdict()
    if isinstance(results, tuple | list):
        return {f"output{index}": result for index, result in enumerate(results)}
    return {"output": results}


def trace(program: Any, example_inputs: Any = None) -> "onnx.ModelProto":
    """Call a function once on secret tensors, or export a torch module. No value of the examples is kept.

    The examples are arrays, torch tensors or `Input`s: one, a tuple in the parameters' order, or a dictionary by name.
    The function returns a tensor (named "output"), a tuple ("output0", ...) or a dictionary.
    """
    from mpc_runtime.model import torch_export
    from mpc_runtime.program.recording import Recording

    if type(program).__name__ == "ExportedProgram":
        return torch_export.from_exported(program)
    if not callable(program):
        raise InputError(f"a function or a torch module can be traced, but not a {type(program).__name__}")
    module = is_torch(program, "Module")
    examples, positional = _named_examples(program.forward if module else program, example_inputs)
    inputs = {name: _described(name, example) for name, example in examples.items()}
    if module:
        ports = [Port(name, 0, each.dtype.name, each.shape) for name, each in inputs.items()]  # type: ignore[arg-type]
        return torch_export.from_module(program, ports, positional)
    graph = Recording()
    token = RECORDING.set(graph)
    try:
        tensors = [(name, each.tensor(name)) for name, each in inputs.items()]
        if len({x.scale is None for _, x in tensors}) > 1:
            raise InputError("some inputs are exact words and some are not; make them all of one kind")
        outputs = _named_outputs(program(*(x for _, x in tensors[:positional]), **dict(tensors[positional:])))
        for name, result in (outputs or {"output": None}).items():
            if not isinstance(result, Traced):
                raise InputError(f"{name!r} is a {type(result).__name__}; the function must return secret tensors")
            graph.output(name, result.value, result.scale)
    finally:
        RECORDING.reset(token)
    return graph.model
