"""Requests over slow networks, beside the time that the network allows and the time that `check` predicts.

Every link between two parties goes through the relay. The client stays on loopback, unless it is a party itself.
A network is measured in two ways:

  each     every direction of every link has the whole bandwidth, as `check` assumes
  shared   all links and directions draw on one budget

The bound is bytes / bandwidth + rounds x one-way delay + the time on loopback. Under `shared` the bytes are those of
all parties. Under `each` they are only those of the busiest direction, as the relay counts them. That bound is
stricter than the target, and shows how full the links stay.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from rich.console import Console
from rich.table import Table

import mpc_runtime as mpc
from benchmarks.relay import Relay, running_relay
from benchmarks.workloads import Workload, workload
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.model.forecast import Forecast
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.network import Network
from mpc_runtime.model.options import Options
from mpc_runtime.model.report import sample_request
from mpc_runtime.ring.process import reuse_freed_memory

NETWORKS = ["1Gbit,1ms", "100Mbit,40ms"]
WORKLOADS = ["lenet_b1", "lenet_b128", "matmul", "mlp", "generator", "vgg"]
MOST_OVER_BOUND = 1.25
MOST_PREDICTION_ERROR = 0.25
_REPEAT_SECONDS = 1
_COLUMNS = "Workload", "Network", "Limit", "MB", "Rounds", "Loopback", "Measured", "Bound", "Ratio", "Predicted", "Off"


@dataclass(frozen=True)
class Timing:
    seconds: float
    runs: int
    stats: mpc.Stats


def timed(model: mpc.RemoteModel, work: Workload) -> Timing:
    """The median of the runs that start within a second. A dealer's work is no part of a request's time."""
    inputs, runs, until = {model.plan.inputs[0].name: work.input}, [], time.monotonic() + _REPEAT_SECONDS
    while not runs or time.monotonic() < until:
        runs.append(model.infer(inputs).stats)
    return Timing(statistics.median(stats.seconds for stats in runs), len(runs), runs[-1])


@contextmanager
def relayed_cluster(protocol: str, relay: Relay) -> Iterator[tuple[mpc.LocalCluster, mpc.Client]]:
    with mpc.LocalCluster(protocol) as cluster:
        for party in range(1, cluster.parties):  # party 0 dials nobody
            cluster.start_party(party, proxy=relay.url(f"party{party}"))
        proxy = relay.url("client") if PROTOCOLS[protocol].client_computes else None
        with mpc.connect(cluster.folder / "client", proxy=proxy) as client:
            yield cluster, client


def on_loopback(protocol: str, works: list[Workload]) -> list[float]:
    """With no relay in the way."""
    with mpc.LocalCluster(protocol) as cluster:
        return [timed(warmed(cluster.deploy(work.model), work), work).seconds for work in works]


def warmed(model: mpc.RemoteModel, work: Workload) -> mpc.RemoteModel:
    model.infer({model.plan.inputs[0].name: work.input})
    return model


def forecast(protocol: str, work: Workload) -> Forecast:
    model = load_model(work.model, Options())
    request = sample_request(model.plan, {model.plan.inputs[0].name: work.input})
    reuse_freed_memory()  # as `check` does
    return Forecast(model, PROTOCOLS[protocol], request)


def measure(
    relay: Relay, model: mpc.RemoteModel, work: Workload, network: Network, shared: bool
) -> tuple[Timing, float]:
    """Also the bytes of one request on the busiest wire."""
    relay.shape(network.bytes_per_second, network.round_trip_seconds, shared=shared)
    timing = timed(model, work)
    busiest = max(relay.clear()) / timing.runs
    return timing, timing.stats.bytes_sent if shared else busiest


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=WORKLOADS, metavar="WORKLOAD", help=f"default: {WORKLOADS}")
    parser.add_argument("--workloads", type=Path, metavar="FOLDER", help="read workloads from here if it has them")
    parser.add_argument("--protocol", choices=PROTOCOLS, default="3pc")
    parser.add_argument("--networks", nargs="+", default=NETWORKS, metavar="RATE,TIME", help=f"default: {NETWORKS}")
    parser.add_argument("--limits", nargs="+", choices=("each", "shared"), default=("each", "shared"))
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    networks = {text: Network.parse(*text.split(",")) for text in arguments.networks}
    works = [workload(name, arguments.workloads) for name in arguments.names]
    table, missed = Table(*_COLUMNS, title=f"{arguments.protocol}, in seconds", box=None), False
    loopbacks = on_loopback(arguments.protocol, works)
    with running_relay() as relay, relayed_cluster(arguments.protocol, relay) as (cluster, client):
        for work, loopback in zip(works, loopbacks, strict=True):
            deployed, expected = cluster.deploy(work.model), forecast(arguments.protocol, work)
            model = warmed(client.model(deployed.name) if cluster.parties == 1 else deployed, work)
            for (text, network), limit in product(networks.items(), arguments.limits):
                timing, size = measure(relay, model, work, network, limit == "shared")
                seconds, rounds = timing.seconds, timing.stats.rounds
                bound = size / network.bytes_per_second + rounds * network.round_trip_seconds / 2 + loopback
                cells = [work.name, text, limit, f"{size / 1e6:.1f}", str(rounds)]
                cells += [*(f"{each:.3f}" for each in (loopback, seconds, bound)), f"{seconds / bound:.2f}"]
                if limit == "each":
                    predicted = expected.seconds(network)
                    cells += [f"{predicted:.3f}", f"{predicted / seconds - 1:+.0%}"]
                    missed |= abs(predicted / seconds - 1) > MOST_PREDICTION_ERROR
                else:
                    missed |= seconds > MOST_OVER_BOUND * bound
                table.add_row(*cells)
    Console(width=140).print(table)
    print(f"{'MISSED' if missed else 'Met'}: shared ratios up to {MOST_OVER_BOUND}, predictions within 25%")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
