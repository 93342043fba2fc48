"""A member's connection to a running cluster."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec

from mpc_runtime.errors import InputError, RefusedError, StaleModelError
from mpc_runtime.service import wire
from mpc_runtime.service.client import deployment, submission
from mpc_runtime.service.client.connections import ANSWER_SECONDS, Connections, Supply, in_parallel, time_limit
from mpc_runtime.service.client.model import RemoteModel, fetch_card
from mpc_runtime.service.client.status import ClusterStatus, cluster_status
from mpc_runtime.service.files import PathLike
from mpc_runtime.service.formats.bundles import Name, Source, split_model
from mpc_runtime.service.formats.headers import ModelCard, ModelInfo
from mpc_runtime.service.formats.shares import ShareFiles
from mpc_runtime.service.names import check_identifier, check_name, matches_version
from mpc_runtime.service.party_pb2 import Call, Cap, Empty, ModelName
from mpc_runtime.service.results import Progress, Usage, no_progress
from mpc_runtime.service.trust.membership import Membership


def connect(folder: PathLike, *, proxy: str | None = None) -> "Client":
    """Act as the member whose identity.pem and cluster.toml are in `folder`. Nothing is sent until the first call."""
    return Client(folder, proxy=proxy)


class Client:
    """Safe to use from many threads. The parties decide what its certificate may do."""

    def __init__(self, folder: PathLike, *, proxy: str | None = None, ready: Callable[[], None] | None = None) -> None:
        self._membership = Membership(folder)
        self._connections = Connections(self._membership, proxy, ready)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connections.close()

    def supply_with(self, supply: Supply) -> None:
        """For development, where one process plays the dealer too."""
        self._connections.supply = supply

    def model(self, name: str, version: str | None = None) -> RemoteModel:
        """With a version, or its first 8 digits or more, nothing else is ever run under this name."""
        card = self._connections.on_any_lane(lambda lane: fetch_card(self._connections, lane, name))
        if version is not None and not matches_version(card.version, version):
            raise StaleModelError(f"the cluster serves version {card.version} of {name}, not {version}; ask its owner")
        return RemoteModel(self._connections, card, pinned=version is not None)

    def models(self) -> list[ModelInfo]:
        def attempt(lane: int) -> list[ModelInfo]:
            with self._connections.session(lane, 0) as stream, stream.within(ANSWER_SECONDS):
                body = wire.body_of(stream, wire.ask(stream, Call(list_models=Empty())), "the list of models")
                try:
                    return msgspec.json.decode(body.read(body.remaining), type=list[ModelInfo])
                except msgspec.DecodeError:
                    raise body.damaged("it is not valid") from None

        return self._connections.on_any_lane(attempt)

    def status(self, bandwidth: bool = True) -> ClusterStatus:
        """Reports a party that is down, rather than raising."""
        return cluster_status(self._connections, bandwidth)

    def submit(self, files: ShareFiles) -> str:
        """Send a request's two share files. Returns its id while the parties compute."""
        return submission.submit(self._connections, files)

    def fetch(self, request_id: str, folder: PathLike, timeout: float | None = None) -> list[Path]:
        """Wait for a submitted request and write its output shares. The parties then delete theirs."""
        with time_limit(timeout):
            return submission.fetch(self._connections, request_id, Path(folder))

    def deploy(
        self,
        /,
        source: Source,
        name: Name = None,
        *,
        notes: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> RemoteModel:
        """Share a model and serve it, in place of any with that name. The result is pinned to this version."""
        sharing = split_model(self._membership.view, source, name, notes, progress or no_progress, options)
        bundles = {party: partial(sharing.bundle, party) for party in range(len(sharing.shares))}
        return self._deploy(sharing.card, bundles, progress)

    def deploy_bundles(self, folder: PathLike, progress: Progress | None = None) -> RemoteModel:
        """Serve what `share_model` wrote. A party whose bundle is not in the folder must have installed it."""
        return self._deploy(*deployment.bundles_in(self._membership.view, Path(folder)), progress)

    def activate(self, name: str, version: str) -> RemoteModel:
        """Serve a version that the parties hold, once their operators have approved it."""
        deployment.activate(self._connections, check_name(name), check_identifier(version, "model version"))
        return self.model(name, version)

    def remove(self, name: str) -> None:
        call = Call(remove=ModelName(name=check_name(name)))
        replies = in_parallel([partial(self._connections.ask, lane, 0, call) for lane in self._connections.lanes])
        if not any(reply.found for reply in replies):
            raise RefusedError(f"no model named {name} is deployed; list the models")

    def set_row_cap(self, name: str, client: str, rows: int | None) -> None:
        """Cap the rows that a client ("*" for each without a cap of its own) may ever send to the model.

        Lanes do not talk to each other, so each enforces an equal part.
        """
        if rows is not None and not (isinstance(rows, int) and 0 <= rows < 1 << 62):
            raise InputError(f"{rows!r} is not a number of rows; give 0 or more, or None for no cap")
        members = self._membership.cluster.client_names
        if client not in (*members, "*"):
            raise InputError(f"cluster.toml has no client named {client!r}; choose from {', '.join(members)} or *")
        lanes = self._connections.lanes
        for lane in lanes:
            part = None if rows is None else (rows + lane) // len(lanes)
            call = Call(set_cap=Cap(model=check_name(name), client=client, rows=part))
            for party in self._membership.cluster.evaluators:
                self._connections.ask(lane, party, call)

    def usage(self, name: str) -> list[Usage]:
        totals: dict[str, Usage] = {}
        for lane in self._connections.lanes:
            for row in self._connections.ask(lane, 0, Call(usage=ModelName(name=check_name(name)))).usage:
                before = totals.get(row.client, Usage(row.client, 0, None))
                cap = (before.cap or 0) + row.cap if row.HasField("cap") else before.cap
                totals[row.client] = Usage(row.client, before.rows + row.rows, cap)
        return [totals[client] for client in sorted(totals)]

    def _deploy(self, card: ModelCard, bundles: deployment.Bundles, progress: Progress | None) -> RemoteModel:
        deployment.upload(self._connections, bundles, progress or no_progress)
        deployment.activate(self._connections, card.name, card.version)
        return RemoteModel(self._connections, card, pinned=True)
