"""`party` and its health check, `ready`."""

import re
import time
from pathlib import Path
from typing import Any

import click

import mpc_runtime as mpc
from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import command
from mpc_runtime.cli.options import POSITIVE, Given, option


def _byte_count(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.lower())
    if not match:
        raise ValueError("write a size such as 800MB or 4GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def _setting(name: str, **settings: Any) -> dict[str, Any]:
    return option(f"--{name}", envvar=f"MPC_RUNTIME_{name.upper().replace('-', '_')}", **settings)


# Each name is a field of party.toml.
_settings = options.group(
    "settings",
    listen=_setting("listen", metavar="HOST:PORT", help="Where to listen. [default: the port in cluster.toml]"),
    lane=_setting("lane", type=click.IntRange(min=0), metavar="N", help="Which lane this process serves. [default: 0]"),
    state=options.state_folder,
    proxy=_setting("proxy", metavar="URL", help="Dial other parties through this HTTP CONNECT proxy."),
    metrics=_setting("metrics", metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz here, without TLS."),
    threads=_setting("threads", type=POSITIVE, metavar="N", help="Threads for arithmetic. [default: the usable cores]"),
    device=_setting("device", metavar="NAME", help="Where large products run: cpu, cuda or cuda:N. [default: cpu]"),
    memory_bytes=_setting("memory", type=_byte_count, metavar="SIZE", help="Working memory for requests, as 4GiB."),
    max_running=_setting("max-running", type=POSITIVE, metavar="N", help="Requests that may run at once."),
    max_queued=_setting("max-queued", type=click.IntRange(min=0), metavar="N", help="Requests that may wait."),
    batch_requests=option(
        "--batch-requests/--no-batch-requests",
        envvar="MPC_RUNTIME_BATCH_REQUESTS",
        default=None,
        help="Run small requests that wait together as one batch. [default: on]",
    ),
    requests_per_second=_setting(
        "requests-per-second", type=POSITIVE, metavar="N", help="The most calls a second from one member."
    ),
    require_approval=_setting(
        "require-approval", is_flag=True, default=None, help="Hold deploys for `models approve`."
    ),
    output_seconds=_setting(
        "output-seconds", type=options.seconds, metavar="N", help="How long unfetched outputs are kept."
    ),
    request_seconds=_setting(
        "request-seconds", type=options.seconds, metavar="N", help="The longest that a request may take."
    ),
    drain_seconds=_setting(
        "drain-seconds", type=options.seconds, metavar="N", help="Time for requests to finish at shutdown."
    ),
)


@command(
    example="mpc-runtime party cluster/party0\nmpc-runtime party my-keys --listen 0.0.0.0:7100 --require-approval",
    json=False,
)
@options.role_folder
@_settings
def party(folder: Path, settings: Given) -> None:
    """Serve as one party, until stopped.

    DIR is the party's folder. Parties may start in any order. Options override DIR/party.toml, and each can also come
    from a variable such as MPC_RUNTIME_LISTEN. Logs go to standard error, as JSON lines.
    """
    mpc.serve_party(folder, **settings)


@command(example="mpc-runtime ready cluster/party0")
@options.role_folder
@options.state
@click.option("--wait", type=options.seconds, metavar="SECONDS", help="Wait up to this long for the party to be ready.")
@click.pass_context
def ready(ctx: click.Context, folder: Path, state: Path | None, wait: float | None) -> None:
    """Exit with 0 if this machine's party is ready to serve.

    DIR is the party's folder. This uses no network, so it suits a container's health check.
    """
    deadline = time.monotonic() + (wait or 0)
    while not (is_ready := mpc.party_ready(folder, state=state)) and time.monotonic() < deadline:
        time.sleep(0.1)
    terminal.report(
        {"ready": is_ready}, "Ready." if is_ready else "Not ready: the party is stopped, starting or draining."
    )
    ctx.exit(0 if is_ready else 1)
