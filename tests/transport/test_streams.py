import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import mpc_runtime as mpc
from mpc_runtime.service.trust.certificates import server_name
from mpc_runtime.service.trust.identity import read_identities
from mpc_runtime.transport import grpc_options
from mpc_runtime.transport.channel import FRAME_BYTES
from mpc_runtime.transport.scope import Scope, wait_until
from mpc_runtime.transport.stream import DialedStream, Target, stream_handler

FRAME = bytes(FRAME_BYTES)
WINDOW_FRAMES = grpc_options.WINDOW_BYTES // FRAME_BYTES


@pytest.fixture
def connect(tmp_path):
    """Gives both ends of a new stream."""
    (identity,) = read_identities(mpc.create_identity(tmp_path, "party0").with_name("identity.pem"))
    key, pem, accepted, dialed = identity.key_pem, identity.certificate.pem, queue.SimpleQueue(), []
    handler = grpc.method_handlers_generic_handler("test", {"Pair": stream_handler(accepted.put, windowed=False)})
    server = grpc.server(ThreadPoolExecutor(4), [handler], options=grpc_options.SERVER)
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, pem)], pem, True))
    target = Target("party 0", f"127.0.0.1:{port}", server_name("party0"), grpc.ssl_channel_credentials(pem, key, pem))
    server.start()

    def connect(windowed=False):
        dialed.append(DialedStream(target, "/test/Pair", b"hello", windowed=windowed))
        far = accepted.get(timeout=10)
        assert (far.hello, far.certificate) == (b"hello", pem)
        return dialed[-1], far

    yield connect
    for stream in dialed:
        stream.close()
    server.stop(0)


def test_both_ends_may_send_several_windows_before_either_reads(connect):
    near, far = connect(windowed=True)
    with near.within(30), near.unwindowed():
        for stream in (near, far):
            for number in range(4 * WINDOW_FRAMES):
                stream.send(bytes([number % 256]) + FRAME[1:])
        for stream in (near, far):
            assert all(stream.receive()[0] == number % 256 for number in range(4 * WINDOW_FRAMES))


def test_a_windowed_sender_waits_for_its_reader_and_wakes_when_it_leaves(connect):
    (near, far), sent = connect(windowed=True), []

    def flood():
        while len(sent) < 50 * WINDOW_FRAMES:
            sent.append(near.send(FRAME))

    with ThreadPoolExecutor(1) as pool:
        flooding = pool.submit(flood)
        try:
            for _ in range(10 * WINDOW_FRAMES):
                far.receive()
                time.sleep(0.005)
            time.sleep(0.5)
            assert len(sent) - 10 * WINDOW_FRAMES <= 2 * WINDOW_FRAMES + 10  # gRPC grants credit ahead of the reader
        finally:
            far.cancel()
        assert isinstance(flooding.exception(10), mpc.PartyError)


def test_a_refusal_keeps_its_class_and_loses_its_control_characters(connect):
    near, far = connect()
    far.refuse(mpc.QuotaError("no \x1b[31mmore\n" + "\U0001f600" * 5000))
    with pytest.raises(mpc.QuotaError, match=r"^no  \[31mmore "):
        near.receive()


@pytest.mark.parametrize("end", [0, 1])
def test_silence_names_the_peer(connect, end):
    stream = connect()[end]
    with pytest.raises(mpc.PartyError, match=f"{stream.peer} did not answer"), stream.within(0.1):
        stream.receive()


def test_cancelling_an_outer_scope_wakes_an_inner_wait_with_the_first_reason():
    condition, reason = threading.Condition(), mpc.BusyError("first")
    with pytest.raises(mpc.BusyError), Scope() as outer, Scope(30, mpc.DeadlineError("late")), condition:
        threading.Timer(0.05, lambda: (outer.cancel(reason), outer.cancel())).start()
        wait_until(condition, lambda: False)
