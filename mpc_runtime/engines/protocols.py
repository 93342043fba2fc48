"""The protocols by name. Each folder here declares its own, as the named `Protocol` classes of its protocol.py."""

import importlib
import pkgutil
from collections.abc import Iterator

from mpc_runtime import engines
from mpc_runtime.engines.protocol import Protocol
from mpc_runtime.errors import InputError


def _declared() -> Iterator[type[Protocol]]:
    for folder in pkgutil.iter_modules(engines.__path__, f"{engines.__name__}."):
        if folder.ispkg:
            members = vars(importlib.import_module(f"{folder.name}.protocol")).values()
            classes = (each for each in members if isinstance(each, type) and issubclass(each, Protocol))
            yield from (each for each in classes if "name" in vars(each))


_classes = dict.fromkeys(_declared())
PROTOCOLS = {each.name: each() for each in _classes}
assert len(PROTOCOLS) == len(_classes), "two protocols have one name"


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise InputError(f"there is no protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    return PROTOCOLS[name]
