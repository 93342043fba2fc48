"""Private sentiment analysis: the servers see neither the words nor the weights, and only the client sees the verdict.

    pip install '.[examples]'
    python examples/private_sentiment.py "A gripping last hour." "A dull script and a tired cast."

The model is DistilBERT, fine-tuned on SST-2, which is fetched from Hugging Face (270 MB). The servers do learn how
many texts there are and their padded length, so every text is padded to a multiple of 32 tokens.
"""

import argparse

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import mpc_runtime as mpc

TEXTS = ["The film starts slowly, but its last hour is gripping.", "A dull script and a tired cast."]


class Probabilities(torch.nn.Module):
    def __init__(self, classifier: torch.nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.classifier(input_ids, attention_mask).logits.softmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("texts", nargs="*", default=TEXTS)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    arguments = parser.parse_args()
    classifier = AutoModelForSequenceClassification.from_pretrained(arguments.model)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)

    with mpc.LocalCluster() as cluster:
        # The owner shares the weights once, for texts of any number and length.
        tokens = mpc.Input(["texts", "tokens"], "int64")
        model = cluster.deploy(Probabilities(classifier), (tokens, tokens))

        # The client tokenises at home, and sends shares of the token ids and of the mask.
        batch = tokenizer(arguments.texts, padding=True, pad_to_multiple_of=32, truncation=True, return_tensors="np")
        result = model.infer({name: batch[name] for name in ("input_ids", "attention_mask")})

    for text, probabilities in zip(arguments.texts, result.outputs["output"], strict=True):
        print(f"{classifier.config.id2label[int(probabilities.argmax())]:<8} {probabilities.max():.4f}  {text!r}")
    print(f"{result.stats.seconds:.1f} s, {result.stats.bytes_sent / 1e6:,.0f} MB, {result.stats.rounds} rounds")


if __name__ == "__main__":
    main()
