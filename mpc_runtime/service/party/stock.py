"""An evaluator's unspent material: models/NAME/VERSION.material/SERIES/, with a series for each recipe and shape.

A series has a mark. No unit at or below it is ever listed, read or accepted again, and it never falls.
Beside each unit is a stamp: the time at which the system saw its file change. No copy of the file has that time.
"""

import functools
import hashlib
import secrets
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.errors import RefusedError
from mpc_runtime.model.plan import Request
from mpc_runtime.model.recipe import recipe
from mpc_runtime.service.files import PARTIAL_SUFFIX, read_small, storage_errors, write_atomically
from mpc_runtime.service.formats import container
from mpc_runtime.service.formats.headers import Material
from mpc_runtime.service.formats.material import check_material
from mpc_runtime.service.formats.reader import Reader
from mpc_runtime.service.names import check_identifier
from mpc_runtime.service.party.logs import audit
from mpc_runtime.service.party.store import ModelStore
from mpc_runtime.service.party_pb2 import Stock as StockState
from mpc_runtime.service.trust.membership import Membership
from mpc_runtime.transport.scope import wait_until

_REQUEST, _MARK, _STAMP = "request.json", "mark", ".stamp"


def series_name(recipe: str, request: bytes) -> str:
    return f"{recipe}-{hashlib.sha256(request).hexdigest()[:32]}"


def _changed(path: Path) -> bytes:
    return b"%d\n" % path.stat().st_ctime_ns


@dataclass(frozen=True)
class Series:
    folder: Path

    @property
    def request(self) -> Request:
        return Request.from_bytes(read_small(self.folder / _REQUEST))

    @property
    def mark(self) -> str:
        path = self.folder / _MARK
        if not path.exists():
            return ""
        return check_identifier(read_small(path).decode("ascii", "replace").strip(), f"mark for {path}")

    def units(self) -> list[str]:
        """Unspent, and oldest first."""
        mark = self.mark
        return sorted(path.stem for path in self.folder.glob("*.unit") if path.stem > mark)

    def path(self, unit: str) -> Path:
        return self.folder / f"{check_identifier(unit, 'unit id')}.unit"

    def stamp(self, unit: str) -> None:
        """A stamp that is lost only makes the unit count as a copy."""
        with suppress(OSError):
            self.path(unit).with_suffix(_STAMP).write_bytes(_changed(self.path(unit)))

    def is_copy(self, unit: str) -> bool:
        try:
            return self.path(unit).with_suffix(_STAMP).read_bytes() != _changed(self.path(unit))
        except OSError:
            return True

    def raise_mark(self, mark: str) -> None:
        """It is on the disk when this returns."""
        if mark > self.mark:
            write_atomically(self.folder / _MARK, [check_identifier(mark, "mark").encode() + b"\n"])

    def erase(self, units: Iterable[str] = ()) -> None:
        """These units, and all that the mark has passed."""
        mark, chosen = self.mark, set(units)
        with storage_errors("clean", self.folder):
            for path in self.folder.iterdir():
                if path.suffix in (".unit", _STAMP) and (path.stem <= mark or path.stem in chosen):
                    path.unlink(missing_ok=True)


class Stock:
    def __init__(self, membership: Membership, store: ModelStore, state: Path, lane: int) -> None:
        self._membership, self._store, self._state, self._lane = membership, store, state, lane
        self._free, self._busy = threading.Condition(), False
        self._fitting_name = functools.cache(self._name_of_series)

    def _name_of_series(self, name: str, version: str, request: bytes) -> str:
        card = self._store.card(name, version)
        return series_name(recipe(card.plan, protocol_named(card.protocol), Request.from_bytes(request)), request)

    def _stored(self, name: str, version: str) -> list[Series]:
        return [
            Series(path.parent) for path in sorted(self._store.material_folder(name, version).glob(f"*/{_REQUEST}"))
        ]

    def series(self, name: str, version: str) -> dict[str, Series]:
        """Those that this release can spend."""
        return {
            each.folder.name: each
            for each in self._stored(name, version)
            if each.folder.name == self._fitting_name(name, version, read_small(each.folder / _REQUEST))
        }

    def outdated(self, name: str, version: str) -> int:
        """The units that it cannot. They stay, in case the parties go back."""
        usable = self.series(name, version)
        return sum(len(each.units()) for each in self._stored(name, version) if each.folder.name not in usable)

    def add(self, reader: Reader, dealer: str) -> None:
        if not self._membership.cluster.has_dealer:
            raise RefusedError(f"this cluster runs {self._membership.cluster.protocol}, which takes no material")
        header, body = container.unpack(reader, Material)
        check_material(self._membership.view, header, self._store.party, self._lane, reader.source)
        self._store.check_usable(header.model, header.version)
        name = series_name(header.recipe, header.request)
        if name != self._fitting_name(header.model, header.version, header.request):
            raise RefusedError(
                f"{reader.source} was made by another release, whose steps for this model are not party "
                f"{self._store.party}'s; install the parties' release at the dealer, and deal again"
            )
        series = Series(self._store.material_folder(header.model, header.version) / name)
        if not (series.folder / _REQUEST).exists():
            write_atomically(series.folder / _REQUEST, [header.request])
        container.write_file(series.path(header.unit), header, container.rest_of(body))
        series.stamp(header.unit)
        if header.unit <= series.mark:
            series.erase()
            raise RefusedError(
                f"{reader.source} is no newer than material that is spent; check the dealer's clock, run one deal at "
                "a time, and deal again"
            )
        audit(self._state, "dealt", model=header.model, version=header.version, unit=header.unit, dealer=dealer)

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """For whoever moves a mark. Unlike a lock, this stops waiting when the request is cancelled."""
        with self._free:
            wait_until(self._free, lambda: not self._busy)
            self._busy = True
        try:
            yield
        finally:
            with self._free:
                self._busy = False
                self._free.notify_all()

    def withdraw(self, series: Series, unit: str) -> Path:
        """Move a spent unit to where it is read. If the party dies, its next start deletes the file."""
        with storage_errors("move", series.path(unit)):
            return series.path(unit).replace(self._state / f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")

    def report(self) -> list[StockState]:
        found = []
        for name in self._store.names():
            version = self._store.current(name)
            for series in self.series(name, version).values() if version else ():
                units, size = series.units(), 0
                for unit in units:
                    with suppress(OSError):
                        size += series.path(unit).stat().st_size
                request = series.request.to_bytes()
                found.append(StockState(model=name, version=version, request=request, units=len(units), size=size))
        return found
