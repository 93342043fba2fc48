"""Random graphs of operators against ONNX Runtime. Each result is right, or an error.

FUZZ=100 runs 100 times as many, and FUZZ_FROM is the first seed.
"""

import numpy as np
import pytest

from mpc_runtime.errors import MpcError, RangeError
from tests.fuzz.mutation import seeds
from tests.model.random_graphs import EdgeGraph, LargeGraph, RandomGraph
from tests.support import run_securely

FORMATS = {"default": {}, "calibrated": {"calibrate": True}, "32 bits": {"calibrate": True, "ring": 32}}


def tolerances(graph, format):
    """Relative and absolute. Where a format is short of bits, an error goes by the largest value that it holds."""
    largest = max(np.abs(x * 1.0).max() for x in (*(x.array for x in graph.pool), *graph.inputs.values()))
    if format == "32 bits":
        return 5e-2, 5e-2 * max(1, largest)
    return 5e-3, 5e-3 + 1e-4 * largest * isinstance(graph, EdgeGraph)


@pytest.mark.parametrize(
    ("kind", "protocol", "format", "count", "most_refused"),
    [
        (RandomGraph, "3pc", "default", 200, 0.1),
        (RandomGraph, "3pc", "calibrated", 40, 0.1),
        (RandomGraph, "3pc", "32 bits", 40, 0.3),
        (RandomGraph, "2pc-dealer", "default", 15, 0.2),
        (RandomGraph, "2pc-dealer", "32 bits", 8, 0.4),
        (RandomGraph, "2pc", "default", 12, 0.1),
        (RandomGraph, "2pc", "32 bits", 4, 0.5),
        (RandomGraph, "2pc-owner", "default", 6, 0.2),
        (RandomGraph, "2pc-owner", "32 bits", 4, 0.5),
        (LargeGraph, "3pc", "default", 8, 0.2),
        (EdgeGraph, "3pc", "default", 50, 0.8),
        (EdgeGraph, "2pc", "default", 5, 0.8),
        (EdgeGraph, "2pc-owner", "default", 5, 0.8),
    ],
)
def test_random_graphs_are_right_or_refused(kind, protocol, format, count, most_refused):
    refused, wrong, first = [], [], 1000 * len(protocol + format)
    for seed in seeds(count):
        graph = kind(first + seed, calibrated=format != "default")
        model, inputs, expected = graph.model()
        options = FORMATS[format] | ({"calibrate": [inputs]} if FORMATS[format] else {})
        try:
            got = run_securely(model, inputs, protocol, **options)
        except MpcError as error:
            refused.append(seed)
            assert isinstance(error, RangeError) or kind is RandomGraph, f"seed {first + seed}"
            continue
        for name, array in expected.items():
            relative, absolute = tolerances(graph, format) if array.dtype.kind == "f" else (0, 0)
            alike = (got[name].shape, got[name].dtype) == (array.shape, array.dtype)
            if not (alike and np.allclose(got[name] * 1.0, array * 1.0, relative, absolute)):
                wrong.append((first + seed, name))
    assert not wrong
    assert len(refused) <= most_refused * len(seeds(count))
