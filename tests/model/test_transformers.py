"""Attention, its masks, and functions in the forms that exporters write, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import assert_like_onnx_runtime, f32, make_model, onnx_runtime, run_securely

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import MpcError, RangeError
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.report import check_model

LOWEST = np.finfo(np.float32).min
rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return f32(rng.normal(size=shape) * scale)


def operators(model):
    return [node.operator for node in load_model(model, Options()).plan.nodes]


SCALARS = {"zero": 0, "one": 1, "half": 0.5, "two": 2, "three": 3, "root2": 2**0.5, "eps": 1e-5, "minus_half": -0.5}
SCALARS = {name: f32(value) for name, value in SCALARS.items()}
SCALARS |= {"c1": f32(0.044715), "c2": f32(np.sqrt(2 / np.pi)), "inverse_root2": f32(0.5**0.5), "last": np.array([-1])}
CENTRED = "m = ReduceMean(x, last) d = Sub(x, m)"
SPELLINGS = [
    ("Gelu", "a = Div(x, root2) e = Erf(a) s = Add(e, one) p = Mul(x, s) y = Mul(p, half)"),
    ("Gelu", "a = Mul(inverse_root2, x) e = Erf(a) s = Add(one, e) p = Mul(half, s) y = Mul(p, x)"),
    (
        "Gelu",
        "h = Mul(x, half) c = Pow(x, three) k = Mul(c, c1) a = Add(x, k) b = Mul(a, c2) t = Tanh(b) s = Add(t, one) "
        "y = Mul(h, s)",
    ),
    (
        "Gelu",
        "a = Mul(x, c2) k = Mul(x, c1) q = Mul(k, x) r = Add(q, one) b = Mul(a, r) t = Tanh(b) s = Add(one, t) "
        "p = Mul(x, s) y = Div(p, two)",
    ),
    ("Silu", "s = Sigmoid(x) y = Mul(s, x)"),
    ("LogSoftmax", "s = Softmax(x) l = Log(s) y = Identity(l)"),
    ("Standardize", f"{CENTRED} q = Pow(d, two) v = ReduceMean(q, last) w = Add(v, eps) r = Sqrt(w) y = Div(d, r)"),
    (
        "Standardize",
        f"{CENTRED} q = Mul(d, d) v = ReduceMean(q, last) w = Add(eps, v) r = Pow(w, minus_half) "
        "n = ReduceMean(x, last) e = Sub(x, n) y = Mul(r, e)",
    ),
    (
        "Standardize",
        "c = Cast<to=1>(x) q = Pow(c, two) v = ReduceMean(q, last) w = Add(v, eps) r = Sqrt(w) i = Div(one, r) "
        "y = Mul(x, i)",
    ),
    (
        "Standardize",
        "q = Pow(x, two) v = ReduceMean(q, last) w = Add(v, eps) r = Sqrt(w) i = Reciprocal(r) y = Mul(x, i)",
    ),
]


@pytest.mark.parametrize(("name", "body"), SPELLINGS)
def test_spelled_out_functions_become_one_operator(name, body):
    inputs = {"x": normal(4, 16) * f32([[0.1], [1], [3], [10 if name == "LogSoftmax" else 3000]])}
    model = make_model(body, inputs, SCALARS)
    assert [each for each in operators(model) if each != "Identity"] == [name]
    assert_like_onnx_runtime(model, inputs)


@pytest.mark.parametrize(
    "body",
    [
        "a = Div(x, two) e = Erf(a) s = Add(e, one) p = Mul(x, s) y = Mul(p, half)",
        "a = Div(x, root2) e = Erf(a) s = Add(e, one) p = Mul(z, s) y = Mul(p, half)",
        "s = Sigmoid(x) y = Mul(s, z)",
        f"{CENTRED} q = Pow(d, two) v = ReduceMean(q, last) w = Add(v, eps) r = Sqrt(w) y = Div(x, r)",
        "m = ReduceMean(z, last) d = Sub(x, m) q = Pow(d, two) v = ReduceMean(q, last) w = Add(v, eps) r = Sqrt(w) "
        "y = Div(d, r)",
    ],
)
def test_near_misses_keep_their_meaning(body):
    inputs = {"x": normal(4, 16), "z": normal(4, 16)}
    assert_like_onnx_runtime(make_model(body, inputs, SCALARS), inputs)


CAUSAL = np.tril(np.ones((4, 4), bool))
MASKS = {
    "where, then add": "m = Where(keep, zero, fill) s = Add(x, m)",
    "masked fill": "s = Where(keep, x, fill)",
    "masked fill, negated": "drop = Not(keep) s = Where(drop, fill, x)",
    "multiplied": "k = Cast<to=1>(keep) d = Sub(one, k) m = Mul(d, fill) s = Add(m, x)",
    "subtracted": "k = Cast<to=1>(keep) d = Sub(one, k) m = Mul(positive, d) s = Sub(x, m)",
    "constant": "s = Add(x, triangle)",
    "built from the shape": "n = Shape(x) a = Expand(fill, n) t = Trilu(a, diagonal) s = Add(x, t)",
    "two at once": "a = Where(causal, x, fill) m = Where(keep, zero, fill) s = Add(a, m)",
    "with a bias first": "m = Where(keep, zero, fill) b = Add(bias, m) s = Add(x, b)",
    "then reshaped": "m = Where(keep, zero, fill) a = Add(x, m) s = Reshape(a, merged)",
    "then scaled": "a = Where(keep, x, fill) s = Div(a, two)",
    "read back as bool": "m = Where(keep, zero, fill) b = Cast<to=9>(m) t = Where(b, fill, triangle) s = Add(x, t)",
}


def masked(form, fill, keep, ending="y = Softmax(s)", scale=3):
    inputs = {
        "x": normal(2, 3, 4, 4, scale=scale),
        "keep": np.array(keep, bool).reshape(2, 1, 1, 4),
        "v": normal(2, 3, 4, 5),
    }
    weights = SCALARS | {"fill": f32(fill), "positive": f32(-fill), "triangle": f32(np.where(CAUSAL, 0, fill))}
    weights |= {"causal": CAUSAL, "bias": normal(3, 4, 4), "merged": np.array([6, 4, 4]), "diagonal": np.array(1)}
    return make_model(f"{MASKS[form]} {ending}", inputs, weights), inputs


@pytest.mark.parametrize("fill", [-1e4, -1e9, LOWEST, -np.inf])
@pytest.mark.parametrize("form", MASKS)
def test_masks(form, fill):
    if fill == -np.inf and form in ("multiplied", "subtracted"):
        pytest.skip("zero times infinity is NaN in floating point too")
    assert_like_onnx_runtime(*masked(form, fill, [[1, 1, 1, 0], [1, 0, 1, 1]]))


@pytest.mark.parametrize("fill", [-65504, -1e6, LOWEST])
def test_a_mask_hides_scores_of_any_size(fill):
    model, inputs = masked("where, then add", fill, [[0, 1, 0, 0], [1, 0, 0, 1]], "p = Softmax(s) y = MatMul(p, v)")
    inputs["x"] = f32(np.broadcast_to([32000, -32000, 0, -31999], (2, 3, 4, 4)))
    assert_like_onnx_runtime(model, inputs)


@pytest.mark.parametrize("product", ["y = Identity(p)", "y = MatMul(p, v)"])
@pytest.mark.parametrize(("fill", "tolerance"), [(-1e4, 2e-3), (LOWEST, 3e-4), (-np.inf, 3e-4)])
def test_a_row_that_is_hidden_entirely(fill, tolerance, product):
    """Float32 keeps only three decimals of a score beside -1e4."""
    ending = f"q = Softmax(s) n = IsNaN(q) p = Where(n, zero, q) {product}"
    assert_like_onnx_runtime(*masked("where, then add", fill, [[0, 0, 0, 0], [1, 0, 1, 1]], ending), tolerance)


def test_a_row_that_would_be_nan_fails():
    with pytest.raises(RangeError) as failure:
        run_securely(*masked("masked fill", -np.inf, [[1, 0, 1, 1], [0, 0, 0, 0]]))
    assert failure.value.rows == [1]


def test_a_mask_that_is_not_zeros_and_ones_fails_its_row():
    inputs = {"x": normal(4, 2), "k": f32([[1, 0], [1, 2], [0.5, 1], [1, 1]])}
    model = make_model("d = Sub(one, k) m = Mul(d, f) s = Add(x, m) y = Softmax(s)", inputs, SCALARS | {"f": LOWEST})
    with pytest.raises(RangeError) as failure:
        run_securely(model, inputs)
    assert failure.value.rows == [1, 2]


def test_a_fill_that_reaches_an_output_is_refused():
    with pytest.raises(MpcError, match="past the range"):
        run_securely(*masked("masked fill", LOWEST, [[1, 0, 1, 1]] * 2, "y = Relu(s)"))


@pytest.mark.parametrize("length", [1, 3, 130, 1500])
def test_attention_over_long_rows(length):
    inputs = {"s": normal(3, length) * f32([[0], [1], [30]]), "v": normal(length, 4) + f32([0, 1, -100, 30_000])}
    assert_like_onnx_runtime(make_model("p = Softmax(s) y = MatMul(p, v)", inputs), inputs, 1e-3)


QKV = {"q": normal(2, 4, 3, 8), "k": normal(2, 2, 5, 8), "v": normal(2, 2, 5, 6)}
EXTRAS = {"b": normal(3, 5), "m": rng.random((2, 1, 3, 5)) > 0.5, "pk": normal(2, 2, 2, 8), "pv": normal(2, 2, 2, 6)}
EXTRAS |= {"n": np.array([2, 5]), "q3": normal(2, 3, 32), "k3": normal(2, 5, 16), "short": normal(3, 4)}
EXTRAS |= {"wide": normal(3, 7), "cos": normal(9, 2), "sin": normal(9, 2), "at": rng.integers(0, 9, (2, 3))}


@pytest.mark.parametrize(
    ("outputs", "node"),
    [
        ("y", "Attention(q, k, v)"),
        ("y", "Attention<is_causal=1, scale=0.2>(q, k, v, m)"),
        ("y", "Attention(q, k, v, infinite)"),
        ("y", "Attention(q, k, v, short)"),
        ("y", "Attention<q_num_heads=4, kv_num_heads=2, softcap=1.5>(q3, k3, k3, b)"),
        ("y, k2, v2, w", 'Attention<is_causal=1, qk_matmul_output_mode=3>(q, k, v, "", pk, pv)'),
        ("y, k2, v2, w", "Attention<qk_matmul_output_mode=2>(q, k, v, wide, pk, pv)"),
        ("y", 'Attention<is_causal=1, left_window_size=1>(q, k, v, b, "", "", n)'),
        ("y", "RotaryEmbedding<rotary_embedding_dim=4>(q, cos, sin, at)"),
        ("y", "RotaryEmbedding<interleaved=1, num_heads=8>(q3, cos, sin, at)"),
        ("y", "Swish<alpha=1.7>(q)"),
    ],
)
def test_recent_operators_match_the_reference(outputs, node):
    inputs, weights = QKV | EXTRAS, {"infinite": f32(np.where(EXTRAS["m"], EXTRAS["b"], -np.inf))}
    model = make_model(f"{outputs} = {node}", inputs, weights, opset=25, outputs=outputs)
    got = run_securely(model, inputs)
    for actual, expected in zip(got.values(), ReferenceEvaluator(model).run(None, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, 3e-4, 3e-4, strict=True)


def tiny_bert(seed):
    """As PyTorch's older exporter writes one layer, with everything spelled out."""
    random, width = np.random.default_rng(seed), 16
    weights = SCALARS | {"fill": LOWEST, "heads": np.array([0, 0, 2, -1]), "joined": np.array([0, 0, -1])}
    weights |= {"middle": np.array([1, 2]), "root8": f32(8**0.5), "table": f32(random.normal(size=(100, width)))}

    def dense(y, x, rows=width, columns=width):
        weights[f"{y}_w"], weights[f"{y}_b"] = (
            f32(random.normal(0, 0.3, shape)) for shape in ((rows, columns), columns)
        )
        return f"{y}_p = MatMul({x}, {y}_w) {y} = Add({y}_b, {y}_p) "

    def norm(y, x):
        weights[f"{y}_g"], weights[f"{y}_b"] = f32(random.normal(1, 0.3, (2, width)))
        return (
            f"{y}_m = ReduceMean({x}, last) {y}_d = Sub({x}, {y}_m) {y}_q = Pow({y}_d, two) "
            f"{y}_v = ReduceMean({y}_q, last) {y}_e = Add({y}_v, eps) {y}_r = Sqrt({y}_e) {y}_n = Div({y}_d, {y}_r) "
            f"{y}_s = Mul({y}_n, {y}_g) {y} = Add({y}_s, {y}_b) "
        )

    body = "u = Unsqueeze(mask, middle) c = Cast<to=1>(u) d = Sub(one, c) m = Mul(d, fill) e = Gather(table, ids) "
    body += norm("x", "e")
    for name, order in (("q", "0,2,1,3"), ("k", "0,2,3,1"), ("v", "0,2,1,3")):
        body += dense(name, "x") + f"{name}r = Reshape({name}, heads) {name}t = Transpose<perm=[{order}]>({name}r) "
    body += "s = MatMul(qt, kt) t = Div(s, root8) a = Add(t, m) p = Softmax(a) o = MatMul(p, vt) "
    body += "ot = Transpose<perm=[0,2,1,3]>(o) oj = Reshape(ot, joined) " + dense("w", "oj") + "r = Add(w, x) "
    body += norm("n", "r") + dense("h", "n", columns=32)
    body += "g1 = Div(h, root2) g2 = Erf(g1) g3 = Add(g2, one) g4 = Mul(h, g3) g = Mul(g4, half) "
    body += dense("f", "g", rows=32) + "z = Add(f, n) " + norm("y", "z")
    return make_model(body, TOKENS, weights, dynamic=True)


