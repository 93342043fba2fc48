"""Altered ONNX files, plans and requests: each is taken, or gets an MpcError."""

import functools
import json
import random

import numpy as np
import onnx
from mutation import campaign, mutate_message, mutated

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import MpcError
from mpc_runtime.model.disclosure import disclosure
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Plan, Request
from mpc_runtime.model.report import check_model
from mpc_runtime.model.runner import LoadedModel, estimate
from mpc_runtime.model.sharing import Model, encode_inputs, split_weights
from tests.model.random_graphs import RandomGraph
from tests.support import f32, make_model

THREE = PROTOCOLS["3pc"]
_LOOP = """y = Loop<body = trip (int64 i, bool go, float[2, 2] v) => (bool on, float[2, 2] next) {
    on = Identity(go) h = MatMul(v, w) next = Relu(h) }>(trips, , x)"""
_TABLE = """s = ai.onnx.ml.Scaler<offset = [1.0, 2.0], scale = [0.5, 2.0]>(x)
    y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
    nodes_featureids = [1, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.5, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
    target_ids = [0, 0], target_weights = [1.5, 2.5]>(s)"""


@functools.cache
def example(number):
    inputs = {"x": f32([[1, 2], [3, 4]])}
    if number == 0:
        return make_model(_LOOP, inputs, {"w": f32(np.eye(2)), "trips": 2}), inputs
    if number == 1:
        model = make_model("y = Identity(x)", inputs, dynamic=True)
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 1
        model.graph.ClearField("node")
        model.graph.node.extend(onnx.parser.parse_graph(f"table () => () {{ {_TABLE} }}").node)
        model.opset_import.add(domain="ai.onnx.ml", version=3)
        return model, inputs
    return RandomGraph(number, 4).model()[:2]


@functools.cache
def loaded(number):
    source, inputs = example(number)
    try:
        model = load_model(source, Options())
    except MpcError:
        assert number > 1
        return loaded(number + 1)
    return model, inputs, split_weights(model, THREE)


def pick(rng):
    return rng.choice([rng.randrange(2), rng.randrange(40), rng.randrange(40)])


def test_altered_onnx_models():
    def attempt(rng):
        original, inputs = example(pick(rng))
        model = onnx.ModelProto.FromString(original.SerializeToString())
        for _ in range(rng.choice([1, 1, 2, 3])):
            mutate_message(rng.choice([model, *model.graph.node]), rng)
        check_model(load_model(model, Options()), THREE, inputs)

    campaign(250, attempt)


def test_altered_plans():
    def attempt(rng):
        model, inputs, shares = loaded(pick(rng))
        plan = Plan.from_bytes(json.dumps(mutated(json.loads(model.plan.to_bytes()), rng)).encode())
        disclosure(plan)
        for party in (2, 0):
            LoadedModel(plan, THREE, party, shares[party])
        check_model(Model(plan, model.weights, ("a node",) * len(plan.nodes)), THREE, inputs)

    campaign(600, attempt)


def test_altered_requests():
    def attempt(rng: random.Random):
        model, inputs, _ = loaded(pick(rng))
        document = json.loads(encode_inputs(model.plan, inputs)[0].to_bytes())
        if rng.random() < 0.3:
            document["public"] = {"x": {"value": 0, "dtype": "int64", "shape": [1], "data": "AAAAAAAAAAA="}}
        request = Request.from_bytes(json.dumps(mutated(document, rng)).encode())
        assert request.rows > 0
        estimate(model.plan, THREE, request)
        assert request.label

    campaign(500, attempt)
