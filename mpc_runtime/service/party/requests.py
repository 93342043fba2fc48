"""Running one request: the parties agree on it, and then compute over the streams that they agreed on.

Each party sends Start to those with higher numbers, and each of them answers party 0.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from mpc_runtime.engines.protocol import HELPER
from mpc_runtime.errors import DeadlineError, RefusedError, StaleModelError
from mpc_runtime.model.fitting import Fitting
from mpc_runtime.model.plan import Request
from mpc_runtime.model.rows import with_rows
from mpc_runtime.ring.words import Ring
from mpc_runtime.service import wire
from mpc_runtime.service.formats.arrays import Arrays, decode_arrays
from mpc_runtime.service.formats.reader import Reader
from mpc_runtime.service.names import check_request_id
from mpc_runtime.service.party import logs, spending
from mpc_runtime.service.party.admission import check_memory
from mpc_runtime.service.party.context import Party
from mpc_runtime.service.party.health import diagnose
from mpc_runtime.service.party.ledger import Ledger
from mpc_runtime.service.party.loaded import Loaded
from mpc_runtime.service.party.scheduling import is_heavy, scheduling
from mpc_runtime.service.party_pb2 import Call, Empty, Reply, Start, Traffic
from mpc_runtime.service.traffic import open_channel, traffic_of
from mpc_runtime.service.trust.cluster import EVALUATORS
from mpc_runtime.transport.channel import Channel, Link
from mpc_runtime.transport.reporting import ReportingLink
from mpc_runtime.transport.scope import Scope, on_cancel
from mpc_runtime.transport.stream import LinkLostError, Stream

Report = Callable[[int, int], None]
_SMALL_ROW_BYTES = 8 << 20


@dataclass(frozen=True)
class Job:
    start: Start
    loaded: Loaded
    request: Request
    memory_bytes: int = 0
    rounds: int = 0
    row_bytes: int = 0

    @property
    def kind(self) -> tuple[str, str, bytes] | None:
        """What requests must have in common to run as one. None if it is too large to gain from that."""
        model = self.start.model
        if self.row_bytes > _SMALL_ROW_BYTES:
            return None
        return model.name, model.version, with_rows(self.request, 1).to_bytes()

    @property
    def charge(self) -> tuple[str, str, str, int]:
        return self.start.id, self.start.model.name, self.start.client, self.request.rows


def time_limit(party: Party) -> Scope:
    limit = party.settings.request_seconds
    advice = "send a smaller batch, or ask its operator to raise request_seconds"
    return Scope(limit, DeadlineError(f"party {party.number} allows a request {limit:g} s; {advice}"))


def prepare(party: Party, ledger: Ledger, start: Start, share_bytes: int) -> Job:
    """Refuse what can be refused before a share is read."""
    name, version = start.model.name, start.model.version
    if party.number == 0 and party.store.current(name) != version:
        raise StaleModelError(f"version {version[:32]} of {name} is no longer served; open the model again")
    job = _job(party, start)
    plan = job.loaded.card.plan
    job.request.check(plan)
    input_bytes = sum(map(math.prod, job.request.shapes.values())) * plan.ring // 8
    share_bytes = max(share_bytes, input_bytes)
    check_memory(share_bytes, party.admission.memory_bytes)
    if party.number == 0:
        cost = job.loaded.model.estimate(job.request)
        dealt = party.membership.cluster.has_dealer
        memory = max(cost.memory_bytes, spending.memory_needed(party, job.loaded, job.request) if dealt else 0)
        job = Job(start, job.loaded, job.request, memory + share_bytes, cost.rounds, cost.row_bytes)
        party.admission.check(job.memory_bytes)
    ledger.check(*job.charge)
    return job


def evaluate(party: Party, ledger: Ledger, job: Job, share: Reader, report: Report | None) -> tuple[Arrays, Traffic]:
    """An evaluator's part. Returns its output share, and its traffic; party 0's includes the helper's."""
    if party.number != 0:
        return follow(party, ledger, job, lambda: decode_arrays(share))
    with diagnosing(party), party.admission.admitted(job.memory_bytes, job.kind):
        inputs = decode_arrays(share)
        with ledger.charged(*job.charge):
            return lead(party, job, inputs, report)


@contextmanager
def diagnosing(party: Party) -> Iterator[None]:
    try:
        yield
    except LinkLostError as error:
        raise diagnose(party, error) from None


def evaluate_with_client(party: Party, ledger: Ledger, job: Job, stream: Stream) -> tuple[Arrays, Traffic]:
    """The client is party 1, on its own stream. It keeps the whole input, so this party's share is zero."""
    with party.admission.admitted(job.memory_bytes), ledger.charged(*job.charge), stream.cancellable():
        dtype = Ring(job.loaded.card.plan.ring).dtype
        inputs = {name: np.zeros(shape, dtype) for name, shape in job.request.shapes.items()}
        wire.send(stream, Reply())
        with stream.unwindowed():
            return _compute(party, job, {1: stream}, inputs)


def assist(party: Party, stream: Stream, start: Start) -> None:
    """The helper's part, on the stream from party 0."""
    with party.activity.working(), time_limit(party) as scope, stream.on_end(lambda: scope.cancel(stream.error())):
        job = _job(party, start)
        with party.meeting.borrowed(start.id) as offer:
            _check_agreement(party, start, offer.start)
            streams = {0: stream, 1: offer.stream}
            with _accepted(stream, offer.stream):
                _, traffic = _compute(party, job, streams, {})
                wire.send(stream, Reply(traffic=traffic))
                for evaluator in streams.values():
                    wire.receive(evaluator, Call)