TOKENS = {"ids": rng.integers(0, 100, (3, 6)), "mask": (np.arange(6) < [[6], [4], [1]]).astype(np.int64)}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_small_bert_on_a_padded_batch(protocol):
    assert_like_onnx_runtime(tiny_bert(0), TOKENS, 1e-3, protocol=protocol)


@pytest.mark.parametrize(("ring", "tolerance"), [(64, 1e-3), (32, 0.1)])
def test_a_small_bert_after_calibration(ring, tolerance):
    assert_like_onnx_runtime(tiny_bert(0), TOKENS, tolerance, ring=ring, calibrate=[TOKENS])


def test_a_small_bert_on_a_cluster(cluster):
    model = tiny_bert(0)
    got = cluster.deploy(model).infer(TOKENS).outputs["y"]
    np.testing.assert_allclose(got, onnx_runtime(model, TOKENS)["y"], 1e-3, 1e-3)


def test_a_bad_token_fails_only_its_own_text():
    inputs = TOKENS | {"ids": TOKENS["ids"] + [[0], [100], [0]]}
    with pytest.raises(RangeError) as failure:
        run_securely(tiny_bert(0), inputs)
    assert failure.value.rows == [1]
    expected = onnx_runtime(tiny_bert(0), TOKENS)["y"]
    np.testing.assert_allclose(failure.value.outputs["y"][::2], expected[::2], 1e-3, 1e-3)


