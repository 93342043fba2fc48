"""Self-signed certificates that state a name, a role and a key to encrypt files to. No authority is involved."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from mpc_runtime.errors import InputError
from mpc_runtime.service.files import read_small
from mpc_runtime.service.names import check_name

CERTIFICATE_FILE = "certificate.pem"
PARTY_ROLES = ("party0", "party1", "party2")
DEALER = "dealer"
ROLES = (*PARTY_ROLES, DEALER, "owner", "client")
SIGNATURE = ec.ECDSA(hashes.SHA256())
_BOX_KEY_URI = "urn:mpc-runtime:x25519:"
_RENEWAL_URI = "urn:mpc-runtime:renewal:"
_MAX_DAYS = 3650


class CertificateInfo(msgspec.Struct, frozen=True):
    name: str
    role: str
    fingerprint: str
    expires: str


@dataclass(frozen=True)
class Certificate:
    name: str
    role: str
    fingerprint: str
    starts: datetime
    expires: datetime
    pem: bytes
    public_key: ec.EllipticCurvePublicKey
    box_key: bytes
    renewal_proofs: tuple[bytes, ...]

    @property
    def info(self) -> CertificateInfo:
        return CertificateInfo(self.name, self.role, self.fingerprint, self.expires.isoformat())

    @property
    def party(self) -> int | None:
        return PARTY_ROLES.index(self.role) if self.role in PARTY_ROLES else None

    @property
    def in_date(self) -> bool:
        return self.starts <= datetime.now(UTC) < self.expires

    def signed(self, message: bytes, signature: bytes) -> bool:
        try:
            self.public_key.verify(signature, message, SIGNATURE)
        except InvalidSignature:
            return False
        return True

    def renews(self, earlier: "Certificate") -> bool:
        statement = _renewal_statement(self.public_key, self.box_key)
        return self.role == earlier.role and any(earlier.signed(statement, proof) for proof in self.renewal_proofs)


def server_name(role: str) -> str:
    """The name that TLS checks. It is not a host name, so addresses can change and certificates stay."""
    return f"{role}.mpc-runtime.invalid"


def issue(
    key: ec.EllipticCurvePrivateKey,
    box_key: x25519.X25519PrivateKey,
    role: str,
    name: str,
    days: float,
    earlier_keys: tuple[ec.EllipticCurvePrivateKey, ...] = (),
) -> Certificate:
    """`earlier_keys` vouch for the new one, which shows that it belongs to the same holder."""
    if role not in ROLES:
        raise InputError(f"{role!r} is not a role; choose one of {', '.join(ROLES)}")
    if not 0 < days <= _MAX_DAYS:
        raise InputError(f"a certificate cannot last {days} days; choose from 1 to {_MAX_DAYS}")
    subject = x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role),
            x509.NameAttribute(NameOID.COMMON_NAME, check_name(name, "member")),
            # TLS finds a pinned certificate by its subject, so a renewal must not repeat it.
            x509.NameAttribute(NameOID.SERIAL_NUMBER, secrets.token_hex(6)),
        ]
    )
    public_box_key = box_key.public_key().public_bytes_raw()
    statement = _renewal_statement(key.public_key(), public_box_key)
    proofs = [earlier.sign(statement, SIGNATURE) for earlier in earlier_keys]
    names = [
        x509.DNSName(server_name(role)),
        x509.UniformResourceIdentifier(_BOX_KEY_URI + public_box_key.hex()),
        *(x509.UniformResourceIdentifier(_RENEWAL_URI + proof.hex()) for proof in proofs),
    ]
    usages = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if role in PARTY_ROLES else [])]
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), x509.random_serial_number(), now - timedelta(days=1), now + timedelta(days)
    )
    builder = builder.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
    builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    builder = builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    return parse_certificate(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM), "the new certificate")


def parse_certificate(pem: bytes, source: object) -> Certificate:
    try:
        certificate = x509.load_pem_x509_certificate(pem)
        certificate.verify_directly_issued_by(certificate)
        (role,) = certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
        (name,) = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        alternatives = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        uris = alternatives.get_values_for_type(x509.UniformResourceIdentifier)
        (box_key,), proofs = _hex_values(uris, _BOX_KEY_URI), _hex_values(uris, _RENEWAL_URI)
        is_authority = certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
        key = certificate.public_key()
        if is_authority or role.value not in ROLES or len(box_key) != 32:
            raise ValueError
        if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
            raise ValueError
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.ExtensionNotFound):
        raise InputError(
            f"{source} is not a certificate made by mpc-runtime, or is damaged; ask its holder for certificate.pem"
        ) from None
    return Certificate(
        name=check_name(str(name.value), "member"),
        role=str(role.value),
        fingerprint=hashlib.sha256(certificate.public_bytes(Encoding.DER)).hexdigest(),
        starts=certificate.not_valid_before_utc,
        expires=certificate.not_valid_after_utc,
        pem=certificate.public_bytes(Encoding.PEM),
        public_key=key,
        box_key=box_key,
        renewal_proofs=proofs,
    )


def read_certificate(path: Path) -> Certificate:
    """Read certificate.pem, or the one in a role's folder."""
    path = path / CERTIFICATE_FILE if path.is_dir() else path
    pem = read_small(path)
    if b"PRIVATE KEY" in pem:
        raise InputError(f"{path} holds a private key, which must stay with its holder; use certificate.pem")
    return parse_certificate(pem, path)


def _renewal_statement(key: ec.EllipticCurvePublicKey, box_key: bytes) -> bytes:
    return b"mpc-runtime renewal\0" + key.public_bytes(Encoding.X962, PublicFormat.CompressedPoint) + box_key


def _hex_values(uris: list[str], prefix: str) -> tuple[bytes, ...]:
    return tuple(bytes.fromhex(uri.removeprefix(prefix)) for uri in uris if uri.startswith(prefix))
