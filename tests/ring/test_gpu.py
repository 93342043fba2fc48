"""The GPU path, on torch's CPU device everywhere, and on CUDA where there is one."""

import gc
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import assert_like_onnx_runtime, f32, make_model, onnx_runtime

import mpc_runtime as mpc
from mpc_runtime.errors import InputError, PartyError
from mpc_runtime.ring import devices
from mpc_runtime.ring.bilinear import Convolution, MatrixProduct, TransposedConvolution
from mpc_runtime.ring.window import Window

torch = pytest.importorskip("torch")
from mpc_runtime.ring.gpu import device, limbs, products  # noqa: E402

DEVICES = ["torch:cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
seeded = settings(derandomize=True, deadline=None, max_examples=40)
word_types, tiles = st.sampled_from([np.uint64, np.uint32]), st.sampled_from([300, 1 << 24])
INT_MM = torch._int_mm


def as_strict_as_cuda(a, b):
    """The checks of torch's _int_mm_out_cuda, and the layout that cuBLASLt's integer kernels need."""
    assert a.dtype == b.dtype == torch.int8 and a.ndim == b.ndim == 2 and a.device == b.device
    (rows, depth), columns = a.shape, b.shape[1]
    assert rows > 16 and depth > 0 and columns > 0 and depth % 8 == columns % 8 == 0 and depth == len(b)
    for matrix in (a, b.T):
        assert matrix.stride(1) == 1 and depth <= matrix.stride(0) < 1 << 16
        assert matrix.stride(0) % 16 == matrix.storage_offset() % 16 == 0
    assert depth * 128 * 128 < 1 << 31
    return INT_MM(a, b)


@pytest.fixture(scope="module", autouse=True)
def int_mm():
    with mock.patch.object(torch, "_int_mm", as_strict_as_cuda):
        yield


@pytest.fixture(scope="module", params=DEVICES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def on_device(name):
    return products.Products(torch.device(name.removeprefix("torch:")))


@pytest.fixture
def gpu(name, monkeypatch):
    """This process's device, which takes products of every size."""
    monkeypatch.setattr(device, "_LEAST_PRODUCTS", 1)
    monkeypatch.setattr(device, "_LEAST_DEPTH", 1)
    devices.use_device(name)
    yield devices.gpu
    devices.use_device("cpu")


def words(shape, dtype=np.uint64, seed=0):
    """Half of the bytes are those at which limbs carry."""
    rng, shape = np.random.default_rng(seed), (*shape, np.dtype(dtype).itemsize)
    edges = rng.choice(np.array([0, 0x7F, 0x80, 0xFF], np.uint8), shape)
    return np.where(rng.random(shape) < 0.5, edges, rng.integers(0, 256, shape, np.uint8)).view(dtype)[..., 0].copy()


def by_python_integers(a, b):
    return (a.astype(object) @ b.astype(object) % (1 << 8 * a.itemsize)).astype(a.dtype)


@seeded
@given(word_types, *[st.integers(1, 40)] * 3, st.integers(0, 3), tiles, st.sampled_from([32, limbs._DEPTH]))
def test_matrix_product_equals_python_integers(on_device, dtype, m, k, n, batching, tile, depth):
    left, right = [((), ()), ((2,), ()), ((2, 1), (3,)), ((), (2,))][batching]
    a, b = words((*left, m, k), dtype)[..., ::-1, :], words((*right, n, k), dtype, 1).swapaxes(-1, -2)
    a.flags.writeable = False
    with mock.patch.object(products, "_TILE", tile), mock.patch.object(limbs, "_DEPTH", depth):
        np.testing.assert_array_equal(on_device(MatrixProduct(), a, b), by_python_integers(a, b), strict=True)


@pytest.mark.parametrize("dtype", [np.uint64, np.uint32])
def test_the_largest_limbs_do_not_overflow_a_deep_sum(on_device, dtype):
    size = np.dtype(dtype).itemsize
    word = sum(-128 << 8 * place for place in range(size)) % (1 << 8 * size)
    a = np.full((1, 40_000), word, dtype)
    assert on_device(MatrixProduct(), a, a.T).item() == 40_000 * word**2 % (1 << 8 * size)


axes = st.tuples(*(st.integers(1, 3),) * 3, st.tuples(st.integers(0, 2), st.integers(0, 2)), st.integers(1, 9))


@seeded
@given(word_types, st.lists(axes, min_size=1, max_size=3), *[st.integers(1, 3)] * 4, tiles)
def test_convolution_equals_the_cpu_kernel(on_device, dtype, geometry, batch, groups, channels, filters, tile):
    sizes, strides, dilations, pads, spatial = zip(*geometry, strict=True)
    window = Window(sizes, strides, dilations, pads)
    assume(np.greater_equal(window.padded(spatial), window.extents).all())
    x, w = words((batch, groups * channels, *spatial), dtype), words((groups * filters, channels, *sizes), dtype, 1)
    convolution = Convolution(window, groups)
    with mock.patch.object(products, "_TILE", 10 * tile):
        np.testing.assert_array_equal(on_device(convolution, x, w), convolution.on_cpu(x, w), strict=True)


def test_no_call_mixes_host_and_device_tensors():
    """Torch's fake tensors follow CUDA's rules of placement without a GPU."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    on_device, window = products.Products(torch.device("meta")), Window((3,), (2,), (1,), ((1, 1),))
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert on_device(MatrixProduct(), words((2, 5)), words((5, 3))).shape == (2, 3)
        assert on_device(Convolution(window, 2), words((2, 4, 9)), words((6, 2, 3))).shape == (2, 6, 5)


def test_a_transposed_convolution_uses_the_device(gpu):
    transposed = TransposedConvolution(Window((3, 3), (2, 2), (1, 1), ((1, 1),) * 2))
    x, w = words((1, 4, 5, 5)), words((4, 3, 3, 3))
    with mock.patch.object(torch, "_int_mm", wraps=as_strict_as_cuda) as calls:
        got = transposed(x, w)
    devices.use_device("cpu")
    assert calls.called and np.array_equal(got, transposed(x, w))


def test_a_weight_is_uploaded_once_and_freed_with_its_array(gpu):
    x, weight = words((3, 64)), devices.resident(words((2, 64, 64)))
    with mock.patch.object(gpu.products, "_upload", wraps=gpu.products._upload) as uploads:
        for seed in range(3):
            x[...] = words(x.shape, seed=seed)
            assert np.array_equal(MatrixProduct()(x, weight[1].T), by_python_integers(x, weight[1].T))
    assert uploads.call_count == 3 + 1 and gpu.products.resident_bytes == weight[1].nbytes
    for start in range(32):
        part = weight[0, :, start : start + 32]
        assert np.array_equal(MatrixProduct()(x, part), x @ part)
    assert gpu.products.resident_bytes <= 2 * weight.nbytes
    del weight, part, uploads
    gc.collect()
    assert gpu.products.resident_bytes == 0


def test_small_empty_and_depthwise_products_stay_on_the_cpu():
    window = Window((3, 3), (1, 1), (1, 1), ((1, 1),) * 2)
    assert device._worth_moving(Convolution(window), (1, 64, 56, 56), (64, 64, 3, 3))
    assert device._worth_moving(MatrixProduct(), (4, 32, 384), (384, 384))
    assert not device._worth_moving(Convolution(window, 64), (64, 64, 112, 112), (64, 1, 3, 3))
    assert not device._worth_moving(MatrixProduct(), (12, 128, 32), (12, 32, 128))
    assert not device._worth_moving(MatrixProduct(), (0, 512, 512), (0, 512, 512))


def test_a_wrong_device_is_refused_at_the_start_and_at_a_new_shape(gpu, name):
    with mock.patch.object(torch, "_int_mm", lambda a, b: INT_MM(a, b) + 1):
        with pytest.raises(PartyError, match=r"wrong products for the shapes \(2, 3\) and \(3, 4\).*--device cpu"):
            MatrixProduct()(words((2, 3)), words((3, 4)))
        with pytest.raises(PartyError, match="wrong products"):
            devices.use_device(name)


def test_a_full_device_leaves_the_product_to_the_cpu_and_a_broken_one_says_so(gpu, name):
    a, b = words((2, 3)), words((3, 4))
    with mock.patch.object(torch, "_int_mm", side_effect=torch.OutOfMemoryError("out of memory")):
        assert np.array_equal(MatrixProduct()(a, b), by_python_integers(a, b))
        with pytest.raises(PartyError, match=r"failed \(out of memory\)"):
            devices.use_device(name)
    with (
        mock.patch.object(torch, "_int_mm", side_effect=RuntimeError("CUDA error: lost\nmore")),
        pytest.raises(PartyError, match=r"failed \(CUDA error: lost\); check"),
    ):
        gpu.product(MatrixProduct(), a, b)


def test_what_is_missing_is_named():
    with pytest.raises(InputError, match="no device 'gpu'; choose cpu, cuda"):
        devices.use_device("gpu")
    with pytest.raises(InputError, match=r"no device cuda:99: torch .* finds \d+ CUDA devices"):
        devices.use_device("cuda:99")
    with mock.patch.dict(sys.modules, torch=None), pytest.raises(InputError, match=r"mpc-runtime\[gpu\]"):
        devices.use_device("cuda")


def test_a_party_on_the_cpu_never_imports_torch():
    code = "import sys, mpc_runtime.service.party.serve as serve; serve.use_device('cpu'); exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def network(size, channels):
    rng = np.random.default_rng(0)
    inputs = {"x": f32(rng.uniform(-1, 1, (2, channels, size, size)))}
    weights = {"w": f32(rng.normal(0, 0.05, (32, channels, 3, 3))), "v": f32(rng.normal(0, 0.1, (size, 8)))}
    return make_model("c = Conv<pads=[1,1,1,1]>(x, w) r = Relu(c) y = MatMul(r, v)", inputs, weights), inputs


@pytest.mark.parametrize("protocol", ["3pc", "2pc"])
def test_every_party_holds_its_weights_on_the_device_until_the_model_goes(gpu, protocol):
    held, multiply = [], products.multiply

    def spy(*arguments):
        held.append(gpu.products.resident_bytes)
        multiply(*arguments)

    with mock.patch.object(products, "multiply", spy):
        assert_like_onnx_runtime(*network(3, 2), protocol=protocol)
    gc.collect()
    assert max(held) == int(protocol[0]) * 2 * 32 * 32 * 8  # two weights, padded
    assert gpu.products.resident_bytes == 0


def test_real_parties_may_differ_in_their_devices(name):
    model, inputs = network(32, 16)
    assert device._worth_moving(
        Convolution(Window((3, 3), (1, 1), (1, 1), ((1, 1),) * 2)), (2, 16, 32, 32), (32, 16, 3, 3)
    )
    with mpc.LocalCluster(device=name) as cluster:
        cluster.start_party(1, device="cpu")
        deployed = cluster.deploy(model)
        for _ in range(2):
            np.testing.assert_allclose(deployed.infer(inputs).outputs["y"], onnx_runtime(model, inputs)["y"], atol=3e-4)
        cluster.start_party(1, device="cuda:99")
        with pytest.raises(PartyError, match=r"party 1 did not start: .*no device cuda:99"):
            cluster.wait()
