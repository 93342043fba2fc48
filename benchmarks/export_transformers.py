"""Export pretrained transformers to ONNX, each with a real input and ONNX Runtime's answer, for transformer_models.py.

Needs `pip install torch transformers onnx onnxscript onnxruntime pillow scikit-learn`, and fetches the models from
Hugging Face. Writes FOLDER/NAME.onnx, NAME.inputs.npz and NAME.expected.npy.
"""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from sklearn.datasets import load_sample_image

TEXTS = [
    "The film starts slowly, but the last hour is as gripping as anything that I have seen this year.",
    "A dull script and a tired cast.",
]
Inputs = dict[str, torch.Tensor]


def padded_batch(repository: str) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokens = tokenizer(TEXTS, padding=True, return_tensors="pt")
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}


def long_text(repository: str) -> Inputs:
    """128 tokens, of which the last few are padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    return dict(tokenizer(" ".join(TEXTS * 4), padding="max_length", max_length=128, return_tensors="pt"))


def translation(repository: str) -> Inputs:
    inputs = padded_batch(repository)
    return inputs | {"decoder_input_ids": torch.nn.functional.pad(inputs["input_ids"][:, :7], (1, 0))}


def photo(_: str) -> Inputs:
    pixels = load_sample_image("china.jpg")[100:324, 100:324].transpose(2, 0, 1)
    return {"pixel_values": torch.tensor(pixels[None] / 127.5 - 1, dtype=torch.float32)}


def chirp(_: str) -> Inputs:
    seconds = np.arange(160_000) / 16_000
    sound = 0.3 * np.sin(2 * np.pi * (200 + 100 * seconds) * seconds) * np.sin(5 * seconds)
    return dict(transformers.WhisperFeatureExtractor()(sound, sampling_rate=16_000, return_tensors="pt"))


# The repository, the class that loads it, and what it is given.
MODELS: dict[str, tuple[str, str, Callable[[str], Inputs]]] = {
    "minilm-published": ("Xenova/all-MiniLM-L6-v2", "", padded_batch),
    "distilbert-sst2": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
        padded_batch,
    ),
    "bert-base": ("google-bert/bert-base-uncased", "AutoModel", long_text),
    "vit-base": ("google/vit-base-patch16-224", "AutoModelForImageClassification", photo),
    "gpt2": ("openai-community/gpt2", "AutoModelForCausalLM", padded_batch),
    "dinov2-small": ("facebook/dinov2-small", "AutoModel", photo),
    "whisper-tiny-encoder": ("openai/whisper-tiny", "AutoModel", chirp),
    "t5-small": ("google-t5/t5-small", "AutoModelForSeq2SeqLM", translation),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, tensors, strict=True)))[0]


def export(name: str, folder: Path) -> None:
    repository, kind, sample = MODELS[name]
    inputs, path = sample(repository), folder / f"{name}.onnx"
    if kind:
        settings = {"attn_implementation": "eager"} if name == "t5-small" else {}  # its default does not export
        model = getattr(transformers, kind).from_pretrained(repository, **settings)
        model.config.use_cache = False
        module = FirstOutput(model.encoder if name.endswith("encoder") else model, list(inputs)).eval()
        torch.onnx.export(module, tuple(inputs.values()), path, input_names=list(inputs), verbose=False)
    else:
        shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), path)
        inputs["token_type_ids"] = torch.zeros_like(inputs["input_ids"])
    arrays: dict[str, Any] = {key: tensor.numpy() for key, tensor in inputs.items()}
    np.savez(folder / f"{name}.inputs.npz", **arrays)
    np.save(folder / f"{name}.expected.npy", onnxruntime.InferenceSession(path).run(None, arrays)[0])
    print(f"wrote {path}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(MODELS)}; by default, all")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for each in arguments.names or MODELS:
        export(each, arguments.folder)
