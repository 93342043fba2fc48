"""Telling a slow peer from one that is frozen or cut off."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mpc_runtime.errors import MpcError
from mpc_runtime.transport.scope import Scope
from mpc_runtime.transport.stream import Stream, silence

BEAT_SECONDS = 1
SILENCE_SECONDS = 6


class Heartbeat:
    """Pings a peer, and ends the streams to it when it falls silent.

    The ping takes a connection of its own. gRPC's pings share the data's, where on a slow link they wait in buffers.
    """

    def __init__(self, ping: Callable[[], object], streams: Callable[[], list[Stream]]) -> None:
        self._ping, self._streams = ping, streams
        self._lock = threading.Lock()
        self._users = 0
        self._running = False

    @contextmanager
    def beating(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="heartbeat", daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1

    def _run(self) -> None:
        while self._wanted_after_a_pause():
            # Streams that open during the ping are not judged by it, and a connection that breaks says so by itself.
            streams = self._streams()
            with suppress(MpcError), Scope(SILENCE_SECONDS) as scope:
                self._ping()
            for stream in streams if scope.reason else ():
                stream.abandon(silence(stream.peer, SILENCE_SECONDS))

    def _wanted_after_a_pause(self) -> bool:
        time.sleep(BEAT_SECONDS)
        with self._lock:
            self._running = self._users > 0
            return self._running
