"""Requests with inputs from several clients. Shares wait here until every client has come with the same terms."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import msgspec

from mpc_runtime.errors import BusyError, DeadlineError, InputError, MpcError, RefusedError
from mpc_runtime.model.plan import Constant, Plan, Request
from mpc_runtime.model.sharing import FRACTIONS, VERDICTS
from mpc_runtime.ring.words import Ring
from mpc_runtime.service.formats.arrays import Arrays, decode_arrays, encode_arrays
from mpc_runtime.service.formats.reader import Reader
from mpc_runtime.service.formats.terms import Terms
from mpc_runtime.service.names import check_identifier, check_request_id
from mpc_runtime.service.party import logs, requests
from mpc_runtime.service.party.admission import check_memory
from mpc_runtime.service.party.context import Party
from mpc_runtime.service.party.ledger import Ledger
from mpc_runtime.service.party_pb2 import Infer, Start, Traffic
from mpc_runtime.transport.scope import Scope, wait_until


@dataclass(frozen=True)
class _Part:
    nonce: str  # fresh with each pair of shares, so that the halves of two attempts never meet
    share: Arrays
    public: dict[str, Constant]


@dataclass
class _Gathering:
    request_id: str
    terms: Terms
    parts: dict[str, _Part] = field(default_factory=dict)
    scope: Scope | None = None  # once it runs
    outcome: tuple[Arrays, Traffic] | MpcError | None = None


class JointRequests:
    def __init__(self, party: Party, ledger: Ledger) -> None:
        self._party, self._ledger = party, ledger
        self._changed = threading.Condition()
        self._open: dict[tuple[str, str, str, bytes], _Gathering] = {}
        self._held_bytes = 0

    def take_part(self, client: str, infer: Infer, body: Reader) -> tuple[Arrays, Traffic]:
        """Returns this party's share of the outputs that `client` receives."""
        party, terms, own = self._party, Terms.from_bytes(infer.terms), Request.from_bytes(infer.request)
        party.membership.cluster.check_joint_requests()
        check_request_id(infer.id)
        party.store.check_usable(infer.model.name, infer.model.version)
        plan = party.models.get(infer.model.name, infer.model.version).card.plan
        terms.check(plan, party.membership.cluster.client_names, client, [*own.shapes, *own.public])
        self._ledger.check(infer.id, infer.model.name, client, own.rows)
        with self._holding(body.remaining):
            part = _Part(check_identifier(infer.nonce, "nonce"), decode_arrays(body), own.public)
            held = {name: (array.shape, array.dtype) for name, array in part.share.items()}
            if held != {name: (shape, Ring(plan.ring).dtype) for name, shape in own.shapes.items()}:
                raise InputError("the input shares do not match the request; share the input again")
            with self._joined(client, infer, terms, part) as gathering:
                if not wait_until(self._changed, lambda: gathering.scope, _waiting_seconds(party, infer)):
                    absent = ", ".join(name for name in terms.clients if name not in gathering.parts)
                    raise DeadlineError(f"{absent} did not join request {infer.id} in time; join again, or wait longer")
                wait_until(self._changed, lambda: gathering.outcome)
        if isinstance(outcome := gathering.outcome, MpcError):
            raise type(outcome)(str(outcome))
        assert outcome is not None
        return _received(plan, terms, client, outcome[0]), outcome[1]

    @contextmanager
    def _holding(self, size: int) -> Iterator[None]:
        """Waiting shares are not admitted yet, so they have a budget of their own."""
        limit = self._party.settings.memory_bytes // 4
        check_memory(size, limit)
        with self._changed:
            if self._held_bytes + size > limit:
                raise BusyError(f"party {self._party.number} holds too many waiting shares; try again later")
            self._held_bytes += size
        try:
            yield
        finally:
            with self._changed:
                self._held_bytes -= size

    @contextmanager
    def _joined(self, client: str, infer: Infer, terms: Terms, part: _Part) -> Iterator[_Gathering]:
        """The last to come starts the request, and the last to leave ends it. Before it starts, leaving withdraws."""
        key = infer.id, infer.model.name, infer.model.version, terms.to_bytes()
        with self._changed:
            for other_key, other in self._open.items():
                waiting = sorted(other.parts.keys() & set(terms.clients))
                if other.request_id == infer.id and client in other.parts:
                    raise RefusedError(f"{client} is already waiting in request {infer.id}")
                if other.request_id == infer.id and other_key != key and waiting and client in other.terms.clients:
                    raise RefusedError(
                        f"{', '.join(waiting)} approved another model version, other senders or other receivers for "
                        f"request {infer.id}; agree on the terms, and join again"
                    )
            gathering = self._open.setdefault(key, _Gathering(infer.id, terms))
            gathering.parts[client] = part
            if len(gathering.parts) == len(terms.clients):
                del self._open[key]
                gathering.scope = requests.time_limit(self._party)
                arguments = gathering, gathering.scope, infer, dict(gathering.parts)
                threading.Thread(target=self._run, args=arguments, name="joint", daemon=True).start()
                self._changed.notify_all()
            try:
                yield gathering
            finally:
                del gathering.parts[client]
                if not gathering.parts and not gathering.scope:
                    del self._open[key]
                elif not gathering.parts and gathering.scope:
                    gathering.scope.cancel()

    def _run(self, gathering: _Gathering, scope: Scope, infer: Infer, parts: dict[str, _Part]) -> None:
        outcome: tuple[Arrays, Traffic] | MpcError
        try:
            with scope:
                outcome = self._evaluate(gathering.terms, infer, [parts[name] for name in gathering.terms.clients])
        except Exception as error:
            outcome = logs.public_error(error, self._party.number)
        with self._changed:
            gathering.outcome = outcome
            self._changed.notify_all()

    def _evaluate(self, terms: Terms, infer: Infer, parts: list[_Part]) -> tuple[Arrays, Traffic]:
        party, (first, *others) = self._party, terms.clients
        share = {name: array for part in parts for name, array in part.share.items()}
        public = {name: constant for part in parts for name, constant in part.public.items()}
        request, body = Request({name: array.shape for name, array in share.items()}, public), encode_arrays(share)
        digest = hashlib.sha256(terms.to_bytes() + "".join(part.nonce for part in parts).encode()).digest()
        start = Start(id=infer.id, model=infer.model, request=request.to_bytes(), client=first, terms=digest)
        job = requests.prepare(party, self._ledger, start, body.size)
        with ExitStack() as charges:
            for client in others:
                charges.enter_context(
                    self._ledger.charged(f"{infer.id}/{client}", infer.model.name, client, request.rows)
                )
            logs.audit(party.state, "agreed", request=infer.id, **msgspec.json.decode(terms.to_bytes()))
            return requests.evaluate(party, self._ledger, job, Reader(*body, "the joint input"), None)


def _waiting_seconds(party: Party, infer: Infer) -> float:
    most = party.settings.request_seconds
    return infer.wait_seconds if 0 < infer.wait_seconds < most else most


def _received(plan: Plan, terms: Terms, client: str, answer: Arrays) -> Arrays:
    """An answer as of a model with only that client's outputs. One who receives none is not told the verdict."""
    if not (indices := terms.outputs_of(plan, client)):
        return {}
    outputs = {str(place): answer[str(index)] for place, index in enumerate(indices)}
    return outputs | {VERDICTS: answer[VERDICTS], FRACTIONS: answer[FRACTIONS][indices]}
