"""From a graph to its public plan and its encoded weights. Without calibration, no format depends on a weight."""

from mpc_runtime.errors import InputError, RangeError
from mpc_runtime.model.calibration import calibrate
from mpc_runtime.model.draft import Draft
from mpc_runtime.model.graph import Graph
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Weight
from mpc_runtime.model.sharing import Model
from mpc_runtime.model.weights import SURVIVING_BITS, Parameter
from mpc_runtime.tensor.formats import Format

_CALIBRATE = "pass typical inputs with --calibrate (calibrate= in Python), which picks a format for each tensor"


def make_model(graph: Graph, options: Options) -> Model:
    if any(port.scale is not None for port in graph.inputs):
        return _exact_model(Draft(graph), options)
    if options.calibrate is not None:
        return calibrate(graph, options)
    if options.ring == 32 and options.range is None and options.fraction_bits is None:
        raise InputError(
            "no one format suits every model in the 32-bit ring; pass typical inputs with --calibrate "
            "(calibrate= in Python), or choose --range or --fraction-bits"
        )
    draft = Draft(graph)
    weights = [(_addend if p.summed is None else _factor)(p, options) for p in draft.parameters.values()]
    return draft.model(draft.plan(options, options.integer_format, {}, {}, weights))


def _exact_model(draft: Draft, options: Options) -> Model:
    """Inputs and integer weights are whole words, which have no range to leave."""
    if options.calibrate is not None:
        raise InputError("an exact program has the scales that it was written with; leave out --calibrate")
    for port in draft.inputs:
        if port.scale is None or port.dtype != f"int{options.ring}":
            raise InputError(
                f"input {port.name!r} of this exact program holds {port.dtype} words, but the ring has {options.ring} "
                "bits; pass the words' width as --ring (ring= in Python)"
            )
    word = Format(0, options.ring)
    weights = [_addend(p, options) if p.real else p.as_addend(word) for p in draft.parameters.values()]
    inputs = {port.value: word for port in draft.inputs}
    return draft.model(draft.plan(options, options.integer_format, inputs, {}, weights))


def _addend(parameter: Parameter, options: Options) -> Weight:
    format = options.format if parameter.real else options.integer_format
    if not parameter.fits(format):
        raise RangeError(
            f"a weight of {parameter.label} is {parameter.largest:g}, past the range of ±{format.limit:g}; {_CALIBRATE}"
        )
    return parameter.as_addend(format)


def _factor(parameter: Parameter, options: Options) -> Weight:
    """Every model gets the same gain: just under half the word for a product, so that two can be added.

    In the 32-bit ring hardly a layer could keep to that. There the gain only keeps the weights inside the word.
    """
    fraction = options.weight_fraction
    gain = (31 << 63 - options.format.width) // 32 if options.ring == 64 else 1 << 27
    if parameter.units(fraction) > gain:
        raise RangeError(
            f"the weights of {parameter.label} could wrap the word: their magnitudes sum to {parameter.norm:g} for "
            f"one output, and the limit is {gain / 2**fraction:g}; {_CALIBRATE}"
        )
    if 0 < parameter.largest * 2**fraction < 2 ** (SURVIVING_BITS - 1):
        raise RangeError(
            f"the weights of {parameter.label} are at most {parameter.largest:g}, so under {SURVIVING_BITS} of their "
            f"bits would survive; {_CALIBRATE}"
        )
    return parameter.as_factor(fraction, gain, gain.bit_length() + 1)
