"""The options that several commands take. A group reaches its command as one dictionary of what the user gave."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Given = dict[str, Any]
Decorator = Callable[[Callable[..., None]], Callable[..., None]]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FILE_OR_FOLDER = click.Path(exists=True, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)
MAX_SECONDS = 30 * 86400


def seconds(text: str) -> float:
    if not 0 < float(text) <= MAX_SECONDS:
        raise ValueError(f"give a number of seconds above 0 and up to {MAX_SECONDS}")
    return float(text)


def group(argument: str, **options: Any) -> Decorator:
    """Makes `--some-name` of each `some_name=dict(...)`, and passes those given as one argument, by name."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def collect(**arguments: Any) -> None:
            values = {name: arguments.pop(name) for name in options}
            function(
                **arguments, **{argument: {name: value for name, value in values.items() if value not in (None, ())}}
            )

        for name, settings in reversed(options.items()):
            settings = dict(settings)
            click.option(*settings.pop("flags", [f"--{name.replace('_', '-')}"]), name, **settings)(collect)
        return collect

    return decorate


def option(*flags: str, **settings: Any) -> dict[str, Any]:
    return settings | ({"flags": flags} if flags else {})


def _complete_protocol(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from mpc_runtime.engines.protocols import PROTOCOLS

    return [name for name in PROTOCOLS if name.startswith(start)]


def _complete_input(ctx: click.Context, parameter: click.Parameter, start: str) -> Any:
    return FILE_OR_FOLDER.shell_complete(ctx, parameter, start)


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def _padding(ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, float] | None:
    try:
        return {name: float(value) for name, value in (text.rsplit("=", 1) for text in given)} or None
    except ValueError:
        raise click.BadParameter("give an input's name, = and a number, as in attention_mask=0") from None


role_folder = click.argument("folder", metavar="DIR", type=FOLDER)
protocol = click.option(
    "--protocol",
    default="3pc",
    metavar="NAME",
    show_default=True,
    shell_complete=_complete_protocol,
    help="3pc, 2pc-dealer, 2pc or 2pc-owner.",
)
pinned_version = click.option("--version", metavar="VERSION", help="Refuse any other version of the model.")
state_folder = option(
    type=NEW_FOLDER,
    metavar="FOLDER",
    envvar="MPC_RUNTIME_STATE",
    help="The party's stored models. [default: DIR/state]",
)
state = click.option("--state", **state_folder)

# Each name is a field of model.options.Options, so a new field needs one line here.
formats = group(
    "formats",
    ring=option(type=int, metavar="BITS", help="The size of the ring's words. [default: 64]"),
    range=option(type=float, metavar="X", help="Values inside the model stay within +-X. [default: 32768]"),
    fraction_bits=option(type=int, metavar="N", help="The values' precision, in bits. [default: 16]"),
    calibrate=option(
        multiple=True,
        metavar="[NAME=]FILE",
        shell_complete=_complete_input,
        help="Choose each tensor's format from these sample inputs. This publishes each tensor's magnitude.",
    ),
    exact_rounding=option(
        is_flag=True,
        default=None,
        help="Round hidden values exactly. Use it if a client also runs a server; it sends more.",
    ),
    public_inputs=option(
        "--public-input", multiple=True, metavar="NAME", help="Clients send this input, such as a shape, in the clear."
    ),
    padding=option(
        multiple=True,
        metavar="NAME=VALUE",
        callback=_padding,
        help="Lengthen this input with VALUE to fit a dealer's material. That must not change the answer.",
    ),
)

_labels = option(type=FILE, help="The names of the classes, one on each line.")
description = group(
    "description",
    columns=option(
        metavar="A,B,...", help="The names of the model's columns, in its order. Tables are matched by name."
    ),
    columns_file=option(type=FILE, help="The same, from a file with one name on each line."),
    labels=_labels,
    image=option(
        type=click.Choice(["imagenet", "unit", "bytes"]),
        help="Prepare images as ImageNet models expect, or stretch them and scale pixels to 0..1 or 0..255.",
    ),
    image_mean=option(type=_numbers, metavar="R,G,B", help="Subtract this from pixels scaled to 0..1."),
    image_std=option(type=_numbers, metavar="R,G,B", help="Then divide by this."),
    image_resize=option(type=POSITIVE, metavar="N", help="Resize the shorter side to N, then crop the centre."),
    image_size=option(type=POSITIVE, nargs=2, metavar="W H", help="The size, where the model leaves it open."),
    image_filter=option(type=click.Choice(["bilinear", "bicubic", "nearest"]), help="[default: bilinear]"),
    image_bgr=option(is_flag=True, default=None, help="Put blue first, as OpenCV does."),
)


_TABLE = {
    "id_column": option(metavar="NAME", help="A column that names the rows. It stays on this machine."),
    "header": option("--header/--no-header", default=None, help="Whether a CSV file starts with column names."),
    "decimal": option(type=click.Choice(["point", "comma"]), help="A CSV file's decimal mark, if it is in doubt."),
    "by_position": option(
        is_flag=True, default=None, help="The model names no columns, and the table has them in the right order."
    ),
}
samples = group("inputs", **_TABLE)  # for commands whose only data is that of --calibrate


def inputs(required: bool) -> Decorator:
    files = option(
        "--input",
        "-i",
        multiple=True,
        required=required,
        metavar="[NAME=]FILE",
        shell_complete=_complete_input,
        help="A .npy, .npz, .csv or .json file, an image, or a folder of images. Repeat for several inputs.",
    )
    return group("inputs", files=files, **_TABLE)


results = group(
    "results",
    path=option("--output", "-o", type=NEW_FILE, help="A .npy, .npz, .csv or .json file. [default: print CSV]"),
    top=option(type=POSITIVE, metavar="K", help="Give the K best classes instead of all scores."),
    select=option(metavar="NAME", help="Give only this one of the model's outputs."),
)
labels = group("description", labels=_labels)
batches = group(
    "batches",
    batch_size=option(type=POSITIVE, metavar="ROWS", help="Rows in one request. [default: by the model's size]"),
    restart=option(is_flag=True, default=None, help="Discard an unfinished job instead of resuming it."),
    timeout=option(type=seconds, metavar="SECONDS", help="Give up on a request after this long."),
    profile=option(type=NEW_FILE, help="Print each layer's costs, and write a trace for Perfetto to this .json file."),
)
