"""`demo`: a trained CNN classifies handwritten digits that no party sees."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mpc_runtime as mpc
from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import command
from mpc_runtime.cli.check import agreement, agreement_text

if TYPE_CHECKING:
    import numpy as np

FILES = Path(__file__).parent / "digits"
MODEL = FILES / "digits.onnx"
NAME = "demo-digits"
LABELS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
FULL_INK = 16
DIGITS_SHOWN = 2


@command(example="mpc-runtime demo\nmpc-runtime demo --export digits/")
@options.protocol
@click.option("--cluster", type=options.FOLDER, metavar="DIR", help="Use the running cluster that `init DIR` made.")
@click.option("--export", type=options.NEW_FOLDER, metavar="FOLDER", help="Only write the model and its digits here.")
def demo(protocol: str, cluster: Path | None, export: Path | None) -> None:
    """Classify handwritten digits securely, on this machine.

    A small trained CNN and 200 digits that it never saw come with the package, so this needs no network.
    """
    if export:
        paths = _export(export)
        terminal.report({"files": paths}, *(f"Wrote {path}" for path in paths))
        return
    with terminal.progress_bars() as progress, _roles(cluster, protocol, progress) as (owner, client):
        import numpy as np

        from mpc_runtime.engines.protocols import protocol_named
        from mpc_runtime.model.loading import float_outputs
        from mpc_runtime.model.sharing import split_inputs

        images, truth = _digits()
        inputs = {"image": images.astype(np.float32)}
        expected = float_outputs(MODEL, inputs)["scores"]
        model = client.model(NAME, owner.deploy(MODEL, NAME, progress=progress).version)
        request, shares = split_inputs(model.plan, inputs)
        result = model.infer_shares(request, shares, progress=progress)
    answers = result.outputs["scores"].argmax(1)
    sent = [] if protocol_named(model.info.protocol).client_computes else shares
    seen = [next(iter(share.values())).view(np.uint64).reshape(-1, 8, 8) for share in sent]
    facts = {
        "protocol": model.info.protocol,
        "digits": len(images),
        "right": int((answers == truth).sum()),
        "float_model": agreement([(result.outputs["scores"], expected)]),
        "stats": result.stats,
        "shown": [
            {
                "image": images[row, 0].tolist(),
                "shares": [[f"{word:016x}" for word in share[row].ravel()] for share in seen],
                "answer": int(answers[row]),
                "truth": int(truth[row]),
            }
            for row in range(DIGITS_SHOWN)
        ],
    }
    terminal.report(facts, *_story(facts))


@contextmanager
def _roles(
    folder: Path | None, protocol: str, progress: terminal.Progress
) -> Iterator[tuple["mpc.Client", "mpc.Client"]]:
    if folder:
        with mpc.connect(folder / "owner") as owner, mpc.connect(folder / "client") as client, ExitStack() as stack:
            if (folder / "dealer" / "cluster.toml").exists():
                from mpc_runtime.service.client.dealer import dealing_for

                stack.enter_context(dealing_for([client], folder / "dealer"))
            yield owner, client
    else:
        with mpc.LocalCluster(protocol, progress=progress) as cluster:
            yield cluster.owner, cluster.client


def _digits() -> tuple["np.ndarray", "np.ndarray"]:
    import numpy as np

    with np.load(FILES / "digits.npz") as digits:
        return digits["images"], digits["labels"]


def _story(facts: dict[str, Any]) -> Iterator[str]:
    stats, count = facts["stats"], facts["digits"]
    yield f"A CNN classified {count} handwritten digits under {facts['protocol']}, over mutual TLS."
    parties = range(len(facts["shown"][0]["shares"]))
    if parties:
        yield "No party saw a digit, a weight or an answer. Each evaluator got one random share of every pixel:\n"
    else:
        yield "The client computed with the owner's server, which kept its weights and saw no digit and no answer.\n"
    rows = [("The client has", *(f"Party {party} sees" for party in parties), "The client learns")]
    for shown in facts["shown"]:
        ink = _picture([pixel / (FULL_INK + 1) for line in shown["image"] for pixel in line])
        noise = [_picture([int(word[:2], 16) / 256 for word in share]) for share in shown["shares"]]
        verdict = "right" if shown["answer"] == shown["truth"] else f"wrong: it is a {shown['truth']}"
        rows += zip(ink, *noise, ["", "", "", f"{shown['answer']} ({verdict})", "", "", "", ""], strict=True)
        rows.append(("",) * len(rows[0]))
    yield terminal.aligned([f"  {cell}" for cell in row] for row in rows)
    yield terminal.aligned(
        [
            ("Right", f"{facts['right']} of {count} digits, none of them seen in training"),
            ("Agreement", agreement_text(facts["float_model"])),
            ("Time", f"{terminal.duration(stats.seconds)} for all {count}"),
            ("Traffic", f"{terminal.size(stats.bytes_sent)} between the parties, in {stats.rounds} rounds"),
        ]
    )
    yield "\nNow with your own model:  mpc-runtime run MODEL.onnx --input FILE --output FILE"


def _picture(levels: list[float]) -> list[str]:
    """Draws 64 levels from 0 up to 1 as eight lines."""
    shades = " \u2591\u2592\u2593\u2588" if "utf" in sys.stdout.encoding.lower() else " .+*#"
    cells = [shades[int(level * len(shades))] * 2 for level in levels]
    return ["".join(cells[start : start + 8]) for start in range(0, 64, 8)]


def _export(folder: Path) -> list[Path]:
    """Writes the model, and its digits as a table and as pictures, for the tutorial."""
    import io

    from PIL import Image

    from mpc_runtime.errors import InputError

    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; name a new folder")
    images, truth = _digits()
    columns = [f"r{row}c{column}" for row in range(8) for column in range(8)]
    table = [["id", *columns], *([f"d{row:03}", *image.ravel()] for row, image in enumerate(images))]
    texts = {
        "digits.csv": [",".join(map(str, row)) for row in table],
        "columns.txt": columns,
        "labels.txt": LABELS,
    }
    files = {name: "".join(f"{line}\n" for line in lines).encode() for name, lines in texts.items()}
    files |= {path.name: path.read_bytes() for path in (MODEL, FILES / "CREDIT.txt")}
    for row in range(10):
        picture = io.BytesIO()
        Image.fromarray((images[row, 0] * (255 / FULL_INK)).round().astype("uint8")).save(picture, "PNG")
        files[f"images/{row}-{LABELS[truth[row]]}.png"] = picture.getvalue()
    (folder / "images").mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return sorted(folder.iterdir())
