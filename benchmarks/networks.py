"""Whole models: the seven standard workloads, and some that no one has tuned the runtime to.

The ResNets and MiniLM are pretrained, and come from Hugging Face. The others have seeded random weights.
"""

import itertools
from collections.abc import Mapping
from functools import partial

import numpy as np

from benchmarks.graph import INPUT, Graph, Recipe

State = Mapping[str, np.ndarray]
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_TEXT = "Three servers hold random pieces of every number, and none of them learns the question or the answer. "


def _download(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def _pretrained(repository: str) -> State:
    from safetensors.numpy import load_file

    return load_file(_download(repository, "model.safetensors"))


def _photo(side: int) -> np.ndarray:
    from sklearn.datasets import load_sample_image

    pixels = load_sample_image("china.jpg")[100 : 100 + side, 100 : 100 + side] / 255
    return ((pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1)[None]


def _halved(g: Graph, x: str) -> str:
    return g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])


def _perceptron(g: Graph, x: str, *widths: int) -> str:
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        x = g.Relu(g.dense(x, inputs, outputs, gain=2))
    return g.dense(x, *widths[-2:])


def resnet(repository: str, depths: list[int], g: Graph) -> np.ndarray:
    state = _pretrained(repository)

    def normalised(x: str, filters: str, norm: str, stride: int) -> str:
        """A convolution with its batch normalisation folded in."""
        gain, shift, mean, variance = (
            state[f"{norm}.{part}"].astype(float) for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain, w = gain / np.sqrt(variance + 1e-5), state[f"{filters}.weight"]
        window = {"strides": [stride] * 2, "pads": [w.shape[-1] // 2] * 4}
        return g.Conv(x, np.einsum("oihw,o->oihw", w, gain), shift - gain * mean, **window)

    def block(x: str, name: str, stride: int) -> str:
        strides = [1, stride, 1] if f"{name}.conv3.weight" in state else [stride, 1]
        y = normalised(x, f"{name}.conv1", f"{name}.bn1", strides[0])
        for number, step in enumerate(strides[1:], 2):
            y = normalised(g.Relu(y), f"{name}.conv{number}", f"{name}.bn{number}", step)
        if f"{name}.downsample.0.weight" in state:
            x = normalised(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return g.Relu(g.Add(x, y))

    x = g.MaxPool(g.Relu(normalised(INPUT, "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(depths, 1):
        for number in range(depth):
            x = block(x, f"layer{stage}.{number}", 2 if stage > 1 and number == 0 else 1)
    g.Gemm(g.Flatten(g.GlobalAveragePool(x)), state["fc.weight"], state["fc.bias"], transB=1)
    return _photo(224)


def lenet(batch: int, g: Graph) -> np.ndarray:
    x = _halved(g, g.Relu(g.conv(INPUT, 1, 6, 5, gain=2)))
    x = _halved(g, g.Relu(g.conv(x, 6, 16, 5, gain=2, pads=[0] * 4)))
    _perceptron(g, g.Flatten(x), 400, 120, 84, 10)
    return g.rng.normal(size=(batch, 1, 28, 28))


def relu(g: Graph) -> np.ndarray:
    g.Relu(INPUT)
    return g.rng.normal(size=10**6)


def matmul(g: Graph) -> np.ndarray:
    g.MatMul(INPUT, g.weights(512, 512))
    return g.rng.normal(size=(512, 512))


def _attention(g: Graph, parts: list[str], tokens: int, heads: int, width: int) -> str:
    """From the queries, which are already scaled, the keys and the values."""
    queries, keys, values = (
        g.Transpose(g.Reshape(part, [1, tokens, heads, width // heads]), perm=order)
        for part, order in zip(parts, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    mixed = g.MatMul(g.Softmax(g.MatMul(queries, keys)), values)
    return g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [1, tokens, width])


def minilm(g: Graph) -> np.ndarray:
    """From the word embeddings of 128 tokens to the last hidden state."""
    from tokenizers import Tokenizer

    state, (tokens, heads, width) = _pretrained(_MINILM), (128, 12, 384)

    def linear(x: str, name: str, factor: float = 1) -> str:
        return g.Add(g.MatMul(x, factor * state[f"{name}.weight"].T), factor * state[f"{name}.bias"])

    def norm_of_sum(x: str, y: str | np.ndarray, name: str) -> str:
        scale, bias = (state[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return g.LayerNormalization(g.Add(x, y), scale, bias, epsilon=1e-12)

    words, places, kinds = (state[f"embeddings.{of}_embeddings.weight"] for of in ("word", "position", "token_type"))
    x = norm_of_sum(INPUT, places[:tokens] + kinds[0], "embeddings")
    factors = {"query": (width / heads) ** -0.5, "key": 1, "value": 1}
    for layer in (f"encoder.layer.{number}" for number in range(6)):
        parts = [linear(x, f"{layer}.attention.self.{part}", factor) for part, factor in factors.items()]
        y = linear(_attention(g, parts, tokens, heads, width), f"{layer}.attention.output.dense")
        x = norm_of_sum(x, y, f"{layer}.attention.output")
        y = linear(g.Gelu(linear(x, f"{layer}.intermediate.dense")), f"{layer}.output.dense")
        x = norm_of_sum(x, y, f"{layer}.output")
    return words[None, Tokenizer.from_file(_download(_MINILM, "tokenizer.json")).encode(_TEXT * 10).ids[:tokens]]


def mobilenet(g: Graph) -> np.ndarray:
    """MobileNet V1 at half its width, on 128x128 pixels."""
    x = g.Relu(g.conv(INPUT, 3, 16, 3, gain=2, strides=[2, 2]))
    for inputs, outputs in itertools.pairwise([16, 32, 64, 64, 128, 128, *[256] * 6, 512, 512]):
        strides = [2 if 32 < outputs != inputs else 1] * 2
        x = g.Relu(g.conv(x, inputs, inputs, 3, gain=2, group=inputs, strides=strides))
        x = g.Relu(g.conv(x, inputs, outputs, 1, gain=2))
    g.dense(g.Flatten(g.GlobalAveragePool(x)), 512, 1000)
    return _photo(128)


def vgg(g: Graph) -> np.ndarray:
    """VGG-16 for 32x32 pixels."""
    x, channels = INPUT, 3
    for width, depth in zip([64, 128, 256, 512, 512], [2, 2, 3, 3, 3], strict=True):
        for _ in range(depth):
            x, channels = g.Relu(g.conv(x, channels, width, 3, gain=2)), width
        x = _halved(g, x)
    _perceptron(g, g.Flatten(x), 512, 512, 10)
    return _photo(32)


def mlp(g: Graph) -> np.ndarray:
    g.Softmax(_perceptron(g, INPUT, 784, 512, 512, 256, 10))
    return g.rng.normal(size=(256, 784))


def vision_transformer(g: Graph) -> np.ndarray:
    """Four layers of ViT-Tiny's shape, on 64 patches."""
    tokens, heads, width = 64, 3, 192

    def linear(x: str, inputs: int, outputs: int, gain: float = 1) -> str:
        return g.Add(g.MatMul(x, g.weights(outputs, inputs, gain=gain).T), g.rng.normal(0, 0.1, outputs))

    def norm(x: str) -> str:
        return g.LayerNormalization(x, g.rng.uniform(0.5, 1.5, width), g.rng.normal(0, 0.1, width))

    patches = g.Reshape(g.conv(INPUT, 3, width, 16, strides=[16, 16], pads=[0] * 4), [1, width, tokens])
    x = g.Add(g.Transpose(patches, perm=[0, 2, 1]), g.rng.normal(0, 0.1, (tokens, width)))
    for _ in range(4):
        y = norm(x)
        parts = [linear(y, width, width, gain) for gain in (heads / width, 1, 1)]
        x = g.Add(x, linear(_attention(g, parts, tokens, heads, width), width, width))
        x = g.Add(x, linear(g.Gelu(linear(norm(x), width, 4 * width)), 4 * width, width))
    norm(x)
    return _photo(128)


def generator(g: Graph) -> np.ndarray:
    """DCGAN's, from 4x4 to 64x64 pixels."""
    x = INPUT
    for inputs, outputs in itertools.pairwise([512, 256, 128, 64, 3]):
        x = g.ConvTranspose(x, g.weights(inputs, outputs, 4, 4, gain=2), strides=[2, 2], pads=[1] * 4)
        x = g.Relu(x) if outputs > 3 else g.Tanh(x)
    return g.rng.normal(size=(1, 512, 4, 4))


def video(g: Graph) -> np.ndarray:
    """Four 3-D convolutions, which neither peer has."""
    x = INPUT
    for _ in range(4):
        x = g.Relu(g.Conv(x, g.weights(32, 32, 3, 3, 3, gain=2), pads=[1] * 6))
    return g.rng.normal(size=(1, 32, 16, 28, 28))


STANDARD: dict[str, Recipe] = {
    "resnet50": partial(resnet, "timm/resnet50.a1_in1k", [3, 4, 6, 3]),
    "resnet18": partial(resnet, "timm/resnet18.a1_in1k", [2, 2, 2, 2]),
    "minilm": minilm,
    "lenet_b1": partial(lenet, 1),
    "lenet_b128": partial(lenet, 128),
    "relu": relu,
    "matmul": matmul,
}
UNTUNED: dict[str, Recipe] = {
    each.__name__: each for each in (mobilenet, vgg, mlp, vision_transformer, generator, video)
}
BEYOND_THE_PEERS = {video.__name__}
