"""Runs in a peer's virtual environment, with its driver on the path, and its name in the variable PEER.

Each line of input is a JSON list, of a way to start processes and the driver's arguments. It is answered by the
driver's JSON line, with CPU time added.
"""

import functools
import importlib
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import common

from benchmarks import peer_operators

_PEER = os.environ["PEER"]
_driver = importlib.import_module(f"run_{_PEER}")
_timed, _run_parties, _report = common.timed, common.run_parties, common.report
_cpu_seconds: list[float] = []


def _timed_with_cpu(*arguments: Any) -> Any:
    before = time.process_time()
    result = _timed(*arguments)
    _cpu_seconds.append(time.process_time() - before)
    return result


def _party(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    return function(*arguments) | {"cpu": _cpu_seconds}


def _report_with_cpu(arguments: Any, parties: list[dict[str, Any]], outputs: Any, **extra: Any) -> None:
    runs = [sum(run) for run in zip(*(party["cpu"] for party in parties), strict=True)]
    _report(arguments, parties, outputs, cpu_seconds=statistics.median(runs[1:] or runs), **extra)


def _extend(name: str, extension: Callable[[Any], Any]) -> None:
    original = getattr(_driver, name)
    setattr(_driver, name, lambda *arguments: extension(original(*arguments)))


def _impatient(connect: Callable[..., Any]) -> Callable[..., Any]:
    """An SPU party that starts first would wait a second before it dials again. This is before any timing."""

    def connect_soon(description: Any, rank: int) -> Any:
        description.connect_retry_interval_ms, description.connect_retry_times = 50, 1000
        return connect(description, rank)

    return connect_soon


def main() -> None:
    context_of = multiprocessing.get_context
    multiprocessing.set_forkserver_preload([__name__])
    for line in sys.stdin:
        method, *sys.argv[1:] = json.loads(line)
        multiprocessing.get_context = lambda _=None, method=method: context_of(method)
        _driver.main()
        sys.stdout.flush()


common.timed, common.report = _timed_with_cpu, _report_with_cpu
common.run_parties = lambda function, arguments: _run_parties(functools.partial(_party, function), arguments)
if _PEER == "crypten":
    _driver.import_crypten()
    _extend("crypten_ops", peer_operators.for_crypten)
else:
    _extend("jax_ops", peer_operators.for_spu)
    _driver.libspu.link.create_brpc = _impatient(_driver.libspu.link.create_brpc)
