"""A request's input and output shares as files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from numpy.typing import ArrayLike

from mpc_runtime.errors import InputError
from mpc_runtime.model.frames import in_stored_order
from mpc_runtime.model.sharing import combine_outputs, split_inputs
from mpc_runtime.service.files import PathLike
from mpc_runtime.service.formats import container, sealing
from mpc_runtime.service.formats.arrays import Arrays, decode_arrays, encode_arrays
from mpc_runtime.service.formats.bundles import check_cluster, read_card
from mpc_runtime.service.formats.headers import InputShare, ModelCard, OutputShare
from mpc_runtime.service.names import new_request_id
from mpc_runtime.service.results import Result, Stats
from mpc_runtime.service.trust.cluster import EVALUATORS
from mpc_runtime.service.trust.membership import Membership, View

Inputs = Mapping[str, ArrayLike]
ShareFiles = PathLike | Iterable[PathLike]
_Share = TypeVar("_Share", InputShare, OutputShare)


def share_input(client_folder: PathLike, card_file: PathLike, inputs: Inputs, out_folder: PathLike) -> list[Path]:
    """Write an input's shares, each encrypted to its party. Needs no network."""
    return write_input_shares(Membership(client_folder).view, read_card(card_file), inputs, Path(out_folder))


def write_input_shares(view: View, card: ModelCard, inputs: Inputs, folder: Path) -> list[Path]:
    view.cluster.check_share_files()
    check_cluster(view, card.cluster, f"the card of {card.name}")
    request, shares = split_inputs(card.plan, in_stored_order(inputs, card.notes))
    request_id, client, paths = new_request_id(), view.identity.certificate.name, []
    for party, share in enumerate(shares):
        key, wrapped = sealing.new_key(view.cluster.party_certificates(party))
        header = InputShare(
            card.cluster, card.name, card.version, request_id, request.to_bytes(), client, party, wrapped
        )
        body = sealing.seal(key, header, encode_arrays(share))
        paths.append(container.write_file(share_path(folder, InputShare, party), header, body))
    return paths


def share_path(folder: Path, kind: type[_Share], party: int) -> Path:
    return folder / f"{'input' if kind is InputShare else 'output'}{party}.share"


def matching_shares(files: ShareFiles, kind: type[_Share]) -> list[tuple[Path, _Share]]:
    """The two files of one request, in the parties' order."""
    paths = (
        [Path(file) for file in files] if isinstance(files, Iterable) and not isinstance(files, str) else [Path(files)]
    )
    if len(paths) == 1 and paths[0].is_dir():
        paths = [share_path(paths[0], kind, party) for party in EVALUATORS]
    shares = sorted(((path, container.verified_header(path, kind)) for path in paths), key=lambda pair: pair[1].party)
    if tuple(header.party for _, header in shares) != EVALUATORS:
        raise InputError("give two share files, one of party 0 and one of party 1, or the folder that holds them")
    (first_path, first), (second_path, second) = shares
    for what, a, b in zip(("clusters", "models", "requests"), _origin(first), _origin(second), strict=True):
        if a != b:
            raise InputError(f"{first_path} and {second_path} belong to different {what}; give both shares of one")
    return shares


def reconstruct(files: ShareFiles) -> Result:
    """Combine the two output shares of a request."""
    shares = matching_shares(files, OutputShare)
    headers = [header for _, header in shares]
    arrays = [decode_arrays(container.open_file(path, OutputShare)[1]) for path, _ in shares]
    stats = Stats(
        max(header.seconds for header in headers),
        sum(header.bytes_sent for header in headers),
        max(header.rounds for header in headers),
    )
    return combine(headers[0].card, headers[0].request_id, arrays, stats)


def combine(card: ModelCard, request_id: str, shares: Sequence[Arrays], stats: Stats) -> Result:
    return Result(combine_outputs(card.plan, shares), stats, card.name, card.version, request_id, card.notes)


def _origin(header: InputShare | OutputShare) -> tuple[str, str, str]:
    if isinstance(header, InputShare):
        return header.cluster, header.version, header.request_id
    return header.card.cluster, header.card.version, header.request_id
