"""`check`: whether a model can run, at what cost and how accurately, before anything is deployed."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import command
from mpc_runtime.cli.options import Given
from mpc_runtime.errors import InputError, RangeError

if TYPE_CHECKING:
    from mpc_runtime.model.disclosure import Disclosure
    from mpc_runtime.model.plan import Port

_UNPROVED = "is likely, but not certain, to be caught at these nodes; the 64-bit ring always catches it"
_SHOWN = 6


@command(
    example="mpc-runtime check model.onnx\nmpc-runtime check model.onnx --input samples.npy --fraction-bits 12\n"
    "mpc-runtime check model.onnx --bandwidth 100Mbit --round-trip 40ms"
)
@click.argument("model", type=options.FILE)
@options.inputs(required=False)
@options.protocol
@options.formats
@options.description
@options.group(
    "link",
    bandwidth=options.option(metavar="RATE", help="Predict the time on such links between the parties, as in 100Mbit."),
    round_trip=options.option(metavar="TIME", help="Those links' round trip, as in 40ms."),
)
def check(model: Path, protocol: str, inputs: Given, formats: Given, description: Given, link: Given) -> None:
    """Report a model's support, exact cost and accuracy.

    No party starts. With --input, the fixed-point arithmetic is simulated in the clear and compared with the float
    model, and the cost is that of the first batch.
    """
    from mpc_runtime.cli import arguments
    from mpc_runtime.data.dataset import Dataset
    from mpc_runtime.data.jobs import default_batch_size
    from mpc_runtime.engines.protocols import protocol_named
    from mpc_runtime.model.disclosure import disclosure
    from mpc_runtime.model.forecast import Forecast
    from mpc_runtime.model.loading import float_outputs
    from mpc_runtime.model.network import Network
    from mpc_runtime.model.report import check_model
    from mpc_runtime.model.sharing import WIDEN
    from mpc_runtime.ring.process import reuse_freed_memory

    chosen = protocol_named(protocol)
    if len(link) == 1:
        raise InputError("a prediction needs both --bandwidth and --round-trip, such as 100Mbit and 40ms")
    network, seconds, times = Network.parse(**link) if link else None, None, []
    files = arguments.input_files(inputs, arguments.describe(description))
    reports, pairs = [], []
    with terminal.progress_bars() as progress:
        with terminal.stage(progress, "loading"):
            loaded = arguments.load(model, formats, files)
        plan = loaded.plan
        if files.arguments:
            dataset = arguments.read(files, plan.inputs)
            done = 0
            for batch in arguments.in_batches(dataset, plan.inputs, default_batch_size(plan, dataset)):
                progress("simulating", done, len(dataset))
                reports.append(check_model(loaded, chosen, batch))
                if reports[-1].overflow:
                    raise RangeError(f"a value leaves its range at {reports[-1].overflow}; {WIDEN}")
                pairs.append((reports[-1].outputs or {}, float_outputs(model, batch)))
                done += len(Dataset(batch))
        report = reports[0] if reports else check_model(loaded, chosen)
        if network:
            reuse_freed_memory()  # as a party does, or page faults would count as its computing
            with terminal.stage(progress, "rehearsing"):
                seconds = Forecast(loaded, chosen, report.request).seconds(network)
            links = f"links of {link['bandwidth']} with a round trip of {link['round_trip']}"
            times.append(("  Time", f"about {terminal.duration(seconds)}, on {links}"))
    accuracy = {
        port.name: agreement((got[port.name], want[port.name]) for got, want in pairs) for port in plan.outputs if pairs
    }
    operators = dict(sorted(report.operators.items()))
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in report.request.shapes.items())
    facts: dict[str, Any] = {"protocol": protocol, "ring": plan.ring, "inputs": plan.inputs, "outputs": plan.outputs}
    facts["unproved"], facts["predicted_seconds"] = report.unproved, seconds
    facts["reveals"] = revealed = disclosure(plan)
    terminal.report(
        facts | {"operators": operators, "shapes": report.request.shapes, "cost": report.cost, "accuracy": accuracy},
        f"{model} can run under {protocol}, in the {plan.ring}-bit ring.\n",
        terminal.aligned(
            [
                ("Inputs", ports_text(plan.inputs)),
                ("Outputs", ports_text(plan.outputs)),
                ("Operators", ", ".join(f"{name} x{count}" for name, count in operators.items())),
                *disclosure_rows(revealed),
                ("Cost of", shapes),
                ("  Traffic", f"{terminal.size(report.cost.bytes_sent)}, sent by all parties"),
                ("  Rounds", f"{report.cost.rounds:,}"),
                ("  Memory", f"{terminal.size(report.cost.memory_bytes)} of working memory in a party"),
                *times,
                *(("Accuracy", f"{name}: {agreement_text(found)}") for name, found in accuracy.items()),
                *([] if accuracy else [("Accuracy", "pass --input with samples to compare with the float model")]),
                *([("Overflow", _UNPROVED)] if report.unproved else []),
                *(("", label) for label in report.unproved),
            ]
        ),
    )


def disclosure_rows(revealed: "Disclosure") -> list[tuple[str, str]]:
    """The largest constants come first, since those are the ones that an owner may not expect to be public."""
    from mpc_runtime.data.tables import listed

    constants = [
        f"[{' '.join(each.values[:_SHOWN])}{' ...' * (math.prod(each.shape) > _SHOWN)}] "
        f"for {'/'.join(each.used_by) or 'an output'}"
        for each in sorted(revealed.constants, key=lambda each: -math.prod(each.shape))
    ]
    constants = list(dict.fromkeys(constants))
    more = f"; and {len(constants) - _SHOWN} more (--json lists all)" * (len(constants) > _SHOWN)
    attributes = sorted({name for named in revealed.attributes.values() for name in named})
    sizes = (
        "each tensor's magnitude, from calibration" if revealed.magnitudes else "number formats that fit any weights"
    )
    return [
        (
            "Secret",
            f"{revealed.secret_numbers:,} numbers, in {terminal.counted(len(revealed.weight_shapes), 'tensor')}",
        ),
        ("Public", f"the above, how the operators connect, every shape, and {sizes}"),
        ("  Options", ", ".join(attributes) or "none"),
        ("  Values", "; ".join(constants[:_SHOWN]) + more or "none"),
        *([("  Texts", listed(revealed.texts))] if revealed.texts else []),
    ]


def ports_text(ports: Sequence["Port"]) -> str:
    return "; ".join(
        f"{port.name}: {port.dtype} [{', '.join(map(str, port.shape))}]{' (public)' * port.public}" for port in ports
    )


def agreement(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Compares batches of one output with the float model's: the largest error, and how many decisions are equal."""
    import numpy as np

    from mpc_runtime.model.coding import without_maps

    errors, equal = [], []
    for got, want in pairs:
        if (got := without_maps(got)).dtype.kind == "f":
            errors.append(float(np.abs(got.astype(np.float64) - want).max(initial=0)))
            if got.ndim == 2 and got.shape[1] > 1:
                equal.append(got.argmax(1) == want.argmax(1))
        else:
            equal.append(np.ravel(got == want))
    found: dict[str, Any] = {"largest_error": float(np.max(errors))} if errors else {}
    if equal:
        found |= {"equal": int(sum(map(np.sum, equal))), "of": sum(map(len, equal))}
    return found


def agreement_text(found: dict[str, Any]) -> str:
    parts = [f"{found['equal']:,} of {found['of']:,} answers equal the float model's"] if "equal" in found else []
    return "; ".join(parts + ([f"largest error {found['largest_error']:.1e}"] if "largest_error" in found else []))
