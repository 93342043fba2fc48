"""The workloads by name. Each is NAME.onnx, NAME.input.npy and ONNX Runtime's answer in NAME.expected.npy."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.families import FAMILIES, SIZES
from benchmarks.graph import INPUT, Graph, single
from benchmarks.networks import STANDARD, UNTUNED

BUILT = Path(__file__).parents[1] / "build" / "workloads"
RECIPES = STANDARD | FAMILIES | UNTUNED
_BY_SIZE = {size: [name for name in FAMILIES if name.endswith(f"-{size}")] for size in SIZES}
GROUPS = {
    "standard": list(STANDARD),
    "families": [name for names in _BY_SIZE.values() for name in names],
    **_BY_SIZE,
    "untuned": list(UNTUNED),
}


@dataclass(frozen=True)
class Workload:
    folder: Path
    name: str

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}.{suffix}"

    @property
    def model(self) -> Path:
        return self.file("onnx")

    @property
    def input(self) -> np.ndarray:
        return np.load(self.file("input.npy"))

    @property
    def expected(self) -> np.ndarray:
        return np.load(self.file("expected.npy"))


def expand(part: str) -> list[str]:
    """The workloads of a group, the one of that name, or the three of a family."""
    return GROUPS.get(part) or (
        [part] if part in RECIPES else [name for name in FAMILIES if name.startswith(part + "-")]
    )


def workload(name: str, folder: Path | None = None) -> Workload:
    """From `folder` if it is there. Otherwise it is built, once, under build/workloads."""
    for each in (Workload(place, name) for place in (folder, BUILT) if place):
        if each.file("expected.npy").exists():
            return each
    return build(name, BUILT)


def build(name: str, folder: Path) -> Workload:
    graph, made = Graph(), Workload(folder, name)
    x = single(RECIPES[name](graph))
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(graph.model(x), made.model)
    np.save(made.file("input.npy"), x)
    np.save(made.file("partial.npy"), onnxruntime.InferenceSession(made.model).run(None, {INPUT: x})[0])
    made.file("partial.npy").replace(made.file("expected.npy"))  # last, as the mark of a whole workload
    return made
