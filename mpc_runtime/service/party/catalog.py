"""Deploying, replacing and removing models across the parties. Party 0 passes each step on to the others."""

import threading

import msgspec

from mpc_runtime.errors import InputError, MpcError, RefusedError
from mpc_runtime.service import wire
from mpc_runtime.service.formats import container
from mpc_runtime.service.formats.arrays import Body
from mpc_runtime.service.party import logs
from mpc_runtime.service.party.context import Party
from mpc_runtime.service.party_pb2 import Call, ModelName, Reply
from mpc_runtime.service.trust.cluster import EVALUATORS
from mpc_runtime.transport.stream import Stream

_STEP_SECONDS = 600


class Catalog:
    """`owner` is None when the call came from party 0, which has checked the owner already."""

    def __init__(self, party: Party) -> None:
        self._party, self._store = party, party.store
        self._changing = threading.RLock()

    def describe(self, name: str) -> Body:
        with self._changing:
            version = self._store.current(name)
            if version is None:
                served = ", ".join(self._store.names()[:20]) or "none"
                raise RefusedError(f"no model named {name} is deployed; the models are: {served}")
            return container.pack(self._store.card(name, version))

    def listing(self) -> Body:
        with self._changing:
            cards = (self._store.card(name, self._store.current(name) or "") for name in self._store.names())
            return Body.of(msgspec.json.encode([card.info for card in cards]))

    def stage(self, stream: Stream, call: Call, owner: str | None) -> Reply:
        party, recipient = self._party, call.stage.party
        bundle = wire.body_of(stream, call, f"the bundle for party {recipient}")
        if bundle.remaining > party.settings.memory_bytes:
            raise InputError(
                f"{bundle.source} has {bundle.remaining / 1e6:,.1f} MB, more than party {party.number}'s memory_bytes; "
                "ask its operator to raise that"
            )
        if party.number == 0 and recipient in party.pool.peers and recipient not in EVALUATORS:
            return self._ask(recipient, Call(stage=call.stage), container.rest_of(bundle))
        if party.membership.cluster.has_dealer and recipient not in EVALUATORS:
            self._store.keep_for_dealer(bundle, owner)
            return Reply()
        with party.activity.working():
            card = self._store.stage(bundle, owner)
            try:
                party.models.get(card.name, card.version)
            except MpcError:
                if card.version != self._store.current(card.name):
                    self._store.discard(card.name, card.version)
                raise
        logs.info("model staged", model=card.name, version=card.version, owner=card.owner)
        return Reply()

    def check(self, model: ModelName, owner: str | None) -> Reply:
        self._check_sender(model.name, owner)
        self._store.check_usable(model.name, model.version)
        self._party.models.get(model.name, model.version)
        self._ask_all(Call(check=model))
        return Reply()

    def activate(self, model: ModelName, owner: str | None) -> Reply:
        with self._party.activity.working(), self._changing:
            self.check(model, owner)
            self._store.activate(model.name, model.version)
            self._party.models.forget(model.name, but=model.version)
            logs.info("model activated", model=model.name, version=model.version)
            try:
                self._ask_all(Call(activate=model))
            except MpcError as error:
                # The others hold the new version and will run it. All that they missed is deleting the old one.
                logs.warning("a party keeps a replaced version until the next deploy", error=str(error))
        return Reply()

    def remove(self, model: ModelName, owner: str | None) -> Reply:
        with self._party.activity.working(), self._changing:
            self._check_sender(model.name, owner)
            found = self._store.remove(model.name)
            self._party.models.forget(model.name)
            replies = self._ask_all(Call(remove=model))
        return Reply(found=found or any(reply.found for reply in replies))

    def preload(self) -> None:
        for name in self._store.names():
            if self._party.models.half_full:
                return
            try:
                self._party.models.get(name, self._store.current(name) or "")
            except MpcError as error:
                logs.warning("cannot load a model", model=name, error=str(error))

    def _check_sender(self, name: str, owner: str | None) -> None:
        if owner is not None:
            if self._party.number != 0:
                raise RefusedError("only party 0 changes which models are served; ask it")
            self._store.check_owner(name, owner)

    def _ask_all(self, call: Call) -> list[Reply]:
        return [self._ask(peer, call) for peer in self._party.pool.peers] if self._party.number == 0 else []

    def _ask(self, peer: int, call: Call, body: Body | None = None) -> Reply:
        with self._party.pool.stream(peer) as stream, stream.within(_STEP_SECONDS):
            return wire.ask(stream, call, body)
