"""Small requests that wait for one model at the same time run as one batch, and each gets its own rows of the answer.

Party 0 forms a batch from its queue, and asks party 1 which of the requests it holds. Only requests whose shares both
have read, checked and charged take part, so no client can hold a batch up. The others run alone, and meet their own
errors there. Their rows in the batch are zeros.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress, pairwise

import numpy as np

from mpc_runtime.errors import MpcError
from mpc_runtime.model.plan import Request
from mpc_runtime.model.rows import rows_of, stacked, with_rows
from mpc_runtime.service import wire
from mpc_runtime.service.formats.arrays import Arrays, decode_arrays
from mpc_runtime.service.formats.reader import Reader
from mpc_runtime.service.names import new_request_id
from mpc_runtime.service.party import logs, requests
from mpc_runtime.service.party.admission import Ticket
from mpc_runtime.service.party.context import Party
from mpc_runtime.service.party.ledger import Ledger
from mpc_runtime.service.party.requests import Job, Report
from mpc_runtime.service.party_pb2 import Call, Reply, Start, Traffic
from mpc_runtime.transport.scope import Scope, wait_until
from mpc_runtime.transport.stream import Stream

_SMALL_SHARE_BYTES = 256 << 10  # such a share is read before its request is admitted
_BATCH_ROW_BYTES = 32 << 20
_LATE_SECONDS = 0.05  # how long party 1 waits for its half of a request that party 0 has put in a batch

Answer = tuple[Arrays, Traffic]


class _BatchedError(MpcError):
    """Wakes a request that waits at party 1 to be started alone."""


@dataclass(eq=False, kw_only=True)
class _Member(Ticket):
    job: Job
    inputs: Arrays
    settled: bool = False
    outcome: Answer | MpcError | None = None  # None, once settled, if it must run alone
    alone: Scope = field(default_factory=Scope)
    charge: ExitStack = field(default_factory=ExitStack)

    def suits(self, batch: Sequence[Ticket]) -> bool:
        return sum(each.job.row_bytes for each in (*batch, self) if isinstance(each, _Member)) <= _BATCH_ROW_BYTES


class Batching:
    def __init__(self, party: Party, ledger: Ledger) -> None:
        self._party, self._ledger = party, ledger
        self._enabled = party.settings.batch_requests and not party.membership.cluster.has_dealer
        self._changed = threading.Condition()
        self._waiting: dict[bytes, _Member] = {}  # at party 1

    def evaluate(self, job: Job, share: Reader, report: Report | None) -> Answer:
        """`requests.evaluate`, in company if there is any."""
        party = self._party
        if not (self._enabled and share.remaining <= _SMALL_SHARE_BYTES and self._may_find_company(job)):
            return requests.evaluate(party, self._ledger, job, share, report)
        member = _Member(job.memory_bytes, job.kind, patient=True, job=job, inputs=decode_arrays(share))
        job.loaded.model.check(job.request, member.inputs)
        return self._follow(member) if party.number else self._lead(member, report)

    def take_part(self, stream: Stream, batch: Start) -> None:
        """Party 1's answer to party 0's call. The stream stays open, so that either can call the batch off."""
        with requests.time_limit(self._party) as scope, stream.on_end(lambda: scope.cancel(stream.error())):
            members = self._claim(batch)
            with self._settling([each for each in members if each]):
                wire.send(stream, Reply(accepted=[each is not None for each in members]))
                if any(members):
                    job, inputs = _merged(batch, members)
                    self._hand_out(batch, members, requests.follow(self._party, None, job, lambda: inputs))
        wire.send(stream, Reply())

    def _may_find_company(self, job: Job) -> bool:
        if job.start.profile:  # its figures would tell of the others' requests
            return False
        return self._party.number != 0 or (
            job.kind is not None
            and self._party.admission.would_wait(job.memory_bytes, job.kind)
            and job.loaded.model.keeps_apart(job.request)
        )

    def _lead(self, member: _Member, report: Report | None) -> Answer:
        party, job = self._party, member.job
        with self._ledger.charged(*job.charge), requests.diagnosing(party):
            with party.admission.admitted_together(member) as members:
                if members == [member]:
                    return requests.lead(party, job, member.inputs, report)
                if members:  # in a context of its own, so that it goes on if this thread's client leaves
                    Context().run(self._lead_batch, members)
            if answer := self._outcome(member):
                return answer
            with party.admission.readmitted(job.memory_bytes):
                return requests.lead(party, job, member.inputs, report)

    def _lead_batch(self, members: Sequence[_Member]) -> None:
        party, first = self._party, members[0].job
        with suppress(Exception), self._settling(members), requests.time_limit(party), requests.diagnosing(party):
            request = with_rows(first.request, sum(each.job.request.rows for each in members))
            if not first.loaded.model.keeps_apart(request):
                return
            starts = [each.job.start for each in members]
            batch = Start(id=new_request_id(), model=first.start.model, request=request.to_bytes(), members=starts)
            with party.pool.stream(1) as stream:
                accepted = wire.ask(stream, Call(batch=batch)).accepted
                present = [each if taken else None for each, taken in zip(members, accepted, strict=True)]
                self._settle([each for each in members if each not in present], None)
                if any(present):
                    self._hand_out(batch, present, requests.lead(party, *_merged(batch, present), None))
                wire.receive(stream, Reply)

    def _follow(self, member: _Member) -> Answer:
        with member.charge, self._listed(member):
            with suppress(_BatchedError), member.alone:
                return requests.follow(self._party, self._ledger, member.job, lambda: member.inputs)
            answer = self._outcome(member)
            assert answer
            return answer

    @contextmanager
    def _listed(self, member: _Member) -> Iterator[None]:
        key = member.job.start.SerializeToString()
        with self._changed:
            self._waiting.setdefault(key, member)
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                if self._waiting.get(key) is member:
                    del self._waiting[key]

    def _claim(self, batch: Start) -> list[_Member | None]:
        """For each of the batch's requests, this party's half if it is here, agrees and has been charged."""
        keys = [start.SerializeToString() for start in batch.members]
        with self._changed:
            wait_until(self._changed, lambda: self._waiting.keys() >= set(keys), _LATE_SECONDS * self._enabled)
            jobs = [self._waiting[key].job for key in keys if key in self._waiting]
        # Party 1 does not take party 0's word that rows stay apart.
        if not (jobs and _is_sound(batch, jobs)):
            return [None] * len(keys)
        checked = {job.start.id for job in jobs}
        return [
            self._take(key) if start.id in checked else None for key, start in zip(keys, batch.members, strict=True)
        ]

    def _take(self, key: bytes) -> _Member | None:
        with self._changed:
            member = self._waiting.pop(key, None)
            if member is None:
                return None
            try:
                member.charge.enter_context(self._ledger.charged(*member.job.charge))
            except MpcError:
                return None
        member.alone.cancel(_BatchedError())
        return member

    def _hand_out(self, batch: Start, members: Sequence[_Member | None], answer: Answer) -> None:
        """Each gets its own rows, and their part of the bytes."""
        outputs, traffic = answer
        edges = [0, *accumulate(Request.from_bytes(start.request).rows for start in batch.members)]
        for member, (start, stop) in zip(members, pairwise(edges), strict=True):
            if member:
                sent = traffic.bytes_sent * stop // edges[-1] - traffic.bytes_sent * start // edges[-1]
                own = rows_of(outputs, slice(start, stop), edges[-1])
                member.outcome = own, Traffic(bytes_sent=sent, rounds=traffic.rounds)
        self._settle([each for each in members if each], None)

    @contextmanager
    def _settling(self, members: Sequence[_Member]) -> Iterator[None]:
        """No request is left waiting. No client can cause the errors that end a batch, so all may see them."""
        try:
            yield
        except Exception as error:
            self._settle(members, logs.public_error(error, self._party.number))
            raise
        self._settle(members, None)

    def _settle(self, members: Sequence[_Member], error: MpcError | None) -> None:
        with self._changed:
            for member in members:
                if not member.settled:
                    member.settled, member.outcome = True, member.outcome or error
            self._changed.notify_all()

    def _outcome(self, member: _Member) -> Answer | None:
        with self._changed:
            wait_until(self._changed, lambda: member.settled)
        if isinstance(member.outcome, MpcError):
            raise type(member.outcome)(str(member.outcome))
        return member.outcome


def _is_sound(batch: Start, jobs: Sequence[Job]) -> bool:
    request, model = Request.from_bytes(batch.request), jobs[0].loaded.model
    kind = batch.model.name, batch.model.version, with_rows(request, 1).to_bytes()
    return (
        request.rows == sum(Request.from_bytes(start.request).rows for start in batch.members)
        and all(job.kind == kind and model.keeps_apart(job.request) for job in jobs)
        and model.keeps_apart(request)
    )


def _merged(batch: Start, members: Sequence[_Member | None]) -> tuple[Job, Arrays]:
    first = next(each for each in members if each)

    def zeros(start: Start) -> Arrays:
        rows = Request.from_bytes(start.request).rows
        return {name: np.zeros((rows, *x.shape[1:]), x.dtype) for name, x in first.inputs.items()}

    inputs = stacked(
        [each.inputs if each else zeros(start) for each, start in zip(members, batch.members, strict=True)]
    )
    start = Start(id=batch.id, model=batch.model, request=batch.request, members=compress(batch.members, members))
    return replace(first.job, start=start, request=Request.from_bytes(batch.request)), inputs
