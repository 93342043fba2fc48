"""Trials in the clear: the same inputs twice, rounded once to nearest and once at random, as a protocol does."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mpc_runtime.engines.base import Cut
from mpc_runtime.engines.clear import ClearEngine
from mpc_runtime.engines.protocol import Arrays, Traffic
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.share import Share
from mpc_runtime.errors import InputError, RangeError
from mpc_runtime.model.executor import execute
from mpc_runtime.model.options import Samples
from mpc_runtime.model.plan import MAX_CLEAR_ELEMENTS, Plan, Port, Request, within_limits
from mpc_runtime.model.runner import estimate
from mpc_runtime.model.sharing import FRACTIONS, Model, encode_inputs
from mpc_runtime.ring.words import Ring, Words

# An output is swamped if so many of its values are off by both of these, or by a good part of the whole range's bits.
_SWAMPED_SHARE, _ABSOLUTE, _RELATIVE = 0.25, 0.01, 0.05
_LEAST_SIGNIFICANT_BITS = 16
_ENOUGH_VALUES, _MOST_TRIALS = 64, 8
_MOST_BYTES = 4 << 30
_REPEATED_BYTES = 16 << 20  # of traffic, in all the trials that are repeated for a rare error
TRIAL_SIZES = (4, 64, 224)  # for dynamic axes but the first, until one fits the model

_Inputs = Mapping[str, ArrayLike]
_Trial = tuple[list[Words], list[Words]]  # each output, in the two runs


class Swamped(NamedTuple):
    name: str
    error: float
    size: float


class _Dithered(ClearEngine):
    def __init__(self, ring: Ring, random: np.random.Generator | None) -> None:
        super().__init__(PROTOCOLS["3pc"].tariff(ring))
        self._random = random

    def _cut(self, traffic: Traffic, x: Share, cut: Cut, bits: int) -> Words:
        if self._random and cut.shift:
            half = 1 << cut.shift - 1
            dither = self._random.integers(1 - half, half, (1 + x.spread, *x.shape)).sum(0)
            x = Share(np.asarray(np.add(x.words, np.asarray(dither).astype(self.ring.dtype))), x.spread)
        return super()._cut(traffic, x, cut, bits)


def swamped_output(model: Model, samples: Samples | None) -> Swamped | None:
    """On the samples, or else on random inputs. The choices are fixed, so that the verdict can be repeated."""
    plan, trials = model.plan, []
    for trial in _trials(model, samples, np.random.default_rng(0)):
        trials.append(trial)
        if samples is not None and all(np.allclose(*pair, 0, _ABSOLUTE / 10) for pair in zip(*trial, strict=True)):
            break
        if sum(x.size for steady, _ in trials for x in steady) >= _ENOUGH_VALUES or len(trials) == _MOST_TRIALS:
            break
    for index, port in enumerate(plan.outputs if trials else ()):
        steady, noisy = _pooled(trials, index)
        if steady.size:
            size, errors = _size(steady), np.abs(noisy - steady)
            allowed = max(_ABSOLUTE, _RELATIVE * size)
            if samples is None:  # real answers may be far smaller than these
                allowed = min(allowed, max(0.5, plan.format.limit * 2.0**-_LEAST_SIGNIFICANT_BITS))
            if (errors > allowed).mean() > _SWAMPED_SHARE:
                return Swamped(port.name, _size(errors), size)
    return None


def dithering_error(model: Model, samples: Samples) -> tuple[float, str]:
    """What random rounding adds to the worst output, relative to its size, and that output's name.

    Rounding to nearest keeps a zero exact, and so hides what a large factor makes of a last place. A few such values
    can spoil an answer, so a small model is tried many times.
    """
    plan, random = model.plan, np.random.default_rng(0)
    cost = estimate(plan, PROTOCOLS["3pc"], encode_inputs(plan, samples[0])[0])
    count = max(1, min(_MOST_TRIALS, _REPEATED_BYTES // max(1, cost.bytes_sent)))
    repeated = itertools.islice(itertools.cycle(samples), count)
    trials = list(filter(None, (_trial(model, sample, sample, random) for sample in repeated)))
    errors = [(0.0, "")]
    for index, port in enumerate(plan.outputs if trials else ()):
        steady, noisy = _pooled(trials, index)
        if steady.size and not port.integer and (error := _size(noisy - steady)) > _ABSOLUTE:
            errors.append((error / (_size(steady) or 1), port.name))
    return max(errors)


def _pooled(trials: list[_Trial], index: int) -> list[Words]:
    """One output's values from all the trials, in each of the two runs."""
    return [np.concatenate([trial[run][index].ravel() for trial in trials]) for run in range(2)]


def _size(values: Words) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _trials(model: Model, samples: Samples | None, random: np.random.Generator) -> Iterator[_Trial]:
    if samples is not None:
        repeated = itertools.islice(itertools.cycle(samples), _MOST_TRIALS)
        yield from filter(None, (_trial(model, sample, sample, random) for sample in repeated))
        return
    # A model that overflows on inputs of about 1 must be meant for smaller ones.
    for length in TRIAL_SIZES:
        with suppress(InputError, RangeError):
            for scale in (1, 2.0**-5, 2.0**-10, 0):
                if first := _trial(model, *_probes(model.plan, length, scale, random), random):
                    yield first
                    more = (_probes(model.plan, length, scale, random) for _ in range(_MOST_TRIALS))
                    yield from filter(None, (_trial(model, *pair, random) for pair in more))
                    break
            return


def _probes(plan: Plan, length: int, scale: float, random: np.random.Generator) -> tuple[_Inputs, _Inputs]:
    """Random inputs, and the same again as the client's rounding may leave them."""

    def pair(port: Port) -> tuple[Any, Any]:
        sizes = (size if isinstance(size, int) else length if axis else 1 for axis, size in enumerate(port.shape))
        shape = within_limits(list(sizes), MAX_CLEAR_ELEMENTS)
        if port.dtype == "str":
            return (np.full(shape, plan.texts[port.categories[0]] if port.categories else "", object),) * 2
        if port.integer or port.public:  # 1 is a valid token, class, length and mask
            return (np.ones(shape, port.dtype),) * 2
        values, unit = random.uniform(0, scale, shape), 2.0**-plan.format.fraction
        return values, values + random.uniform(0, unit / 4, shape)

    pairs = {port.name: pair(port) for port in plan.inputs}
    return {name: a for name, (a, _) in pairs.items()}, {name: b for name, (_, b) in pairs.items()}


def _trial(model: Model, inputs: _Inputs, nearby: _Inputs, random: np.random.Generator) -> _Trial | None:
    """None if the parties would refuse these inputs, or if the run is too large."""
    request, encoded = encode_inputs(model.plan, inputs)
    cost = estimate(model.plan, PROTOCOLS["3pc"], request)
    if cost.row_bytes * cost.slices > _MOST_BYTES:
        return None
    steady = _outputs(model, request, encoded, None)
    noisy = steady and _outputs(model, *encode_inputs(model.plan, nearby), random)
    return (steady, noisy) if steady and noisy else None


def _outputs(model: Model, request: Request, inputs: Arrays, random: np.random.Generator | None) -> list[Words] | None:
    engine = _Dithered(Ring(model.plan.ring), random)
    answer = execute(model.plan, engine, request, model.weights, inputs)
    fractions = answer[FRACTIONS].tolist()
    return None if engine.failed else [engine.ring.decode(answer[str(i)], each) for i, each in enumerate(fractions)]
