"""A model's bundles: one for each party, encrypted to it and signed by the owner."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from mpc_runtime.engines.protocol import Stored
from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.errors import InputError, RefusedError
from mpc_runtime.service.files import PathLike, write_atomically
from mpc_runtime.service.formats import container, sealing
from mpc_runtime.service.formats.arrays import Body, encode_arrays
from mpc_runtime.service.formats.headers import Bundle, ModelCard
from mpc_runtime.service.formats.reader import Reader
from mpc_runtime.service.names import check_name, safe_name
from mpc_runtime.service.results import Progress, no_progress
from mpc_runtime.service.trust.membership import Membership, View

if TYPE_CHECKING:
    import onnx

    from mpc_runtime.model.loading import Model

# Also a function over secret tensors or a torch module, with `example_inputs`.
Source: TypeAlias = "PathLike | onnx.ModelProto | Model | Callable[..., Any]"
Name: TypeAlias = "str | Any | None"  # example inputs may stand in the name's place
CARD_FILE = "model.card"
_MAX_NOTES_BYTES = 1 << 20


@dataclass(frozen=True)
class Sharing:
    card: ModelCard
    shares: list[Stored] = field(repr=False)
    view: View

    def bundle(self, party: int) -> Body:
        key, wrapped = sealing.new_key(self.view.cluster.party_certificates(party))
        unsigned = Bundle(self.card, party, wrapped, b"")
        header = msgspec.structs.replace(unsigned, signature=self.view.identity.sign(unsigned.statement))
        return container.pack(header, sealing.seal(key, header, encode_arrays(self.shares[party])))


def default_name(source: Source) -> str:
    """The file's name; without a file, a fresh one, so that one model never replaces another by chance."""
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        return safe_name(Path(source).stem)
    return f"model-{secrets.token_hex(4)}"


def name_and_options(source: Source, name: Name, options: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """`deploy(module, example_inputs)` has the examples where a file has its name."""
    if callable(source) and not isinstance(name, str | None) and "example_inputs" not in options:
        return None, {**options, "example_inputs": name}
    return name, dict(options)


def split_model(
    view: View,
    source: Source,
    name: Name,
    notes: Mapping[str, Any] | None,
    progress: Progress,
    options: Mapping[str, Any],
) -> Sharing:
    from mpc_runtime.model.loading import Model, load_model
    from mpc_runtime.model.options import Options
    from mpc_runtime.model.sharing import split_weights
    from mpc_runtime.program.tracing import trace

    owner = view.identity.certificate
    if owner.role != "owner":
        raise RefusedError(f"{owner.name} has the role {owner.role}, and only an owner can deploy; use its folder")
    name, options = name_and_options(source, name, options)
    examples = options.pop("example_inputs", None)
    name = default_name(source) if name is None else check_name(name)
    public_notes = _as_json(notes or {})
    chosen = Options.named(options)
    if options and isinstance(source, Model):
        raise InputError("this model is loaded already; give the options when you load it")
    progress("sharing", 0, 1)
    if callable(source):
        source = trace(source, examples)
    elif examples is not None:
        raise InputError("example_inputs go with a function or a torch module; this model declares its own inputs")
    model = source if isinstance(source, Model) else load_model(source, chosen)
    cluster, plan = view.cluster, model.plan
    created = datetime.now(UTC).isoformat(timespec="seconds")
    card = ModelCard(
        cluster.id, name, cluster.protocol, owner.name, created, secrets.token_hex(16), public_notes, plan.digest,
        plan.to_bytes(),
    )  # fmt: skip
    shares = split_weights(model, protocol_named(cluster.protocol))[: len(cluster.holders)]
    progress("sharing", 1, 1)
    return Sharing(card, shares, view)


def share_model(
    owner_folder: PathLike,
    source: Source,
    out_folder: PathLike,
    name: Name = None,
    *,
    notes: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> list[Path]:
    """Write each party's bundle, and the public model card. Needs no network."""
    sharing = split_model(Membership(owner_folder).view, source, name, notes, progress or no_progress, options)
    folder = Path(out_folder)
    parties = range(len(sharing.shares))
    paths = [write_atomically(bundle_path(folder, party), sharing.bundle(party).chunks) for party in parties]
    return [*paths, container.write_file(folder / CARD_FILE, sharing.card)]


def bundle_path(folder: Path, party: int) -> Path:
    return folder / f"party{party}.bundle"


def read_card(file: PathLike) -> ModelCard:
    path = Path(file)
    return container.verified_header(path / CARD_FILE if path.is_dir() else path, ModelCard)


def open_bundle(view: View, party: int, reader: Reader) -> tuple[ModelCard, Reader]:
    """Check where a bundle comes from and whom it is for. Returns a reader of its arrays."""
    header, sealed = check_bundle(view, party, reader)
    return header.card, sealing.unseal(view.identities, header, sealed)


def check_bundle(view: View, party: int, reader: Reader) -> tuple[Bundle, Reader]:
    header, sealed = container.unpack(reader, Bundle)
    card = header.card
    check_cluster(view, card.cluster, reader.source)
    if header.party != party:
        raise RefusedError(f"{reader.source} is for party {header.party}, and this is party {party}")
    owners = [each for each in view.cluster.certificates if (each.name, each.role) == (card.owner, "owner")]
    if not any(owner.in_date and owner.signed(header.statement, header.signature) for owner in owners):
        raise RefusedError(
            f"{reader.source} was altered, or is not signed by an owner that party {party} pins; share the model again"
        )
    check_name(card.name)
    if card.plan.digest != card.plan_digest or card.protocol != view.cluster.protocol:
        raise reader.damaged("its card does not describe its plan")
    return header, sealed


def check_cluster(view: View, cluster_id: str, source: object) -> None:
    if cluster_id != view.cluster.id:
        raise RefusedError(f"{source} was made for another cluster; make it again with this cluster's folder")


def _as_json(notes: Mapping[str, Any]) -> dict[str, Any]:
    try:
        encoded = msgspec.json.encode(notes)
        if len(encoded) > _MAX_NOTES_BYTES:
            raise InputError(f"a model's notes may take {_MAX_NOTES_BYTES >> 20} MiB as JSON; shorten them")
        return msgspec.json.decode(encoded, type=dict[str, Any])
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise InputError(f"a model's notes must be a JSON object: {error}") from None
