"""Measure this runtime beside CrypTen and SPU, save each result as it comes, and print the tables."""

import argparse
import itertools
import pkgutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

import mpc_runtime as mpc
from benchmarks import chart, floor, ours, tables
from benchmarks.clusters import Clusters
from benchmarks.networks import STANDARD
from benchmarks.peers import Caps, Worker, peers_of, repeats_beside
from benchmarks.results import Case, Measurement, Outcome, Results, Setting
from benchmarks.workloads import BUILT, GROUPS, RECIPES, Workload, expand, workload
from mpc_runtime.engines.protocols import PROTOCOLS

_FOLDER = Path(__file__).parent
_RUNTIMES = ("crypten", "spu")


def _other_commands() -> str:
    names = (module.name for module in pkgutil.iter_modules([str(_FOLDER)]) if module.name != "__main__")
    return ", ".join(name for name in names if '\nif __name__ == "__main__"' in (_FOLDER / f"{name}.py").read_text())


def _parser() -> argparse.ArgumentParser:
    epilog = f"Other measurements run as `python -m benchmarks.NAME`: {_other_commands()}."
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=epilog)
    groups = ", ".join(GROUPS)
    parser.add_argument("parts", nargs="*", help=f"groups ({groups}), families or workloads; standard by default")
    add = parser.add_argument_group("what to measure; repeat an option for several").add_argument
    add("--protocol", action="append", choices=PROTOCOLS, help="3pc by default")
    add("--ring", action="append", type=int, choices=(32, 64), help="64 by default. 32 is calibrated on the input")
    add(
        "--via",
        action="append",
        choices=("api", "cli", "compose"),
        help="api by default. compose is for 3pc, and builds its image unless MPC_IMAGE names one",
    )
    add("--repeats", type=int, metavar="N", help="timed runs after a warm-up; 5 by default, or more if they are quick")
    add("--workloads", type=Path, metavar="FOLDER", help="take workloads from here, rather than build them")
    add = parser.add_argument_group("the peers, which run beside the API in the 64-bit ring").add_argument
    add("--peers", type=Path, metavar="FOLDER", help="holds their virtual environments, crypten/ and spu/")
    add("--drivers", type=Path, metavar="FOLDER", help="holds run_crypten.py, run_spu.py and common.py")
    add("--skip", action="append", default=[], choices=_RUNTIMES, help="leave a peer out")
    add(
        "--peer-repeats", type=int, metavar="N", help="timed runs after a warm-up; 1 by default, or 3 if they are quick"
    )
    add("--once", action="append", default=[], choices=_RUNTIMES, help="time this peer's first run, with no warm-up")
    add("--peer-seconds", type=float, default=900, metavar="S", help="cap on all of a peer's runs of one workload")
    add("--peer-gib", type=float, default=12, metavar="GIB", help="cap on the memory of a peer's processes together")
    add = parser.add_argument_group("results").add_argument
    add("--results", type=Path, default=BUILT.with_name("benchmarks.json"), metavar="FILE", help="is added to")
    add("--resume", action="store_true", help="measure only what the file lacks")
    add("--report", action="store_true", help="measure nothing, and report from the file: all, or the parts named")
    add("--markdown", action="store_true", help="print the tables in Markdown")
    add("--chart", type=Path, metavar="FILE", help="draw the standard workloads under 3pc, as SVG")
    add("--build", action="store_true", help="only build the workloads")
    return parser


def _mistake(arguments: argparse.Namespace) -> str | None:
    if unknown := [part for part in arguments.parts if not expand(part)]:
        return f"there is no {unknown[0]!r}; choose among {', '.join([*GROUPS, *RECIPES])}"
    if "compose" in (arguments.via or ()) and set(arguments.protocol or ()) - {"3pc"}:
        return "--via compose measures only 3pc, whose parties publish their ports"
    if any(count is not None and count < 1 for count in (arguments.repeats, arguments.peer_repeats)):
        return "--repeats and --peer-repeats must be at least 1"
    if bool(arguments.peers) != bool(arguments.drivers):
        return "give both --peers and --drivers, or neither"
    needed = [arguments.workloads] if arguments.workloads else []
    for runtime in _runtimes(arguments):
        needed += [arguments.peers / runtime / "bin" / "python", arguments.drivers / f"run_{runtime}.py"]
    return next((f"{path} does not exist" for path in needed if not path.exists()), None)


