"""The terms of a joint request, which each of its clients states for itself."""

from collections.abc import Collection
from typing import Self

import msgspec

from mpc_runtime.errors import InputError
from mpc_runtime.model.plan import Plan, Record

MAX_CLIENTS = 64
_MAX_BYTES = 256 << 10


class Terms(Record, frozen=True):
    senders: dict[str, str]  # the client of each input
    receivers: dict[str, frozenset[str]]  # the clients of each output

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if len(data) > _MAX_BYTES:
            raise InputError(f"the terms take {len(data)} bytes, and the limit is {_MAX_BYTES}")
        try:
            return msgspec.json.decode(data, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"senders and receivers must map names to clients' names ({error})") from None

    @property
    def clients(self) -> list[str]:
        return sorted(set(self.senders.values()).union(*self.receivers.values()))

    def inputs_of(self, client: str) -> set[str]:
        return {name for name, sender in self.senders.items() if sender == client}

    def outputs_of(self, plan: Plan, client: str) -> list[int]:
        return [index for index, port in enumerate(plan.outputs) if client in self.receivers[port.name]]

    def part_of(self, plan: Plan, client: str) -> Plan:
        """The plan with only the inputs that `client` sends, and the outputs that it receives."""
        return msgspec.structs.replace(
            plan,
            inputs=tuple(port for port in plan.inputs if self.senders[port.name] == client),
            outputs=tuple(plan.outputs[index] for index in self.outputs_of(plan, client)),
        )

    def check(self, plan: Plan, members: Collection[str], client: str, given: Collection[str]) -> None:
        """That they cover the model, name only members, and give `client` the inputs that it brings."""
        for what, named, ports in (("senders", self.senders, plan.inputs), ("receivers", self.receivers, plan.outputs)):
            if set(named) != set(names := [port.name for port in ports]):
                raise InputError(f"{what} must name exactly {names}, not {list(named)[:20]}")
        if len(self.clients) > MAX_CLIENTS:
            raise InputError(f"the terms name {len(self.clients)} clients, and the limit is {MAX_CLIENTS}")
        if unknown := [name[:80] for name in self.clients if name not in members]:
            raise InputError(f"cluster.toml has no clients named {unknown}; choose from {sorted(members)}")
        if client not in self.clients:
            raise InputError(f"{client} neither sends nor receives under these terms; use the folder of one who does")
        if set(given) != self.inputs_of(client):
            raise InputError(f"{client} sends the inputs {sorted(self.inputs_of(client))}, not {sorted(given)[:20]}")
