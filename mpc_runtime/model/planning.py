"""From a graph to its public plan and its encoded weights. Without calibration, no format depends on a weight."""

from mpc_runtime.errors import RangeError
from mpc_runtime.model.calibration import calibrate
from mpc_runtime.model.draft import Draft
from mpc_runtime.model.graph import Graph
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Weight
from mpc_runtime.model.sharing import Model
from mpc_runtime.model.weights import SURVIVING_BITS, Parameter

_CALIBRATE = "pass typical inputs with --calibrate (calibrate= in Python), which picks a format for each tensor"


def make_model(graph: Graph, options: Options) -> Model:
    if options.calibrate is not None:
        return calibrate(graph, options)
    draft = Draft(graph)
    weights = [(_addend if p.summed is None else _factor)(p, options) for p in draft.parameters.values()]
    return draft.model(draft.plan(options, options.integer_format, {}, {}, weights))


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
