"""Putting a model on every party of every lane, and only then serving it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from mpc_runtime.errors import InputError
from mpc_runtime.service.client.connections import Connections, in_parallel
from mpc_runtime.service.formats import container
from mpc_runtime.service.formats.arrays import Body
from mpc_runtime.service.formats.bundles import CARD_FILE, bundle_path, check_cluster, read_card
from mpc_runtime.service.formats.headers import Bundle, ModelCard
from mpc_runtime.service.party_pb2 import Call, ModelName, Stage
from mpc_runtime.service.results import Progress
from mpc_runtime.service.trust.cluster import EVALUATORS
from mpc_runtime.service.trust.membership import View

Bundles = Mapping[int, Callable[[], Body]]


def bundles_in(view: View, folder: Path) -> tuple[ModelCard, Bundles]:
    holders = range(len(view.cluster.holders))
    paths = {party: path for party in holders if (path := bundle_path(folder, party)).exists()}
    cards = {path: container.open_file(path, Bundle)[0].card for path in paths.values()}
    if (folder / CARD_FILE).exists():
        cards[folder / CARD_FILE] = read_card(folder)
    if not cards:
        raise InputError(f"{folder} holds no bundles; give the folder that share-model wrote")
    (first_path, first), *others = cards.items()
    for path, card in others:
        if card.version != first.version:
            raise InputError(f"{first_path} and {path} come from different sharings, or one is damaged; share again")
    check_cluster(view, first.cluster, first_path)
    return first, {party: partial(container.file_body, path) for party, path in paths.items()}


def upload(connections: Connections, bundles: Bundles, progress: Progress) -> None:
    """A party without an open port, or a dealer, gets its bundle, which only it can decrypt, through party 0."""
    bodies = {(lane, party): make() for lane in connections.lanes for party, make in bundles.items()}
    total, done, lock = sum(body.size for body in bodies.values()), 0, threading.Lock()

    def counted(body: Body) -> Iterator[bytes | memoryview]:
        nonlocal done
        for chunk in body.chunks:
            with lock:
                done += len(chunk)
                progress("uploading", done, total)
            yield chunk

    def send(lane: int, party: int, body: Body) -> None:
        call = Call(stage=Stage(party=party))
        connections.ask(lane, party if party in EVALUATORS else 0, call, Body(counted(body), body.size))

    in_parallel([partial(send, *place, body) for place, body in bodies.items()])


def activate(connections: Connections, name: str, version: str) -> None:
    """No lane changes until all are known to be able to."""
    model = ModelName(name=name, version=version)
    for call in [Call(check=model)] * (len(connections.lanes) > 1) + [Call(activate=model)]:
        in_parallel([partial(connections.ask, lane, 0, call) for lane in connections.lanes])
