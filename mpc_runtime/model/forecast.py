"""How long a request will take over a network: a rehearsal's events, replayed on a clock for each party."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from mpc_runtime.engines.protocol import HELPER, Protocol
from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.network import Network
from mpc_runtime.model.onnx_file import Source
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Request
from mpc_runtime.model.rehearsal import Event, rehearse
from mpc_runtime.model.report import sample_request
from mpc_runtime.model.sharing import Model
from mpc_runtime.transport.grpc_options import WINDOW_BYTES

# What a rehearsal leaves out, on a present-day core. gRPC and TLS cost each end this much.
_SECONDS_A_FRAME = 100e-6  # with the waking of threads
_SECONDS_A_BYTE = 0.6e-9
_SECONDS_A_CLIENTS_BYTE = 1.5e-9  # to encode, share and send an input, or to receive and combine an output
_SECONDS_A_REQUEST = 3e-3
_AGREEING_DELAYS = 3  # the parties agree on a request before they compute


@dataclass
class _Direction:
    free: float = 0  # when the wire has sent all that it was given
    arrivals: deque[float] = field(default_factory=deque)
    unacknowledged: int = 0
    acknowledgements: deque[tuple[float, int]] = field(default_factory=deque)


class _Replay:
    def __init__(self, network: Network, has_dealer: bool) -> None:
        self._rate, self._delay = network.bytes_per_second, network.round_trip_seconds / 2
        self._has_dealer = has_dealer
        self._directions: defaultdict[tuple[int, int], _Direction] = defaultdict(_Direction)
        self.clocks: defaultdict[int, float] = defaultdict(float)

    def take(self, party: int, event: Event) -> bool:
        """False if the event must wait for one of another party's."""
        direction, now = self._directions[event.sender, event.receiver], self.clocks[party] + event.seconds
        handling = _SECONDS_A_FRAME + event.size * _SECONDS_A_BYTE
        if event.sender == event.receiver or (self._has_dealer and event.sender == HELPER):
            now += handling
        elif party == event.sender:
            while party == HELPER and direction.unacknowledged > WINDOW_BYTES:
                if not direction.acknowledgements:
                    return False
                moment, size = direction.acknowledgements.popleft()
                direction.unacknowledged -= size
                direction.free = max(direction.free, moment)
            direction.free = max(direction.free, now + _SECONDS_A_FRAME) + event.size / self._rate
            direction.arrivals.append(direction.free + self._delay)
            direction.unacknowledged += event.size
            now += handling
        elif direction.arrivals:
            now = max(now, direction.arrivals.popleft()) + handling
            direction.acknowledgements.append((now + self._delay, event.size))
        else:
            return False
        self.clocks[party] = now
        return True


def replay(events: list[list[Event]], network: Network, has_dealer: bool) -> float:
    """The seconds until both evaluators have finished."""
    pending, clock = list(map(deque, events)), _Replay(network, has_dealer)
    for _ in range(sum(map(len, events))):  # each pass takes at least one
        for party, own in enumerate(pending):
            while own and clock.take(party, own[0]):
                own.popleft()
    assert not any(pending)
    return max(clock.clocks[0], clock.clocks[1])


class Forecast:
    """Rehearses once, which takes about as long as the request does on one core."""

    def __init__(self, model: Model, protocol: Protocol, request: Request) -> None:
        self._events, self._has_dealer = rehearse(model, protocol, request), protocol.has_dealer
        input_bytes = sum(map(math.prod, request.shapes.values())) * model.plan.ring // 8
        self._clients_bytes = input_bytes + self._events[0][-1].size

    def seconds(self, network: Network) -> float:
        """If each party has one core like this machine's, and the client is next to the parties."""
        sharing = self._clients_bytes * _SECONDS_A_CLIENTS_BYTE
        agreeing = _SECONDS_A_REQUEST + _AGREEING_DELAYS * network.round_trip_seconds / 2
        return sharing + agreeing + replay(self._events, network, self._has_dealer)


def predict_seconds(
    source: Source,
    inputs: Mapping[str, ArrayLike] | None = None,
    *,
    bandwidth: str,
    round_trip: str,
    protocol: str = "3pc",
    **options: Any,
) -> float:
    """The time of one request on links such as "100Mbit" and "40ms". Without inputs, every dynamic size is 1."""
    network, chosen = Network.parse(bandwidth, round_trip), protocol_named(protocol)
    model = load_model(source, Options.named(options))
    return Forecast(model, chosen, sample_request(model.plan, inputs)).seconds(network)
