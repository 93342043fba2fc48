"""Running a request in this process, to note how long each party computes between its messages.

Neither depends on a secret, so the inputs are zeros.
"""

import time
from collections import deque
from typing import NamedTuple

import numpy as np

from mpc_runtime.engines.protocol import EVALUATOR_COUNT, HELPER, Arrays, Protocol
from mpc_runtime.engines.threads import run_parties
from mpc_runtime.engines.warm_up import compile_kernels
from mpc_runtime.model.plan import Request
from mpc_runtime.model.runner import LoadedModel, estimate
from mpc_runtime.model.sharing import Model, split_weights
from mpc_runtime.ring.words import Ring
from mpc_runtime.transport.channel import Channel, Link

_REPEAT_SECONDS = 1  # a run this short is worth repeating with warm caches
_MOST_RUNS = 5  # the first ones also try out kernels that turn out slower


class Event(NamedTuple):
    seconds: float  # of computing, since the party's last event
    sender: int
    receiver: int  # the sender too, for a party's last event: its answer to the client
    size: int


class _Diary:
    """One party's events, timed by its thread's own clock, which stops while the thread waits."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._resumed = time.thread_time()

    def note(self, sender: int, receiver: int, size: int, paused: float) -> None:
        self.events.append(Event(paused - self._resumed, sender, receiver, size))
        self._resumed = time.thread_time()


class _NotedLink:
    def __init__(self, link: Link, diary: _Diary, party: int, peer: int) -> None:
        self._link, self._diary, self._party, self._peer = link, diary, party, peer

    def send(self, frame: bytes) -> None:
        paused = time.thread_time()
        self._link.send(frame)
        self._diary.note(self._party, self._peer, len(frame), paused)

    def receive(self) -> bytes:
        paused = time.thread_time()
        frame = self._link.receive()
        self._diary.note(self._peer, self._party, len(frame), paused)
        return frame


class _Blanks:
    """Keeps only the sizes of the helper's frames. An evaluator cannot tell masks from zeros, and it saves memory."""

    def __init__(self) -> None:
        self._sizes: deque[int] = deque()

    def send(self, frame: bytes) -> None:
        self._sizes.append(len(frame))

    def receive(self) -> bytes:
        return bytes(self._sizes.popleft())


def rehearse(model: Model, protocol: Protocol, request: Request) -> list[list[Event]]:
    """Each party's events."""
    estimate(model.plan, protocol, request)  # refuses what no party would run
    compile_kernels(protocol, Ring(model.plan.ring))
    stored = [{name: np.asarray(words) for name, words in held.items()} for held in split_weights(model, protocol)]
    parties = [LoadedModel(model.plan, protocol, party, arrays) for party, arrays in enumerate(stored)]
    zeros = {name: np.zeros(shape, Ring(model.plan.ring).dtype) for name, shape in request.shapes.items()}
    runs = [_run(parties, request, zeros)]
    while len(runs) < _MOST_RUNS and sum(map(_seconds, runs)) < _REPEAT_SECONDS:
        runs.append(_run(parties, request, zeros))
    return min(runs, key=_seconds)


def _seconds(events: list[list[Event]]) -> float:
    return sum(event.seconds for own in events[:EVALUATOR_COUNT] for event in own)


def _run(parties: list[LoadedModel], request: Request, inputs: Arrays) -> list[list[Event]]:
    def play(party: int, links: dict[int, Link], inputs: Arrays) -> list[Event]:
        diary = _Diary()
        channel = Channel({peer: _NotedLink(link, diary, party, peer) for peer, link in links.items()})
        answer = parties[party].run(channel, request, inputs)
        diary.note(party, party, sum(words.nbytes for words in answer.values()), time.thread_time())
        return diary.events

    dealt: dict[int, Link] = {evaluator: _Blanks() for evaluator in range(EVALUATOR_COUNT)}
    helpers = [play(HELPER, dealt, {})] if len(parties) > HELPER else []

    def evaluate(party: int, channel: Channel) -> list[Event]:
        return play(party, channel.links | ({HELPER: dealt[party]} if helpers else {}), inputs)

    return run_parties(EVALUATOR_COUNT, evaluate)[0] + helpers
