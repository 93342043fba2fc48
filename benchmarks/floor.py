"""This machine's floor: what a request's products, masks and traffic would take if nothing else cost time."""

import math
import re
import socket
import ssl
import tempfile
import threading
import time
import timeit
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import mpc_runtime as mpc
from benchmarks.graph import INPUT
from benchmarks.results import Machine
from mpc_runtime.engines.protocol import EVALUATOR_COUNT, Protocol
from mpc_runtime.engines.threads import run_parties
from mpc_runtime.model.executor import execute
from mpc_runtime.model.plan import Plan
from mpc_runtime.model.sharing import encode_inputs
from mpc_runtime.ring.bilinear import Convolution, MatrixProduct
from mpc_runtime.ring.prg import Prg, fresh_key
from mpc_runtime.ring.words import Ring
from mpc_runtime.service.party.settings import usable_cores
from mpc_runtime.transport.channel import Channel

_ASSISTED = ("3pc", "2pc-dealer")
_SIDE, _BLOCK, _BLOCKS = 512, 1 << 18, 512


def this_machine() -> Machine:
    def best_rate(work: Callable[[], object], size: int, calls: int) -> float:
        return size * calls / min(timeit.repeat(work, timer=time.process_time, number=calls, repeat=5))

    def products(ring: int) -> float:
        a = Prg(fresh_key()).draw((_SIDE, _SIDE), Ring(ring).dtype)
        return best_rate(lambda: MatrixProduct()(a, a), _SIDE**3, 2)

    prg, name = Prg(fresh_key()), re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    aes = best_rate(lambda: prg.draw(_BLOCK, np.uint8), _BLOCK, _BLOCKS)
    return Machine(name[1] if name else "unnamed", usable_cores(), {n: products(n) for n in (32, 64)}, aes, _tls_rate())


def _tls_rate() -> float:
    """Bytes for each second of CPU time at both ends of a bare TLS connection over loopback."""
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE  # it sends zeros to this very process
    with tempfile.TemporaryDirectory() as folder:
        mpc.init_cluster(folder)
        server.load_cert_chain(Path(folder, "party0", "identity.pem"))

    def send(address: tuple[str, int]) -> None:
        with client.wrap_socket(socket.create_connection(address, 60)) as link:
            for _ in range(_BLOCKS):
                link.sendall(block)
            link.recv(1)

    block = bytearray(_BLOCK)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(60)
        sending = pool.submit(send, listener.getsockname())
        with server.wrap_socket(listener.accept()[0], server_side=True) as link, link.makefile("rb", 0) as reader:
            began, left, room = time.process_time(), _BLOCK * _BLOCKS, bytearray(_BLOCK)
            while left and (size := reader.readinto(room)):
                left -= size
            spent = time.process_time() - began
        sending.result()
    return _BLOCK * _BLOCKS / spent


def seconds(machine: Machine, plan: Plan, protocol: Protocol, x: np.ndarray, bytes_sent: int) -> float | None:
    """With the work spread evenly over the cores. None where the time goes to NTTs and oblivious transfer."""
    if protocol.name not in _ASSISTED:
        return None
    products, masks = _count_work(plan, protocol, x)
    work = products / machine.products_per_second[plan.ring] + masks / machine.aes_bytes_per_second
    return (work + bytes_sent / machine.tls_bytes_per_second) / machine.cores


def _count_work(plan: Plan, protocol: Protocol, x: np.ndarray) -> tuple[int, int]:
    """Multiplications in matrix products and convolutions, and bytes of masks, from a run on zeros in this process."""
    (request, inputs), ring, draw = encode_inputs(plan, {INPUT: x}), Ring(plan.ring), Prg.draw
    own, counts = threading.local(), [Counter[str]() for _ in range(protocol.holders)]

    def counted_product(bilinear: MatrixProduct | Convolution, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        shape = bilinear.shape(a.shape, b.shape)
        own.counts["products"] += math.prod(shape) * bilinear.terms(a.shape, b.shape)
        return np.zeros(shape, a.dtype)

    def counted_draw(prg: Prg, *arguments: Any) -> np.ndarray:
        drawn = draw(prg, *arguments)
        own.counts["masks"] += drawn.nbytes
        return drawn

    def take_part(party: int, channel: Channel) -> None:
        own.counts = counts[party]
        weights = {
            each.name: np.zeros(each.shape, ring.dtype) for each in plan.weights if each.gain or party < EVALUATOR_COUNT
        }
        if party >= EVALUATOR_COUNT:  # the helper draws its weights from a seed
            own.counts["masks"] += sum(words.nbytes for words in weights.values())
        execute(
            plan,
            protocol.engine(party, ring, channel),
            request,
            weights,
            dict(inputs) if party < EVALUATOR_COUNT else {},
        )

    with (
        patch.object(MatrixProduct, "__call__", counted_product),
        patch.object(Convolution, "__call__", counted_product),
        patch.object(Prg, "draw", counted_draw),
    ):
        run_parties(len(counts), take_part)
    total = sum(counts[: protocol.servers], Counter[str]())
    return total["products"], total["masks"]
