"""Logs and the audit log, one JSON object a line. Only public facts go in: names, versions, sizes and times."""

import json
import logging
import os
import sys
import threading
import traceback
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType

from mpc_runtime.errors import MpcError, StorageError
from mpc_runtime.service.files import storage_errors

AUDIT_FILE = "audit.jsonl"
_logger = logging.getLogger("mpc_runtime")


def _line(event: str, fields: dict[str, object]) -> str:
    return json.dumps({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "event": event, **fields})


class _JsonFormatter(logging.Formatter):
    def __init__(self, constants: dict[str, object]) -> None:
        super().__init__()
        self._constants = constants

    def format(self, record: logging.LogRecord) -> str:
        fields = {"level": record.levelname.lower(), **self._constants, **getattr(record, "fields", {})}
        return _line(record.getMessage(), fields)


def log_as_json(**constants: object) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(constants))
    _logger.handlers, _logger.propagate = [handler], False
    _logger.setLevel(logging.INFO)
    sys.excepthook = _log_unexpected
    threading.excepthook = lambda hooked: _log_unexpected(hooked.exc_type, hooked.exc_value, hooked.exc_traceback)


def _log_unexpected(kind: type[BaseException], error: BaseException | None, trace: TracebackType | None) -> None:
    """The text of an error that is not ours could quote a share, so only its type and place are kept."""
    places = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(trace)]
    text = {"error": str(error)} if isinstance(error, MpcError) else {}
    _logger.error("internal error", extra={"fields": {"type": kind.__name__, "at": places, **text}})


def info(event: str, **fields: object) -> None:
    _logger.info(event, extra={"fields": fields})


def warning(event: str, **fields: object) -> None:
    _logger.warning(event, extra={"fields": fields})


def public_error(error: Exception, party: int) -> MpcError:
    """The error as others may see it."""
    if isinstance(error, StorageError) and not str(error).startswith("party "):
        return StorageError(f"party {party}: {error}")
    if isinstance(error, MpcError):
        return error
    if isinstance(error, MemoryError):
        return MpcError(f"party {party} ran out of memory; send smaller batches, or lower its memory_bytes")
    _log_unexpected(type(error), error, error.__traceback__)
    return MpcError(f"party {party} had an internal error ({type(error).__name__}); its log says where")


def audit(state: Path, event: str, **fields: object) -> None:
    """Opens the file for each line, so that it can be rotated and other processes can add to it."""
    path = state / AUDIT_FILE
    with storage_errors("write", path), open(path, "ab", opener=_open_privately) as file:
        file.write(_line(event, fields).encode() + b"\n")


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
