"""Requests with inputs from several clients."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import audit, raw_session

import mpc_runtime as mpc
from mpc_runtime.model.sharing import split_inputs
from mpc_runtime.service import wire
from mpc_runtime.service.client.joint import terms_of
from mpc_runtime.service.formats.arrays import decode_arrays, encode_arrays
from mpc_runtime.service.party_pb2 import Call, Infer, ModelName, Reply

BIDS = {"a": np.float32([3, 9, 4]), "b": np.float32([5, 2, 4.5])}
SENDERS, RECEIVERS = {"a": "alice", "b": "bob"}, {"price": "carol", "alice_won": ["alice", "carol"]}
ROW = mpc.Input(["lots"])


def auction(a, b):
    return {"price": a.minimum(b) * mpc.public(1.25), "alice_won": a > b}


@pytest.fixture(scope="module")
def market():
    with mpc.LocalCluster(clients=["alice", "bob", "carol"]) as cluster:
        cluster.deploy(auction, "auction", example_inputs=(ROW, ROW))
        yield cluster


def join(cluster, client, request_id, inputs=None, model="auction", **changes):
    own = {name: BIDS[name] for name in SENDERS if SENDERS[name] == client} if inputs is None else inputs
    terms = {"program": auction, "senders": SENDERS, "receivers": RECEIVERS, "wait": 30} | changes
    try:
        return cluster.clients[client].model(model).infer_jointly(request_id, own, **terms).outputs
    except mpc.MpcError as error:
        return error


def together(cluster, request_id=None, **changes):
    """Each client's outputs or error. `changes` holds other arguments for some of them."""
    request_id = request_id or mpc.new_request_id()
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(lambda name: join(cluster, name, request_id, **changes.get(name, {})), cluster.clients))


def rows_used(cluster):
    return {usage.client: usage.rows for usage in cluster.owner.usage("auction")}


def test_each_client_gets_its_own_outputs_once(market):
    request_id, before = mpc.new_request_id(), rows_used(market)
    digest = market.client.model("auction").plan.digest
    alice, bob, carol = together(market, request_id, bob={"program": digest})
    assert (list(alice), bob, list(carol)) == (["alice_won"], {}, ["price", "alice_won"])
    assert alice["alice_won"].tolist() == carol["alice_won"].tolist() == [False, True, False]
    np.testing.assert_allclose(carol["price"], [3.75, 2.5, 5], atol=1e-4)
    assert all(rows_used(market)[name] == before.get(name, 0) + 3 for name in market.clients)
    assert any(entry.get("senders") == SENDERS and entry["request"] == request_id for entry in audit(market, 1))
    assert "runs only once" in str(join(market, "alice", request_id))


def test_nothing_runs_until_all_have_come_and_a_second_try_works(market):
    request_id, before = mpc.new_request_id(), rows_used(market)
    error = join(market, "alice", request_id, wait=0.2)
    assert isinstance(error, mpc.DeadlineError) and "bob, carol did not join" in str(error)
    assert rows_used(market) == before
    assert "price" in together(market, request_id)[2]


def test_no_client_can_name_itself_a_receiver(market):
    brief, before = {"wait": 1.5}, rows_used(market)
    results = together(market, alice=brief, carol=brief, bob={"receivers": RECEIVERS | {"price": "bob"}, **brief})
    assert all(isinstance(result, mpc.MpcError) for result in results)
    assert any("other receivers" in str(result) for result in results)
    assert rows_used(market) == before


def test_a_client_refuses_another_program_or_hidden_weights(market):
    market.deploy(lambda a, b: {"price": a + mpc.public(0), "alice_won": a > b}, "leaky", example_inputs=(ROW, ROW))
    error = join(market, "alice", mpc.new_request_id(), model="leaky")
    assert isinstance(error, mpc.RefusedError) and "nothing was sent" in str(error)

    def weighted(a, b):
        return {"price": a * 0.5 + b * 0.5, "alice_won": a > b}

    market.deploy(weighted, "weighted", example_inputs=(ROW, ROW))
    terms = {"model": "weighted", "program": weighted}
    assert "2 secret weights" in str(join(market, "alice", mpc.new_request_id(), **terms))
    carol = together(market, **dict.fromkeys(market.clients, terms | {"trust_weights": True}))[2]
    np.testing.assert_allclose(carol["price"], [4, 5.5, 4.25], atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"inputs": BIDS}, "alice sends the inputs ['a'], not ['a', 'b']"),
        ({"senders": {"a": "alice"}}, "senders must name exactly ['a', 'b']"),
        ({"receivers": {"price": "alice"}}, "receivers must name exactly"),
        ({"receivers": RECEIVERS | {"price": "dave"}}, "no clients named ['dave']"),
        ({"receivers": ["alice"]}, "receivers each output to names"),
        ({"wait": 0}, "positive number"),
        ({"colour": "red"}, "not those of deploy"),
    ],
)
def test_bad_terms(market, changes, words):
    error = join(market, "alice", mpc.new_request_id(), **changes)
    assert isinstance(error, mpc.InputError) and words in str(error)


def test_inputs_that_do_not_fit_each_other_fail_for_all(market):
    for error in together(market, bob={"inputs": {"b": np.ones(2)}}):
        assert isinstance(error, mpc.InputError) and "lots=3" in str(error)


@pytest.mark.filterwarnings("ignore:the model's owner has declared")
def test_an_input_is_public_only_if_every_client_expects_that(market):
    market.deploy(auction, "open", example_inputs=(ROW, ROW), public_inputs=["b"])
    assert "nothing was sent" in str(join(market, "bob", mpc.new_request_id(), model="open"))
    carol = together(market, **{name: {"model": "open", "public_inputs": ["b"]} for name in market.clients})[2]
    np.testing.assert_allclose(carol["price"], [3.75, 2.5, 5], atol=1e-4)


def test_a_row_cap_binds_every_client(market):
    market.owner.set_row_cap("auction", "carol", 0)
    try:
        assert isinstance(join(market, "carol", mpc.new_request_id()), mpc.QuotaError)
    finally:
        market.owner.set_row_cap("auction", "carol", None)


def send_whole_input(cluster, terms, nonces):
    """As alice, past the client's own checks. Returns party 0's answer."""
    model = cluster.client.model("auction")
    request, shares = split_inputs(model.plan, BIDS)
    infer = Infer(id=mpc.new_request_id(), model=ModelName(name="auction", version=model.version))
    infer.request, infer.terms = request.to_bytes(), terms.to_bytes()
    with raw_session(cluster.folder / "alice", 0) as first, raw_session(cluster.folder / "alice", 1) as second:
        for stream, share, nonce in zip((first, second), shares, nonces, strict=True):
            infer.nonce = nonce * 32
            wire.send(stream, Call(infer=infer), encode_arrays(share))
        return decode_arrays(wire.body_of(first, wire.receive(first, Reply), "the answer"))


def test_the_parties_enforce_the_terms_themselves(market):
    with pytest.raises(mpc.InputError, match="alice sends the inputs"):
        send_whole_input(market, terms_of(SENDERS, RECEIVERS), "00")
    alone = terms_of({"a": "alice", "b": "alice"}, {"price": [], "alice_won": "alice"})
    assert set(send_whole_input(market, alone, "00")) == {"0", "verdicts", "fractions"}
    with pytest.raises(mpc.RefusedError, match="than its peer"):
        send_whole_input(market, alone, "01")
