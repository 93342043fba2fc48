"""Names and identifiers. They reach paths and logs, so each is checked where it arrives."""

import re
import secrets
import time

from mpc_runtime.errors import InputError, RefusedError

# Parties remember a request's id for this long, and refuse older ones, which they could not tell from a replay.
REQUEST_ID_SECONDS = 7 * 86400
_CLOCK_SKEW_SECONDS = 86400
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_IDENTIFIER = re.compile(r"[0-9a-f]{32}")
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]{1,253}):([0-9]{1,5})")


def check_name(name: str, what: str = "model") -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            f"{str(name)[:80]!r} is not a valid {what} name; use up to 64 letters, digits, dots, dashes and "
            "underscores, starting with a letter or digit"
        )
    return name


def safe_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")[:56] or "model"


def check_identifier(text: str, what: str) -> str:
    if not isinstance(text, str) or not _IDENTIFIER.fullmatch(text):
        raise InputError(f"{str(text)[:80]!r} is not a {what}, which has 32 hexadecimal digits")
    return text


def split_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match[2]) < 65536:
        raise InputError(f"{address[:80]!r} is not an address; write HOST:PORT, or [IPV6]:PORT")
    return match[1], int(match[2])


def new_request_id() -> str:
    return f"{int(time.time()):010x}{secrets.token_hex(11)}"


def check_request_id(request_id: str) -> None:
    age = time.time() - int(check_identifier(request_id, "request id")[:10], 16)
    if not -_CLOCK_SKEW_SECONDS < age < REQUEST_ID_SECONDS:
        raise RefusedError(
            f"request {request_id} is over {REQUEST_ID_SECONDS // 86400} days old or dated in the future; "
            "check the clocks and share the input again"
        )


def oldest_request_id() -> str:
    """Every id that sorts before this one is refused for its age."""
    return f"{int(time.time()) - REQUEST_ID_SECONDS - _CLOCK_SKEW_SECONDS:010x}"


def matches_version(version: str, prefix: str) -> bool:
    if not isinstance(prefix, str) or not re.fullmatch(r"[0-9a-f]{8,32}", prefix):
        raise InputError(f"{str(prefix)[:80]!r} is not a model version; give its first 8 to 32 hexadecimal digits")
    return version.startswith(prefix)
