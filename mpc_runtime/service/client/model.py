"""A deployed model, as a client sees it."""

import dataclasses
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpc_runtime.engines.protocol import Stored, Weights
from mpc_runtime.errors import InputError, MpcError, StaleModelError
from mpc_runtime.model.arrays import like_inputs
from mpc_runtime.model.frames import in_stored_order
from mpc_runtime.model.plan import Plan, Request
from mpc_runtime.model.sharing import combine_outputs, split_inputs, split_inputs_lazily
from mpc_runtime.ring.prg import Seeded
from mpc_runtime.service import wire
from mpc_runtime.service.client import joint
from mpc_runtime.service.client.connections import ANSWER_SECONDS, Connections, time_limit
from mpc_runtime.service.files import PathLike
from mpc_runtime.service.formats import container
from mpc_runtime.service.formats.arrays import Arrays, decode_arrays, encode_arrays
from mpc_runtime.service.formats.headers import ModelCard, ModelInfo
from mpc_runtime.service.formats.shares import Inputs, combine, write_input_shares
from mpc_runtime.service.names import check_identifier, check_name, new_request_id
from mpc_runtime.service.party_pb2 import Call, Infer, ModelName, Reply, Traffic
from mpc_runtime.service.profile import Profile
from mpc_runtime.service.results import Progress, Result, Stats, no_progress
from mpc_runtime.transport.scope import Scope
from mpc_runtime.transport.stream import LinkLostError, Stream

if TYPE_CHECKING:
    from mpc_runtime.service.client.computing import ClientParty

_REPLACEMENTS_FOLLOWED = 4
_BATCHES_A_LANE = 2


def fetch_card(connections: Connections, lane: int, name: str) -> ModelCard:
    with connections.session(lane, 0) as stream, stream.within(ANSWER_SECONDS):
        reply = wire.ask(stream, Call(describe=ModelName(name=check_name(name))))
        card, body = container.unpack(wire.body_of(stream, reply, f"the card of {name}"), ModelCard)
        body.finish()
    return card


def batches_at_once(lanes: int, concurrency: int | None) -> int:
    if concurrency is not None and concurrency < 1:
        raise InputError(f"a concurrency of {concurrency} runs nothing; give 1 or more")
    return concurrency or _BATCHES_A_LANE * lanes


