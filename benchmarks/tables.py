"""The results as tables, for a terminal or in Markdown."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from benchmarks.families import FAMILIES
from benchmarks.results import Case, Machine, Measurement, Outcome, Results
from benchmarks.targets import verdicts
from benchmarks.workloads import GROUPS, RECIPES

OURS = "mpc-runtime"
_WORDS = {True: "met", False: "MISSED", None: "not measured"}


def figure(number: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{number:,.0f}" if number >= 999.5 else f"{number:.3g}" if number >= 1e-3 else f"{number:.1g}"


def duration(seconds: float) -> str:
    return f"{figure(seconds)} s" if seconds >= 0.1 else f"{figure(seconds * 1e3)} ms"


def time_of(outcome: Outcome | None) -> str:
    if not isinstance(outcome, Measurement):
        return outcome or ""
    return duration(outcome.seconds) + " (first run)" * (len(outcome.runs) == 1)


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:,.{(ratio < 100) + (ratio < 1)}f}x"


_COSTS: dict[str, Callable[[Measurement], str]] = {
    "CPU time": lambda each: duration(each.cpu_seconds),
    "MB sent": lambda each: figure(each.bytes_sent / 1e6),
    "Rounds": lambda each: "?" if each.rounds is None else f"{each.rounds:,}",
    "Peak GiB": lambda each: f"{each.peak_mib / 1024:.2f}",
    "Largest error": lambda each: f"{each.error:.0e}".replace("e-0", "e-").replace("e+00", ""),
}
_FIRST_RUN: dict[str, Callable[[Measurement], str]] = {
    "First run": lambda each: duration(each.runs[0]),
    "Its MB": lambda each: figure((each.first_bytes or each.bytes_sent) / 1e6),
}


def _speed_row(case: Case, peers: Sequence[str], results: Results) -> dict[str, str]:
    row = {"Workload": case.workload, OURS: time_of(case.ours)}
    row |= {peer: time_of(case.peers.get(peer)) for peer in peers} | {"Speed-up": times(case.ratio())}
    ours = case.ours if isinstance(case.ours, Measurement) else None
    return row | {
        "At the parties": duration(ours.parties_seconds) if ours and ours.parties_seconds else "",
        "Deploy": duration(ours.deploy_seconds) if ours and case.workload not in FAMILIES else "",
        "Over the floor": times(ours.seconds / ours.floor_seconds) if ours and ours.floor_seconds else "",
        "Dealing": duration(ours.dealing_seconds) if ours and ours.dealing_seconds else "",
        "MB stored": figure(ours.stored_bytes / 1e6) if ours and ours.stored_bytes else "",
        "Target": ", ".join(f"{target}: {_WORDS[met]}" for target, met in verdicts(case, results)),
    }


def _cost_row(case: Case, peers: Sequence[str]) -> dict[str, str]:
    outcomes = [case.ours, *map(case.peers.get, peers)]
    return {"Workload": case.workload} | {
        name: " / ".join(cell(each) if isinstance(each, Measurement) else "-" for each in outcomes)
        for name, cell in (_COSTS | _FIRST_RUN if "Cheetah" in peers else _COSTS).items()
    }


def _table(rows: Sequence[dict[str, str]], markdown: bool) -> str:
    columns = [[name, *(row[name] for row in rows)] for name in rows[0] if any(row[name] for row in rows)]
    if markdown:
        header, *lines = (f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
        return "\n".join([header, "|---" * len(columns) + "|", *lines])
    padded = ([cell.ljust(max(map(len, column))) for cell in column] for column in columns)
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*padded, strict=True))


def _describe(machine: Machine) -> str:
    rates = [f"{figure(rate / 1e9)} billion {ring}-bit products" for ring, rate in machine.products_per_second.items()]
    rates.append(f"{figure(machine.aes_bytes_per_second / 1e9)} GB of AES")
    rates.append(f"or {figure(machine.tls_bytes_per_second / 1e9)} GB of TLS")
    return f"{machine.cores} cores of {machine.processor}. In a second, one core does {', '.join(rates)}."


def report(results: Results, cases: Sequence[Case], markdown: bool) -> Iterator[str]:
    """Two tables for each setting and group of workloads, and then a count of the targets."""
    settings, names = list(dict.fromkeys(case.setting for case in cases)), list(RECIPES)

    def section(case: Case) -> str:
        return f"{next(group for group, members in GROUPS.items() if case.workload in members)}: {case.setting}"

    if results.machine:
        yield _describe(results.machine)
    ordered = sorted(cases, key=lambda case: (settings.index(case.setting), names.index(case.workload)))
    for title, members in itertools.groupby(ordered, section):
        members = list(members)
        peers = list(dict.fromkeys(peer for case in members for peer in case.peers))
        yield "### " * markdown + title.capitalize()
        yield _table([_speed_row(case, peers, results) for case in members], markdown)
        if peers:
            yield f"Each cell gives {' / '.join([OURS, *peers])}."
        yield _table([_cost_row(case, peers) for case in members], markdown)
    found = [met for case in cases for _, met in verdicts(case, results)]
    yield "Targets: " + ", ".join(f"{found.count(met)} {word.lower()}" for met, word in _WORDS.items()) + "."
