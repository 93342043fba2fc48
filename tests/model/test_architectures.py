"""Well-known architectures as PyTorch exports them, with default settings, against ONNX Runtime."""

import io

import numpy as np
import onnx
import pytest

from tests.support import onnx_runtime, run_securely

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter's own


def convolutions(inputs, outputs):
    layers = [
        (nn.Conv2d(width, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()) for width in (inputs, outputs)
    ]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([convolutions(3, 8), convolutions(8, 16), convolutions(16, 32)])
        self.grow, self.head = nn.ConvTranspose2d(32, 16, 2, 2), nn.Conv2d(8, 2, 1)
        self.up = nn.ModuleList([convolutions(32, 16), convolutions(24, 8)])

    def forward(self, x):
        fine = self.down[0](x)
        middle = self.down[1](functional.max_pool2d(fine, 2))
        coarse = self.down[2](functional.max_pool2d(middle, 2))
        x = self.up[0](torch.cat([self.grow(coarse), middle], 1))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        rows, columns = fine.size(2) - x.size(2), fine.size(3) - x.size(3)
        x = functional.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        return self.head(self.up[1](torch.cat([x, fine], 1)))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(300, 16), nn.Linear(64, 5)
        self.lstm = nn.LSTM(16, 32, 2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.head(self.lstm(self.words(x))[0])


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (torchvision.models.mobilenet_v3_small, 96),
        (torchvision.models.efficientnet_b0, 64),
        (torchvision.models.densenet121, 64),
        (UNet, 33),
        (Tagger, 20),
    ],
)
def test_architecture(make, size):
    torch.manual_seed(0)
    network = make()
    x = torch.randint(300, (16, size)) if make is Tagger else torch.randn(16, 3, size, size)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        network(x)  # gives batch normalisation real statistics, without which an untrained network's signal dies
    file, axes = io.BytesIO(), {"x": {0: "batch", 1: "time"} if make is Tagger else {0: "batch", 2: "h", 3: "w"}}
    torch.onnx.export(network.eval(), (x[:1],), file, input_names=["x"], dynamic_axes=axes, dynamo=False)
    model, inputs = onnx.load_from_string(file.getvalue()), {"x": x[:2].numpy()}
    (expected,), (got,) = onnx_runtime(model, inputs).values(), run_securely(model, inputs).values()
    np.testing.assert_allclose(got, expected, rtol=0, atol=5e-3 * abs(expected).max())
