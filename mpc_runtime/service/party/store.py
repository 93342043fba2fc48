"""A party's models on disk: models/NAME/VERSION.model, and a pointer to the version being served.

Files appear whole or not at all. Party 0's pointer decides what the cluster serves, and it moves only once every party
holds the version, so that one rename replaces a model everywhere.
"""

import shutil
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from mpc_runtime.engines.protocol import HELPER
from mpc_runtime.errors import ApprovalError, InputError, RefusedError, StaleModelError
from mpc_runtime.service.files import PARTIAL_SUFFIX, PathLike, read_small, storage_errors, write_atomically
from mpc_runtime.service.formats import container
from mpc_runtime.service.formats.arrays import Arrays, Body, decode_arrays
from mpc_runtime.service.formats.bundles import check_bundle, check_cluster, open_bundle
from mpc_runtime.service.formats.headers import ModelCard, ModelInfo, StoredModel
from mpc_runtime.service.formats.reader import Reader
from mpc_runtime.service.names import check_identifier, check_name, matches_version
from mpc_runtime.service.party.logs import audit
from mpc_runtime.service.party.settings import load_settings, state_folder
from mpc_runtime.service.trust.membership import Membership

_POINTER = "current"
_MAX_WAITING_VERSIONS = 8


@lru_cache(1024)
def _child(folder: Path, name: str) -> Path:
    """Every request looks up the same few paths, and building one takes longer than the system call on it."""
    return folder / name


