"""cluster.toml: the public file that gives a cluster's addresses and pins its certificates."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.errors import InputError, RefusedError
from mpc_runtime.service.files import read_toml, write_atomically
from mpc_runtime.service.names import check_identifier, split_address
from mpc_runtime.service.trust.certificates import DEALER, PARTY_ROLES, Certificate, parse_certificate

CLUSTER_FILE = "cluster.toml"
FORMAT_VERSION = 1
EVALUATORS = (0, 1)
_MAX_CERTIFICATES = 400  # a TLS server lists all their subjects in one field of 64 KiB
_MAX_LANES = 256


class _Member(msgspec.Struct, forbid_unknown_fields=True):
    certificate: str


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    id: str
    protocol: str
    lanes: list[list[str]]
    members: list[_Member] = []


@dataclass(frozen=True)
class Cluster:
    id: str
    protocol: str
    lanes: tuple[tuple[str, ...], ...]
    certificates: tuple[Certificate, ...]

    def __post_init__(self) -> None:
        check_identifier(self.id, "cluster id")
        addresses = [split_address(address) for lane in self.lanes for address in lane]
        if not 0 < len(self.lanes) <= _MAX_LANES or any(len(lane) != len(self.evaluators) for lane in self.lanes):
            wanted = "two addresses each: party 0's and party 1's" if self.parties > 1 else "one address each"
            raise InputError(f"give 1 to {_MAX_LANES} lanes of {wanted}")
        if len(set(addresses)) < len(addresses):
            raise InputError("two parties have the same address; give each its own host or port")
        if len(self.certificates) > _MAX_CERTIFICATES:
            raise InputError(f"a cluster can pin {_MAX_CERTIFICATES} certificates; revoke some that are not in use")
        if len({certificate.public_key.public_numbers() for certificate in self.certificates}) < len(self.certificates):
            raise InputError("two certificates have the same key; each member needs its own identity")
        members = {(certificate.name, certificate.role) for certificate in self.certificates}
        party_roles = [role for _, role in members if role in PARTY_ROLES]
        if len(dict(members)) < len(members) or len(set(party_roles)) < len(party_roles):
            raise InputError("a name has two roles, or a party's role has two names; revoke one of the certificates")

    @cached_property
    def parties(self) -> int:
        """Those that run as servers."""
        return protocol_named(self.protocol).servers

    @property
    def evaluators(self) -> tuple[int, ...]:
        """Those that have an address."""
        return EVALUATORS[: self.parties]

    @property
    def client_computes(self) -> bool:
        return protocol_named(self.protocol).client_computes

    @property
    def has_dealer(self) -> bool:
        return protocol_named(self.protocol).has_dealer

    @property
    def holders(self) -> tuple[str, ...]:
        """The roles that get a bundle, in the order of their numbers."""
        return PARTY_ROLES[: self.parties] + (DEALER,) * self.has_dealer

    def check_share_files(self) -> None:
        if self.client_computes:
            raise InputError(f"the client is a party under {self.protocol}, so there are no share files; use infer")

    def check_joint_requests(self) -> None:
        if self.client_computes:
            raise InputError(
                f"under {self.protocol} one client is a party and holds the whole input, so there are no joint "
                "requests; make a cluster with `init --protocol 2pc` for those"
            )

    @cached_property
    def _by_pem(self) -> dict[bytes, Certificate]:
        return {certificate.pem: certificate for certificate in self.certificates}

    def pins(self, certificate: Certificate) -> bool:
        return certificate.pem in self._by_pem

    def member(self, pem: bytes) -> Certificate:
        """Who holds the certificate that a TLS peer presented. Connections outlast revocation, so ask every time."""
        certificate = self._by_pem.get(pem)
        if certificate is None:
            raise RefusedError("this certificate is revoked or unknown; ask the operators to pin it in cluster.toml")
        if not certificate.in_date:
            raise RefusedError(f"the certificate of {certificate.name} expired on {certificate.expires:%F}; renew it")
        return certificate

    @property
    def client_names(self) -> list[str]:
        """Owners count, since they may send requests too."""
        return list(dict.fromkeys(each.name for each in self.certificates if each.role in ("client", "owner")))

    def party_certificates(self, party: int) -> list[Certificate]:
        role = DEALER if self.has_dealer and party == self.parties else PARTY_ROLES[party]
        pinned = [each for each in self.certificates if each.role == role and each.in_date]
        if not pinned:
            holder = "the dealer" if role == DEALER else f"party {party}"
            raise RefusedError(
                f"cluster.toml pins no certificate of {holder} that is in date; its operator must renew it"
            )
        return pinned


def read_cluster(path: Path) -> Cluster:
    document = read_toml(path, _Document)
    if document.format != FORMAT_VERSION:
        raise InputError(f"{path} has format {document.format}, and this release reads {FORMAT_VERSION}; upgrade")
    certificates = (
        parse_certificate(member.certificate.encode(), f"member {number} of {path}")
        for number, member in enumerate(document.members, 1)
    )
    try:
        return Cluster(document.id, document.protocol, tuple(map(tuple, document.lanes)), tuple(certificates))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_cluster(path: Path, cluster: Cluster) -> None:
    lines = [
        "# Public. Every member keeps a copy beside its identity.pem. Parties read it again when it changes.",
        f"format = {FORMAT_VERSION}",
        f'id = "{cluster.id}"',
        f'protocol = "{cluster.protocol}"',
        "",
        "# For each lane, the addresses at which the others reach party 0 and, if it is a server, party 1.",
        "lanes = [",
        *(f"    {json.dumps(lane)}," for lane in cluster.lanes),
        "]",
    ]
    for each in cluster.certificates:
        lines += [
            "",
            f"[[members]]  # {each.name} ({each.role}), until {each.expires:%F}",
            f'certificate = """\n{each.pem.decode()}"""',
        ]
    write_atomically(path, ["\n".join([*lines, ""]).encode()], 0o644)
