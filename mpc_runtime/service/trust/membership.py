"""One member's view of its cluster, which follows changes to the files in its folder."""

import logging
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from mpc_runtime.errors import InputError, MpcError, RefusedError
from mpc_runtime.service.files import PathLike, storage_errors
from mpc_runtime.service.trust.cluster import CLUSTER_FILE, Cluster, read_cluster
from mpc_runtime.service.trust.identity import IDENTITY_FILE, Identity, read_identities

_RECHECK_SECONDS = 0.25
_log = logging.getLogger("mpc_runtime")


@dataclass(frozen=True, eq=False)
class View:
    cluster: Cluster
    identities: list[Identity]

    @property
    def identity(self) -> Identity:
        """The newest identity that the cluster pins."""
        pinned = [each for each in self.identities if self.cluster.pins(each.certificate)]
        for identity in reversed(pinned):
            if identity.certificate.in_date:
                return identity
        name = self.identities[-1].certificate.name
        if pinned:
            raise RefusedError(
                f"the certificate of {name} expired on {pinned[-1].certificate.expires:%F}; "
                "renew it, and have the new one added to cluster.toml"
            )
        raise RefusedError(f"cluster.toml does not pin the certificate of {name}; have certificate.pem added to it")


class Membership:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        for name in (IDENTITY_FILE, CLUSTER_FILE):
            with storage_errors("read", self.folder):
                if not (self.folder / name).is_file():
                    raise InputError(
                        f"{self.folder} holds no {name}; give the folder of one member, such as cluster/client or "
                        f"cluster/party0, with its {IDENTITY_FILE} and a copy of {CLUSTER_FILE}"
                    )
        self._lock = threading.Lock()
        self._stamp = self._file_stamp()
        self._view = self._read()
        self._checked = time.monotonic()
        certificate = self._view.identities[-1].certificate
        self.name, self.role, self.party = certificate.name, certificate.role, certificate.party

    @property
    def cluster(self) -> Cluster:
        return self.view.cluster

    @property
    def view(self) -> View:
        """A new object after each change. A file that cannot be used leaves the last good view in force."""
        if time.monotonic() - self._checked > _RECHECK_SECONDS:
            with self._lock:
                self._refresh()
                self._checked = time.monotonic()
        return self._view

    def _refresh(self) -> None:
        stamp = self._file_stamp()
        if stamp == self._stamp:
            return
        self._stamp = stamp
        try:
            view = self._read()
            if (view.cluster.id, view.cluster.protocol) != (self._view.cluster.id, self._view.cluster.protocol):
                raise InputError("it describes another cluster, which needs a restart")
        except MpcError as error:
            _log.error("kept the previous cluster.toml: %s", error)
        else:
            self._view = view
            _log.info("read cluster.toml again")

    def _read(self) -> View:
        return View(read_cluster(self.folder / CLUSTER_FILE), read_identities(self.folder / IDENTITY_FILE))

    def _file_stamp(self) -> object:
        try:
            stats = [(self.folder / name).stat() for name in (CLUSTER_FILE, IDENTITY_FILE)]
        except OSError:
            return None
        return [(stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in stats]
