"""The header of each kind of file."""

import hashlib
from functools import cached_property
from typing import Any

import msgspec

from mpc_runtime.model.plan import Plan


class ModelInfo(msgspec.Struct, frozen=True):
    name: str
    version: str
    protocol: str
    owner: str
    created: str
    notes: dict[str, Any]
    plan_digest: str


class Header(msgspec.Struct, frozen=True, tag_field="kind"):
    pass


class ModelCard(Header, frozen=True, dict=True, tag="model card"):
    """All that is public about one sharing of a model."""

    cluster: str
    name: str
    protocol: str
    owner: str
    created: str
    sharing: str  # random, so that bundles of two sharings never pass for one
    notes: dict[str, Any]
    plan_digest: str
    plan_bytes: bytes

    @cached_property
    def version(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:32]

    @cached_property
    def plan(self) -> Plan:
        return Plan.from_bytes(self.plan_bytes)

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(self.name, self.version, self.protocol, self.owner, self.created, self.notes, self.plan_digest)


class Bundle(Header, frozen=True, tag="bundle"):
    card: ModelCard
    party: int
    keys: tuple[bytes, ...]
    signature: bytes

    @property
    def statement(self) -> bytes:
        """What the owner signs. Only the owner and the party know the body's key, so that vouches for the body."""
        return msgspec.json.encode(["mpc-runtime bundle", self.card.version, self.party, self.keys])


class StoredModel(Header, frozen=True, tag="stored model"):
    card: ModelCard
    party: int


class InputShare(Header, frozen=True, tag="input share"):
    cluster: str
    model: str
    version: str
    request_id: str
    request: bytes
    client: str
    party: int
    keys: tuple[bytes, ...]


class OutputShare(Header, frozen=True, tag="output share"):
    card: ModelCard
    request_id: str
    client: str
    party: int
    seconds: float
    bytes_sent: int
    rounds: int


class Material(Header, frozen=True, tag="material"):
    cluster: str
    model: str
    version: str
    request: bytes
    dealer: str
    unit: str
    lane: int
    party: int
    recipe: str  # see model/recipe.py
    keys: tuple[bytes, ...] = ()
    signature: bytes = b""

    @property
    def statement(self) -> bytes:
        """What the dealer signs. As in a bundle, the key vouches for the body."""
        return msgspec.json.encode(["mpc-runtime material", msgspec.structs.replace(self, signature=b"")])


AnyHeader = ModelCard | Bundle | StoredModel | InputShare | OutputShare | Material


def kind_of(header_type: type[Header]) -> str:
    return str(header_type.__struct_config__.tag)
