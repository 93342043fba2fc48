"""`deal`: the dealer's one command."""

from pathlib import Path
from typing import Any

import click

import mpc_runtime as mpc
from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import command


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, sizes = _named(text)
    return name, tuple(int(size) for size in sizes.split(",") if size)


def _value(text: str) -> tuple[str, Any]:
    import json

    name, value = _named(text)
    return name, json.loads(value)


def _named(text: str) -> tuple[str, str]:
    name, _, rest = text.rpartition("=")
    if not name:
        raise ValueError("start with an input's name and =")
    return name, rest


@command(
    example="mpc-runtime deal cluster/dealer risk --units 1000\n"
    "mpc-runtime deal cluster/dealer risk --units 40 --rows 256\n"
    "mpc-runtime deal cluster/dealer bert --units 20 --shape input_ids=1,128 --shape attention_mask=1,128"
)
@options.role_folder
@click.argument("name")
@click.option("--units", type=options.POSITIVE, required=True, metavar="N", help="How many to add to each lane.")
@click.option("--rows", type=options.POSITIVE, metavar="N", help="The rows that one unit serves. [default: 1]")
@click.option("--shape", type=_shape, multiple=True, metavar="NAME=SIZES", help="An input's whole shape in one unit.")
@click.option("--public", type=_value, multiple=True, metavar="NAME=JSON", help="The value of a public input.")
@click.option("--lane", type=int, multiple=True, metavar="N", help="Only this lane. Repeat for several.")
@click.option("--version", metavar="VERSION", help="A version in full, if not the one being served.")
def deal(
    folder: Path,
    name: str,
    units: int,
    rows: int | None,
    shape: tuple[tuple[str, tuple[int, ...]], ...],
    public: tuple[tuple[str, Any], ...],
    lane: tuple[int, ...],
    version: str | None,
) -> None:
    """Make material for a model under 2pc-dealer, and upload it.

    DIR is the dealer's folder. The parties go on serving meanwhile, and `status` shows their stock. Each unit is used
    once. A batch takes as many units as its rows need, and runs faster on a few large ones.
    """
    with terminal.progress_bars() as progress:
        dealt = mpc.deal(
            folder, name, units, rows=rows, shapes=dict(shape), public=dict(public), version=version,
            lanes=lane or None, progress=progress,
        )  # fmt: skip
    made, lanes = terminal.counted(dealt.units, "unit"), terminal.counted(len(dealt.lanes), "lane")
    terminal.report(dealt, f"Dealt {made} for {dealt.model} to {lanes}: {terminal.size(dealt.size)} in all.")
