"""The figures that this runtime is held to."""

from collections.abc import Iterator

from benchmarks.families import FAMILIES
from benchmarks.networks import STANDARD
from benchmarks.results import Case, Measurement, Results, Setting

_BESIDE_CHEETAH = ("lenet_b1", "lenet_b128", "relu", "matmul", "resnet18")

Verdict = tuple[str, bool | None]  # None if what it is compared with was not measured


def verdicts(case: Case, results: Results) -> Iterator[Verdict]:
    ours, name, setting = case.ours, case.workload, case.setting
    if not isinstance(ours, Measurement) or setting.ring != 64:
        return
    if setting == Setting():
        yield from _speed(case)
        if name == "resnet50":
            yield "700 MB", ours.bytes_sent <= 700e6
            yield "320 rounds", ours.rounds <= 320
            yield "error 1e-3", ours.error <= 1e-3
            yield "deploy in 3 s", ours.deploy_seconds <= 3
    elif setting in (Setting("2pc"), Setting("2pc-owner")) and name in _BESIDE_CHEETAH:
        cheetah = case.peers.get("Cheetah")
        known = isinstance(cheetah, Measurement)
        if known and not cheetah.bytes_sent:  # with no weights, the holder of a private input computes alone
            return
        yield _times(case, 2)
        yield "no more bytes", ours.bytes_sent <= cheetah.bytes_sent if known else None
        yield "half the memory", ours.peak_mib <= cheetah.peak_mib / 2 if known else None
    elif (setting, name) == (Setting("2pc-owner"), "resnet50"):
        yield "2.3 GB", ours.bytes_sent <= 2.3e9
    elif (setting, name) == (Setting("2pc-dealer"), "resnet50"):
        live = results.find(name, Setting())
        yield (
            "faster than 3pc",
            ours.seconds < live.ours.seconds if live and isinstance(live.ours, Measurement) else None,
        )
        yield "400 MB sent", ours.bytes_sent <= 400e6
        yield "500 MB stored", ours.stored_bytes <= 500e6
    elif (setting, name) == (Setting(via="cli"), "lenet_b1"):
        yield "0.6 s", ours.seconds <= 0.6


def _speed(case: Case) -> Iterator[Verdict]:
    if case.workload == "matmul":  # CrypTen skips a safe truncation there
        yield _times(case, 1, "CrypTen")
        yield _times(case, 5, "SPU")
    elif case.workload in STANDARD:
        yield _times(case, 15 if case.workload == "resnet50" else 10)
    elif case.workload in FAMILIES:
        yield _times(case, 3)


def _times(case: Case, factor: int, peer: str | None = None) -> Verdict:
    ratio = case.ratio(peer)
    return f"{factor}x {peer or ''}".strip(), None if ratio is None else ratio >= factor
