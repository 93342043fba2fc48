"""The --profile of `run` and `infer`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from mpc_runtime.errors import InputError
from mpc_runtime.service.profile import Layer, Profile


def check_path(trace: Path, others: Iterable[Path | None]) -> None:
    """Refuses, before any work is done, a trace that could not be written or would replace one of the job's files."""
    if trace.suffix.lower() != ".json":
        raise InputError(f"cannot write a trace to {trace}; give --profile a file that ends in .json")
    if not trace.parent.is_dir():
        raise InputError(f"the folder {trace.parent} does not exist; create it first")
    if any(path and path.resolve() == trace.resolve() for path in others):
        raise InputError(f"{trace} is also an input or the output; choose another file for --profile")


def deliver(profile: Profile | None, labels: Sequence[str], trace: Path) -> tuple[list[Layer], str]:
    """Writes the trace. Returns the layers, and what to print of them."""
    if profile is None:
        return [], "There is no profile: this run made no request that was free of overflow."
    profile = profile.named(labels)
    profile.write_trace(trace)
    return profile.layers, f"{profile.table()}\nWrote a trace to {trace}; open it at https://ui.perfetto.dev."
