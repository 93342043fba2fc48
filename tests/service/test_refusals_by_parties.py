"""What a party must refuse. After each test, it must still serve."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import msgspec
import pytest
from harness import assert_right, assert_serves, eventually, mlp, raw_session, rows
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mpc_runtime as mpc
from mpc_runtime.model.sharing import split_inputs
from mpc_runtime.service import wire
from mpc_runtime.service.formats import container
from mpc_runtime.service.formats.arrays import Body, encode_arrays
from mpc_runtime.service.formats.headers import Bundle, InputShare
from mpc_runtime.service.names import new_request_id
from mpc_runtime.service.party_pb2 import Call, Cap, Empty, Hello, Infer, ModelName, RequestId, Stage, Start, Status
from mpc_runtime.service.trust.cluster import read_cluster, write_cluster
from mpc_runtime.service.trust.membership import Membership
from mpc_runtime.transport.stream import DialedStream

MODEL = mlp()


@pytest.fixture(scope="module")
def model(cluster):
    return cluster.deploy(MODEL, "guarded")


@pytest.fixture(autouse=True)
def serves_on(model):
    yield
    assert_serves(model, MODEL)


def ask(cluster, member, party, call, body=None):
    with raw_session(cluster.folder / member, party) as stream:
        return wire.ask(stream, call, body)


def first_reply(cluster, /, member, party, method, message=b"", change_target=lambda target: target, **hello):
    view = Membership(cluster.folder / member).view
    fields = {"wire_version": wire.WIRE_VERSION, "cluster": view.cluster.id, "software_version": mpc.__version__}
    target = change_target(wire.target(view, 0, party, None))
    stream = DialedStream(target, method, Hello(**fields | hello).SerializeToString(), windowed=False)
    try:
        with stream.within(10):
            stream.send(message)
            return stream.receive()
    finally:
        stream.close()


STATUS = Call(status=Status()).SerializeToString()


def test_no_certificate(cluster):
    pinned = (cluster.folder / "party0/certificate.pem").read_bytes()
    anonymous = grpc.ssl_channel_credentials(pinned)
    assert first_reply(cluster, "client", 0, wire.SESSION, STATUS)
    with pytest.raises(mpc.PartyError, match="TLS handshake"):
        first_reply(cluster, "client", 0, wire.SESSION, STATUS, lambda target: replace(target, credentials=anonymous))


def test_a_foreign_certificate_with_a_members_name(cluster, tmp_path):
    certificate = mpc.create_identity(tmp_path, "client")
    shutil.copy(cluster.folder / "cluster.toml", tmp_path)
    with mpc.connect(tmp_path) as stranger, pytest.raises(mpc.RefusedError, match="does not pin"):
        stranger.models()
    mpc.revoke(tmp_path, "client")
    mpc.add_certificate(tmp_path, certificate)  # in its own copy only
    with mpc.connect(tmp_path) as stranger, pytest.raises(mpc.PartyError, match=r"party 0.*TLS handshake"):
        stranger.models()


def test_one_party_cannot_answer_for_another(cluster, tmp_path):
    shutil.copytree(cluster.folder / "client", tmp_path, dirs_exist_ok=True)
    real = read_cluster(tmp_path / "cluster.toml")
    write_cluster(tmp_path / "cluster.toml", replace(real, lanes=(real.lanes[0][::-1],)))
    with mpc.connect(tmp_path) as misled, pytest.raises(mpc.PartyError, match="TLS handshake"):
        misled.models()


@pytest.mark.parametrize(("member", "party"), [("client", 0), ("owner", 1), ("party0", 1), ("party1", 1)])
def test_only_a_higher_party_may_open_a_link(cluster, member, party):
    with pytest.raises(mpc.RefusedError, match="may not open a link"):
        first_reply(cluster, member, party, wire.LINK)


@pytest.mark.parametrize(
    ("hello", "message"),
    [
        ({"wire_version": 99}, "speaks differently"),
        ({"cluster": "0" * 32}, "another cluster"),
        ({"lane": 1}, "serves lane 0"),
        ({"software_version": "0.0"}, "must run the same"),
    ],
)
def test_a_peer_that_is_out_of_step(cluster, hello, message):
    with pytest.raises(mpc.RefusedError, match=message):
        first_reply(cluster, "party2", 0, wire.LINK, **hello)


@pytest.mark.parametrize("party", [0, 1])
@pytest.mark.parametrize(
    ("member", "call"),
    [
        ("client", Call(stage=Stage())),
        ("client", Call(activate=ModelName(name="guarded"))),
        ("client", Call(remove=ModelName(name="guarded"))),
        ("client", Call(set_cap=Cap(model="guarded", client="client"))),
        ("client", Call(usage=ModelName(name="guarded"))),
        ("client", Call(start=Start())),
        ("party2", Call(infer=Infer())),
        ("party2", Call(fetch=RequestId())),
        ("party0", Call(remove=ModelName(name="guarded"))),
    ],
)
def test_the_wrong_role(cluster, party, member, call):
    with pytest.raises(mpc.RefusedError, match="has the role"):
        ask(cluster, member, party, call)


def test_shares_and_outputs_belong_to_their_submitter(cluster, model, tmp_path):
    first, _ = model.share_input(rows(), tmp_path)
    with pytest.raises(mpc.RefusedError, match="another client"):
        cluster.owner.submit(tmp_path)
    header, body = container.open_file(first, InputShare)
    relabelled = container.pack(msgspec.structs.replace(header, client="owner"), container.rest_of(body))
    with pytest.raises(mpc.StorageError, match="altered"):
        ask(cluster, "owner", 0, Call(submit=Empty()), relabelled)
    with pytest.raises(mpc.RefusedError, match="is for party 0"):
        ask(cluster, "client", 1, Call(submit=Empty()), container.file_body(first))
    request_id = cluster.client.submit(tmp_path)
    eventually(lambda: all(ask(cluster, "client", p, Call(fetch=RequestId(id=request_id))).found for p in (0, 1)))
    for party in (0, 1):
        assert not ask(cluster, "owner", party, Call(fetch=RequestId(id=request_id))).found
        ask(cluster, "owner", party, Call(forget=RequestId(id=request_id)))
    assert_right(mpc.reconstruct(cluster.client.fetch(request_id, tmp_path)), MODEL, rows())
    with pytest.raises(mpc.RefusedError, match="sent before"):
        cluster.client.submit(tmp_path)


def infer_call(model, request_id, count=3):
    request, shares = split_inputs(model.plan, rows(count))
    infer = Infer(id=request_id, model=ModelName(name=model.name, version=model.version), request=request.to_bytes())
    return Call(infer=infer), encode_arrays(shares[0])


@pytest.mark.parametrize("seeds", [{"x": bytes(15)}, {"other": bytes(16)}, {"x": bytes(16), "other": bytes(16)}])
def test_seeds_that_do_not_fit_the_inputs(cluster, model, seeds):
    call, _ = infer_call(model, new_request_id())
    call.infer.seeds.update(seeds)
    with pytest.raises(mpc.InputError, match="does not match the request"):
        ask(cluster, "client", 0, call)


@pytest.mark.parametrize("party", [0, 1])
def test_a_replayed_or_stale_request_id(cluster, model, party):
    with pytest.raises(mpc.RefusedError, match="sent before"):
        ask(cluster, "client", party, *infer_call(model, model.infer(rows()).request_id))
    with pytest.raises(mpc.RefusedError, match="days old"):
        ask(cluster, "client", party, *infer_call(model, f"{int(time.time()) - 8 * 86400:010x}" + "0" * 22))


@pytest.mark.parametrize(("member", "count"), [("client", 4), ("owner", 3)])
def test_parties_that_were_told_different_things_do_not_compute(cluster, model, member, count):
    request_id = new_request_id()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(ask, cluster, "client", 0, *infer_call(model, request_id))
        second = pool.submit(ask, cluster, member, 1, *infer_call(model, request_id, count))
    for half in (first, second):
        with pytest.raises(mpc.RefusedError, match="another model, client or shape"):
            half.result()


def test_shares_of_different_requests_or_models_are_not_combined(cluster, model, tmp_path):
    other = cluster.deploy(MODEL)
    inputs = [remote.share_input(rows(), tmp_path / str(n)) for n, remote in enumerate((model, model, other))]
    outputs = [cluster.client.fetch(cluster.client.submit(pair), pair[0].parent) for pair in inputs]
    for use, pairs in ((cluster.client.submit, inputs), (mpc.reconstruct, outputs)):
        for stranger, what in ((1, "different requests"), (2, "different models")):
            with pytest.raises(mpc.InputError, match=what):
                use([pairs[0][0], pairs[stranger][1]])
        with pytest.raises(mpc.InputError, match="one of party 0 and one of party 1"):
            use([pairs[0][0], pairs[0][0]])
    with pytest.raises(mpc.InputError, match="'input share', not 'output share'"):
        mpc.reconstruct(inputs[0])


def repacked(path, change_header=lambda header: header, change_body=lambda body: body):
    """Altered, with a checksum that fits."""
    header, body = container.open_file(path, Bundle)
    data = change_body(b"".join(container.rest_of(body).chunks))
    return b"".join(container.pack(change_header(header), Body.of(data)).chunks)


def other_notes(header):
    return msgspec.structs.replace(header, card=msgspec.structs.replace(header.card, notes={"a": 1}))


@pytest.mark.parametrize("party", range(3))
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.read_bytes()[:-1], "cut short"),
        (lambda path: path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1]), "checksum"),
        (lambda path: repacked(path, change_body=lambda body: bytes([body[0] ^ 1]) + body[1:]), "altered"),
        (lambda path: repacked(path, change_body=lambda body: body[:-8]), "altered"),
        (lambda path: repacked(path, other_notes), "altered"),
        (lambda path: path.with_name(f"party{(int(path.stem[-1]) + 1) % 3}.bundle").read_bytes(), "is for party"),
        (lambda path: b"", "not written by mpc-runtime"),
    ],
)
def test_a_damaged_bundle(cluster, tmp_path, party, damage, message):
    bundle = mpc.share_model(cluster.folder / "owner", mlp(5), tmp_path, "guarded")[party]
    with pytest.raises(mpc.MpcError, match=message):
        ask(cluster, "owner", party % 2, Call(stage=Stage(party=party)), Body.of(damage(bundle)))


def test_bundles_of_another_sharing_or_cluster(cluster, tmp_path):
    mpc.init_cluster(tmp_path / "elsewhere")
    foreign = mpc.share_model(tmp_path / "elsewhere/owner", MODEL, tmp_path / "foreign", "guarded")
    with pytest.raises(mpc.RefusedError, match="another cluster"):
        ask(cluster, "owner", 0, Call(stage=Stage()), container.file_body(foreign[0]))
    first, second = (mpc.share_model(cluster.folder / "owner", MODEL, tmp_path / n, "guarded") for n in "ab")
    second[1].replace(first[1])
    with pytest.raises(mpc.InputError, match="different sharings"):
        cluster.owner.deploy_bundles(tmp_path / "a")
    with pytest.raises(mpc.StaleModelError, match="party 1 does not hold"):
        cluster.owner.deploy_bundles(tmp_path / "b")


@pytest.mark.parametrize("name", ["../x", "..", "/x", "", "a\nb", "x" * 65])
def test_a_name_that_is_not_one(cluster, name):
    with pytest.raises(mpc.InputError, match="not a valid model name"):
        cluster.deploy(MODEL, name)
    for action in ("describe", "remove", "activate", "usage"):
        with pytest.raises(mpc.InputError, match="not a valid model name"):
            ask(cluster, "owner", 0, Call(**{action: ModelName(name=name)}))
    with pytest.raises(mpc.InputError, match="not a request id"):
        ask(cluster, "client", 0, Call(fetch=RequestId(id=name)))


def test_oversized_messages(cluster, model):
    with pytest.raises(mpc.RefusedError, match="larger than max"):
        first_reply(cluster, "client", 0, wire.SESSION, bytes(3 << 20))
    for call in (infer_call(model, new_request_id())[0], Call(submit=Empty()), Call(stage=Stage())):
        call.body_size = 1 << 50
        with pytest.raises(mpc.InputError, match="memory_bytes"):
            ask(cluster, "owner", 0, call)


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.binary(max_size=60), st.sampled_from(["message", "request", "share", "file"]))
def test_malformed_messages(cluster, model, junk, place):
    call, body = infer_call(model, new_request_id())
    with pytest.raises((mpc.InputError, mpc.StorageError, mpc.RefusedError)):
        if place == "message":
            first_reply(cluster, "client", 0, wire.SESSION, b"\xff" * 11 + junk)
        elif place == "request":
            call.infer.request = junk
            ask(cluster, "client", 0, call, body)
        else:
            ask(cluster, "client", 0, call if place == "share" else Call(submit=Empty()), Body.of(junk))
