"""`models ...`: looking after deployed models."""

from collections.abc import Sequence
from pathlib import Path

import click

import mpc_runtime as mpc
from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import Group, command
from mpc_runtime.cli.check import ports_text

_name = click.argument("name")
_version = click.argument("version")


@command("list", example="mpc-runtime models list cluster/client")
@options.role_folder
def list_models(folder: Path) -> None:
    """List the deployed models.

    DIR is any role's folder.
    """
    with mpc.connect(folder) as client:
        _report_models(client.models(), "No model is deployed.")


@command(example="mpc-runtime models show cluster/client risk")
@options.role_folder
@_name
def show(folder: Path, name: str) -> None:
    """Say what a deployed model takes and gives.

    DIR is any role's folder. The columns, labels and preparation of images are those that the owner stored.
    """
    from msgspec.structs import asdict

    from mpc_runtime.data.description import Description
    from mpc_runtime.data.tables import listed

    with mpc.connect(folder) as client:
        model = client.model(name)
    plan, stored = model.plan, Description.from_notes(model.notes)
    image = asdict(stored.image) if stored.image else {}
    rows = [
        ("Model", f"{model.name}, version {model.version}, from {model.info.owner}"),
        ("Plan", plan.digest),
        ("Inputs", ports_text(plan.inputs)),
        ("Outputs", ports_text(plan.outputs)),
        ("Columns", ", ".join(stored.columns)),
        ("Texts", listed(plan.texts)),
        ("Labels", listed(stored.labels)),
        ("Images", "; ".join(f"{key} {value}" for key, value in image.items() if value)),
    ]
    facts = {"name": model.name, "version": model.version, "inputs": plan.inputs, "outputs": plan.outputs}
    told = {"columns": stored.columns, "texts": plan.texts, "labels": stored.labels, "image": stored.image}
    terminal.report({**facts, **told, "plan_digest": plan.digest}, terminal.aligned(row for row in rows if row[1]))


@command(example="mpc-runtime models remove cluster/owner risk")
@options.role_folder
@_name
def remove(folder: Path, name: str) -> None:
    """Remove a model from all parties (owner)."""
    with mpc.connect(folder) as owner:
        owner.remove(name)
    terminal.report({"removed": name}, f"Removed {name}.")


@command(example="mpc-runtime models cap cluster/owner risk hospital --rows 10000")
@options.role_folder
@_name
@click.argument("client")
@click.option("--rows", type=click.IntRange(min=0), metavar="N", help="The most rows that the client may ever run.")
@click.option("--lift", is_flag=True, help="Remove the cap.")
def cap(folder: Path, name: str, client: str, rows: int | None, lift: bool) -> None:
    """Cap the rows that a client may run (owner).

    Answers reveal a model over time. The count includes the rows already run, and survives restarts. The
    CLIENT '*' stands for each client that has no cap of its own.
    """
    if lift == (rows is not None):
        raise click.UsageError("pass either --rows N or --lift")
    with mpc.connect(folder) as owner:
        owner.set_row_cap(name, client, rows)
    allowed = "any number of rows" if rows is None else terminal.counted(rows, "row")
    terminal.report({"model": name, "client": client, "cap": rows}, f"{client} may run {allowed} on {name}.")


@command(example="mpc-runtime models usage cluster/owner risk")
@options.role_folder
@_name
def usage(folder: Path, name: str) -> None:
    """Show how many rows each client has run (owner)."""
    with mpc.connect(folder) as owner:
        found = owner.usage(name)
    terminal.report(
        found, terminal.aligned([("CLIENT", "ROWS", "CAP"), *((each.client, each.rows, each.cap) for each in found)])
    )


@command(example="mpc-runtime models activate cluster/owner risk 5f0c2a9e41d7b8365f0c2a9e41d7b836")
@options.role_folder
@_name
@_version
def activate(folder: Path, name: str, version: str) -> None:
    """Finish a deploy that the operators have now approved (owner)."""
    with mpc.connect(folder) as owner:
        model = owner.activate(name, version)
    terminal.report(model.info, f"Deployed {model.name}, version {model.version}.")


@command(example="mpc-runtime models pending cluster/party0")
@options.role_folder
@options.state
def pending(folder: Path, state: Path | None) -> None:
    """List the deploys that await this party's approval (operator)."""
    _report_models(mpc.pending_models(folder, state=state), "No deploy awaits approval.")


@command(example="mpc-runtime models approve cluster/party0 risk 5f0c2a9e41d7b8365f0c2a9e41d7b836")
@options.role_folder
@_name
@_version
@options.state
def approve(folder: Path, name: str, version: str, state: Path | None) -> None:
    """Approve a deploy on this party (operator)."""
    info = mpc.approve_model(folder, name, version, state=state)
    terminal.report(info, f"Approved {info.name}, version {info.version}. Its owner can now run `models activate`.")


@command(example="mpc-runtime models install cluster/party2 party2.bundle")
@options.role_folder
@click.argument("bundle", type=options.FILE)
@options.state
def install(folder: Path, bundle: Path, state: Path | None) -> None:
    """Take and approve this party's bundle as a file (operator)."""
    info = mpc.install_bundle(folder, bundle, state=state)
    terminal.report(info, f"Installed {info.name}, version {info.version}. It serves once its owner has run `deploy`.")


def _report_models(found: Sequence["mpc.ModelInfo"], if_none: str) -> None:
    rows = [(info.name, info.version, info.owner, info.created) for info in found]
    terminal.report(found, terminal.aligned([("NAME", "VERSION", "OWNER", "CREATED"), *rows]) if rows else if_none)


models = Group(
    "models",
    [list_models, show, remove, cap, usage, activate, pending, approve, install],
    help="List, show, remove, cap and approve deployed models.\n\nDIR is the folder of the role in brackets.",
    epilog="mpc-runtime models list cluster/client",
)