class ModelStore:
    def __init__(self, membership: Membership, state: Path, require_approval: bool) -> None:
        if membership.party is None:
            raise InputError(f"{membership.folder} belongs to the {membership.role} {membership.name}; give a party's")
        self.party = membership.party
        self._membership, self._state, self._require_approval = membership, state, require_approval
        self._root = state / "models"

    def names(self) -> list[str]:
        """The models being served."""
        return sorted(pointer.parent.name for pointer in self._root.glob(f"*/{_POINTER}"))

    def current(self, name: str) -> str | None:
        pointer = _child(self._folder(name), _POINTER)
        return read_small(pointer).decode("ascii", "replace").strip() if pointer.exists() else None

    def versions(self, name: str) -> list[str]:
        """Oldest first."""
        found = []
        for path in self._folder(name).glob("*.model"):
            with suppress(FileNotFoundError):
                found.append((path.stat().st_mtime_ns, path.stem))
        return [version for _, version in sorted(found)]

    def card(self, name: str, version: str) -> ModelCard:
        return self._open(name, version)[0]

    def load(self, name: str, version: str) -> tuple[ModelCard, Arrays]:
        card, body = self._open(name, version)
        return card, decode_arrays(body)

    def stage(self, bundle: Reader, sender: str | None = None) -> ModelCard:
        """Keep a bundle's share beside the version being served."""
        card, arrays = open_bundle(self._membership.view, self.party, bundle)
        if sender not in (None, card.owner):
            raise RefusedError(f"{bundle.source} was made by {card.owner}, who alone can deploy it")
        self.check_owner(card.name, card.owner)
        header = StoredModel(card, self.party)
        container.write_file(self._path(card.name, card.version), header, container.rest_of(arrays))
        audit(self._state, "staged", model=card.name, version=card.version, owner=card.owner, plan=card.plan_digest)
        current = self.current(card.name)
        for version in [each for each in self.versions(card.name) if each != current][:-_MAX_WAITING_VERSIONS]:
            self.discard(card.name, version)
        return card

    def keep_for_dealer(self, bundle: Reader, sender: str | None) -> None:
        """The dealer is offline when a model is deployed. Its bundle waits here, where it cannot be decrypted."""
        header, sealed = check_bundle(self._membership.view, HELPER, bundle)
        card = header.card
        if sender != card.owner:
            raise RefusedError(f"{bundle.source} was made by {card.owner}, who alone can deploy it")
        self.check_owner(card.name, card.owner)
        container.write_file(
            self._path(card.name, card.version).with_suffix(".dealer"), header, container.rest_of(sealed)
        )

    def dealers_bundle(self, name: str, version: str) -> Body:
        self.check_usable(name, version)
        path = self._path(name, version).with_suffix(".dealer")
        if not path.exists():
            raise RefusedError(f"the dealer's bundle of {name} was not uploaded; deploy again, with party2.bundle")
        return container.file_body(path)

    def material_folder(self, name: str, version: str) -> Path:
        return self._path(name, version).with_suffix(".material")

    def check_owner(self, name: str, owner: str) -> None:
        """A name belongs to the owner who deployed under it, for as long as that owner is a member."""
        check_name(name)
        others = {each.name for each in self._membership.cluster.certificates if each.role == "owner"} - {owner}
        for version in self.versions(name) if others else ():
            if (holder := self.card(name, version).owner) in others:
                raise RefusedError(f"the model {name} belongs to {holder}; choose another name")

    def check_usable(self, name: str, version: str) -> None:
        path = self._path(name, version)
        if not path.exists():
            raise self._missing(name, version)
        if self._require_approval and not path.with_suffix(".approved").exists():
            raise ApprovalError(
                f"party {self.party}'s operator must approve version {version} of {name}; then activate it"
            )

    def approve(self, name: str, version: str) -> None:
        write_atomically(self._path(name, version).with_suffix(".approved"), [])
        audit(self._state, "approved", model=name, version=version)

    def pending(self) -> list[ModelCard]:
        """Versions that were sent here, and are neither approved nor served."""
        return [
            self.card(path.parent.name, path.stem)
            for path in sorted(self._root.glob("*/*.model"))
            if not path.with_suffix(".approved").exists()
            and (self._require_approval or path.stem != self.current(path.parent.name))
        ]

    def activate(self, name: str, version: str) -> None:
        self.check_usable(name, version)
        previous, versions = self.current(name), self.versions(name)
        audit(self._state, "activated", model=name, version=version)
        write_atomically(self._folder(name) / _POINTER, [version.encode() + b"\n"])
        for replaced in versions[: versions.index(version)] + [previous] * (previous in versions):
            if replaced and replaced != version:
                self.discard(name, replaced)

    def discard(self, name: str, version: str) -> None:
        path = self._path(name, version)
        with storage_errors("remove", path):
            path.unlink(missing_ok=True)
            path.with_suffix(".approved").unlink(missing_ok=True)
            path.with_suffix(".dealer").unlink(missing_ok=True)
            shutil.rmtree(self.material_folder(name, version), ignore_errors=True)

    def remove(self, name: str) -> bool:
        folder = self._folder(name)
        if not folder.exists():
            return False
        with storage_errors("remove", folder):
            (folder / _POINTER).unlink(missing_ok=True)
            shutil.rmtree(folder)
        audit(self._state, "removed", model=name)
        return True

    def sweep(self) -> None:
        """Delete what a crash left half written."""
        with storage_errors("clean", self._state):
            for path in self._state.rglob(f".*{PARTIAL_SUFFIX}"):
                path.unlink(missing_ok=True)

    def _open(self, name: str, version: str) -> tuple[ModelCard, Reader]:
        path = self._path(name, version)
        if not path.exists():
            raise self._missing(name, version)
        header, body = container.open_file(path, StoredModel)
        check_cluster(self._membership.view, header.card.cluster, path)
        if (header.card.name, header.card.version, header.party) != (name, version, self.party):
            raise body.damaged("it holds another model, or another party's share")
        return header.card, body

    def _missing(self, name: str, version: str) -> StaleModelError:
        return StaleModelError(f"party {self.party} does not hold version {version} of {name}; deploy it again")

    def _folder(self, name: str) -> Path:
        return _child(self._root, check_name(name))

    def _path(self, name: str, version: str) -> Path:
        return _child(self._folder(name), f"{check_identifier(version, 'model version')}.model")


def install_bundle(folder: PathLike, bundle_file: PathLike, *, state: PathLike | None = None) -> ModelInfo:
    """Give a party its bundle as a file, whether it runs or not. That also approves the version."""
    store, path = _operators_store(folder, state), Path(bundle_file)
    card = store.stage(Reader(*container.file_body(path), path))
    store.approve(card.name, card.version)
    return card.info


def pending_models(folder: PathLike, *, state: PathLike | None = None) -> list[ModelInfo]:
    return [card.info for card in _operators_store(folder, state).pending()]


def approve_model(folder: PathLike, name: str, version: str, *, state: PathLike | None = None) -> ModelInfo:
    store = _operators_store(folder, state)
    held = [each for each in store.versions(name) if matches_version(each, version)]
    if len(held) != 1:
        raise InputError(f"party {store.party} holds no version {version} of {name}; list the pending models")
    store.approve(name, held[0])
    return store.card(name, held[0]).info


def _operators_store(folder: PathLike, state: PathLike | None) -> ModelStore:
    settings = load_settings(folder, state=state)
    return ModelStore(Membership(folder), state_folder(folder, settings), settings.require_approval)
