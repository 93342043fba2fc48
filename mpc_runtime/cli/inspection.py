"""`inspect`: what a file holds, and what it reveals to whoever has it."""

import json
from collections import Counter
from math import prod
from pathlib import Path

import click

import mpc_runtime as mpc
from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import command
from mpc_runtime.cli.check import ports_text

LONGEST_VALUE = 300


@command(example="mpc-runtime inspect request/input0.share")
@click.argument("file", type=options.FILE)
def inspect(file: Path) -> None:
    """Say what a file holds and reveals.

    FILE is an ONNX model, a bundle, a model card, a share, a key, a certificate or a cluster file.
    No secret is printed.
    """
    info = _inspect_model(file) if file.suffix.lower() in (".onnx", ".pt2") else mpc.inspect_file(file)
    rows = [("Kind", info.kind), ("Format version", info.format_version), ("Size", terminal.size(info.size))]
    for name, value in info.details.items():
        for index, item in enumerate(value if isinstance(value, list) else [value]):
            text = _text(item)
            shortened = text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}... (all of it with --json)"
            rows.append(("" if index else name.replace("_", " ").capitalize(), shortened))
    terminal.report(info, terminal.aligned([*rows, ("Reveals", info.reveals)]))


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {item if isinstance(item, str) else json.dumps(item)}" for key, item in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _inspect_model(path: Path) -> "mpc.FileInfo":
    from mpc_runtime.model.onnx_file import input_ports, read_model

    model = read_model(path)
    details = {
        "inputs": ports_text(input_ports(model)),
        "outputs": [output.name for output in model.graph.output],
        "opsets": {opset.domain or "ai.onnx": opset.version for opset in model.opset_import},
        "operators": dict(Counter(node.op_type for node in model.graph.node).most_common()),
        "weights": sum(prod(tensor.dims) for tensor in model.graph.initializer),
    }
    reveals = "The whole model, with its weights in the clear. Keep it with its owner; `deploy` sends only shares."
    return mpc.FileInfo(
        kind="ONNX model", format_version=model.ir_version, size=path.stat().st_size, details=details, reveals=reveals
    )
