"""Operators and forms that few exporters write."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from mpc_runtime.errors import ModelError, MpcError, RangeError, UnsupportedModelError
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from tests.support import assert_like_onnx_runtime, f32, make_model, run_securely

pytestmark = pytest.mark.filterwarnings("ignore::mpc_runtime.errors.PublicInputWarning")


def normal(*shape):
    return f32(np.random.default_rng(shape).normal(size=shape))


def assert_like_reference(model, inputs):
    [expected] = ReferenceEvaluator(model).run(None, inputs)
    allowed = 3e-4 * (expected.dtype.kind == "f")
    np.testing.assert_allclose(run_securely(model, inputs)["y"], expected, allowed, allowed, strict=True)


@pytest.mark.skipif(
    "mean" not in onnx.defs.get_schema("ScatterND").attributes["reduction"].description, reason="an older onnx"
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int8])
@pytest.mark.parametrize("secret", [False, True])
@pytest.mark.parametrize(
    ("name", "indices"), [("ScatterElements", [[0, 1], [0, -2], [0, 2]]), ("ScatterND", [[1], [-3], [3]])]
)
def test_scatters_take_the_mean(name, indices, secret, dtype):
    inputs = {"x": (normal(4, 2) * 40).astype(dtype), "u": (normal(3, 2) * 40).astype(dtype)}
    weights = {}
    (inputs if secret else weights)["i"] = np.array(indices)
    opset = onnx.defs.get_schema(name).since_version
    assert_like_reference(make_model(f'y = {name}<reduction="mean">(x, i, u)', inputs, weights, opset), inputs)


def sparse_model(indices, shape, as_node):
    inputs = {"x": normal(2, 3)}
    model = make_model("y = MatMul(x, w)", inputs, {"w": normal(3, 2)})
    model.graph.ClearField("initializer")
    tensor = onnx.numpy_helper.from_array
    sparse = onnx.helper.make_sparse_tensor(tensor(f32([1.5, -2]), "w"), tensor(np.array(indices)), shape)
    if as_node:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    return model, inputs


@pytest.mark.parametrize("as_node", [False, True])
@pytest.mark.parametrize("indices", [[1, 4], [[0, 1], [2, 0]]])
def test_sparse_weights(indices, as_node):
    assert_like_onnx_runtime(*sparse_model(indices, [3, 2], as_node))


@pytest.mark.parametrize("as_node", [False, True])
@pytest.mark.parametrize(
    ("indices", "shape"),
    [([1, 6], [3, 2]), ([-1, 2], [3, 2]), ([1], [3, 2]), ([[0, 2], [1, 0]], [3, 2]), ([1, 4], [3, 2**40])],
)
def test_corrupt_or_huge_sparse_weights_are_refused(indices, shape, as_node):
    with pytest.raises(ModelError, match="sparse tensor 'w'"):
        load_model(sparse_model(indices, shape, as_node)[0], Options())


@pytest.mark.parametrize("transformation", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, transformation):
    regions = f32([[0, 0, 11, 9], [2.3, 1.1, 6.9, 8.2], [-5.1, -4.3, 16.2, 14.7], [3, 3, 3.5, 3.25]])
    inputs = {"x": normal(2, 3, 5, 6), "r": regions, "i": np.array([0, 1, 1, 0])}
    body = f"""y = RoiAlign<mode="{mode}", coordinate_transformation_mode="{transformation}", output_height=2,
        output_width=3, sampling_ratio=2, spatial_scale=0.5>(x, r, i)"""
    assert_like_onnx_runtime(make_model(body, inputs), inputs, 1e-3)
    np.testing.assert_allclose(
        run_securely(make_model(body, inputs), inputs)["y"],
        ReferenceEvaluator(make_model(body, inputs)).run(None, inputs)[0],
        atol=1e-3,
    )


@pytest.mark.parametrize("scale", [1.0, 0.25])
def test_max_roi_pool(scale):
    rng = np.random.default_rng(0)
    corners = [[0, 0, 28, 8], [-2.5, 0.5, 4.5, 2.5], [40, 20, 50, 30], [5, 5, 2, 2], *rng.integers(-8, 64, (8, 4)) / 2]
    regions = np.column_stack([np.arange(12) % 2, np.array(corners) / scale])
    inputs = {"x": normal(2, 2, 12, 32) - 1, "r": f32(regions)}
    body = f"y = MaxRoiPool<pooled_shape=[3, 7], spatial_scale={scale}>(x, r)"
    assert_like_onnx_runtime(make_model(body, inputs), inputs)


@pytest.mark.parametrize("region", [[1, 0, 0, 2, 2], [-1, 0, 0, 2, 2], [0, 0, 0, 16, 2]])
def test_a_region_of_no_image_or_far_larger_than_it_fails(region):
    inputs = {"x": normal(1, 1, 4, 4), "r": f32([region])}
    with pytest.raises(RangeError):
        run_securely(make_model("y = MaxRoiPool<pooled_shape=[2, 2]>(x, r)", inputs), inputs)


def batched_scan(lengths, backward, inputs, weights):
    body = f"""last, y = Scan({lengths}, h0, x) <num_scan_inputs = 1, directions = [{backward}],
        body = b (float[3] h, float[3] row) => (float[3] next, float[3] out) {{
            p = Mul(h, w) next = Add(p, row) out = Relu(next)
    }}>"""
    return make_model(body, inputs, {"w": f32([0.5, -1, 0.25])} | weights, 8, "last, y")


@pytest.mark.parametrize("backward", [0, 1])
@pytest.mark.parametrize("lengths", ['""', "fixed", "given"])
def test_batched_scan(lengths, backward):
    inputs = {"h0": normal(2, 3), "x": normal(2, 4, 3), "given": np.array([4, 1])}
    model = batched_scan(lengths, backward, inputs, {"fixed": [2, 3]})
    assert_like_onnx_runtime(model, inputs, public_inputs=["given"])


@pytest.mark.parametrize("length", [-1, 0, 5])
def test_batched_scan_needs_public_lengths_that_fit(length):
    inputs = {"h0": normal(2, 3), "x": normal(2, 4, 3), "given": np.array([4, length])}
    model = batched_scan("given", 0, inputs, {})
    with pytest.raises(UnsupportedModelError, match="public-input"):
        load_model(model, Options())
    with pytest.raises(MpcError):
        run_securely(model, inputs, public_inputs=["given"])


def tf_idf(inputs, mode="TFIDF", lengths=(1, 3), skips=1, pool=(0, 2, 1, 2, 0, 0, 2, 1, 0), columns=(4, 3, 2, 1, 0)):
    body = f"""y = TfIdfVectorizer<mode="{mode}", min_gram_length={lengths[0]}, max_gram_length={lengths[1]},
        max_skip_count={skips}, ngram_counts=[0, 2, 6], pool_int64s={list(pool)}, ngram_indexes={list(columns)},
        weights=[0.1, 1.25, 3.5, 1.25, 0.1]>(x)"""
    return make_model(body, inputs)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(
    ("shape", "lengths", "skips"), [((4, 12), (1, 3), 1), ((30,), (2, 2), 0), ((5, 6), (2, 3), 9), ((3, 1), (1, 3), 2)]
)
def test_tf_idf(mode, shape, lengths, skips):
    inputs = {"x": np.random.default_rng(0).integers(0, 3, shape)}
    model = tf_idf(inputs, mode, lengths, skips)
    assert_like_onnx_runtime(model, inputs)
    assert_like_reference(model, inputs)


def test_weights_whose_order_is_disputed_are_refused():
    inputs = {"x": np.array([0, 2, 1, 2, 0, 0])}
    assert_like_onnx_runtime(tf_idf(inputs, "TF", columns=(3, 0, 4, 1, 2)), inputs)
    with pytest.raises(UnsupportedModelError, match="reordered ngram_indexes"):
        load_model(tf_idf(inputs, columns=(3, 0, 4, 1, 2)), Options())


def test_the_plan_hides_the_pool_and_its_columns():
    inputs = {"x": np.zeros((2, 5), np.int64)}
    models = tf_idf(inputs), tf_idf(inputs, pool=range(9000, 9009), columns=range(5))
    first, second = (load_model(model, Options()).plan for model in models)
    assert first.to_bytes() == second.to_bytes()
