"""Train the small CNN that `mpc-runtime demo` runs, and write it with the digits that it never saw.

    pip install torch scikit-learn
    python examples/train_digits.py [FOLDER]

The digits are the "Optical Recognition of Handwritten Digits" data of E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, 1998, CC BY 4.0), as bundled with scikit-learn: 8x8 cells, each holding 0 to 16 inked pixels.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

HELD_OUT = 200
EPOCHS = 60
FULL_INK = 16


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Sequential:
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(16 * 4 * 4, 10),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch] / FULL_INK), labels[batch]).backward()
            optimizer.step()
    # Fold the scale into the first layer, so that the exported model takes ink counts as they are.
    model[0].weight.data /= FULL_INK
    return model.eval()


def main(folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = digits.images.astype(np.float32)[:, None]
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=HELD_OUT, stratify=digits.target, random_state=0
    )
    model = train(torch.from_numpy(train_images), torch.from_numpy(train_labels))
    answers = model(torch.from_numpy(test_images)).argmax(1).numpy()
    print(f"{(answers == test_labels).sum()} of {HELD_OUT} held-out digits are right")

    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model,
        (torch.from_numpy(test_images[:1]),),
        folder / "digits.onnx",
        input_names=["image"],
        output_names=["scores"],
        dynamic_axes={"image": {0: "batch"}, "scores": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    np.savez_compressed(folder / "digits.npz", images=test_images.astype(np.uint8), labels=test_labels.astype(np.uint8))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent / "mpc_runtime" / "cli" / "digits")