class RemoteModel:
    """Safe to use from many threads. Unless it is pinned to a version, it follows the owner's replacements."""

    def __init__(self, connections: Connections, card: ModelCard, *, pinned: bool) -> None:
        self._connections, self._card, self._pinned = connections, card, pinned
        self._party: ClientParty | None = None

    def __repr__(self) -> str:
        return f"<RemoteModel {self.name} {self.version}>"

    @property
    def name(self) -> str:
        return self._card.name

    @property
    def version(self) -> str:
        return self._card.version

    @property
    def plan(self) -> Plan:
        return self._card.plan

    @property
    def notes(self) -> dict[str, Any]:
        return self._card.notes

    @property
    def info(self) -> ModelInfo:
        return self._card.info

    @property
    def lanes(self) -> int:
        return len(self._connections.lanes)

    def infer(
        self, inputs: Inputs, *, timeout: float | None = None, progress: Progress | None = None, profile: bool = False
    ) -> Result:
        """Share the inputs, have the parties compute, and combine their answers. Each attempt gets fresh shares."""
        began = time.perf_counter()

        def attempt(lane: int) -> Result:
            card = self._card
            for _ in range(0 if self._pinned else _REPLACEMENTS_FOLLOWED):
                with suppress(StaleModelError):
                    return self._exchange(lane, card, *_split(card, inputs), began, progress, profile)
                self._card = card = fetch_card(self._connections, lane, card.name)
            return self._exchange(lane, card, *_split(card, inputs), began, progress, profile)

        with time_limit(timeout):
            return self._connections.on_any_lane(attempt)

    def __call__(self, *ordered: Any, **named: Any) -> Any:
        """`infer` as a function: one output or a tuple of them, as torch tensors if an input is one."""
        names = [port.name for port in self.plan.inputs]
        if len(ordered) + len(named) > len(names):
            raise InputError(f"the model takes the inputs {names}, but it was given {len(ordered) + len(named)}")
        inputs = dict(zip(names, ordered, strict=False)) | named
        outputs = [like_inputs(array, inputs.values()) for array in self.infer(inputs).outputs.values()]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def infer_shares(
        self,
        request: Request,
        shares: Sequence[Arrays],
        *,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> Result:
        """Send what `split_inputs` made for this model's plan."""
        began = time.perf_counter()
        with time_limit(timeout):
            return self._connections.on_any_lane(
                lambda lane: self._exchange(lane, self._card, request, shares, began, progress)
            )

    def infer_half(
        self, party: int, request_id: str, request: Request, share: Arrays, *, timeout: float | None = None
    ) -> Arrays:
        """Exchange shares with one evaluator, while another process of this client does so with the other."""
        model, lane = ModelName(name=self.name, version=self.version), self._meeting_lane(request_id)
        if party == 0:
            self._connections.stock_up(lane, self._card, request_id, request)
        with time_limit(timeout), self._connections.session(lane, party) as stream:
            infer = Infer(id=request_id, model=model, request=request.to_bytes())
            wire.send(stream, Call(infer=infer), encode_arrays(share))
            return _answer(stream, None)[1]

    def infer_jointly(
        self,
        /,
        request_id: str,
        inputs: Inputs,
        *,
        program: Any,
        senders: Mapping[str, str],
        receivers: joint.Receivers,
        trust_weights: bool = False,
        wait: float = 300,
        timeout: float | None = None,
        **options: Any,
    ) -> Result:
        """Bring this client's inputs to a request of several clients, and get the outputs that it receives.

        The parties compute only once every sender and receiver has called this with the same id and terms.
        `program` is this client's own copy of what should run, with deploy's `options`, or its plan's digest.
        """
        began, card, membership = time.perf_counter(), self._card, self._connections.membership
        lane, terms, plan = self._meeting_lane(request_id), joint.terms_of(senders, receivers), card.plan
        if not wait > 0:
            raise InputError(f"waiting {wait} s leaves the other clients no time; give a positive number")
        terms.check(plan, membership.cluster.client_names, membership.name, inputs)
        joint.approve(plan, program, trust_weights, options)
        own = terms.part_of(plan, membership.name)
        request, shares = split_inputs(own, inputs)
        infer = Infer(id=request_id, model=ModelName(name=card.name, version=card.version), request=request.to_bytes())
        infer.terms, infer.nonce, infer.wait_seconds = terms.to_bytes(), new_request_id(), wait
        began += self._connections.stock_up(lane, card, request_id, request)
        with time_limit(timeout):
            traffic, answers = self._delegate(lane, infer, shares, None)
        outputs = combine_outputs(own, answers) if own.outputs else {}
        return Result(outputs, _stats(began, traffic), card.name, card.version, request_id, card.notes)

    def _meeting_lane(self, request_id: str) -> int:
        """The lane on which all who know a request's id meet."""
        self._connections.membership.cluster.check_joint_requests()
        return int(check_identifier(request_id, "request id"), 16) % self.lanes

    def infer_many(
        self, batches: Iterable[Inputs], *, timeout: float | None = None, concurrency: int | None = None
    ) -> Iterator[Result | MpcError]:
        """Run batches on all lanes, a few at a time. Yields in order; a batch that fails yields its error."""
        width = batches_at_once(self.lanes, concurrency)

        def run(scope: Scope, batch: Inputs) -> Result | MpcError:
            try:
                with scope:
                    return self.infer(batch, timeout=timeout)
            except MpcError as error:
                return error

        pending: deque[tuple[Scope, Future[Result | MpcError]]] = deque()

        def oldest() -> Result | MpcError:
            outcome = pending[0][1].result()
            pending.popleft()
            return outcome

        with ThreadPoolExecutor(width, "batch") as pool:
            try:
                for batch in batches:
                    scope = Scope()
                    pending.append((scope, pool.submit(copy_context().run, run, scope, batch)))
                    if len(pending) >= 2 * width:
                        yield oldest()
                while pending:
                    yield oldest()
            finally:
                for scope, future in pending:
                    future.cancel()
                    scope.cancel()

    def share_input(self, inputs: Inputs, folder: PathLike) -> list[Path]:
        """Write the input's shares, each encrypted to its party, for `Client.submit`."""
        return write_input_shares(self._connections.membership.view, self._card, inputs, Path(folder))

    def _exchange(
        self,
        lane: int,
        card: ModelCard,
        request: Request,
        shares: Sequence[Weights],
        began: float,
        progress: Progress | None,
        profile: bool = False,
    ) -> Result:
        model = ModelName(name=card.name, version=card.version)
        infer = Infer(id=new_request_id(), model=model, request=request.to_bytes(), report_progress=bool(progress))
        infer.profile = bool(profile)
        if self._connections.membership.cluster.client_computes:
            party = self._own_party(card)
            traffic, outputs = party.compute(self._connections, lane, infer, shares, progress or no_progress)
        else:
            began += self._connections.stock_up(lane, card, infer.id, request)
            traffic, outputs = self._delegate(lane, infer, shares, progress)
        stats = _stats(began, traffic)
        if progress:
            progress("computing", stats.rounds, stats.rounds)
        result = combine(card, infer.id, outputs, stats)
        return dataclasses.replace(result, profile=Profile.of(card.plan, traffic)) if profile else result

    def _own_party(self, card: ModelCard) -> "ClientParty":
        from mpc_runtime.service.client.computing import ClientParty

        party = self._party
        if party is None or party.card is not card:
            party = self._party = ClientParty(card)
        return party

    def _delegate(
        self, lane: int, infer: Infer, shares: Sequence[Weights], progress: Progress | None
    ) -> tuple[list[Traffic], list[Arrays]]:
        connections = self._connections
        with (
            Scope() as scope,
            connections.session(lane, 0) as first,
            connections.session(lane, 1) as second,
            first.on_end(lambda: scope.cancel(first.error())),
            second.on_end(_unless_party_0_knows_more(scope, second)),
        ):
            streams = (first, second)
            uploads = [_upload(infer, share) for share in shares]
            # A party reads its share only once the request is admitted, so both must hear of it before either share.
            for stream, upload in zip(streams, uploads, strict=True):
                stream.send(next(upload))
            for stream, upload in zip(streams, uploads, strict=True):
                for frame in upload:
                    stream.send(frame)
            replies, outputs = zip(*(_answer(stream, progress) for stream in streams), strict=True)
        return [reply.traffic for reply in replies], list(outputs)


def _split(card: ModelCard, inputs: Inputs) -> tuple[Request, list[Stored]]:
    return split_inputs_lazily(card.plan, in_stored_order(inputs, card.notes))


def _upload(infer: Infer, share: Weights) -> Iterator[bytes]:
    """A share that is nothing but draws travels as their keys."""
    call = Call(infer=infer)
    seeds = {name: words.key for name, words in share.items() if type(words) is Seeded}
    if seeds and len(seeds) == len(share):
        call.infer.seeds.update(seeds)
        return wire.frames(call)
    return wire.frames(call, encode_arrays(share))


def _stats(began: float, traffic: Sequence[Traffic]) -> Stats:
    rounds = max(each.rounds for each in traffic)
    return Stats(time.perf_counter() - began, sum(each.bytes_sent for each in traffic), rounds)


def _unless_party_0_knows_more(scope: Scope, stream: Stream) -> Callable[[], None]:
    """Party 1's failure ends the request, except for a lost link: party 0 finds out whose fault that was."""

    def ended() -> None:
        if not isinstance(error := stream.error(), LinkLostError):
            scope.cancel(error)

    return ended


def _answer(stream: Stream, progress: Progress | None) -> tuple[Reply, Arrays]:
    while (reply := wire.receive(stream, Reply)).HasField("progress"):
        if progress:
            progress("computing", reply.progress.done, reply.progress.total)
    return reply, decode_arrays(wire.body_of(stream, reply, f"the answer of {stream.peer}"))
