"""`run`: a user's own model and files, through parties on this machine."""

from pathlib import Path

import click

import mpc_runtime as mpc
from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import command
from mpc_runtime.cli.options import POSITIVE, Given, option

_hardware = options.group(
    "hardware",
    threads=option(type=POSITIVE, metavar="N", help="Each party's threads. [default: its part of the usable cores]"),
    device=option(metavar="NAME", help="Where large products run: cpu, cuda or cuda:N. [default: cpu]"),
)


@command(
    example="mpc-runtime run model.onnx --input patients.csv --id-column id --output scores.csv\n"
    "mpc-runtime run resnet50.onnx --input photos/ --image imagenet --labels classes.txt --top 3"
)
@click.argument("model", type=options.FILE)
@options.inputs(required=True)
@options.results
@options.protocol
@options.formats
@options.batches
@options.description
@_hardware
def run(
    model: Path,
    protocol: str,
    inputs: Given,
    results: Given,
    formats: Given,
    batches: Given,
    description: Given,
    hardware: Given,
) -> None:
    """Run your model securely, with all parties on this machine.

    The parties are separate processes that talk over mutual TLS, as in a deployment.
    """
    with terminal.progress_bars() as progress, mpc.LocalCluster(protocol, progress=progress, **hardware) as cluster:
        from mpc_runtime.cli import arguments, scoring
        from mpc_runtime.data.files import stamp
        from mpc_runtime.service.names import safe_name

        files = arguments.input_files(inputs, arguments.describe(description))
        with terminal.stage(progress, "loading"):
            loaded = arguments.load(model, formats, files)
        job = scoring.Scoring(loaded.plan, files, results, batches, progress, loaded.labels)
        # Each deploy makes a new version, so the file and its plan say whether a job may resume.
        identity = f"{loaded.plan.digest} {stamp(model)}"
        deployed = cluster.deploy(loaded, safe_name(model.stem), progress=progress)
        del loaded
        outcome = job.run(deployed, identity)
    scoring.show(outcome, job.presentation)
