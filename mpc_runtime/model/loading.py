"""The owner's way from an ONNX file to a model that is ready to be shared."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import InputError, ModelError, MpcError, ShapeError
from mpc_runtime.model.fitting import with_padding
from mpc_runtime.model.noise import check_noise
from mpc_runtime.model.noise.probing import TRIAL_SIZES
from mpc_runtime.model.onnx_file import Source, read_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.passes import optimise
from mpc_runtime.model.plan import EXACT_DOMAIN, Plan, Port, Request
from mpc_runtime.model.planning import make_model
from mpc_runtime.model.report import smallest_request
from mpc_runtime.model.rows import Separation, separation
from mpc_runtime.model.runner import estimate
from mpc_runtime.model.sharing import Model
from mpc_runtime.model.tabular import importing
from mpc_runtime.model.tabular.text import without_zipmaps
from mpc_runtime.ring.words import Words

__all__ = ["Model", "float_outputs", "input_ports", "load_model"]


def load_model(source: Source, options: Options) -> Model:
    graph = importing.import_model(read_model(source), options.ring)
    names = [port.name for port in graph.inputs]
    if unknown := [name for name in options.public_inputs if name not in names]:
        raise InputError(f"{unknown} cannot be declared public: the model's inputs are {names}")
    graph.inputs = [replace(port, public=port.name in options.public_inputs) for port in graph.inputs]
    if coded := [port.name for port in graph.inputs if port.public and (port.views or port.dtype == "str")]:
        raise InputError(
            f"{coded} cannot be declared public: the client encodes them for a tree, an imputer or as text"
        )
    try:
        optimise(graph)
    except ValueError as error:
        raise ModelError(f"the model's weights do not fit together ({error}); export it again") from None
    model = make_model(graph, options)
    if options.padding:
        model = dataclasses.replace(model, plan=with_padding(model.plan, options.padding))
    if all(
        not (port.any_rank or port.public) and all(isinstance(size, int) for size in port.shape)
        for port in model.plan.inputs
    ):
        try:
            estimate(model.plan, PROTOCOLS["3pc"], smallest_request(model.plan))
        except ShapeError as error:
            raise ModelError(f"the model does not fit its own inputs: {error}") from None
    check_noise(graph, model, options)
    if model.plan.batched and (options.public_inputs or not _keeps_rows_apart(model.plan)):
        return dataclasses.replace(model, plan=replace(model.plan, mixes_rows=True))
    return model


def _keeps_rows_apart(plan: Plan) -> bool:
    """Whether a large input may be cut along its first axis, by a run on shapes alone."""
    for size in TRIAL_SIZES:
        shapes = {
            p.name: p.shared_shape([2, *(size if isinstance(n, str) else n for n in p.shape[1:])]) for p in plan.inputs
        }
        with suppress(MpcError):
            return separation(plan, Request(shapes), 3) >= Separation.ANSWERS
    return False


def input_ports(source: Source) -> tuple[Port, ...]:
    return tuple(importing.input_ports(read_model(source)))


def float_outputs(source: Source, inputs: Mapping[str, ArrayLike]) -> dict[str, Words]:
    """The model's answer in the clear and in floating point, from ONNX's reference implementation."""
    from onnx.reference import ReferenceEvaluator

    model = read_model(source)
    if any(entry.domain == EXACT_DOMAIN for entry in model.opset_import):
        raise InputError("an exact program has no float model to be compared with; check it without --input")
    feeds = {port.name: np.asarray(inputs[port.name], port.dtype) for port in importing.input_ports(model)}
    model = without_zipmaps(model)[0] if importing.is_tabular(model) else model
    results = ReferenceEvaluator(model).run(None, feeds)
    return {value.name: np.asarray(result) for value, result in zip(model.graph.output, results, strict=True)}
