"""The dealer of `2pc-dealer`: it runs the helper's part beforehand, and uploads what the helper would have sent."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from mpc_runtime.engines.protocol import HELPER
from mpc_runtime.engines.protocols import protocol_named
from mpc_runtime.errors import InputError, RefusedError, StorageError
from mpc_runtime.model.arrays import as_numbers
from mpc_runtime.model.plan import Plan, Request
from mpc_runtime.model.sharing import public_constant
from mpc_runtime.service import wire
from mpc_runtime.service.client.client import Client
from mpc_runtime.service.client.connections import ANSWER_SECONDS, Connections
from mpc_runtime.service.client.model import fetch_card
from mpc_runtime.service.files import PathLike
from mpc_runtime.service.formats.arrays import decode_arrays
from mpc_runtime.service.formats.bundles import open_bundle
from mpc_runtime.service.formats.headers import Material, ModelCard
from mpc_runtime.service.formats.material import Recording, new_unit_id
from mpc_runtime.service.names import check_identifier, check_name
from mpc_runtime.service.party.admission import check_memory
from mpc_runtime.service.party.settings import usable_memory
from mpc_runtime.service.party_pb2 import Call, Empty, ModelName
from mpc_runtime.service.results import Progress, no_progress
from mpc_runtime.service.trust.certificates import DEALER
from mpc_runtime.service.trust.cluster import EVALUATORS
from mpc_runtime.service.trust.membership import Membership
from mpc_runtime.transport.channel import Channel

if TYPE_CHECKING:
    from mpc_runtime.model.runner import LoadedModel

MAX_UNITS = 1_000_000
_MODELS_KEPT, _RECIPES_KEPT = 8, 1024


@dataclass(frozen=True)
class Dealt:
    """`units` went to each of `lanes`. `size` is the bytes that all parties together now store for them."""

    model: str
    version: str
    shapes: dict[str, tuple[int, ...]]
    units: int
    lanes: list[int]
    size: int


def deal(
    folder: PathLike,
    name: str,
    units: int = 1,
    *,
    rows: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    public: Mapping[str, ArrayLike] | None = None,
    version: str | None = None,
    lanes: Iterable[int] | None = None,
    proxy: str | None = None,
    progress: Progress | None = None,
) -> Dealt:
    """As the dealer whose folder this is, add `units` of material for a model to each lane.

    A unit serves one row, or `rows` of them. `shapes` gives the whole shape of each input with other dynamic sizes,
    and `public` the values of public inputs.
    """
    if not (isinstance(units, int) and 0 < units <= MAX_UNITS):
        raise InputError(f"{units!r} is not a number of units; give 1 to {MAX_UNITS}")
    with closing(Connections(Membership(folder), proxy, None)) as connections:
        dealer, chosen = Dealer(connections), list(connections.lanes if lanes is None else dict.fromkeys(lanes))
        if not chosen or not set(chosen) <= set(connections.lanes):
            raise InputError(f"the cluster has the lanes {list(connections.lanes)}; choose among them")
        version = version or fetch_card(connections, chosen[0], name).version
        card, _ = dealer.model(chosen[0], name, version)
        request, size = unit_request(card.plan, rows, shapes or {}, public or {}), 0
        for done, lane in enumerate(chosen * units):
            (progress or no_progress)("dealing", done, units * len(chosen))
            size += dealer.deal(lane, name, version, request)
        (progress or no_progress)("dealing", units * len(chosen), units * len(chosen))
    return Dealt(name, version, request.shapes, units, chosen, size)


@contextmanager
def dealing_for(clients: Iterable[Client], folder: PathLike, ready: Callable[[], None] | None = None) -> Iterator[None]:
    """Deal for each request of these clients, just before it is sent."""
    with closing(Connections(Membership(folder), None, ready)) as connections:
        dealer = Dealer(connections)
        for client in clients:
            client.supply_with(dealer.supply)
        yield


def unit_request(
    plan: Plan, rows: int | None, shapes: Mapping[str, Sequence[int]], public: Mapping[str, ArrayLike]
) -> Request:
    ports = {port.name: port for port in plan.inputs}
    if unknown := sorted({*shapes, *public} - set(ports)):
        raise InputError(f"the model has no input {unknown[0]!r}; its inputs are {list(ports)}")
    if rows is not None and (shapes or not plan.batched):
        raise InputError("rows go with a model whose first axis is dynamic, and not with shapes; give only one")
    found = dict(shapes)
    for name, port in ports.items():
        if port.public != (name in public):
            raise InputError(f"input {name!r} is {'public; give' if port.public else 'secret; do not give'} its value")
        if not (port.public or name in shapes):
            if port.any_rank or any(isinstance(size, str) for size in port.shape[1:]):
                raise InputError(f"input {name!r} has dynamic sizes; give its shape, as --shape {name}=SIZE,SIZE,...")
            first = next((shape[0] for shape in shapes.values() if len(shape)), 1) if rows is None else rows
            found[name] = tuple(first if isinstance(size, str) else size for size in port.shape)
    if not all(isinstance(size, int) and size > 0 for shape in found.values() for size in shape):
        raise InputError("rows and sizes must be whole numbers above 0")
    constants = {name: public_constant(ports[name], as_numbers(f"input {name!r}", x)) for name, x in public.items()}
    request = Request({name: ports[name].shared_shape(shape) for name, shape in found.items()}, constants)
    request.check(plan)
    return request


class Dealer:
    def __init__(self, connections: Connections) -> None:
        member, cluster = connections.membership, connections.membership.cluster
        if not cluster.has_dealer:
            raise InputError(f"this cluster runs {cluster.protocol}, which needs no dealer")
        if member.role != DEALER:
            raise RefusedError(f"{member.name} has the role {member.role}, and only a dealer can deal; use its folder")
        self._connections, self._lock = connections, threading.Lock()
        self._parts: dict[str, Request] = {}
        self.model = lru_cache(_MODELS_KEPT)(self._fetch)
        self._recipe = lru_cache(_RECIPES_KEPT)(self._find_recipe)

    def deal(self, lane: int, name: str, version: str, request: Request) -> int:
        """Make and upload one unit. Returns its size."""
        view, (_, model) = self._connections.membership.view, self.model(lane, name, version)
        check_memory(model.estimate(request).memory_bytes, usable_memory())
        dealer, size, steps = view.identity.certificate.name, 0, self._recipe(lane, name, version, request.to_bytes())
        with self._lock, ExitStack() as cleanup:  # units must arrive in the order of their ids
            facts = view.cluster.id, name, version, request.to_bytes(), dealer, new_unit_id(), lane
            links = {n: cleanup.enter_context(closing(Recording(view, Material(*facts, n, steps)))) for n in EVALUATORS}
            model.run(Channel(links), request, {})
            for party in reversed(EVALUATORS):  # party 0 proposes a unit as soon as it has it
                body = links[party].packed()
                self._connections.ask(lane, party, Call(add_material=Empty()), body)
                size += body.size
        return size

    def supply(self, lane: int, card: ModelCard, request_id: str, request: Request) -> None:
        """One unit for a request that is about to be sent. For a joint one, once all its inputs have been seen."""
        with self._lock:
            earlier = self._parts.pop(request_id, request)
            request = Request(earlier.shapes | request.shapes, earlier.public | request.public)
            if len(request.shapes) + len(request.public) < len(card.plan.inputs):
                self._parts[request_id] = request
                return
        self.deal(lane, card.name, card.version, request)

    def _find_recipe(self, lane: int, name: str, version: str, request: bytes) -> str:
        from mpc_runtime.model.recipe import recipe

        card, _ = self.model(lane, name, version)
        return recipe(card.plan, protocol_named(card.protocol), Request.from_bytes(request))

    def _fetch(self, lane: int, name: str, version: str) -> tuple[ModelCard, "LoadedModel"]:
        from mpc_runtime.model.runner import LoadedModel

        model = ModelName(name=check_name(name), version=check_identifier(version, "model version"))
        with self._connections.session(lane, 0) as stream, stream.within(ANSWER_SECONDS):
            bundle = wire.body_of(
                stream, wire.ask(stream, Call(dealers_bundle=model)), f"the dealer's bundle of {name}"
            )
            card, body = open_bundle(self._connections.membership.view, HELPER, bundle)
            arrays = decode_arrays(body)
        if card.version != version:
            raise StorageError(f"party 0 keeps the dealer's bundle of another version of {name}; deploy it again")
        return card, LoadedModel(card.plan, protocol_named(card.protocol), HELPER, arrays)
