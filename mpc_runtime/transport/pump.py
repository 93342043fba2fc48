"""Keeping one gRPC call moving.

The thread that needs a message waits on the call's own events, so nothing is handed from thread to thread. An
attendant stands in while that thread is busy elsewhere: it sends what is queued, and notices the end. It also polls for
the main thread, in which Ctrl-C could lose an event.
"""

import threading
from collections import deque
from collections.abc import Callable

from mpc_runtime.transport.grpc_core import Call, Status, Step

_LOOK_SECONDS = 0.05  # an end goes unnoticed for at most this long
_TRANSFERS = (Step.SEND, Step.RECEIVE)


class Pump:
    def __init__(self, call: Call, ended: Callable[[], None]) -> None:
        self._call = call
        self.alive = True
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._needed = threading.Condition(self._lock)
        self._under_way = call.under_way
        self._polling = self._followed = self._delegated = self._cancelled = False
        self._backlog: deque[bytes | Status] = deque()
        self._backlog_bytes = 0
        self._message: bytes | None = None
        self._status: Status | None = None
        self._main = threading.main_thread().ident
        self._attendant_id = 0
        self._attendant = threading.Thread(target=self._attend, args=(ended,), name="attendant", daemon=True)
        self._attendant.start()

    def send(self, message: bytes, most_queued_bytes: float) -> bool:
        """False if the call has ended."""
        with self._lock:
            self._catch_up()
            while self.alive and self._backlog_bytes >= most_queued_bytes:
                self._advance()
            if self.alive:
                self._queue(message)
            return self.alive

    def receive(self, after: bytes | None = None) -> bytes | None:
        """None if no more will come. Sending a message `after` which to wait takes one step, where `send` makes two."""
        with self._lock:
            if after is not None:
                self._catch_up()
                if self.alive and self._message is None and self._under_way.isdisjoint(_TRANSFERS):
                    self._call.exchange(after)
                elif self.alive:
                    self._queue(after)
            if self.alive and Step.RECEIVE not in self._under_way and self._message is None:
                self._call.receive()
            # An exchange finishes only with its send, which a frozen peer holds up long after the call is cancelled.
            while Step.RECEIVE in self._under_way and not self._cancelled:
                self._advance()
            message, self._message = self._message, None
            return message

    def finish(self, status: Status) -> None:
        with self._lock:
            if self.alive:
                self.alive = False
                self._queue(status)

    def cancel(self) -> None:
        if self.alive:  # a call that has ended by itself may still hand over its last message
            self._cancelled = True
        self.alive = False
        self._call.cancel()

    def status(self) -> Status | None:
        """How the server ended a dialed call that has no more messages."""
        with self._lock:
            while self.alive:
                self._advance()
            return self._status

    def join(self, seconds: float) -> None:
        """Wait for a cancelled call to be released."""
        if threading.current_thread() is not self._attendant:
            with self._lock:
                self._needed.notify()
            self._attendant.join(seconds)

    def _attend(self, ended: Callable[[], None]) -> None:
        self._attendant_id = threading.get_ident()
        with self._lock:
            while Step.END in self._under_way:
                self._advance()
                if self.alive and not (self._backlog or self._delegated):
                    self._needed.wait(_LOOK_SECONDS)
        try:
            ended()
        finally:
            with self._lock:
                while self._under_way:
                    self._advance()
            self._call.release()

    # The rest is called with the lock held.

    def _queue(self, item: bytes | Status) -> None:
        self._backlog.append(item)
        self._backlog_bytes += len(item) if isinstance(item, bytes) else 0
        if Step.SEND in self._under_way:
            self._needed.notify()
        else:
            self._send_next()

    def _send_next(self) -> None:
        item = self._backlog.popleft()
        if isinstance(item, Status):
            self._call.finish(item)
        else:
            self._backlog_bytes -= len(item)
            self._call.send(item)

    def _catch_up(self) -> None:
        """Take the steps that have finished. The last send usually has, and then the attendant can sleep on."""
        if Step.SEND not in self._under_way or self._delegated or not self.alive:
            return
        if Step.NOTHING not in self._under_way:
            self._call.do_nothing()
        while Step.NOTHING in self._under_way:
            self._advance()

    def _advance(self) -> None:
        """Wait for one step to finish. One thread at a time polls for all."""
        thread = threading.get_ident()
        if in_main := thread == self._main:
            self._needed.notify()
        if thread != self._attendant_id:
            self._delegated = in_main
        if self._polling or in_main:
            self._followed = True
            self._changed.wait()
            return
        self._polling = True
        try:
            self._lock.release()
            step, result = self._call.next_step()
        finally:
            self._lock.acquire()
            self._polling = False
            if self._followed:
                self._followed = False
                self._changed.notify_all()
        self._under_way.discard(step)
        if step is Step.SEND and self._backlog:
            self._send_next()
        elif isinstance(result, bytes):
            self._message = result
        elif step is Step.END:
            self.alive, self._status = False, result
            self._backlog.clear()
            self._needed.notify()
