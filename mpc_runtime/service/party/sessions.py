"""An evaluator's answers to clients, owners and operators, and who may ask for what."""

from collections.abc import Callable

from mpc_runtime.errors import InputError, RefusedError
from mpc_runtime.ring.prg import KEY_BYTES, Seeded
from mpc_runtime.ring.words import Ring
from mpc_runtime.service import wire
from mpc_runtime.service.formats.arrays import encode_arrays
from mpc_runtime.service.formats.reader import Reader
from mpc_runtime.service.names import check_name
from mpc_runtime.service.party import health, logs, requests
from mpc_runtime.service.party.admission import RateLimit
from mpc_runtime.service.party.batching import Batching
from mpc_runtime.service.party.catalog import Catalog
from mpc_runtime.service.party.context import Party
from mpc_runtime.service.party.joint import JointRequests
from mpc_runtime.service.party.ledger import EVERY_CLIENT, Ledger
from mpc_runtime.service.party.scheduling import scheduling
from mpc_runtime.service.party.submissions import Submissions
from mpc_runtime.service.party_pb2 import Call, Cap, Progress, Reply, Start, Usage
from mpc_runtime.service.trust.certificates import DEALER, ROLES, Certificate
from mpc_runtime.transport.stream import Stream

_ALLOWED_ROLES = {
    **dict.fromkeys(("ping", "status", "list_models", "describe"), ROLES),
    **dict.fromkeys(("infer", "submit", "fetch", "forget"), ("client", "owner")),
    **dict.fromkeys(("stage", "check", "activate", "remove", "set_cap", "usage"), ("owner",)),
    **dict.fromkeys(("dealers_bundle", "add_material"), (DEALER,)),
}
_MAX_CAP = 1 << 62


class Sessions:
    def __init__(self, party: Party, catalog: Catalog) -> None:
        self._party, self._catalog = party, catalog
        self.ledger = Ledger(party.state)
        self.submissions = Submissions(party, self.ledger)
        self.batching = Batching(party, self.ledger)
        self._rate = RateLimit(party.number, party.settings.requests_per_second)
        self._joint = JointRequests(party, self.ledger)

    def answer(self, member: Certificate, stream: Stream, call: Call) -> None:
        action = call.WhichOneof("action")
        if action is None:
            raise InputError(f"party {self._party.number} got a call that it does not know; run the same release")
        if member.role not in _ALLOWED_ROLES.get(action, ()):
            raise RefusedError(
                f"{member.name} has the role {member.role}, which may not {action.replace('_', ' ')}; use the folder "
                f"of a member with the role {' or '.join(_ALLOWED_ROLES.get(action, ('party',)))}"
            )
        if action != "ping":  # a refused ping would read as a lost party, and end the member's running requests
            self._rate.count(member.name)
        name, catalog = member.name, self._catalog
        match action:
            case "infer" if call.infer.terms:
                with self._party.activity.working():
                    share = wire.body_of(stream, call, f"the share for party {self._party.number}")
                    outputs, traffic = self._joint.take_part(name, call.infer, share)
                    with stream.cancellable():
                        wire.send(stream, Reply(traffic=traffic), encode_arrays(outputs))
            case "infer":
                self._infer(name, stream, call)
            case "ping":
                wire.send(stream, Reply())
            case "status":
                health.answer_status(self._party, stream, call.status)
            case "list_models":
                wire.send(stream, Reply(), catalog.listing())
            case "describe":
                wire.send(stream, Reply(), catalog.describe(call.describe.name))
            case "submit":
                self.submissions.accept(name, wire.body_of(stream, call, f"the share for party {self._party.number}"))
                wire.send(stream, Reply())
            case "fetch":
                output = self.submissions.output(name, call.fetch.id)
                wire.send(stream, Reply(found=output is not None), output)
            case "forget":
                self.submissions.forget(name, call.forget.id)
                wire.send(stream, Reply())
            case "dealers_bundle":
                model = call.dealers_bundle
                wire.send(stream, Reply(), self._party.store.dealers_bundle(model.name, model.version))
            case "add_material":
                self._party.stock.add(wire.body_of(stream, call, f"the material for party {self._party.number}"), name)
                wire.send(stream, Reply())
            case "set_cap":
                self._set_cap(name, call.set_cap)
                wire.send(stream, Reply())
            case "usage":
                self._party.store.check_owner(call.usage.name, name)
                found = self.ledger.usage(call.usage.name)
                wire.send(stream, Reply(usage=[Usage(client=row.client, rows=row.rows, cap=row.cap) for row in found]))
            case _:
                wire.send(stream, change_catalog(catalog, stream, call, name))

    def _infer(self, client: str, stream: Stream, call: Call) -> None:
        party, infer = self._party, call.infer

        def report(done: int, total: int) -> None:
            wire.send(stream, Reply(progress=Progress(done=done, total=total)))

        with party.activity.working():
            start = Start(id=infer.id, model=infer.model, request=infer.request, client=client, profile=infer.profile)
            job = requests.prepare(party, self.ledger, start, call.body_size)
            if party.membership.cluster.client_computes:
                outputs, traffic = requests.evaluate_with_client(party, self.ledger, job, stream)
            else:
                share = _share_of(stream, call, job, f"the share for party {party.number}")
                outputs, traffic = self.batching.evaluate(job, share, report if infer.report_progress else None)
            with stream.cancellable():
                wire.send(stream, Reply(traffic=traffic), encode_arrays(outputs))

    def _set_cap(self, owner: str, cap: Cap) -> None:
        store = self._party.store
        if not store.versions(cap.model):
            raise RefusedError(f"party {store.party} holds no model named {cap.model}; deploy it first")
        store.check_owner(cap.model, owner)
        if cap.client != EVERY_CLIENT:
            check_name(cap.client, "client")
        rows = min(cap.rows, _MAX_CAP) if cap.HasField("rows") else None
        logs.audit(self._party.state, "capped", model=cap.model, client=cap.client, rows=rows, owner=owner)
        self.ledger.set_cap(cap.model, cap.client, rows)


def _share_of(stream: Stream, call: Call, job: requests.Job, source: str) -> Reader:
    """The call's body, or what its seeds stand for. Nothing is drawn before it is read."""
    seeds, shapes, dtype = call.infer.seeds, job.request.shapes, Ring(job.loaded.card.plan.ring).dtype
    if not seeds:
        return wire.body_of(stream, call, source)
    if call.body_size or set(seeds) != set(shapes) or any(len(key) != KEY_BYTES for key in seeds.values()):
        raise InputError(f"{source} does not match the request; share the input again")
    return Reader(*encode_arrays({name: Seeded(seeds[name], shape, dtype) for name, shape in shapes.items()}), source)


def change_catalog(catalog: Catalog, stream: Stream, call: Call, owner: str | None) -> Reply:
    steps: dict[str | None, Callable[[], Reply]] = {
        "stage": lambda: catalog.stage(stream, call, owner),
        "check": lambda: catalog.check(call.check, owner),
        "activate": lambda: catalog.activate(call.activate, owner),
        "remove": lambda: catalog.remove(call.remove, owner),
    }
    step = steps.get(call.WhichOneof("action"))
    if step is None:
        raise RefusedError("a party got a call that it does not know; check that all run the same release")
    scheduling.expect(heavy=True)
    return step()
