"""Keys, certificates and the cluster file: `init`, `renew` and `cluster ...`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click
from click.core import ParameterSource

import mpc_runtime as mpc
from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import Group, command

_ROLES = click.Choice(["party0", "party1", "party2", "dealer", "owner", "client"])
_days = click.option(
    "--days",
    type=click.IntRange(1, 36500),
    default=365,
    metavar="N",
    show_default=True,
    help="Days until certificates expire.",
)
_cluster = click.argument("cluster_file", metavar="CLUSTER", type=options.FILE_OR_FOLDER)
_HAND_OUT = "Copy the changed cluster.toml into each role's folder that is elsewhere. Running parties notice it."


def _addresses(required: bool) -> options.Decorator:
    return click.option(
        "--addresses",
        multiple=True,
        required=required,
        metavar="HOST:PORT,HOST:PORT",
        callback=lambda ctx, parameter, lanes: [[address.strip() for address in lane.split(",")] for lane in lanes],
        help="Where others reach party 0 and party 1; the helper needs no address, and 2pc-owner takes only party "
        "0's. Repeat for each further lane." + ("" if required else " [default: 127.0.0.1:7100,127.0.0.1:7101]"),
    )


@command(
    example="mpc-runtime init cluster\n"
    "mpc-runtime init cluster --addresses a.example:7100,b.example:7100 --client hospital\n"
    "mpc-runtime init my-keys --role party0"
)
@click.argument("folder", metavar="DIR", type=options.NEW_FOLDER)
@_addresses(required=False)
@click.option(
    "--client",
    "clients",
    multiple=True,
    default=["client"],
    metavar="NAME",
    help="A client's name. Repeat for several.",
)
@options.protocol
@click.option("--role", type=_ROLES, help="Make one role's key only.")
@click.option("--name", help="With --role: the holder's name. [default: the role]")
@_days
@click.pass_context
def init(
    ctx: click.Context,
    folder: Path,
    addresses: list[list[str]],
    clients: tuple[str, ...],
    protocol: str,
    role: str | None,
    name: str | None,
    days: int,
) -> None:
    """Make keys and certificates, in a folder for each role.

    Whoever holds all the folders could read the secrets. So separate organisations each run `init --role`, hand over
    only their certificate.pem, and assemble the cluster file with `cluster create`.
    """
    if role:
        if any(
            ctx.get_parameter_source(each) is ParameterSource.COMMANDLINE
            for each in ("addresses", "clients", "protocol")
        ):
            raise click.UsageError("--role makes one key; give addresses and the protocol to `cluster create`")
        _report_certificate(
            mpc.create_identity(folder, role, name, days), f"and put the cluster.toml that pins it in {folder}"
        )
        return
    if name:
        raise click.UsageError("--name goes with --role; name a cluster's clients with --client")
    made = mpc.init_cluster(folder, protocol=protocol, addresses=addresses or None, clients=clients, days=days)
    parties = [path for path in made if path.name in ("party0", "party1", "party2")]
    terminal.report(
        {"folders": made},
        f"Made a folder for each role in {folder}: {', '.join(path.name for path in made)}.",
        "Give each to its holder alone, and start the parties:",
        *(f"  mpc-runtime party {shlex.quote(str(path))}" for path in parties),
    )


@command(example="mpc-runtime renew my-keys")
@options.role_folder
@_days
def renew(folder: Path, days: int) -> None:
    """Make a new key and certificate for a role.

    The old key serves until the cluster.toml in DIR pins the new certificate. No model needs sharing again.
    """
    _report_certificate(mpc.renew_identity(folder, days), "for `cluster add`")


@command(example="mpc-runtime cluster create cluster.toml certificates/*.pem --addresses a.example:7100,b.example:7100")
@click.argument("cluster_file", metavar="FILE", type=options.NEW_FILE)
@click.argument("certificates", nargs=-1, required=True, type=options.FILE)
@_addresses(required=True)
@options.protocol
def create(cluster_file: Path, certificates: tuple[Path, ...], addresses: list[list[str]], protocol: str) -> None:
    """Assemble a cluster file from the organisations' certificates.

    The file is public. Each organisation checks its fingerprints, and keeps it as cluster.toml in its folder.
    """
    mpc.create_cluster(cluster_file, certificates, addresses, protocol)
    _report_pinned(
        mpc.list_certificates(cluster_file), f"Wrote {cluster_file}. Copy it into each role's folder as cluster.toml."
    )


@command("list", example="mpc-runtime cluster list my-keys")
@_cluster
def list_pinned(cluster_file: Path) -> None:
    """List the pinned certificates, to compare fingerprints."""
    _report_pinned(mpc.list_certificates(cluster_file))


@command(example="mpc-runtime cluster add cluster.toml hospital/certificate.pem")
@_cluster
@click.argument("certificate", type=options.FILE)
@click.option("--role", type=_ROLES, default="client", show_default=True, help="The role to grant a new member.")
def add(cluster_file: Path, certificate: Path, role: str) -> None:
    """Pin a new client or owner, or a renewed certificate."""
    _report_pinned([mpc.add_certificate(cluster_file, certificate, role)], f"Added. {_HAND_OUT}")


@command(example="mpc-runtime cluster revoke cluster.toml hospital")
@_cluster
@click.argument("holder", metavar="NAME_OR_FINGERPRINT")
def revoke(cluster_file: Path, holder: str) -> None:
    """Remove one certificate, or all of a holder's."""
    _report_pinned(mpc.revoke(cluster_file, holder), f"Revoked. {_HAND_OUT}")


def _report_certificate(path: Path, next_step: str) -> None:
    fingerprint = mpc.inspect_file(path).details["fingerprint"]
    terminal.report(
        {"certificate": path, "fingerprint": fingerprint},
        f"Wrote {path}, with fingerprint {fingerprint}.",
        f"Hand over that file alone, {next_step}.",
    )


def _report_pinned(found: Sequence["mpc.CertificateInfo"], *after: str) -> None:
    rows = [(info.name, info.role, info.expires[:10], info.fingerprint) for info in found]
    terminal.report(found, terminal.aligned([("NAME", "ROLE", "EXPIRES", "FINGERPRINT"), *rows]), *after)


cluster = Group(
    "cluster",
    [create, list_pinned, add, revoke],
    help="Create the cluster file; list, add and revoke certificates.\n\n"
    "CLUSTER is a cluster file, a role's folder, or the folder that `init` made, which means all the copies in it.",
    epilog="mpc-runtime cluster list cluster",
)
