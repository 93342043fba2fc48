"""Requests that run in the background, and their outputs, which wait on disk until they are collected or expire."""

import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from mpc_runtime.errors import BusyError, MpcError, RefusedError
from mpc_runtime.service import wire
from mpc_runtime.service.files import storage_errors
from mpc_runtime.service.formats import container, sealing
from mpc_runtime.service.formats.arrays import Body, encode_arrays
from mpc_runtime.service.formats.bundles import check_cluster
from mpc_runtime.service.formats.headers import InputShare, OutputShare
from mpc_runtime.service.formats.reader import Reader
from mpc_runtime.service.names import check_identifier
from mpc_runtime.service.party import logs, requests
from mpc_runtime.service.party.admission import check_memory
from mpc_runtime.service.party.context import Party
from mpc_runtime.service.party.ledger import Ledger, replayed
from mpc_runtime.service.party_pb2 import Call, ModelName, RequestId, Start
from mpc_runtime.transport.scope import Scope, wait_until

_MAX_UNCOLLECTED = 1000


@dataclass
class _Submission:
    client: str
    size: int
    scope: Scope
    ended: float | None = None
    error: MpcError | None = None


class Submissions:
    def __init__(self, party: Party, ledger: Ledger) -> None:
        self._party, self._ledger = party, ledger
        self._folder = party.state / "outputs"
        self._changed = threading.Condition()
        self._known: dict[str, _Submission] = {}

    def accept(self, client: str, file: Reader) -> None:
        party = self._party
        party.membership.cluster.check_share_files()
        check_memory(file.remaining, party.settings.memory_bytes)
        header, sealed = container.unpack(file, InputShare)
        check_cluster(party.membership.view, header.cluster, file.source)
        if header.party != party.number:
            raise RefusedError(f"{file.source} is for party {header.party}, and this is party {party.number}")
        if header.client != client:
            raise RefusedError(f"{file.source} was made by another client, who alone can submit it")
        share = sealing.unseal(party.membership.view.identities, header, sealed)
        model = ModelName(name=header.model, version=header.version)
        start = Start(id=header.request_id, model=model, request=header.request, client=client)
        job = requests.prepare(party, self._ledger, start, share.remaining)
        submission = _Submission(client, share.remaining, requests.time_limit(party))
        self._enrol(start.id, submission)
        try:
            held = Reader(list(container.rest_of(share).chunks), submission.size, file.source)
            working = ExitStack()
            working.enter_context(party.activity.working())
        except BaseException:
            self.forget(client, start.id)
            raise
        threading.Thread(target=self._run, args=(job, held, submission, working), name="submitted", daemon=True).start()

    def output(self, client: str, request_id: str) -> Body | None:
        """Wait for the output share's file. Another client's request looks the same as none."""
        with self._changed:
            submission = self._known.get(check_identifier(request_id, "request id"))
            if submission and submission.client == client:
                wait_until(self._changed, lambda: submission.ended or request_id not in self._known)
                if submission.error:
                    raise submission.error
        path = self._path_if_owned(client, request_id)
        return container.file_body(path) if path else None

    def forget(self, client: str, request_id: str) -> None:
        with self._changed:
            submission = self._known.get(check_identifier(request_id, "request id"))
            if submission and submission.client == client:
                del self._known[request_id]
                submission.scope.cancel()
                self._changed.notify_all()
        if path := self._path_if_owned(client, request_id):
            with storage_errors("remove", path):
                path.unlink(missing_ok=True)

    def expire(self) -> None:
        oldest = time.time() - self._party.settings.output_seconds
        with self._changed:
            self._known = {key: each for key, each in self._known.items() if not each.ended or each.ended > oldest}
        for path in self._folder.glob("*.share"):
            with suppress(OSError):
                if path.stat().st_mtime <= oldest:
                    path.unlink()
                    logs.info("output expired", request=path.stem)

    def _enrol(self, request_id: str, submission: _Submission) -> None:
        party, settings = self._party.number, self._party.settings
        with self._changed:
            earlier = self._known.get(request_id)
            if earlier and (earlier.error is None or earlier.client != submission.client):
                raise replayed(request_id)
            sizes = [each.size for each in self._known.values() if not each.ended]
            if len(sizes) >= settings.max_running + settings.max_queued or (
                sizes and sum(sizes) + submission.size > settings.memory_bytes // 4
            ):
                raise BusyError(f"party {party} has {len(sizes)} submitted requests in hand; try again later")
            if sum(each.client == submission.client for each in self._known.values()) >= _MAX_UNCOLLECTED:
                raise BusyError(f"party {party} holds {_MAX_UNCOLLECTED} of your outputs; fetch them first")
            self._known[request_id] = submission

    def _run(self, job: requests.Job, share: Reader, submission: _Submission, working: ExitStack) -> None:
        party, start, began = self._party, job.start, time.perf_counter()
        with working:
            try:
                with submission.scope:
                    outputs, traffic = requests.evaluate(party, self._ledger, job, share, None)
                seconds = time.perf_counter() - began
                header = OutputShare(
                    job.loaded.card, start.id, start.client, party.number, seconds, traffic.bytes_sent, traffic.rounds
                )
                container.write_file(self._folder / f"{start.id}.share", header, encode_arrays(outputs))
            except Exception as error:
                failure = logs.public_error(error, party.number)
                submission.error = type(failure)(str(failure))  # without its traceback, which holds the share
                logs.warning("submitted request failed", request=start.id, error=str(failure))
                self._release_follower(start)
        with self._changed:
            submission.ended = time.time()
            self._changed.notify_all()

    def _release_follower(self, start: Start) -> None:
        """Party 1 may still be waiting for a request that will never start."""
        if self._party.number == 0:
            with suppress(MpcError), self._party.pool.stream(1) as stream, stream.within(wire.STALL_SECONDS):
                wire.ask(stream, Call(forget=RequestId(id=start.id, client=start.client)))

    def _path_if_owned(self, client: str, request_id: str) -> Path | None:
        path = self._folder / f"{request_id}.share"
        return path if path.exists() and container.open_file(path, OutputShare)[0].client == client else None
