import queue
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import grpc
import pytest

import mpc_runtime as mpc
from mpc_runtime.service.trust.certificates import server_name
from mpc_runtime.service.trust.identity import read_identities
from mpc_runtime.transport import grpc_options
from mpc_runtime.transport.channel import FRAME_BYTES
from mpc_runtime.transport.grpc_core import Status
from mpc_runtime.transport.scope import Scope, wait_until
from mpc_runtime.transport.stream import DialedStream, Method, Target, listen

FRAME = bytes(FRAME_BYTES)
WINDOW_FRAMES = grpc_options.WINDOW_BYTES // FRAME_BYTES


@pytest.fixture
def server(tmp_path):
    """Gives a server's target, and the streams that it accepts."""
    (identity,) = read_identities(mpc.create_identity(tmp_path, "party0").with_name("identity.pem"))
    key, pem, accepted = identity.key_pem, identity.certificate.pem, queue.SimpleQueue()
    credentials = grpc.ssl_server_credentials([(key, pem)], pem, True)
    listener = listen("127.0.0.1:0", credentials, {"/test/Pair": Method(accepted.put)})
    address = f"127.0.0.1:{listener.port}"
    yield Target("party 0", address, server_name("party0"), grpc.ssl_channel_credentials(pem, key, pem)), accepted
    listener.stop(5)


@pytest.fixture
def connect(server, tmp_path):
    """Gives both ends of a new stream."""
    (target, accepted), pem, dialed = server, (tmp_path / "certificate.pem").read_bytes(), []

    def connect(windowed=False):
        dialed.append(DialedStream(target, "/test/Pair", b"hello", windowed=windowed))
        far = accepted.get(timeout=10)
        assert (far.hello, far.certificate) == (b"hello", pem)
        return dialed[-1], far

    yield connect
    for stream in dialed:
        stream.close()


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


@pytest.mark.parametrize("end", [0, 1])
def test_queued_frames_leave_and_the_end_is_noticed_while_nobody_uses_the_stream(connect, end):
    (sender, receiver), ended = connect()[:: 1 - 2 * end], threading.Event()
    for _ in range(3 * WINDOW_FRAMES):
        sender.send(FRAME)
    with receiver.within(30):
        assert all(receiver.receive() == FRAME for _ in range(3 * WINDOW_FRAMES))
    with sender.on_end(ended.set):
        receiver.cancel()
        assert ended.wait(10) and not sender.alive
    with pytest.raises(mpc.PartyError):
        sender.send(FRAME)


def test_streams_that_end_leave_no_thread(connect):
    before = set(threading.enumerate())
    for turn in range(20):
        ends = connect()
        ends[0].send(FRAME)
        ends[turn % 2].cancel()
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_an_interrupt_loses_no_frame(connect):
    """The signal comes just before the frame, as Ctrl-C does in the middle of a protocol."""
    near, far = connect()

    def interrupt(number, frame):
        raise KeyboardInterrupt

    def signal_and_send():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        far.send(b"frame")

    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with near.within(10):
            far.send(b"first")
            near.receive()
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.2, signal_and_send).start()
                near.receive()
            assert near.receive() == b"frame"
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_many_rounds_between_threads_that_poll_for_themselves(connect):
    def talk(stream):
        with stream.within(60):
            for number in range(2000):
                frames = [number.to_bytes(2) * size for size in (1, 50_000)[: 1 + (number % 100 == 0)]]
                for frame in frames:
                    stream.send(frame)
                assert [stream.receive() for _ in frames] == frames

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(talk, connect()))


@pytest.mark.parametrize("queued", [0, 2 * WINDOW_FRAMES])
def test_an_exchange_keeps_its_place_behind_queued_frames(connect, queued):
    near, far = connect()

    def talk(stream):
        with stream.within(30):
            for _ in range(queued):
                stream.send(FRAME)
            heard = [stream.exchange(bytes([number])) for number in range(100)]
            return heard + [stream.receive() for _ in range(queued)]

    with ThreadPoolExecutor(2) as pool:
        for heard in pool.map(talk, (near, far)):
            assert heard == [FRAME] * queued + [bytes([number]) for number in range(100)]


def test_an_exchange_ends_when_the_peer_leaves(connect):
    near, far = connect()
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(far.exchange, b"question")
        assert near.receive() == b"question"
        near.close()
        with pytest.raises(mpc.PartyError, match="was lost"):
            asking.result(10)


@pytest.fixture
def freezing(server):
    """Gives both ends of a stream, and an event that stops the relay between them from reading."""
    (target, accepted), frozen = server, threading.Event()

    def copy(source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not frozen.is_set():
                sink.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as entrance:
        relayed = replace(target, address=f"127.0.0.1:{entrance.getsockname()[1]}")
        near = DialedStream(relayed, "/test/Pair", b"", windowed=False)
        with entrance.accept()[0] as first, socket.create_connection(target.address.split(":")) as second:
            for ends in ((first, second), (second, first)):
                threading.Thread(target=copy, args=ends, daemon=True).start()
            yield (near, accepted.get(timeout=10)), frozen
            near.close()


@pytest.mark.parametrize("end", [0, 1])
def test_an_exchange_keeps_its_deadline_when_the_peer_is_frozen(freezing, end):
    (ends, frozen), failures = freezing, queue.SimpleQueue()
    ends[1 - end].send(b"first")
    assert ends[end].receive() == b"first"
    frozen.set()

    def ask():
        with pytest.raises(mpc.PartyError, match="did not answer") as failure, ends[end].within(0.5):
            ends[end].exchange(FRAME * 12)  # past what the sockets hold, and within the window
        failures.put(failure)

    threading.Thread(target=ask, daemon=True).start()
    assert failures.get(timeout=10)


def test_a_stock_grpc_client_is_served(server):
    target, accepted = server
    options = [("grpc.ssl_target_name_override", target.server_name), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(target.address, target.credentials, options) as channel:
        call = channel.unary_unary("/test/Pair").future(b"question", timeout=20)
        far = accepted.get(timeout=10)
        far.send(far.receive().upper())
        far.finish(Status(grpc.StatusCode.OK))
        assert call.result() == b"QUESTION"
        assert channel.unary_unary("/test/Other").future(b"", timeout=20).code() is grpc.StatusCode.UNIMPLEMENTED


def test_a_port_in_use_is_refused(server):
    with pytest.raises(OSError, match="cannot listen"):
        listen(server[0].address, grpc.local_server_credentials(), {})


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
