"""`status`: who is reachable, and how good the links are."""

import time
from datetime import UTC, datetime
from pathlib import Path

import click

import mpc_runtime as mpc
from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import EXIT_STATUS, command
from mpc_runtime.errors import PartyError

EXPIRY_WARNING_DAYS = 30


@command(example="mpc-runtime status cluster/client")
@options.role_folder
@click.option("--bandwidth/--no-bandwidth", default=True, help="Measure each link's bandwidth, by sending test data.")
@click.option("--wait", type=options.seconds, metavar="SECONDS", help="Wait up to this long for a healthy cluster.")
@click.pass_context
def status(ctx: click.Context, folder: Path, bandwidth: bool, wait: float | None) -> None:
    """Check each party, and each link between parties.

    DIR is any role's folder. The exit status is 0 only if all are up.
    """
    deadline = time.monotonic() + (wait or 0)
    with mpc.connect(folder) as client:
        while time.monotonic() < deadline and not client.status(bandwidth=False).healthy:
            time.sleep(0.2)
        found = client.status(bandwidth=bandwidth)
    parties = [
        (
            each.lane,
            each.party,
            each.address or "dials out",
            "up" if each.reachable else "DOWN",
            each.version or None,
            _duration(each.round_trip_seconds),
            *((each.models, each.running, each.queued) if each.reachable else (None,) * 3),
            (each.certificate_expires or "-")[:10],
        )
        for each in found.parties
    ]
    links = [
        (
            each.lane,
            "{}-{}".format(*each.parties),
            "up" if each.up else "DOWN",
            _duration(each.round_trip_seconds),
            f"{terminal.size(each.bytes_per_second)}/s" if each.bytes_per_second else None,
        )
        for each in found.links
    ]
    header = ("LANE", "PARTY", "ADDRESS", "STATE", "VERSION", "ROUND TRIP", "MODELS", "RUNNING", "QUEUED", "EXPIRES")
    problems = [each.error for each in found.parties if each.error] + [each.error for each in found.links if each.error]
    terminal.report(
        found,
        f"Cluster {found.cluster[:8]} ({found.protocol}) is {'healthy' if found.healthy else 'NOT healthy'}.\n",
        terminal.aligned([header, *parties]) + "\n",
        terminal.aligned([("LANE", "LINK", "STATE", "ROUND TRIP", "BANDWIDTH"), *links]),
        *_stock(found),
        *(f"\n{problem}" for problem in dict.fromkeys([*problems, *_expiring(found)])),
    )
    ctx.exit(0 if found.healthy else EXIT_STATUS[PartyError])


def _stock(found: "mpc.ClusterStatus") -> list[str]:
    from mpc_runtime.engines.protocols import protocol_named

    rows = [
        (each.lane, each.party, each.model, each.shapes, each.units, terminal.size(each.size)) for each in found.stock
    ]
    if rows:
        return ["\n" + terminal.aligned([("LANE", "PARTY", "MODEL", "MATERIAL FOR", "UNITS", "SIZE"), *rows])]
    advice = "\nThe parties hold no material. The dealer makes it with `mpc-runtime deal`."
    return [advice] if found.healthy and protocol_named(found.protocol).has_dealer else []


def _duration(seconds: float | None) -> str | None:
    return terminal.duration(seconds) if seconds else None


def _expiring(found: "mpc.ClusterStatus") -> list[str]:
    latest = {info.name: info.expires for info in sorted(found.certificates, key=lambda info: info.expires)}
    return [
        f"The certificate of {name} is valid only until {expires[:10]}. Its holder should run `mpc-runtime renew`."
        for name, expires in latest.items()
        if (datetime.fromisoformat(expires) - datetime.now(UTC)).days < EXPIRY_WARNING_DAYS
    ]
