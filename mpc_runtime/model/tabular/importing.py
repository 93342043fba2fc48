"""Importing a model that may hold ai.onnx.ml operators, text or maps."""

import onnx
from msgspec.structs import replace

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model import onnx_file
from mpc_runtime.model.graph import Graph
from mpc_runtime.model.onnx_graph import import_graph
from mpc_runtime.model.onnx_types import inferred_types
from mpc_runtime.model.passes import drop_identities
from mpc_runtime.model.plan import ML_DOMAIN, UNNAMED, Port
from mpc_runtime.model.tabular.columns import plant_forests, select_columns
from mpc_runtime.model.tabular.missing import carry_missing_values
from mpc_runtime.model.tabular.text import Coded

_FREE = ("Identity", "Cast", "Reshape", "Concat", "Add", "Sub", "Sum")


def is_tabular(model: onnx.ModelProto) -> bool:
    return any(node.domain == ML_DOMAIN for node in model.graph.node)


def input_ports(model: onnx.ModelProto) -> list[Port]:
    if not is_tabular(model):
        return onnx_file.input_ports(model)
    coded = Coded(model)
    return list(map(coded.input, onnx_file.input_ports(coded.model)))


def import_model(model: onnx.ModelProto, ring: int) -> Graph:
    if not is_tabular(model):
        return import_graph(model)
    coded = Coded(model)
    graph = import_graph(coded.model)
    graph.inputs, graph.texts = list(map(coded.input, graph.inputs)), coded.texts
    graph.outputs = [_one_for_each_row(graph, coded.output(port)) for port in graph.outputs]
    drop_identities(graph)
    if ring != 64 and any(step.operator == "Forest" for step in graph.steps):
        raise UnsupportedModelError("trees compare whole floats, which need the 64-bit ring; leave out --ring")
    widths = _widths(coded.model)
    plant_forests(graph, widths)
    select_columns(graph, widths)
    carry_missing_values(graph)
    _keep_scores_whole(graph)
    return graph


def _keep_scores_whole(graph: Graph) -> None:
    """Sums of leaves that go straight to the client need no format, and so are neither rounded nor limited."""
    whole: set[str] = set()
    for step in graph.steps:
        if step.operator == "Trees" or (step.operator in _FREE and whole.intersection(step.inputs)):
            whole.update(step.outputs)
    for port in graph.outputs:
        if port.name in whole and not port.integer:
            graph.finish_with(port.name, "Unrounded")


def _one_for_each_row(graph: Graph, port: Port) -> Port:
    """LightGBM's exporter declares one label for any number of rows."""
    batched = all(each.shape and isinstance(each.shape[0], str) for each in graph.inputs)
    return replace(port, shape=(UNNAMED,)) if batched and port.shape == (1,) else port


def _widths(model: onnx.ModelProto) -> dict[str, int]:
    """The columns of each table. ONNX infers no shapes for most ai.onnx.ml operators, so others stand in for them."""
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
