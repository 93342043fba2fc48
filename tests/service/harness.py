"""Small models with known answers, and a loopback proxy that can slow or cut connections."""

import contextlib
import json
import socket
import socketserver
import threading
import time

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from mpc_runtime.service.client.connections import Connections
from mpc_runtime.service.trust.membership import Membership

WIDTH = 16
TOLERANCE = 1e-3


def mlp(seed=0, layers=2, width=WIDTH):
    rng, nodes, weights, value = np.random.default_rng(seed), [], [], "x"
    for layer in range(layers):
        matrix = (rng.normal(size=(width, width)) * (2 / width) ** 0.5).astype(np.float32)
        weights.append(numpy_helper.from_array(matrix, f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [value, f"w{layer}"], [f"h{layer}"]))
        value = "y" if layer == layers - 1 else f"a{layer}"
        nodes.append(helper.make_node("Relu", [f"h{layer}"], [value]))
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", width])] for name in "xy"]
    graph = helper.make_graph(nodes, "mlp", *ports, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def rows(count=3, seed=1, width=WIDTH):
    return {"x": np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)}


def expected(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


def assert_right(result, model, inputs):
    np.testing.assert_allclose(result.outputs["y"], expected(model, inputs), atol=TOLERANCE)


def assert_serves(remote, model):
    assert_right(remote.infer(rows(), timeout=30), model, rows())


def eventually(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def state(cluster, party):
    return cluster.folder / f"party{party}" / "state"


def audit(cluster, party):
    return [json.loads(line) for line in (state(cluster, party) / "audit.jsonl").read_text().splitlines()]


def running(cluster):
    return cluster.client.status(bandwidth=False).parties[0].running


@contextlib.contextmanager
def raw_session(folder, party):
    """A stream to an evaluator, for calls that the client would not make."""
    connections = Connections(Membership(folder), None, None)
    with contextlib.closing(connections), connections.session(0, party) as stream, stream.within(20):
        yield stream


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Proxy(socketserver.ThreadingTCPServer):
    """HTTP CONNECT to loopback. Traffic to a port in `cut` stops in silence, as it does behind a firewall."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.cut, self.bytes_per_second, self.carried = set(), None, 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception):
        self.cut = set()
        self.shutdown()
        self.server_close()


class _Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            host, port = self.rfile.readline().split()[1].decode().rsplit(":", 1)
            assert host == "127.0.0.1"
            while self.rfile.readline().strip():
                pass
            with socket.create_connection((host, int(port))) as far:
                far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=self.carry, args=(far, self.connection, int(port)), daemon=True).start()
                self.carry(self.connection, far, int(port))

    def carry(self, source, sink, port):
        proxy = self.server
        with contextlib.suppress(OSError):
            while True:
                data = source.recv(1 << 15)
                while port in proxy.cut:
                    time.sleep(0.02)
                if not data:
                    break
                sink.sendall(data)
                proxy.carried += len(data)
                if rate := proxy.bytes_per_second:
                    time.sleep(len(data) / rate)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
