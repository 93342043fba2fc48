"""Weights as people store them: quantised, in 16 bits, or in a file of their own."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from mpc_runtime.errors import ModelError
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from tests.support import assert_like_onnx_runtime, f32, make_model, onnx_runtime, run_securely

rng = np.random.default_rng(0)
INPUTS = {"x": f32(rng.normal(size=(4, 3, 6, 6)))}
WEIGHTS = {
    "k": f32(rng.normal(size=(4, 3, 3, 3)) / 4),
    "b": f32(rng.normal(size=4)),
    "w": f32(rng.normal(size=(64, 5)) / 8),
}
BODY = "c = Conv(x, k, b) r = Relu(c) f = Flatten(r) y = MatMul(f, w)"


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.waiting = iter([INPUTS])

    def get_next(self):
        return next(self.waiting, None)


def quantized(folder, quantize):
    onnx.save(make_model(BODY, INPUTS, WEIGHTS), folder / "float.onnx")
    quantize(folder / "float.onnx", folder / "small.onnx")
    return onnx.load(folder / "small.onnx")


def test_dynamic_quantisation(tmp_path):
    model = quantized(
        tmp_path, lambda *paths: quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8)
    )
    assert {"ConvInteger", "MatMulInteger"} <= {node.op_type for node in model.graph.node}
    expected = onnx_runtime(model, INPUTS)["y"]
    np.testing.assert_allclose(run_securely(model, INPUTS)["y"], expected, atol=5e-3 * abs(expected).max())


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
@pytest.mark.parametrize("per_channel", [False, True])
def test_static_quantisation_is_right_to_one_step_and_mostly_exact(tmp_path, form, per_channel):
    options = {"quant_format": form, "per_channel": per_channel, "reduce_range": True}
    options |= {"activation_type": quantization.QuantType.QUInt8}
    model = quantized(tmp_path, lambda *paths: quantization.quantize_static(*paths, Samples(), **options))
    (step,) = (onnx.numpy_helper.to_array(each) for each in model.graph.initializer if each.name == "y_scale")
    steps = abs(run_securely(model, INPUTS)["y"] - onnx_runtime(model, INPUTS)["y"]) / step
    assert steps.max() < 1.01
    assert (steps < 0.01).mean() >= 0.8


@pytest.mark.parametrize(
    ("dtype", "opset"),
    [(np.int8, 10), (np.uint8, 13), (ml_dtypes.int4, 21), (np.float16, 13), (ml_dtypes.bfloat16, 13)],
)
def test_narrow_weights(dtype, opset):
    x, w = f32(rng.normal(size=(2, 4))), rng.integers(0, 8, (4, 3))
    widen = (
        "s = Cast<to=1>(w) v = Mul(s, scale)" if "float" in np.dtype(dtype).name else "v = DequantizeLinear(w, scale)"
    )
    model = make_model(f"{widen} y = MatMul(x, v)", {"x": x}, {"w": w.astype(dtype), "scale": f32(0.1)}, opset)
    np.testing.assert_allclose(run_securely(model, {"x": x})["y"], x @ w * 0.1, atol=1e-4)


def test_a_model_that_is_all_float16():
    inputs, weights = ({name: x.astype(np.float16) for name, x in group.items()} for group in (INPUTS, WEIGHTS))
    assert_like_onnx_runtime(make_model(BODY, inputs, weights), inputs, 3e-3)


def saved_apart(folder):
    folder.mkdir()
    model = make_model(BODY, INPUTS, WEIGHTS)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    return folder / "model.onnx"


def test_external_data(tmp_path):
    expected = onnx_runtime(make_model(BODY, INPUTS, WEIGHTS), INPUTS)["y"]
    np.testing.assert_allclose(run_securely(saved_apart(tmp_path / "a"), INPUTS)["y"], expected, atol=3e-4)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder", "missing", "short"])
def test_external_data_is_read_only_whole_and_from_the_models_folder(tmp_path, way):
    path, outside = saved_apart(tmp_path / "a"), tmp_path / "weights.bin"
    inside = path.with_name("weights.bin")
    inside.rename(outside)
    if way == "link":
        inside.symlink_to(outside)
    elif way == "linked folder":
        path.with_name("up").symlink_to(tmp_path)
    elif way == "short":
        inside.write_bytes(outside.read_bytes()[:-8])
    location = {"parent": "../weights.bin", "absolute": str(outside), "linked folder": "up/weights.bin"}
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.get(way, "weights.bin")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="external data"):
        load_model(path, Options())


def test_a_model_in_hugging_faces_cache_finds_its_data(tmp_path):
    saved_apart(tmp_path / "blobs").rename(tmp_path / "blobs/1a")
    (tmp_path / "blobs/weights.bin").rename(tmp_path / "blobs/2b")
    (snapshot := tmp_path / "snapshots/3c").mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1a")
    (snapshot / "weights.bin").symlink_to("../../blobs/2b")
    expected = onnx_runtime(make_model(BODY, INPUTS, WEIGHTS), INPUTS)["y"]
    np.testing.assert_allclose(run_securely(snapshot / "model.onnx", INPUTS)["y"], expected, atol=3e-4)
    (tmp_path / "blobs/2b").rename(tmp_path / "2b")
    (tmp_path / "blobs/2b").symlink_to("../2b")
    with pytest.raises(ModelError, match="leads out of"):
        load_model(snapshot / "model.onnx", Options())


def hiding(place, location):
    """A model that adds 7 to its input, with the 7 in another file."""
    x, helper = {"x": f32([1])}, onnx.helper
    seven = onnx.TensorProto(name="c", data_type=onnx.TensorProto.FLOAT, dims=[1], data_location="EXTERNAL")
    seven.external_data.add(key="location", value=location)
    model = make_model("y = Add(x, c)", x, {"one": [1], "yes": True})
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1]))
    sparse = helper.make_sparse_tensor(seven, onnx.numpy_helper.from_array(np.array([0])), [1])
    nodes = {
        "constant": helper.make_node("Constant", [], ["c"], value=seven),
        "fill": helper.make_node("ConstantOfShape", ["one"], ["c"], value=seven),
        "sparse": helper.make_node("Constant", [], ["c"], sparse_value=sparse),
        "function": helper.make_node("Seven", [], ["c"], domain="own"),
    }
    branch = helper.make_graph([], "branch", [], [helper.make_empty_tensor_value_info("c")], [seven])
    nodes["branch"] = helper.make_node("If", ["yes"], ["c"], then_branch=branch, else_branch=branch)
    if place == "function":
        model.functions.append(helper.make_function("own", "Seven", [], ["c"], [nodes["constant"]], model.opset_import))
        model.opset_import.add(domain="own", version=1)
    model.graph.node.insert(0, nodes[place])
    return model


@pytest.mark.parametrize("place", ["constant", "fill", "sparse", "function", "branch"])
def test_no_tensor_anywhere_names_a_file_outside(tmp_path, monkeypatch, place):
    (folder := tmp_path / "model").mkdir()
    for file in (tmp_path / "seven", folder / "seven"):
        file.write_bytes(f32(7).tobytes())
    for location in ("../seven", str(tmp_path / "seven"), "seven"):
        (folder / "model.onnx").write_bytes(hiding(place, location).SerializeToString())
        if location != "seven":
            with pytest.raises(ModelError, match="leads out of"):
                load_model(folder / "model.onnx", Options())
    assert run_securely(folder / "model.onnx", {"x": f32([1])})["y"] == 8
    monkeypatch.chdir(folder)
    with pytest.raises(ModelError, match="pass the model's path"):
        load_model(hiding(place, "seven"), Options())