def _job(party: Party, start: Start) -> Job:
    check_request_id(start.id)
    party.store.check_usable(start.model.name, start.model.version)
    return Job(start, party.models.get(start.model.name, start.model.version), Request.from_bytes(start.request))


def lead(party: Party, job: Job, inputs: Arrays, report: Report | None) -> tuple[Arrays, Traffic]:
    """Party 0's part, once the request is admitted and charged."""
    with _started(party, job.start) as streams:
        for stream in streams.values():
            wire.receive(stream, Reply)
        outputs, traffic = _compute(party, job, streams, inputs, report)
        for peer in streams.keys() - EVALUATORS:
            helpers = wire.receive(streams[peer], Reply).traffic
            traffic.bytes_sent += helpers.bytes_sent
            traffic.rounds = max(traffic.rounds, helpers.rounds)
            traffic.timelines.extend(helpers.timelines)
    return outputs, traffic


def follow(party: Party, ledger: Ledger | None, job: Job, read: Callable[[], Arrays]) -> tuple[Arrays, Traffic]:
    """Party 1's part. A batch needs no ledger, since each of its requests has been charged."""
    with party.meeting.borrowed(job.start.id) as offer:
        _check_agreement(party, job.start, offer.start)
        inputs = read()
        with ExitStack() as charge, _started(party, job.start) as streams:
            if ledger:  # while the helper gets ready
                charge.enter_context(ledger.charged(*job.charge))
            with _accepted(offer.stream):
                return _compute(party, job, {0: offer.stream, **streams}, inputs)


def _check_agreement(party: Party, own: Start, other: Start) -> None:
    if own != other:
        raise RefusedError(
            f"party {party.number} was told of another model, client or shape for request {own.id} than its peer; "
            "send both shares of one request"
        )


@contextmanager
def _started(party: Party, start: Start) -> Iterator[dict[int, Stream]]:
    with ExitStack() as stack:
        streams = {peer: stack.enter_context(party.pool.stream(peer)) for peer in party.pool.peers}
        for stream in streams.values():
            wire.send(stream, Call(start=start))
        yield streams
        for peer in streams.keys() - EVALUATORS:
            wire.send(streams[peer], Call(finish=Empty()))


@contextmanager
def _accepted(leader: Stream, *others: Stream) -> Iterator[None]:
    """From here on the streams carry raw frames, so a failure must end them: a message would be taken for data."""

    def hang_up() -> None:
        for stream in (leader, *others):
            stream.cancel()

    try:
        with on_cancel(hang_up):
            wire.send(leader, Reply())
            yield
    except BaseException:
        hang_up()
        raise


def _compute(
    party: Party, job: Job, streams: Mapping[int, Stream], inputs: Arrays, report: Report | None = None
) -> tuple[Arrays, Traffic]:
    links = dict[int, Link](streams)
    if report:
        links[1] = ReportingLink(streams[1], lambda: report(min(channel.rounds, job.rounds), job.rounds))
    channel = open_channel(links, job.start.profile)
    busy = bool(party.running or job.start.members)
    scheduling.expect(heavy=busy or is_heavy(job.loaded.model.estimate(job.request)))
    with ExitStack() as records:
        for start in job.start.members or [job.start]:
            records.enter_context(_recorded(party, job, start, channel))
        outputs = _run(party, job, channel, streams, inputs)
        return outputs, traffic_of(party.number, channel)


@contextmanager
def _recorded(party: Party, job: Job, start: Start, channel: Channel) -> Iterator[None]:
    """Audits, logs and counts one request. In a batch, its part of the bytes is that of its rows."""
    rows, batch = job.request.rows, {}
    if job.start.members:
        rows, batch = Request.from_bytes(start.request).rows, {"batch": job.start.id}
    began, outcome = time.perf_counter(), "done"
    facts = {"request": start.id, "client": start.client, "model": start.model.name, "version": start.model.version}
    logs.audit(party.state, "request", **facts, rows=rows, **batch)
    party.running.add(start.id)
    try:
        yield
        party.metrics.rows.inc(rows)
    except BaseException:
        outcome = "failed"
        raise
    finally:
        seconds, sent = time.perf_counter() - began, channel.bytes_sent * rows // job.request.rows
        party.running.discard(start.id)
        party.metrics.requests.labels(outcome).inc()
        party.metrics.sent.inc(sent)
        party.metrics.seconds.observe(seconds)
        logs.info(f"request {outcome}", **facts, seconds=round(seconds, 4), bytes_sent=sent)


def _run(party: Party, job: Job, channel: Channel, streams: Mapping[int, Stream], inputs: Arrays) -> Arrays:
    card, model = job.loaded.card, job.loaded.model
    if job.start.members:
        return model.run_together(channel, job.request, inputs)
    if not party.membership.cluster.has_dealer:
        return model.run(channel, job.request, inputs, consume=True)
    model.check(job.request, inputs)
    with spending.spent(party, card, job.request, streams[1 - party.number]) as units:
        if units[0][0] != job.request:
            return Fitting(card.plan, job.request).run(model, party.number, channel, units, inputs)
        channel.connect(HELPER, units[0][1])
        return model.run(channel, job.request, inputs, consume=True)