def _runtimes(arguments: argparse.Namespace) -> list[str]:
    return [runtime for runtime in _RUNTIMES if arguments.peers and runtime not in arguments.skip]


def _measure(arguments: argparse.Namespace, wanted: list[tuple[Setting, Workload]], results: Results) -> Iterator[Case]:
    """Yields each case after our measurement, and again after each peer's."""
    results.machine, caps = results.machine or floor.this_machine(), Caps(arguments.peer_seconds, arguments.peer_gib)
    with Clusters() as clusters, ExitStack() as stack:
        workers = {
            runtime: stack.enter_context(closing(Worker(runtime, arguments.peers, arguments.drivers, caps)))
            for runtime in _runtimes(arguments)
        }
        for setting, work in wanted:
            try:
                outcome: Outcome = ours.measure(
                    clusters.for_workload(setting), work, setting, arguments.repeats, results.machine
                )
            except (mpc.MpcError, subprocess.SubprocessError, OSError) as error:
                outcome = f"failed: {error}"
                clusters.close()
            yield (case := Case(work.name, setting, outcome))
            for peer in peers_of(case):
                if peer.runtime in workers:
                    repeats = 0 if peer.runtime in arguments.once else arguments.peer_repeats or repeats_beside(outcome)
                    case.peers[peer.name] = workers[peer.runtime].measure(peer, work, repeats)
                    yield case


def _is_done(case: Case | None, runtimes: list[str]) -> bool:
    if case is None or not isinstance(case.ours, Measurement):
        return False
    return all(peer.name in case.peers for peer in peers_of(case) if peer.runtime in runtimes)


def _draw(results: Results, path: Path) -> None:
    cases = [case for name in STANDARD if (case := results.find(name, Setting())) and case.ratio()]
    if not cases:
        sys.exit("there is nothing to draw; measure the standard workloads with --peers and --drivers first")
    path.write_text(chart.draw(cases, results.machine.cores), "utf-8")


def main() -> int:
    parser = _parser()
    arguments = parser.parse_intermixed_args()
    if mistake := _mistake(arguments):
        parser.error(mistake)
    try:
        results = Results.load(arguments.results)
    except (OSError, msgspec.DecodeError) as error:
        parser.error(f"cannot read {arguments.results} ({error}); name another file with --results")
    names = list(dict.fromkeys(name for part in arguments.parts or ["standard"] for name in expand(part)))
    if arguments.report:
        cases = [case for case in results.cases if case.workload in names or not arguments.parts]
    else:
        works = [workload(name, arguments.workloads) for name in names]
        if arguments.build:
            return 0
        choices = arguments.protocol or ["3pc"], arguments.ring or [64], arguments.via or ["api"]
        settings = list(itertools.starmap(Setting, itertools.product(*choices)))
        wanted = [
            (setting, work)
            for setting, work in itertools.product(settings, works)
            if not (arguments.resume and _is_done(results.find(work.name, setting), _runtimes(arguments)))
        ]
        with closing(_measure(arguments, wanted, results)) as measured:
            for case in measured:
                results.put(case)
                results.save(arguments.results)
                runtime, outcome = [(tables.OURS, case.ours), *case.peers.items()][-1]
                print(f"{case.workload} ({case.setting}), {runtime}: {tables.time_of(outcome)}", file=sys.stderr)
        cases = [case for case in results.cases if case.workload in names and case.setting in settings]
    print(*tables.report(results, cases, arguments.markdown), sep="\n\n")
    if arguments.chart:
        _draw(results, arguments.chart)
    return int(not all(isinstance(case.ours, Measurement) for case in cases))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that peers and containers are stopped
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        print("Interrupted. What was measured is saved; --resume measures the rest.", file=sys.stderr)
        sys.exit(130)
