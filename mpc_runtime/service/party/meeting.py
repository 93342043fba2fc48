"""Where the two halves of a request meet: a stream that another party started, and the thread that will use it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mpc_runtime.errors import PartyError
from mpc_runtime.service.party_pb2 import Start
from mpc_runtime.transport.scope import Scope, wait_until
from mpc_runtime.transport.stream import Stream

_ARRIVAL_SECONDS = 10


@dataclass
class Offer:
    start: Start
    stream: Stream
    claimed: bool = False
    released: bool = False
    error: Exception | None = None


class Meeting:
    def __init__(self, party: int) -> None:
        self._party = party
        self._lock = threading.RLock()
        self._arrived = threading.Condition(self._lock)
        self._released = threading.Condition(self._lock)
        self._offers: dict[str, Offer] = {}

    def lend(self, start: Start, stream: Stream) -> None:
        """Wait until the request's thread has finished with the stream, and raise what it raised."""
        offer = Offer(start, stream)
        with Scope() as scope, stream.on_end(lambda: scope.cancel(stream.error())), self._lock:
            self._offers[start.id] = offer
            self._arrived.notify_all()
            try:
                wait_until(self._released, lambda: offer.released, _ARRIVAL_SECONDS)
            finally:
                if self._offers.get(start.id) is offer:
                    del self._offers[start.id]
                if offer.claimed:  # the request's own deadline bounds this
                    self._released.wait_for(lambda: offer.released)
        if not offer.claimed:
            raise PartyError(f"party {self._party} did not receive its part of request {start.id}; send it again")
        if offer.error:
            raise offer.error

    @contextmanager
    def borrowed(self, request_id: str) -> Iterator[Offer]:
        with self._lock:
            wait_until(self._arrived, lambda: request_id in self._offers)
            offer = self._offers.pop(request_id)
            offer.claimed = True
        try:
            yield offer
        except Exception as error:
            offer.error = error
            raise
        finally:
            with self._lock:
                offer.released = True
                self._released.notify_all()
