"""How many columns each table of a model has."""

import onnx

from mpc_runtime.model.onnx_types import inferred_types
from mpc_runtime.model.plan import ML_DOMAIN


def table_widths(model: onnx.ModelProto) -> dict[str, int]:
    """ONNX infers no shapes for most ai.onnx.ml operators, so others stand in for them."""
    light = onnx.ModelProto(opset_import=model.opset_import)
    light.graph.input.extend(model.graph.input)
    light.graph.initializer.extend(model.graph.initializer)
    for node in model.graph.node:
        if node.domain != ML_DOMAIN:
            light.graph.node.append(node)
        elif node.op_type in ("Scaler", "Normalizer", "Imputer", "Binarizer"):
            light.graph.node.append(onnx.helper.make_node("Identity", node.input, node.output))
        elif width := _scores(node):
            for name in node.output:
                shape = [None, width] if name == node.output[-1] else [None]
                light.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        else:
            light.graph.node.append(node)
    shapes_of = {name: kind.tensor_type.shape.dim for name, kind in inferred_types(light).items()}
    return {name: sizes[1].dim_value for name, sizes in shapes_of.items() if len(sizes) == 2 and sizes[1].dim_value > 0}


def _scores(node: onnx.NodeProto) -> int:
    """How many scores a predictor gives for each row; 0 for other nodes."""
    given = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "SVMClassifier" and "vectors_per_class" in given:
        classes = len(given["vectors_per_class"].ints)
        return classes if "prob_a" in given else max(2, classes * (classes - 1) // 2)
    if node.op_type == "FeatureVectorizer" and "inputdimensions" in given:
        return sum(given["inputdimensions"].ints)
    if node.op_type in ("LinearRegressor", "SVMRegressor"):
        return given["targets"].i if "targets" in given else 1
    return 0
