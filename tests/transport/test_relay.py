"""The benchmarks' relay may be late, but it must never be early, or lose or reorder a byte."""

import random
import socket
import time
from urllib.parse import urlsplit

import pytest

from benchmarks.relay import LOOPBACK, running_relay


def tunnel(relay, address):
    near = socket.create_connection((LOOPBACK, urlsplit(relay.url("test")).port), 10)
    near.sendall(f"CONNECT {address} HTTP/1.1\r\n\r\n".encode())
    return near, near.recv(100)


@pytest.mark.parametrize(("shared", "carried"), [(False, [50_000, 50_000]), (True, [100_000])])
def test_both_directions_are_delayed_limited_and_counted(shared, carried):
    data = random.Random(0).randbytes(50_000)
    with running_relay() as relay, socket.create_server((LOOPBACK, 0)) as server:
        near, answer = tunnel(relay, f"{LOOPBACK}:{server.getsockname()[1]}")
        assert answer.startswith(b"HTTP/1.1 200")
        with near, server.accept()[0] as far:
            relay.shape(500_000, 0.2, shared=shared)
            began = time.monotonic()
            for end in (near, far):
                end.sendall(data)
            assert [end.makefile("rb").read(len(data)) for end in (near, far)] == [data, data]
            assert time.monotonic() - began >= 0.1 + max(carried) / 500_000
            assert relay.clear() == carried
        refused, answer = tunnel(relay, f"localhost:{server.getsockname()[1]}")  # only the one address is relayed
        with refused:
            assert not answer
