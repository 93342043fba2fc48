"""Private image classification: the servers see neither the photo nor the weights, and only the client sees the labels.

    pip install '.[examples]'
    python examples/private_image_classification.py [PHOTO] [--model google/vit-base-patch16-224]

The model is fetched from Hugging Face; by default it is ResNet-50 (100 MB). Without a photo it takes the palace that
scikit-learn bundles (by danielbuechele on Flickr, CC BY 2.0).
"""

import argparse
from pathlib import Path

import torch
from sklearn.datasets import load_sample_images
from transformers import AutoImageProcessor, AutoModelForImageClassification

import mpc_runtime as mpc
from mpc_runtime.data.images import read_picture


class Probabilities(torch.nn.Module):
    def __init__(self, classifier: torch.nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.classifier(pixels).logits.softmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photo", nargs="?")
    parser.add_argument("--model", default="microsoft/resnet-50")
    arguments = parser.parse_args()
    try:
        photo = read_picture(Path(arguments.photo or load_sample_images().filenames[0]))
    except mpc.InputError as error:
        parser.error(str(error))
    classifier = AutoModelForImageClassification.from_pretrained(arguments.model)
    pixels = AutoImageProcessor.from_pretrained(arguments.model)(photo, return_tensors="pt")["pixel_values"].numpy()

    with mpc.LocalCluster() as cluster:
        model = cluster.deploy(Probabilities(classifier), mpc.Input(["photos", *pixels.shape[1:]]))
        result = model.infer({"pixels": pixels})

    (probabilities,) = result.outputs["output"]
    for label in probabilities.argsort()[:-4:-1]:
        print(f"{probabilities[label]:.4f}  {classifier.config.id2label[int(label)]}")
    print(f"{result.stats.seconds:.1f} s, {result.stats.bytes_sent / 1e6:,.0f} MB, {result.stats.rounds} rounds")


if __name__ == "__main__":
    main()