def test_the_plan_is_fused_and_says_nothing_of_the_weights():
    first, second = (load_model(tiny_bert(seed), Options()) for seed in (0, 1))
    assert first.plan.to_bytes() == second.plan.to_bytes()
    used = check_model(first, PROTOCOLS["3pc"], TOKENS).operators
    assert (used["Standardize"], used["MaskedSoftmax"], used["Gelu"], used["Embedding"]) == (3, 1, 1, 1)
    assert not {"Div", "Erf", "Sqrt", "Softmax"} & set(used)


def test_no_rewrite_changes_a_shape_that_is_read():
    inputs = {"x": normal(1, 1, 4, 4)}
    body = "r = Relu(x) s = Shape(r) p = MaxPool<kernel_shape=[2,2]>(r) a = Add(x, one) t = Shape(a) y = Mul(a, wide)"
    model = make_model(body, inputs, SCALARS | {"wide": normal(3, 1, 1, 1)}, outputs="s, p, t, y")
    assert_like_onnx_runtime(model, inputs)


def test_a_constant_cast_like_a_secret_is_folded():
    inputs = {"x": normal(2, 3)}
    model = make_model("c = CastLike(wide, x) r = Sqrt(c) y = Mul(x, r)", inputs, {"wide": np.float64(0.125)})
    assert operators(model) == ["Mul"]
    assert_like_onnx_runtime(model, inputs)
