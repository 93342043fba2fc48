"""The protocols by name."""

from mpc_runtime.engines.assisted.protocol import Dealt, ThreeParty
from mpc_runtime.engines.protocol import Protocol
from mpc_runtime.engines.two_party.protocol import OwnerHeld, TwoParty
from mpc_runtime.errors import InputError

PROTOCOLS: dict[str, Protocol] = {
    protocol.name: protocol for protocol in (ThreeParty(), Dealt(), TwoParty(), OwnerHeld())
}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise InputError(f"there is no protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    return PROTOCOLS[name]
