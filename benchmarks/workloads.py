"""The workloads by name. Each is NAME.onnx, NAME.input.npy and ONNX Runtime's answer in NAME.expected.npy."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.families import FAMILIES
from benchmarks.graph import INPUT, Graph, single

BUILT = Path(__file__).parents[1] / "build" / "workloads"
RECIPES = {**FAMILIES}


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
