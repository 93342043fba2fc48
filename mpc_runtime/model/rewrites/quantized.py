"""Dynamically quantised layers. Their integer sums are huge and their scales tiny, so the scales are applied first."""

from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.operators.quantization import dequantized


def scale_before_summing(graph: Graph) -> None:
    """Rewrites Cast((q - zero) @ (w - w_zero)) * (scale * w_scale), as ONNX Runtime's quantiser writes a layer."""
    producers = {step.outputs[0]: step for step in graph.steps}
    steps, graph.steps = graph.steps, []
    for step in steps:
        if step.operator != "Mul" or not any(
            _rewrite(graph, producers, step, *pair) for pair in (step.inputs, step.inputs[::-1])
        ):
            graph.steps.append(step)


def _rewrite(graph: Graph, producers: dict[str, Step], step: Step, sums: str, scales: str) -> bool:
    def behind(name: str, *operators: str) -> Step | None:
        return found if (found := producers.get(name)) and found.operator in operators else None

    if not ((cast := behind(sums, "Cast")) and (both := behind(scales, "Mul"))):
        return False
    if not (product := behind(cast.inputs[0], "MatMul", "Conv")) or len(product.inputs) != 2:
        return False
    left, right = (behind(name, "CentreIntegers") for name in product.inputs)
    weights, zero = right.inputs if right else (product.inputs[1], "")
    scale, weight_scale = sorted(both.inputs, key=graph.constants.__contains__)
    if not (
        left
        and behind(left.inputs[0], "DynamicQuantizeLinear")
        and scale == producers[left.inputs[0]].outputs[1]
        and all(name in graph.constants for name in (weights, zero, weight_scale) if name)
    ):
        return False
    factors, matrix = graph.constants[weight_scale], graph.constants[weights]
    by_column = product.operator == "MatMul" and matrix.ndim == 2 and factors.shape == matrix.shape[1:]
    if not by_column and (factors.size != 1 or factors.ndim > 1):
        return False
    operands = [
        dequantized(graph, step, left.inputs[0], scale, left.inputs[1], 0),
        dequantized(graph, step, weights, weight_scale, zero, -1 if product.operator == "MatMul" else 0),
    ]
    graph.then(product, product.operator, operands, step.outputs[0], **product.attributes)
    return True
