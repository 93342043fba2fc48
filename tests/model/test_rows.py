"""Which models keep their rows apart, and batches that run in slices."""

import numpy as np
import pytest
from msgspec.structs import replace

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import RangeError
from mpc_runtime.model import runner
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.operators import OPERATORS, Operator
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Request
from mpc_runtime.model.positions import BLIND
from mpc_runtime.model.rows import Separation, separation
from tests.support import assert_like_onnx_runtime, f32, make_model, onnx_runtime, run_securely

rng = np.random.default_rng(0)
X = {"x": f32(rng.normal(size=(7, 4)))}
WEIGHTS = {"w": f32(rng.normal(size=(4, 4))), "table": f32(rng.normal(size=(64, 4))), "one": f32([[1]])}
WEIGHTS |= {name: np.int64([n]) for name, n in {"i0": 0, "i1": 1, "i5": 5, "i4": 4, "any": -1, "end": 2**62}.items()}
WEIGHTS |= {"start": np.int64([-(2**62)]), "zero": np.int64(0), "halves": np.int64([2, -1]), "fours": np.int64([-1, 4])}
WEIGHTS |= {"images": np.int64([-1, 1, 4]), "corner": np.int64([[0]])}
ROWS = "s = Shape(x) n = Slice(s, i0, i1)"
ONES = f"{ROWS} shape = Concat<axis=0>(n, i1) ones = Expand(one, shape)"
APART = {
    "dense": "h = MatMul(x, w) y = Relu(h)",
    "reshaped by its size": f"{ROWS} shape = Concat<axis=0>(n, any) y = Reshape(x, shape)",
    "with a token for each row": f"{ONES} y = Concat<axis=1>(ones, x)",
    "transposed and back": "t = Transpose(x) u = Slice(t, i1, end) c = Concat<axis=0>(u, t) y = Transpose(c)",
    "sliced to the end": "y = Slice(x, i0, end)",
    "scaled by its width": "s = Shape(x) n = Gather(s, i1) f = Cast<to=1>(n) y = Mul(x, f)",
    "rewritten at its own maximum": "i = ArgMax<axis=1>(x) m = ReduceMax(x, i1) y = ScatterElements<axis=1>(x, i, m)",
}
MIXED = {
    "centred": "m = ReduceMean(x) y = Sub(x, m)",
    "softmax down": "y = Softmax<axis=0>(x)",
    "scaled by its size": f"{ROWS} f = Cast<to=1>(n) y = Mul(x, f)",
    "scaled if it is large": f"{ROWS} big = Greater(n, i5) f = Cast<to=1>(big) y = Mul(x, f)",
    "with an embedding of each position": f"{ROWS} p = Slice(table, i0, n) y = Add(x, p)",
    "with counted positions": f"{ONES} p = CumSum(ones, zero) y = Add(x, p)",
    "picking from its own line": "b = Less(x, one) i = Cast<to=7>(b) y = GatherElements<axis=1>(table, i)",
    "cut off": "y = Slice(x, i0, i5)",
    "triangular": "y = Trilu(x)",
    "folded in two": "h = Reshape(x, halves) p = Softmax<axis=1>(h) y = Reshape(p, fours)",
    "reversed": "t = Transpose(x) r = Slice(t, end, start, i1, any) y = Transpose(r)",
    "transposed": "y = Transpose(x)",
    "added to in one place": 'y = ScatterElements<axis=1, reduction="add">(x, corner, one)',
    "with the places of its maxima": "h = Reshape(x, images) m, y = MaxPool<kernel_shape=[2], strides=[2]>(h)",
}


def model_of(body, inputs=X):
    return make_model(body, inputs, WEIGHTS, dynamic=True)


@pytest.mark.parametrize(("name", "body"), [*APART.items(), *MIXED.items()], ids=[*APART, *MIXED])
def test_rows_count_as_apart_only_where_onnx_runtime_gives_each_the_same_answer_alone(name, body):
    source = model_of(body)
    alone = [onnx_runtime(source, {"x": row[None]})["y"] for row in X["x"]]
    together = onnx_runtime(source, X)["y"]
    same = together.shape == np.concatenate(alone).shape and np.allclose(together, np.concatenate(alone), atol=1e-5)
    assert same == (name in APART)
    plan = load_model(source, Options()).plan
    assert plan.mixes_rows != same
    for rows in (2, 4):
        assert separation(plan, Request({"x": (1, 4)}), rows) is (Separation.VERDICTS if same else Separation.NONE)


