"""Activations and trigonometric functions. Their coefficients may have been learned, so they are secret."""

import numpy as np

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.registry import elementwise, operator
from mpc_runtime.ops import activations, smooth
from mpc_runtime.ops.exponential import exp, log
from mpc_runtime.ops.logic import less
from mpc_runtime.ops.reduction import accumulate
from mpc_runtime.tensor.secret import Secret, Value

_SLOPE = {1: elementwise}

operator("LeakyRelu", learned={"alpha": 0.01}, factors=_SLOPE)(activations.leaky_relu)
operator("PRelu", factors=_SLOPE)(activations.leaky_relu)
operator("HardSigmoid", learned={"alpha": 0.2, "beta": 0.5}, factors=_SLOPE)(activations.hard_sigmoid)
operator("HardSwish")(activations.hard_swish)
operator("ThresholdedRelu", learned={"alpha": 1.0}, jumps=True)(activations.thresholded_relu)
operator("Elu", learned={"alpha": 1.0}, factors=_SLOPE)(activations.elu)
operator("ScaledElu", factors={1: elementwise, 2: elementwise}, internal=True)(activations.elu)
operator("Softsign")(activations.softsign)
operator("Softplus", approximate=True)(smooth.softplus)
operator("Mish", approximate=True)(smooth.mish)
operator("Tan", clear=np.tan)(activations.tan)
operator("Sinh", clear=np.sinh)(activations.sinh)
operator("Cosh", clear=np.cosh)(activations.cosh)
operator("Asin", clear=np.arcsin)(activations.asin)
operator("Acos", clear=np.arccos)(activations.acos)
operator("Atan", clear=np.arctan)(smooth.atan)
operator("Asinh", clear=np.arcsinh)(activations.asinh)
operator("Acosh", clear=np.arccosh)(activations.acosh)
operator("Atanh", clear=np.arctanh)(activations.atanh)


@operator("Selu", learned={"alpha": 1.67326319, "gamma": 1.05070102}, factors={1: elementwise, 2: elementwise})
def selu(x: Secret, alpha: Secret, gamma: Secret) -> Secret:
    return activations.elu(x, alpha) * gamma


@operator("Celu", lowering=True)
def celu(graph: Graph, step: Step, x: str, *, alpha: float = 1.0) -> None:
    graph.then(step, "ScaledElu", [x, graph.constant(alpha), graph.constant(1 / alpha)], step.outputs[0])


@operator("Shrink", learned={"bias": 0.0, "lambd": 0.5}, jumps=True)
def shrink(x: Secret, bias: Value, lambd: Value) -> Secret:
    return (x - bias) * less(lambd, x) + (x + bias) * less(x, -lambd)


@operator("Expm1", clear=np.expm1)
def expm1(x: Secret) -> Secret:
    return exp(x) - 1


@operator("Log1p", clear=np.log1p)
def log1p(x: Secret) -> Secret:
    return log(x + 1)


@operator("LogCumSumExp")
def log_cumsum_exp(x: Secret, *, axis: int = 0) -> Secret:
    return accumulate(x, axis, activations.log_add_exp)
