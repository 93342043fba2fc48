"""identity.pem: a member's private keys with their certificates, oldest first."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519

from mpc_runtime.errors import InputError
from mpc_runtime.service.files import PathLike, read_small, write_atomically
from mpc_runtime.service.trust.certificates import CERTIFICATE_FILE, SIGNATURE, Certificate, issue, parse_certificate

IDENTITY_FILE = "identity.pem"
_PEM_BLOCK = re.compile(rb"-----BEGIN [A-Z ]+-----[^-]*-----END [A-Z ]+-----")


@dataclass(frozen=True)
class Identity:
    certificate: Certificate
    key: ec.EllipticCurvePrivateKey = field(repr=False)
    box_key: x25519.X25519PrivateKey = field(repr=False)

    @property
    def key_pem(self) -> bytes:
        return _private_pem(self.key)

    def sign(self, message: bytes) -> bytes:
        return self.key.sign(message, SIGNATURE)


def create_identity(folder: PathLike, role: str, name: str | None = None, days: float = 365) -> Path:
    """Make a member's keys in `folder`. Returns the certificate, which is all that the others need."""
    if (Path(folder) / IDENTITY_FILE).exists():
        raise InputError(f"{folder} already holds an identity; renew that one, or choose another folder")
    return _append(Path(folder), [], role, name or role, days)


def renew_identity(folder: PathLike, days: float = 365) -> Path:
    """Make new keys and a new certificate. The old ones stay in use until the folder's cluster.toml pins it."""
    earlier = read_identities(Path(folder) / IDENTITY_FILE)
    return _append(Path(folder), earlier, earlier[-1].certificate.role, earlier[-1].certificate.name, days)


def read_identities(path: Path) -> list[Identity]:
    blocks = _PEM_BLOCK.findall(read_small(path))
    damaged = InputError(f"{path} is damaged or is no identity file; restore it, or create a new identity")
    if not blocks or len(blocks) % 3:
        raise damaged
    identities = []
    for start in range(0, len(blocks), 3):
        certificate = parse_certificate(blocks[start], path)
        try:
            key, box_key = (serialization.load_pem_private_key(pem, None) for pem in blocks[start + 1 : start + 3])
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise damaged from None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or not isinstance(box_key, x25519.X25519PrivateKey):
            raise damaged
        if key.public_key() != certificate.public_key:
            raise damaged
        identities.append(Identity(certificate, key, box_key))
    return identities


def _append(folder: Path, earlier: list[Identity], role: str, name: str, days: float) -> Path:
    key, box_key = ec.generate_private_key(ec.SECP256R1()), x25519.X25519PrivateKey.generate()
    certificate = issue(key, box_key, role, name, days, tuple(identity.key for identity in earlier[-8:]))
    identities = [*earlier, Identity(certificate, key, box_key)]
    entries = (each.certificate.pem + each.key_pem + _private_pem(each.box_key) for each in identities)
    write_atomically(folder / IDENTITY_FILE, entries)
    return write_atomically(folder / CERTIFICATE_FILE, [certificate.pem], 0o644)


def _private_pem(key: ec.EllipticCurvePrivateKey | x25519.X25519PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
