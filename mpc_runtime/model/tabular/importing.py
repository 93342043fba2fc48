"""Importing a model that may hold ai.onnx.ml operators, text or maps."""

import onnx
from msgspec.structs import replace

from mpc_runtime.errors import UnsupportedModelError
from mpc_runtime.model import onnx_file
from mpc_runtime.model.graph import Graph
from mpc_runtime.model.onnx_graph import import_graph
from mpc_runtime.model.passes import drop_identities
from mpc_runtime.model.plan import ML_DOMAIN, UNNAMED, Port
from mpc_runtime.model.tabular.columns import select_columns
from mpc_runtime.model.tabular.missing import carry_missing_values
from mpc_runtime.model.tabular.planting import plant_forests
from mpc_runtime.model.tabular.text import Coded
from mpc_runtime.model.tabular.widths import table_widths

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
    widths = table_widths(coded.model)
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
