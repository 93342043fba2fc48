"""RNN, GRU and LSTM against ONNX Runtime."""

import numpy as np
import pytest

from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from tests.support import assert_like_onnx_runtime, f32, make_model

rng = np.random.default_rng(0)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
TIME, BATCH, FEATURES, HIDDEN = 6, 3, 4, 5


def normal(*shape):
    return f32(rng.normal(size=shape) / 2)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "attributes", "optional"),
    [
        ("RNN", "", ""),
        ("RNN", "clip=0.5,", "b, lengths, h"),
        ("GRU", "", "b, lengths, h"),
        ("GRU", "linear_before_reset=1,", "b"),
        ("GRU", "linear_before_reset=1,", ""),
        ("LSTM", "", "b, lengths, h, c"),
        ("LSTM", "clip=0.8,", 'b, "", h, c, p'),
        ("LSTM", "input_forget=1,", "b"),
        ("LSTM", "activations=ACTIVATIONS, activation_alpha=ALPHA, activation_beta=BETA,", "b"),
    ],
)
def test_recurrent_layers(kind, attributes, optional, direction):
    count, width = 1 + (direction == "bidirectional"), GATES[kind] * HIDDEN
    for name, values in {"ACTIVATIONS": ["HardSigmoid", "Softsign", "Relu"], "ALPHA": [0.3], "BETA": [0.4]}.items():
        attributes = attributes.replace(name, str(values * count).replace("'", '"'))
    inputs = {"x": normal(TIME, BATCH, FEATURES), "lengths": np.int32([6, 1, 4]), "h": normal(count, BATCH, HIDDEN)}
    weights = {"w": normal(count, width, FEATURES), "r": normal(count, width, HIDDEN), "b": normal(count, 2 * width)}
    weights |= {"c": normal(count, BATCH, HIDDEN), "p": normal(count, 3 * HIDDEN)}
    outputs = "y, last, cell" if kind == "LSTM" else "y, last"
    arguments = ", ".join(filter(None, ["x, w, r", optional]))
    body = f'{outputs} = {kind}<{attributes} hidden_size={HIDDEN}, direction="{direction}">({arguments})'
    assert_like_onnx_runtime(make_model(body, inputs, weights, outputs=outputs), inputs, 1e-3)


@pytest.mark.parametrize(
    "body",
    [
        "y = LeakyRelu<alpha=VALUE>(x)",
        "y = Elu<alpha=VALUE>(x)",
        "y = Celu<alpha=VALUE>(x)",
        "y = Selu<alpha=VALUE, gamma=VALUE>(x)",
        "y = HardSigmoid<alpha=VALUE, beta=VALUE>(x)",
        "y = ThresholdedRelu<alpha=VALUE>(x)",
        "y = Shrink<bias=VALUE, lambd=VALUE>(x)",
        "s = Shape(x) y = ConstantOfShape<value=float[1] {VALUE}>(s)",
        "c = Constant<value_float=VALUE>() h = Mul(x, c) y = Floor(h)",
        'y = RNN<hidden_size=1, activations=["LeakyRelu"], activation_alpha=[VALUE]>(x, x, x)',
    ],
)
def test_learned_attributes_are_not_in_the_plan(body):
    models = (make_model(body.replace("VALUE", value), {"x": f32([[[1]]])}) for value in ("0.25", "0.7"))
    first, second = (load_model(model, Options()).plan.to_bytes() for model in models)
    assert first == second
