"""Small ONNX models, and the secure protocol on threads, for tests that need no cluster."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.threads import run_parties
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.runner import LoadedModel
from mpc_runtime.model.sharing import combine_outputs, split_inputs, split_weights


def need(condition, reason):
    """Skips a test that lacks a tool, except under .ci/run, which installs them all."""
    if not condition:
        (pytest.fail if os.environ.get("MPC_SKIP_NOTHING") else pytest.skip)(reason)


def f32(values):
    return np.asarray(values, np.float32)


def make_model(body, inputs, weights=None, opset=20, outputs="y", dynamic=False):
    """A model from a graph body in ONNX's text syntax, with inputs typed like the given arrays."""
    graph = onnx.parser.parse_graph(f"model () => ({outputs}) {{ {body} }}")
    for name, x in inputs.items():
        shape = ("batch", *x.shape[1:]) if dynamic else x.shape
        graph.input.append(
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), shape)
        )
    graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in (weights or {}).items())
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=9)
    return onnx.shape_inference.infer_shapes(model)


def onnx_runtime(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return dict(zip((value.name for value in model.graph.output), session.run(None, inputs), strict=True))


def run_securely(source, inputs, protocol="3pc", **options):
    """The outputs by name. The run must cost exactly what was predicted."""
    model, protocol = load_model(source, Options(**options)), PROTOCOLS[protocol]
    parties = [LoadedModel(model.plan, protocol, i, held) for i, held in enumerate(split_weights(model, protocol))]
    request, shares = split_inputs(model.plan, inputs)
    cost = parties[0].estimate(request)
    answers, counted = run_parties(len(parties), lambda i, channel: parties[i].run(channel, request, [*shares, {}][i]))
    assert (counted.bytes_sent, counted.rounds) == (cost.bytes_sent, cost.rounds)
    return combine_outputs(model.plan, answers[:2])


def assert_like_onnx_runtime(model, inputs, tolerance=3e-4, **options):
    """Reals agree within the tolerance, absolute plus relative, and everything else exactly."""
    got = run_securely(model, inputs, **options)
    for name, expected in onnx_runtime(model, inputs).items():
        allowed = tolerance if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(got[name], expected, allowed, allowed, strict=True)
