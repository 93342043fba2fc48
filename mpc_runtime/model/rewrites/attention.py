"""What makes attention and embeddings cheap."""

import numpy as np

from mpc_runtime.model.graph import Graph
from mpc_runtime.model.rewrites.masks import as_masked
from mpc_runtime.model.rewrites.spelled import Reader, become
from mpc_runtime.model.structure import private_values


def drop_nan_checks(graph: Graph) -> None:
    """PyTorch turns the NaNs of a row that -inf hides entirely into zeros. The softmax can give those itself."""
    reader = Reader(graph)
    for step in graph.steps:
        test = reader.made_by(step.inputs[0], "IsNaN") if step.operator == "Where" else None
        softmax = reader.made_by(step.inputs[2], "Softmax", "MaskedSoftmax") if test else None
        if test and softmax and test.inputs == step.inputs[2:] and reader.scalar(step.inputs[1]) == 0:
            if softmax.attributes.get("empty") == "fail":
                softmax.attributes["empty"] = "zero"
            become(step, "Identity", step.inputs[2:])


def fuse_attention(graph: Graph) -> None:
    """Softmax and the product with the values, so that the smaller result is divided by the row's sum."""
    reader, readers = Reader(graph), graph.readers()
    for step in graph.steps:
        softmax = reader.made_by(step.inputs[0], "Softmax", "MaskedSoftmax") if step.operator == "MatMul" else None
        if softmax and readers[step.inputs[0]] == 1 and step.inputs[1] not in graph.constants:
            if softmax.operator == "Softmax":
                as_masked(softmax, [*softmax.inputs, ""])
            if len(softmax.inputs) == 2:
                become(step, "MaskedSoftmax", [*softmax.inputs, step.inputs[1]], **softmax.attributes)


def multiply_by_constants(graph: Graph) -> None:
    """The owner inverts constant divisors, and stores tables of vectors as the factors that a lookup makes of them."""
    private = private_values(graph)
    for step in graph.steps:
        if step.operator == "Div" and step.inputs[0] in private:
            divisor = graph.constants.get(step.inputs[1])
            if divisor is not None and divisor.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    inverse = graph.constant(1 / divisor.astype(np.float64))
                graph.public |= {inverse} if step.inputs[1] in graph.public else set()
                become(step, "Mul", [step.inputs[0], inverse])
        elif step.operator == "Gather" and step.inputs[1] in private:
            table = graph.constants.get(step.inputs[0])
            if table is not None and table.dtype.kind == "f" and table.ndim > 1:
                step.operator = "Embedding"
