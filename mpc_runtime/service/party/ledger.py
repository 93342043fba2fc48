"""What an evaluator must remember across restarts: the requests it ran, and each client's rows and cap."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mpc_runtime.errors import QuotaError, RefusedError, StorageError
from mpc_runtime.service.files import storage_errors
from mpc_runtime.service.names import oldest_request_id
from mpc_runtime.service.results import Usage

EVERY_CLIENT = "*"
_FORMAT_VERSION = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS requests (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS usage (
    model TEXT, client TEXT, used INTEGER NOT NULL DEFAULT 0, cap INTEGER, PRIMARY KEY (model, client)
) WITHOUT ROWID;
PRAGMA user_version = {_FORMAT_VERSION};
"""
_ADD_ROWS = """
INSERT INTO usage (model, client, used) VALUES (?1, ?2, ?3) ON CONFLICT (model, client) DO UPDATE SET used = used + ?3
"""
_SET_CAP = (
    "INSERT INTO usage (model, client, cap) VALUES (?1, ?2, ?3) ON CONFLICT (model, client) DO UPDATE SET cap = ?3"
)


class Ledger:
    def __init__(self, state: Path) -> None:
        self._path = state / "ledger.sqlite"
        self._lock = threading.Lock()
        with storage_errors("write", self._path):
            self._path.touch(0o600)
        self._database = sqlite3.connect(self._path, check_same_thread=False)
        with self._transaction() as database:
            # The party has its state folder to itself, so SQLite can skip its file locks.
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > _FORMAT_VERSION:
                raise StorageError(f"{self._path} has format {version}, and this release reads {_FORMAT_VERSION}")
            if version == 0:
                database.executescript(_SCHEMA)
        self._choose_durability()

    def check(self, request_id: str, model: str, client: str, rows: int) -> None:
        with self._transaction():
            self._check(request_id, model, client, rows)

    @contextmanager
    def charged(self, request_id: str, model: str, client: str, rows: int) -> Iterator[None]:
        """Charge before the block, so that a crash cannot give rows away. Refund if it fails: no output left."""
        with self._transaction() as database:
            self._check(request_id, model, client, rows)
            database.execute("INSERT INTO requests VALUES (?)", (request_id,))
            database.execute(_ADD_ROWS, (model, client, rows))
        try:
            yield
        except Exception:
            with self._transaction() as database:
                database.execute("DELETE FROM requests WHERE id = ?", (request_id,))
                database.execute(_ADD_ROWS, (model, client, -rows))
            raise

    def set_cap(self, model: str, client: str, rows: int | None) -> None:
        with self._transaction() as database:
            database.execute("PRAGMA synchronous = FULL")
            database.execute(_SET_CAP, (model, client, rows))
        self._choose_durability()

    def usage(self, model: str) -> list[Usage]:
        with self._transaction() as database:
            found = database.execute("SELECT client, used, cap FROM usage WHERE model = ? ORDER BY client", (model,))
            return [Usage(*row) for row in found]

    def forget_old_requests(self) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM requests WHERE id < ?", (oldest_request_id(),))

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _check(self, request_id: str, model: str, client: str, rows: int) -> None:
        if self._database.execute("SELECT 1 FROM requests WHERE id = ?", (request_id,)).fetchone():
            raise replayed(request_id)
        query = "SELECT client, used, cap FROM usage WHERE model = ? AND client IN (?, ?)"
        found = {name: (used, cap) for name, used, cap in self._database.execute(query, (model, client, EVERY_CLIENT))}
        used, cap = found.get(client, (0, None))
        if cap is None:
            cap = found.get(EVERY_CLIENT, (0, None))[1]
        if cap is not None and used + rows > cap:
            raise QuotaError(
                f"{client} has used {used} of its {cap} rows of {model}, and this request has {rows}; "
                "ask the model's owner for more"
            )

    def _choose_durability(self) -> None:
        """Either setting survives a killed process. With caps to enforce, pay for surviving a power cut too."""
        with self._transaction() as database:
            capped = database.execute("SELECT 1 FROM usage WHERE cap IS NOT NULL").fetchone()
            database.execute("PRAGMA synchronous = FULL" if capped else "PRAGMA synchronous = NORMAL")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise StorageError(f"cannot use {self._path}: {error}; check the free space, or restore it") from None


def replayed(request_id: str) -> RefusedError:
    return RefusedError(f"request {request_id} was sent before, and runs only once; share the input again")
