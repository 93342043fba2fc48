"""Creating a cluster, and changing who belongs to it."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.errors import InputError
from mpc_runtime.service.files import PathLike, storage_errors
from mpc_runtime.service.names import check_name
from mpc_runtime.service.trust.certificates import Certificate, CertificateInfo, read_certificate
from mpc_runtime.service.trust.cluster import CLUSTER_FILE, Cluster, read_cluster, write_cluster
from mpc_runtime.service.trust.identity import IDENTITY_FILE, create_identity

Addresses = Sequence[Sequence[str]]
_DEFAULT_LANE = ("127.0.0.1:7100", "127.0.0.1:7101")
_FINGERPRINT_PREFIX_DIGITS = 8


def init_cluster(
    folder: PathLike,
    *,
    protocol: str = "3pc",
    addresses: Addresses | None = None,
    clients: Sequence[str] = ("client",),
    days: float = 365,
) -> list[Path]:
    """Make every member's folder on this machine, which therefore sees every key. Returns the folders."""
    folder = Path(folder)
    cluster = _empty_cluster(protocol, addresses or [_DEFAULT_LANE[: protocol_named(protocol).servers]])
    members = [(role, role) for role in (*cluster.holders, "owner")]
    members += [(check_name(name, "client"), "client") for name in clients]
    if len({name.lower() for name, _ in members}) < len(members):
        raise InputError("each client needs a name of its own, which is not a party's or the owner's")
    for path in (folder / CLUSTER_FILE, *(folder / name / IDENTITY_FILE for name, _ in members)):
        _refuse_to_overwrite(path)
    certificates = [read_certificate(create_identity(folder / name, role, name, days)) for name, role in members]
    folders = [folder / name for name, _ in members]
    for place in (*folders, folder):
        write_cluster(place / CLUSTER_FILE, replace(cluster, certificates=tuple(certificates)))
    return folders


def create_cluster(
    cluster_file: PathLike, certificates: Iterable[PathLike], addresses: Addresses, protocol: str = "3pc"
) -> None:
    """Write a cluster file from the certificates that the organisations handed over."""
    path = _cluster_files(cluster_file)[0]
    _refuse_to_overwrite(path)
    pinned = tuple(read_certificate(Path(certificate)) for certificate in certificates)
    cluster = replace(_empty_cluster(protocol, addresses), certificates=pinned)
    if len({certificate.name for certificate in pinned}) < len(pinned):
        raise InputError("two certificates have the same name; each member needs a name of its own")
    for role in cluster.holders:
        if all(certificate.role != role for certificate in pinned):
            raise InputError(f"no certificate has the role {role}, which {protocol} needs; ask its operator for one")
    write_cluster(path, cluster)


def list_certificates(cluster_file: PathLike) -> list[CertificateInfo]:
    return [certificate.info for certificate in read_cluster(_cluster_files(cluster_file)[0]).certificates]


def add_certificate(cluster_file: PathLike, certificate: PathLike, role: str = "client") -> CertificateInfo:
    """Pin a renewal, or a new member. A new member's certificate must claim the `role` that you mean to grant."""
    new = read_certificate(Path(certificate))
    if not new.in_date:
        raise InputError(f"{certificate} is valid from {new.starts:%F} to {new.expires:%F}; ask for a renewed one")

    def add(pinned: tuple[Certificate, ...]) -> tuple[Certificate, ...]:
        namesakes = [each for each in pinned if each.name == new.name]
        if new in namesakes:
            return pinned
        if namesakes and not any(new.renews(each) for each in namesakes):
            raise InputError(
                f"{new.name} is already a member, and {certificate} is not a renewal made with its key; "
                "ask for a certificate with another name, or revoke the member first"
            )
        if not namesakes and new.role != role:
            raise InputError(f"{certificate} claims the role {new.role}, not {role}; name that role to grant it")
        return (*pinned, new)

    _edit(cluster_file, add)
    return new.info


def revoke(cluster_file: PathLike, name_or_fingerprint: str) -> list[CertificateInfo]:
    """Unpin all certificates of a member, or one certificate by the start of its fingerprint."""

    def matches(certificate: Certificate) -> bool:
        by_fingerprint = len(name_or_fingerprint) >= _FINGERPRINT_PREFIX_DIGITS
        return certificate.name == name_or_fingerprint or (
            by_fingerprint and certificate.fingerprint.startswith(name_or_fingerprint.lower())
        )

    pinned = read_cluster(_cluster_files(cluster_file)[0]).certificates
    revoked = [certificate.info for certificate in pinned if matches(certificate)]
    if not revoked:
        names = ", ".join(dict.fromkeys(certificate.name for certificate in pinned))
        raise InputError(f"no member or fingerprint matches {name_or_fingerprint!r}; the members are {names}")
    _edit(cluster_file, lambda certificates: tuple(each for each in certificates if not matches(each)))
    return revoked


def _empty_cluster(protocol: str, addresses: Addresses) -> Cluster:
    return Cluster(secrets.token_hex(16), protocol_named(protocol).name, tuple(map(tuple, addresses)), ())


def _refuse_to_overwrite(path: Path) -> None:
    with storage_errors("read", path):
        if path.exists():
            raise InputError(f"{path} exists, and replacing it would lock its users out; choose another folder")


def _cluster_files(place: PathLike) -> list[Path]:
    """The file itself, or a folder's file and then the copies in its members' folders."""
    path = Path(place)
    with storage_errors("read", path):
        return [path / CLUSTER_FILE, *sorted(path.glob(f"*/{CLUSTER_FILE}"))] if path.is_dir() else [path]


def _edit(place: PathLike, change: Callable[[tuple[Certificate, ...]], tuple[Certificate, ...]]) -> None:
    clusters = {path: read_cluster(path) for path in _cluster_files(place)}
    cluster_id = next(iter(clusters.values())).id
    changed = {
        path: replace(cluster, certificates=change(cluster.certificates))
        for path, cluster in clusters.items()
        if cluster.id == cluster_id
    }
    for path, cluster in changed.items():
        write_cluster(path, cluster)
