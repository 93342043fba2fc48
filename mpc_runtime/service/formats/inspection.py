"""What a file holds, and what somebody who takes it would learn."""

from pathlib import Path
from typing import Any

import msgspec

from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.errors import InputError
from mpc_runtime.service.files import PathLike, file_size, read_chunks
from mpc_runtime.service.formats import container
from mpc_runtime.service.formats.headers import (
    Bundle,
    Header,
    InputShare,
    Material,
    ModelCard,
    OutputShare,
    StoredModel,
    kind_of,
)
from mpc_runtime.service.trust import cluster
from mpc_runtime.service.trust.certificates import read_certificate
from mpc_runtime.service.trust.identity import read_identities

_PUBLIC_PLAN = "The model's name, notes, graph, shapes and number formats"
_REVEALS: dict[type[Header], str] = {
    ModelCard: f"{_PUBLIC_PLAN}. It holds no weights.",
    Bundle: f"{_PUBLIC_PLAN}. Its share of the weights is encrypted to its party, and random on its own.",
    StoredModel: f"{_PUBLIC_PLAN}. Its share is random on its own, but gives the weights with another party's.",
    InputShare: "The model, the client and the input's shape. Its share is encrypted to its party.",
    Material: "The model, the dealer and the input's shape. Its masks are encrypted to its party.",
    OutputShare: f"{_PUBLIC_PLAN}, and the client. Its share is random alone, and with the other gives the output.",
}
_REVEALS_OF_WHOLE_WEIGHTS: dict[type[Header], str] = {
    Bundle: f"{_PUBLIC_PLAN}. It holds the whole weights, encrypted to its party.",
    StoredModel: f"{_PUBLIC_PLAN}, and the whole weights.",
}


class FileInfo(msgspec.Struct, frozen=True):
    kind: str
    format_version: int
    size: int
    details: dict[str, Any]
    reveals: str


def inspect_file(path: PathLike) -> FileInfo:
    """Describe a bundle, card, share, certificate, identity or cluster file, after checking that it is whole."""
    path = Path(path)
    size, start = file_size(path), next(read_chunks(path), b"")
    if start.startswith(container.MAGIC):
        header = container.verified_header(path, Header)
        kind = type(header)
        return FileInfo(kind_of(kind), container.FORMAT_VERSION, size, _details(header), _reveals(header))
    if b"PRIVATE KEY-----" in start:
        held = [identity.certificate.info for identity in read_identities(path)]
        reveals = "Private keys. Whoever has this file can act as its member and read what is sent to it."
        return FileInfo("identity", 1, size, {"certificates": msgspec.to_builtins(held)}, reveals)
    if b"[[members]]" in start:
        found = cluster.read_cluster(path)
        members = [certificate.info for certificate in found.certificates]
        details = {"cluster": found.id, "protocol": found.protocol, "lanes": found.lanes, "certificates": members}
        reveals = "The addresses, and each member's name, role and public keys."
        return FileInfo("cluster file", cluster.FORMAT_VERSION, size, msgspec.to_builtins(details), reveals)
    if b"-----BEGIN CERTIFICATE-----" in start:
        reveals = "A member's name, role and public keys."
        return FileInfo("certificate", 1, size, msgspec.to_builtins(read_certificate(path).info), reveals)
    raise InputError(f"{path} is not a bundle, card, share, certificate, identity or cluster file")


def _reveals(header: Header) -> str:
    if isinstance(header, Bundle | StoredModel) and protocol_named(header.card.protocol).client_computes:
        return _REVEALS_OF_WHOLE_WEIGHTS[type(header)]
    return _REVEALS[type(header)]


def _details(header: Header) -> dict[str, Any]:
    if isinstance(header, ModelCard):
        plan = header.plan
        ports = {"inputs": plan.inputs, "outputs": plan.outputs}
        return {
            "cluster": header.cluster,
            **msgspec.to_builtins(header.info),
            "ring": plan.ring,
            **{
                side: {port.name: f"{port.dtype}{list(port.shape)}{' (public)' * port.public}" for port in ports[side]}
                for side in ports
            },
        }
    fields = msgspec.structs.asdict(header)
    details = _details(fields.pop("card")) if "card" in fields else {}
    return details | {name: value for name, value in fields.items() if isinstance(value, str | int | float)}
