"""The client as party 1, for a protocol in which the model's owner runs the only server. This loads the kernels."""

import functools
import threading
from collections.abc import Sequence

import numpy as np

from mpc_runtime.engines.protocol import Weights
from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.engines.warm_up import compile_kernels
from mpc_runtime.model.plan import Request
from mpc_runtime.model.runner import LoadedModel
from mpc_runtime.ring.words import Ring
from mpc_runtime.service import wire
from mpc_runtime.service.client.connections import Connections
from mpc_runtime.service.formats.arrays import Arrays, decode_arrays
from mpc_runtime.service.formats.headers import ModelCard
from mpc_runtime.service.party_pb2 import Call, Infer, Reply, Traffic
from mpc_runtime.service.results import Progress
from mpc_runtime.service.traffic import open_channel, traffic_of
from mpc_runtime.transport.channel import Channel
from mpc_runtime.transport.reporting import ReportingLink

_SERVER, _CLIENT = 0, 1
_compiling = threading.Lock()


@functools.cache
def _compile_once(protocol: str, ring: int) -> None:
    compile_kernels(protocol_named(protocol), Ring(ring))


class ClientParty:
    """Safe to use from many threads."""

    def __init__(self, card: ModelCard) -> None:
        self.card = card
        self._model = LoadedModel(card.plan, protocol_named(card.protocol), _CLIENT, {})
        with _compiling:  # now, so that the server holds no room for a client that is still compiling
            _compile_once(card.protocol, card.plan.ring)

    def compute(
        self, connections: Connections, lane: int, infer: Infer, shares: Sequence[Weights], progress: Progress
    ) -> tuple[list[Traffic], list[Arrays]]:
        """Each party's traffic, and its share of the outputs. Both shares of the inputs stay here."""
        request = Request.from_bytes(infer.request)
        inputs = {name: np.asarray(np.add(words, shares[1][name])) for name, words in shares[0].items()}
        rounds = self._model.estimate(request).rounds
        with connections.session(lane, _SERVER) as stream, stream.unwindowed():
            wire.ask(stream, Call(infer=infer))  # answered once the request is admitted
            link = ReportingLink(stream, lambda: progress("computing", min(channel.rounds, rounds), rounds))
            channel: Channel = open_channel({_SERVER: link}, infer.profile)
            own = self._model.run(channel, request, inputs)
            traffic = traffic_of(_CLIENT, channel)
            reply = wire.receive(stream, Reply)
            theirs = decode_arrays(wire.body_of(stream, reply, f"the answer of {stream.peer}"))
        return [reply.traffic, traffic], [theirs, own]
