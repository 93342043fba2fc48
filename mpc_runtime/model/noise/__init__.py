"""Refusing a model whose weights magnify rounding errors until they swamp its answers.

Bounds cannot show that, so the owner measures it. The outcome is an error or nothing, so the plan stays as it is.
"""

from mpc_runtime.errors import RangeError
from mpc_runtime.model.graph import Graph
from mpc_runtime.model.noise.probing import swamped_output
from mpc_runtime.model.noise.screening import may_magnify
from mpc_runtime.model.options import Options
from mpc_runtime.model.sharing import Model


def check_noise(graph: Graph, model: Model, options: Options) -> None:
    # A quantised activation is coarser than any rounding of ours, and a step's difference there is no fault.
    if any("Quantize" in step.operator for step in graph.steps):
        return
    if options.calibrate is None:
        if not may_magnify(graph, options.format):
            return
        advice = "pass typical inputs with --calibrate (calibrate= in Python), or more --fraction-bits"
    else:
        remedy = "ask for more --fraction-bits" if options.ring == 64 else "use the 64-bit ring"
        advice = f"check that the samples are typical, or {remedy}"
    if found := swamped_output(model, options.calibrate):
        raise RangeError(
            f"the model magnifies rounding errors: on trial inputs, output {found.name!r} is off by about "
            f"{found.error:.2g} where its values are about {found.size:.2g}; {advice}"
        )
