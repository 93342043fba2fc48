"""Prometheus metrics, and probes for orchestrators, over plain HTTP."""

import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from mpc_runtime.errors import InputError
from mpc_runtime.model.plan import Request
from mpc_runtime.service.names import split_address
from mpc_runtime.service.party_pb2 import Stock

_SECONDS_BUCKETS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class StockCollector(Collector):
    def __init__(self, report: Callable[[], Sequence[Stock]]) -> None:
        self._report = report

    def collect(self) -> Iterator[GaugeMetricFamily]:
        units = GaugeMetricFamily("mpc_material_units", "Unspent units of material", labels=["model", "shapes"])
        size = GaugeMetricFamily("mpc_material_bytes", "Disk taken by unspent material", labels=["model", "shapes"])
        for each in self._report():
            labels = [each.model, Request.from_bytes(each.request).label]
            units.add_metric(labels, each.units)
            size.add_metric(labels, each.size)
        yield from (units, size)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("mpc_requests", "Requests that began, by outcome", ["outcome"], registry=registry)
        self.errors = Counter("mpc_errors", "Calls that were refused or failed", ["error"], registry=registry)
        self.rows = Counter("mpc_rows", "Rows computed", registry=registry)
        self.sent = Counter("mpc_sent_bytes", "Bytes sent to other parties", registry=registry)
        self.seconds = Histogram("mpc_request_seconds", "Time computing", buckets=_SECONDS_BUCKETS, registry=registry)
        self.links = Gauge(
            "mpc_link_up", "Whether a party that dials this one is connected", ["peer"], registry=registry
        )

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(name, meaning, registry=self.registry).set_function(read)

    def serve(self, address: str, ready: Callable[[], bool]) -> ThreadingHTTPServer:
        registry = self.registry
        host, port = split_address(address)

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                path = self.path.partition("?")[0]
                status = {"/metrics": 200, "/healthz": 200, "/readyz": 200 if ready() else 503}.get(path, 404)
                body = generate_latest(registry) if path == "/metrics" else f"{self.responses[status][0]}\n".encode()
                self.send_response(status)
                self.send_header("Content-Type", CONTENT_TYPE_LATEST if path == "/metrics" else "text/plain")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET

            def handle_error(self, request: object, client_address: object) -> None:
                """A scraper that hangs up is not worth a traceback."""

        try:
            server = Server((host.strip("[]"), port), Handler)
        except OSError as error:
            raise InputError(f"cannot serve metrics on {address}: {error.strerror}; choose another address") from None
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
        return server
