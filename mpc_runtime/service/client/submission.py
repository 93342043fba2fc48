"""Sending share files, and collecting the output shares later."""

from contextlib import suppress
from pathlib import Path

from mpc_runtime.errors import MpcError, PartyError, RefusedError
from mpc_runtime.model.plan import Request
from mpc_runtime.service import wire
from mpc_runtime.service.client.connections import Connections
from mpc_runtime.service.client.model import fetch_card
from mpc_runtime.service.formats import container
from mpc_runtime.service.formats.headers import InputShare, OutputShare
from mpc_runtime.service.formats.shares import ShareFiles, matching_shares, share_path
from mpc_runtime.service.names import check_identifier
from mpc_runtime.service.party_pb2 import Call, Empty, RequestId
from mpc_runtime.service.trust.cluster import EVALUATORS


def submit(connections: Connections, files: ShareFiles) -> str:
    connections.membership.cluster.check_share_files()
    (first, header), (second, _) = matching_shares(files, InputShare)

    def attempt(lane: int) -> None:
        if connections.supply:
            card = fetch_card(connections, lane, header.model)
            connections.stock_up(lane, card, header.request_id, Request.from_bytes(header.request))
        # Party 0 starts the request, so it hears last.
        connections.ask(lane, 1, Call(submit=Empty()), container.file_body(second))
        try:
            connections.ask(lane, 0, Call(submit=Empty()), container.file_body(first))
        except MpcError:
            _forget(connections, lane, header.request_id, (1,))
            raise

    connections.on_any_lane(attempt)
    return header.request_id


def fetch(connections: Connections, request_id: str, folder: Path) -> list[Path]:
    connections.membership.cluster.check_share_files()
    check_identifier(request_id, "request id")
    failure: MpcError = RefusedError(
        f"no output of request {request_id} waits for {connections.membership.name}: it was collected, has expired, "
        "or was lost in a restart; share the input and submit it again"
    )
    for lane in connections.lanes:
        try:
            first = _fetch_share(connections, lane, 0, request_id, folder)
            second = first and _fetch_share(connections, lane, 1, request_id, folder)
        except PartyError as error:
            failure = error
            continue
        _forget(connections, lane, request_id, EVALUATORS)  # half a request is of no use either
        if first and second:
            return [first, second]
    raise failure


def _fetch_share(connections: Connections, lane: int, party: int, request_id: str, folder: Path) -> Path | None:
    with connections.session(lane, party) as stream:
        reply = wire.ask(stream, Call(fetch=RequestId(id=request_id)))
        if not reply.found:
            return None
        header, body = container.unpack(wire.body_of(stream, reply, f"the output of party {party}"), OutputShare)
        return container.write_file(share_path(folder, OutputShare, party), header, container.rest_of(body))


def _forget(connections: Connections, lane: int, request_id: str, parties: tuple[int, ...]) -> None:
    for party in parties:
        with suppress(MpcError):  # it expires in any case
            connections.ask(lane, party, Call(forget=RequestId(id=request_id)))
