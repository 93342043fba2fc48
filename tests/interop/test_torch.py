"""Against torch: the functions over windows, and modules deployed as they are."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import run_securely

import mpc_runtime as mpc
from mpc_runtime import functional as F
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options

MISSING = "needs pip install -e '.[test-torch]'"
torch = pytest.importorskip("torch", reason=MISSING)
pytest.importorskip("onnxscript", reason=MISSING)
nn = torch.nn
quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
# In the 32-bit ring, values in sixteenths and their products are still exact in this format.
FORMATS = [{}, {"ring": 32, "range": 64}]
both_rings = pytest.mark.parametrize("options", FORMATS, ids=["64", "32"])


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    torch.set_num_threads(1)
    torch.manual_seed(0)


def sixteenths(*shape):
    return torch.randint(-12, 13, shape) / 16


def assert_like_torch(function, x, expected, options=None):
    got = run_securely(mpc.trace(lambda x: function(x), x), {"x": x}, **(options or {}))["output"]
    np.testing.assert_allclose(got, expected.numpy(), rtol=0, atol=0.03 if options else 5e-4, strict=True)


def geometry(data):
    rank = data.draw(st.integers(1, 3))

    def each(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * rank))

    return rank, each(1, 8 - rank), each(1, 3), each(1, 3), each(1, 2), each(0, 2), each(0, 2)


@both_rings
@quick
@given(st.data(), st.integers(0, 2), st.integers(1, 3), st.integers(1, 2), st.integers(1, 2))
def test_convolution_with_uneven_padding(options, data, batch, groups, channels, outputs):
    rank, spatial, sizes, strides, dilations, before, after = geometry(data)
    x, w = sixteenths(batch, groups * channels, *spatial), sixteenths(groups * outputs, channels, *sizes)
    bias, pairs = sixteenths(groups * outputs), list(zip(before, after, strict=True))
    padded = nn.functional.pad(x, sum(pairs[::-1], ()))
    assume(all(n > (k - 1) * d for n, k, d in zip(padded.shape[2:], sizes, dilations, strict=True)))
    expected = getattr(nn.functional, f"conv{rank}d")(padded, w, bias, strides, 0, dilations, groups)
    assert_like_torch(lambda x: F.conv(x, w, bias, strides, pairs, dilations, groups), x, expected, options)


@both_rings
@quick
@given(st.data(), st.integers(1, 2), st.integers(1, 2))
def test_transposed_convolution(options, data, groups, outputs):
    rank, spatial, sizes, strides, dilations, pads, extra = geometry(data)
    extra = [more % stride for more, stride in zip(extra, strides, strict=True)]
    axes = zip(spatial, sizes, strides, dilations, pads, strict=True)
    assume(all((n - 1) * s + (k - 1) * d + 1 > 2 * p for n, k, s, d, p in axes))
    x, w, bias = (
        sixteenths(2, 2 * groups, *spatial),
        sixteenths(2 * groups, outputs, *sizes),
        sixteenths(groups * outputs),
    )
    arguments = (w, bias, strides, pads, extra, groups, dilations)
    expected = getattr(nn.functional, f"conv_transpose{rank}d")(x, *arguments)
    assert_like_torch(lambda x: F.conv_transpose(x, *arguments), x, expected, options)


@both_rings
@quick
@given(st.data(), st.booleans(), st.booleans())
def test_pools_and_patches(options, data, ceil_mode, counted):
    rank, spatial, sizes, strides, _, pads, _ = geometry(data)
    pads = [min(pad, size // 2) for pad, size in zip(pads, sizes, strict=True)]
    x = sixteenths(2, 2, *map(max, spatial, sizes))
    for ours, name, more in ((F.max_pool, "max", (1, ceil_mode)), (F.avg_pool, "avg", (ceil_mode, counted))):
        arguments = (sizes, strides, pads, *more)
        expected = getattr(nn.functional, f"{name}_pool{rank}d")(x, *arguments)
        assert_like_torch(lambda x, ours=ours, arguments=arguments: ours(x, *arguments), x, expected, options)
    if rank == 2:
        expected = nn.functional.unfold(x, sizes, 1, pads, strides)
        assert_like_torch(lambda x: F.im2col(x, sizes, 1, pads, strides), x, expected, options)


WEIGHT, BIAS = torch.arange(12.0).reshape(3, 4) / 8 - 1, torch.tensor([0.5, -1.0, 2.0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.matmul(WEIGHT.t()).add(BIAS).relu().softmax(dim=1) + x.log_softmax(-1).sum(dim=2, keepdim=True),
        lambda x: WEIGHT * x.sigmoid() + x.tanh().clamp(min=-0.25).square() + (x * x + 1).rsqrt(),
        lambda x: x.view(x.size(0), -1).unsqueeze(1).expand(-1, 2, -1).permute(1, 0, 2).flatten(1),
        lambda x: x.transpose(0, 2).split(3)[1].squeeze(dim=0) + x.var(dim=2).t(),
        lambda x: x.max(dim=1).values + x.min(dim=1)[0] + x.amax(1) + x.where(x.gt(0), WEIGHT).mean(dim=1),
    ],
)
def test_the_same_methods_run_on_both(function):
    x = sixteenths(2, 3, 4)
    assert_like_torch(function, x, function(x))


def test_normalisation_and_dense_layers():
    x, scale = sixteenths(2, 3, 4), BIAS.abs()
    assert_like_torch(lambda x: F.linear(x, WEIGHT, BIAS), x, nn.functional.linear(x, WEIGHT, BIAS))
    assert_like_torch(lambda x: F.hard_sigmoid(x * 6), x, nn.functional.hardsigmoid(x * 6))
    assert_like_torch(lambda x: F.layer_norm(x, WEIGHT, axis=1), x, nn.functional.layer_norm(x, (3, 4), WEIGHT))
    expected = nn.functional.batch_norm(x, BIAS, scale, -BIAS, scale)
    assert_like_torch(lambda x: F.batch_norm(x, BIAS, scale, -BIAS, scale), x, expected)


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), nn.ReLU(), nn.Dropout(), nn.Flatten()
        )
        self.head = nn.Linear(8, 3)

    def forward(self, image, shift):
        scores = self.head(self.layers(image)) + shift
        return {"scores": scores, "label": scores.argmax(1)}


def test_a_module_is_deployed_and_called_like_itself(cluster):
    module = Small()
    model = cluster.deploy(module, (mpc.Input(["batch", 1, 4, 4]), torch.zeros(3)))
    assert module.training
    assert [(port.name, port.shape) for port in model.plan.outputs] == [("scores", ("batch", 3)), ("label", ("batch",))]
    for batch in (1, 5):
        image, shift = sixteenths(batch, 1, 4, 4).requires_grad_(), sixteenths(3).bfloat16()
        torch.testing.assert_close(
            model(image, shift=shift), tuple(module.eval()(image, shift).values()), atol=2e-4, rtol=0
        )


def test_torch_tensors_calibrate_a_module_for_the_32_bit_ring():
    module, samples = nn.Sequential(nn.Linear(4, 3), nn.ReLU()), sixteenths(64, 4).requires_grad_()
    model = mpc.trace(module, mpc.Input(["batch", 4]))
    got = run_securely(model, {"input": samples[:5]}, ring=32, calibrate=[{"input": samples}])["output"]
    np.testing.assert_allclose(got, module(samples[:5]).detach(), atol=5e-3)


def test_the_plan_of_a_module_says_nothing_of_its_weights():
    trained, blank = Small(), Small()
    for parameter in blank.parameters():
        nn.init.constant_(parameter, 1 if parameter.ndim > 1 else 0)
    first, second = (mpc.trace(module, (torch.zeros(2, 1, 4, 4), torch.zeros(3))) for module in (trained, blank))
    plan = load_model(first, Options()).plan
    assert plan == load_model(second, Options()).plan
    assert [node.operator for node in plan.nodes[:2]] == ["Conv", "Relu"]  # the batch norm is folded


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_modules_that_cannot_be_exported():
    with pytest.raises(mpc.UnsupportedModelError, match="branches on a secret"):
        mpc.trace(Branching(), torch.zeros(3))
    with pytest.raises(mpc.ModelError, match=r"\[2, 5\] X \[4, 3\]"):
        mpc.trace(nn.Linear(4, 3), torch.zeros(2, 5))


class Marks:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).mkdir, (self.path,)


def test_pt2_files_run_and_are_never_unpickled(tmp_path, cluster):
    module, image, shift = Small().eval(), sixteenths(3, 1, 4, 4), sixteenths(3)
    program = torch.export.export(module, (image[:2], shift), dynamic_shapes=({0: torch.export.Dim("batch")}, None))
    torch.export.save(program, tmp_path / "saved.pt2")

    def altered(ending, change):
        with zipfile.ZipFile(tmp_path / "saved.pt2") as saved, zipfile.ZipFile(tmp_path / "small.pt2", "w") as copy:
            for name in saved.namelist():
                copy.writestr(name, change(saved.read(name)) if name.endswith(ending) else saved.read(name))
        return tmp_path / "small.pt2"

    model = cluster.deploy(altered("sample_inputs/model.pt", lambda _: pickle.dumps(Marks(tmp_path / "ran"))))
    torch.testing.assert_close(model(image, shift)[0], module(image, shift)["scores"], atol=2e-4, rtol=0)
    assert not (tmp_path / "ran").exists()

    def pickled(data):
        return json.dumps({"config": {k: v | {"use_pickle": True} for k, v in json.loads(data)["config"].items()}})

    with pytest.raises(mpc.UnsupportedModelError, match="pickled objects"):
        cluster.deploy(altered("weights_config.json", pickled))
    (tmp_path / "cut.pt2").write_bytes((tmp_path / "saved.pt2").read_bytes()[:2000])
    with pytest.raises(mpc.ModelError, match="cut short"):
        cluster.deploy(tmp_path / "cut.pt2")


@pytest.mark.parametrize(
    ("library", "name", "options"),
    [
        ("torchvision", "resnet18", {}),
        ("torchvision", "mobilenet_v3_small", {}),
        ("timm", "test_convnext", {"ls_init_value": 0.5}),
        ("timm", "test_vit", {"img_size": 32}),
    ],
)
def test_architectures_with_random_weights(library, name, options):
    package = pytest.importorskip(library, reason=MISSING)
    module = package.models.get_model(name) if library == "torchvision" else package.create_model(name, **options)
    for part in module.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = 1.0
    with torch.no_grad():
        module(torch.randn(32, 3, 32, 32))  # gives the batch norms real statistics
        x = torch.randn(2, 3, 32, 32)
        expected = module.eval()(x).numpy()
    got = run_securely(mpc.trace(module, x), {"x": x})["output"]
    assert abs(got - expected).max() < 0.01 * expected.std()