def test_unpooling_reads_positions_in_the_whole_batch():
    inputs = {"x": f32([[[1, 2]]]), "i": np.int64([[[1, 2]]])}
    source = make_model("y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i)", inputs, dynamic=True)
    assert load_model(source, Options()).plan.mixes_rows


def test_a_new_operator_is_taken_to_read_positions(monkeypatch):
    monkeypatch.setitem(OPERATORS, "FirstFive", [Operator(lambda x: x * (np.arange(x.shape[0])[:, None] < 5))])
    plan = load_model(model_of("y = Neg(x)"), Options()).plan
    assert separation(plan, Request({"x": (1, 4)}), 3) is Separation.VERDICTS
    renamed = replace(plan, nodes=(replace(plan.nodes[0], operator="FirstFive"),))
    assert separation(renamed, Request({"x": (1, 4)}), 3) is Separation.NONE


def test_only_operators_are_listed_as_blind_to_positions():
    assert BLIND.issubset(OPERATORS)


def test_an_output_of_weights_alone_makes_one_verdict_stand_for_all_rows():
    body, x = f"{ONES} h = Mul(x, x) y = Relu(h)", X["x"].copy()
    source, x[5] = make_model(body, X, WEIGHTS, outputs="y, ones", dynamic=True), 3000
    with pytest.raises(RangeError) as raised:
        run_securely(source, {"x": x})
    assert raised.value.rows == list(range(7))
    assert separation(load_model(source, Options()).plan, Request({"x": (1, 4)}), 7) is Separation.ANSWERS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "options"),
    [("LSTM", {}), ("LSTM", {"num_layers": 2, "bidirectional": True}), ("GRU", {})],
)
def test_recurrent_models_keep_rows_apart(tmp_path, kind, options):
    torch = pytest.importorskip("torch")

    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = getattr(torch.nn, kind)(4, 3, batch_first=True, **options)

        def forward(self, x):
            outputs, state = self.layer(x)
            return torch.cat([outputs[:, -1], (state[0] if isinstance(state, tuple) else state)[-1]], 1)

    torch.manual_seed(0)
    module, x, path = Recurrent(), f32(rng.normal(size=(3, 2, 4))), tmp_path / "model.onnx"
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "n"}, "y": {0: "n"}}}
    torch.onnx.export(module, (torch.from_numpy(x),), path, dynamo=False, **names)
    plan = load_model(path, Options()).plan
    assert not plan.mixes_rows
    assert separation(plan, Request({"x": (1, 2, 4)}), 3) is Separation.VERDICTS
    expected = module(torch.from_numpy(x)).detach().numpy()
    np.testing.assert_allclose(run_securely(path, {"x": x})["y"], expected, atol=1e-3)


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(runner, "SLICE_BYTES", 1)


def cost_of(body, rows):
    return runner.estimate(load_model(model_of(body), Options()).plan, PROTOCOLS["3pc"], Request({"x": (rows, 4)}))


@pytest.mark.parametrize("protocol", ["3pc", "2pc"])
def test_slices_give_the_whole_answer_at_the_declared_cost(small_slices, protocol):
    assert cost_of(APART["dense"], 7).slices == 3
    assert_like_onnx_runtime(model_of(APART["dense"]), X, protocol=protocol)


def test_rows_that_mix_are_never_sliced(small_slices):
    assert cost_of(MIXED["with an embedding of each position"], 7).slices == 1
    assert_like_onnx_runtime(model_of(MIXED["with an embedding of each position"]), X)


def test_an_overflow_in_one_slice_fails_only_its_row(small_slices):
    source, x = model_of("h = Mul(x, x) y = Relu(h)"), X["x"].copy()
    x[5] = 3000
    with pytest.raises(RangeError) as raised:
        run_securely(source, {"x": x})
    assert raised.value.rows == [5]
    np.testing.assert_allclose(np.delete(raised.value.outputs["y"], 5, 0), np.delete(x, 5, 0) ** 2, atol=1e-3)


@pytest.mark.parametrize("rows", [20_000, 2_000_000])
def test_memory_grows_only_with_the_inputs_and_outputs(rows):
    weights = {"up": np.ones((4, 1024), np.float32), "down": np.ones((1024, 4), np.float32)}
    source = make_model("h = MatMul(x, up) r = Relu(h) y = MatMul(r, down)", X, weights, dynamic=True)
    cost = runner.estimate(load_model(source, Options()).plan, PROTOCOLS["3pc"], Request({"x": (rows, 4)}))
    assert cost.memory_bytes < 1.1 * runner.SLICE_BYTES + 4 * rows * 4 * 8
