"""party.toml: what one operator decides alone."""

import ipaddress
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec

from mpc_runtime.errors import InputError
from mpc_runtime.service.files import PathLike, read_toml
from mpc_runtime.service.names import split_address

SETTINGS_FILE = "party.toml"
_Seconds = Annotated[float, msgspec.Meta(gt=0, le=30 * 86400)]
_CGROUP_MEMORY_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_CGROUP_CPU_FILES = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)
_PROXY = re.compile(r"http://([^@/\s]+@)?(?P<address>[^@/\s]+)/?")


def usable_memory() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in _CGROUP_MEMORY_FILES:
        with suppress(OSError, ValueError):
            limits.append(int(Path(name).read_text()))
    return min(limits)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _CGROUP_CPU_FILES:
        with suppress(OSError, ValueError):  # no quota is written as "max", or as -1
            quota, period = (int(number) for name in names for number in Path(name).read_text().split())
            cores = min(cores, max(1, quota // period)) if quota > 0 else cores
    return cores


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    listen: str | None = None
    lane: Annotated[int, msgspec.Meta(ge=0)] = 0
    state: str | None = None
    proxy: str | None = None
    metrics: str | None = None
    threads: Annotated[int, msgspec.Meta(ge=1, le=1024)] = msgspec.field(default_factory=usable_cores)
    device: str = "cpu"
    memory_bytes: Annotated[int, msgspec.Meta(ge=1, le=1 << 60)] = msgspec.field(
        default_factory=lambda: usable_memory() // 2
    )
    max_running: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    max_queued: Annotated[int, msgspec.Meta(ge=0, le=512)] = 64
    batch_requests: bool = True
    requests_per_second: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 1000
    require_approval: bool = False
    output_seconds: _Seconds = 3600
    request_seconds: _Seconds = 6 * 3600
    drain_seconds: _Seconds = 30

    def __post_init__(self) -> None:
        for address in (self.listen, self.metrics):
            if address is not None:
                split_address(address)
        check_proxy(self.proxy)

    def listening_address(self, advertised: str) -> str:
        host, port = split_address(advertised)
        return self.listen or (advertised if _is_loopback(host) else f"[::]:{port}")


def check_proxy(proxy: str | None) -> None:
    if proxy is not None:
        match = _PROXY.fullmatch(proxy)
        try:
            split_address(match["address"] if match else "")
        except InputError:  # whose message could quote the password
            raise InputError(
                "the proxy is not valid; write http://HOST:PORT or http://USER:PASSWORD@HOST:PORT"
            ) from None


def load_settings(folder: PathLike, **overrides: Any) -> Settings:
    path = Path(folder) / SETTINGS_FILE
    values = read_toml(path, dict[str, Any]) if os.path.isfile(path) else {}  # noqa: PTH113 (never raises)
    if isinstance(values.get("state"), str):
        values["state"] = str(Path(folder) / values["state"])
    for name, value in overrides.items():
        if value is not None:
            values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    try:
        return msgspec.convert(values, Settings)
    except msgspec.ValidationError as error:
        known = ", ".join(Settings.__struct_fields__)
        raise InputError(f"a setting is not valid: {error}; check {path} and the options ({known})") from None


def state_folder(folder: PathLike, settings: Settings) -> Path:
    return Path(settings.state or Path(folder) / ("state" if settings.lane == 0 else f"state-{settings.lane}"))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
