import itertools
import os

import numba
import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from nacl import bindings as sodium
from scipy.stats import binomtest, chisquare

from mpc_runtime.engines.two_party.ot import aes, blocks, ferret, softspoken
from mpc_runtime.engines.two_party.ot.aes import LANES
from mpc_runtime.engines.two_party.ot.base import base_transfers
from mpc_runtime.engines.two_party.ot.blocks import Tweaks
from mpc_runtime.engines.two_party.ot.softspoken import SoftSpoken
from mpc_runtime.engines.two_party.ot.stock import DIRECT_LIMIT
from mpc_runtime.engines.two_party.ot.supply import Supply
from mpc_runtime.errors import PartyError

CHANCE = 1e-9
FIELD = 2**255 - 19
GENERATOR = sodium.crypto_scalarmult_ed25519_base_noclamp((1).to_bytes(32, "little"))
ORDER_TWO = (FIELD - 1).to_bytes(32, "little")
ORDER_EIGHT = bytes.fromhex("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05")
BAD_POINTS = {
    "identity": (1).to_bytes(32, "little"),
    "order 2": ORDER_TWO,
    "order 4": bytes(32),
    "order 8": ORDER_EIGHT,
    "generator plus order 2": sodium.crypto_core_ed25519_add(GENERATOR, ORDER_TWO),
    "generator plus order 8": sodium.crypto_core_ed25519_add(GENERATOR, ORDER_EIGHT),
    "off the curve": (2).to_bytes(32, "little"),
    "not canonical": (FIELD + 3).to_bytes(32, "little"),
}


def openssl(key, blocks):
    encrypted = Cipher(algorithms.AES(key.tobytes()), modes.ECB()).encryptor().update(blocks.tobytes())
    return np.frombuffer(encrypted, np.uint64)


def assert_uniform(words):
    assert chisquare(np.bincount(np.ascontiguousarray(words).view(np.uint8).ravel(), minlength=256)).pvalue > CHANCE


def assert_correlated(sent, received, delta):
    choices = received[:, :1] & 1
    assert not (sent[:, 0] & 1).any()
    assert np.array_equal(received, sent ^ choices * delta)
    assert binomtest(int(choices.sum()), choices.size).pvalue > CHANCE
    assert_uniform(sent[:, 1])
    assert repeats(sent[:, 1]) <= 1


def repeats(words):
    """Among a few million words of 64 bits, one may repeat by chance."""
    return np.count_nonzero(np.diff(np.sort(words)) == 0)


def test_a_base_receiver_gets_the_key_it_chose_and_no_other(both):
    choices = [[0, 1, 1, 0, 1], [1, 1, 0, 0, 0]]
    results = both(lambda peer: base_transfers(peer, choices[peer.me]))
    for receiver in range(2):
        pairs = results[1 - receiver].pairs
        assert results[receiver].chosen == [pair[bit] for pair, bit in zip(pairs, choices[receiver], strict=True)]
    assert len({key for result in results for pair in result.pairs for key in pair}) == 20
    assert results[0].session == results[1].session


class ScriptedPeer:
    other = 1

    def __init__(self, *messages):
        self.messages = iter(messages)

    def exchange(self, _):
        return [np.frombuffer(next(self.messages), np.uint8).reshape(-1, 32)]


@pytest.mark.parametrize("name", BAD_POINTS)
def test_invalid_points_are_refused_in_either_message(name):
    base_transfers(ScriptedPeer(GENERATOR, GENERATOR * 2), [0, 1])
    for messages in [(BAD_POINTS[name], GENERATOR * 2), (GENERATOR, GENERATOR + BAD_POINTS[name])]:
        with pytest.raises(PartyError, match="party 1 sent an invalid curve point"):
            base_transfers(ScriptedPeer(*messages), [0, 1])


def test_softspoken_blocks_differ_by_delta_where_the_choice_is_one(both):
    def party(peer):
        extension = SoftSpoken(peer)
        parts = [extension.extend(count) for count in (1, 64, 5000)]
        return extension.delta, *map(np.concatenate, zip(*parts, strict=True))

    for (delta, sent, _), (_, _, received) in itertools.permutations(both(party)):
        assert len(sent) == 64 + 64 + 5056
        assert_correlated(sent, received, delta)


def test_softspoken_sums_the_aes_streams_of_its_seeds():
    seeds = np.random.default_rng(0).integers(0, 2**64, (softspoken.GROUPS, 16, 2), np.uint64)
    totals, planes = softspoken._sums(seeds, 7, 5)
    streams = np.array([openssl(seed, np.array([7, 0, 8, 0, 9, 0]))[:5] for seed in seeds[3]])
    assert np.array_equal(totals[3], np.bitwise_xor.reduce(streams))
    assert np.array_equal(planes[3, 2], np.bitwise_xor.reduce(streams[np.arange(16) & 4 > 0]))


def test_ferret_keeps_the_correlation_when_it_seeds_itself(both):
    def party(peer):
        extension = SoftSpoken(peer)
        inputs = extension.extend(ferret.INPUTS)[peer.me]
        end = ferret.Ferret(peer, Tweaks(extension.session, 0), None if peer.me else extension.delta)
        batches = [batch.copy() for batch in itertools.islice(end.expand(inputs), 30)]
        return extension.delta, np.concatenate([inputs, *batches])

    (delta, sent), (_, received) = both(party)
    assert len(sent) > 2 * ferret.OUTPUTS
    assert_correlated(sent, received, delta)


def test_ferret_adds_one_noisy_place_in_each_tree(both):
    """With a secret whose choice bits are all zero, the outputs' choice bits are the LPN noise itself."""
    rng = np.random.default_rng(0)
    delta = rng.integers(0, 2**64, 2, np.uint64) | np.array([1, 0], np.uint64)
    keys = rng.integers(0, 2**64, (ferret.INPUTS, 2), np.uint64) << np.array([1, 0], np.uint64)
    choices = rng.integers(0, 2, (ferret.INPUTS, 1), np.uint64)
    choices[: ferret.SECRET_BLOCKS] = 0

    def party(peer):
        end = ferret.Ferret(peer, Tweaks(bytes(16), 0), None if peer.me else delta)
        return next(end.expand(keys ^ choices * delta if peer.me else keys))[:, 0] & 1

    noise = both(party)[1].reshape(-1, 2**ferret.DEPTH, LANES).swapaxes(1, 2).reshape(-1, 2**ferret.DEPTH)
    paths = 1 - choices[ferret.SECRET_BLOCKS :].reshape(-1, ferret.DEPTH)[: len(noise)]
    assert (noise.sum(axis=1) == 1).all()
    assert np.array_equal(noise.argmax(axis=1), paths @ 2 ** np.arange(ferret.DEPTH))


def test_the_lpn_code_adds_the_blocks_that_each_row_names():
    rng = np.random.default_rng(1)
    secret = rng.integers(0, 2**64, (ferret.SECRET_BLOCKS, 2), np.uint64)
    counters = np.stack([np.arange(512 * ferret.TAPS // 8), np.zeros(512 * ferret.TAPS // 8, np.int64)], axis=1)
    matrix = openssl(np.array([12, -34]), counters).view(np.uint16).reshape(512, ferret.TAPS)
    rows = rng.integers(0, 2**64, (512, 2), np.uint64)
    expected = rows & ~np.array([1, 0], np.uint64) ^ np.bitwise_xor.reduce(secret[matrix], axis=1)
    ferret._encode(12, -34, rows, secret)
    assert np.array_equal(rows, expected)


def test_the_lpn_parameters_are_those_of_the_specification():
    assert (ferret.OUTPUTS, ferret.SECRET_BLOCKS, ferret.TREES, ferret.TAPS) == (870400, 65536, 850, 10)


def hash_by_openssl(low, high, block):
    mixed = np.array([block[0] ^ block[1], block[0]])
    return openssl(np.array([low, high]), mixed) ^ mixed


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_the_hash_is_aes_with_feed_forward_under_a_new_key_for_each_block(dtype):
    inputs, pads = np.random.default_rng(0).integers(0, 2**64, (100, 2), np.uint64), np.empty(100, dtype)
    tweaks, (low, high) = Tweaks(bytes(16), 0), Tweaks(bytes(16), 0).take(0)
    for span in slice(0, 3), slice(3, 3), slice(3, 35), slice(35, 100):
        tweaks.hash_into(inputs[span], pads[span])
    expected = np.array([hash_by_openssl(low + i, high, block)[0] for i, block in enumerate(inputs)])
    assert np.array_equal(pads, expected.astype(dtype))
    assert len({high, Tweaks(bytes(16), 1).take(0)[1], Tweaks(os.urandom(16), 0).take(0)[1]}) == 3


def test_a_processor_without_aes_instructions_gets_the_same_hash(monkeypatch):
    monkeypatch.setattr(aes, "_fastest_round", lambda: aes._portable_round)
    step = blocks.lanes_step(lambda lanes, tweak, array: lanes.store(array, lanes.hash(tweak, lanes.load(array))))
    inputs = np.random.default_rng(0).integers(0, 2**64, (LANES, 2), np.uint64)
    expected = [hash_by_openssl(-5 + i, 2**62 + 7, block) for i, block in enumerate(inputs)]
    numba.njit(lambda array: step((-5, 2**62 + 7), ((array, 0),)))(inputs)
    assert np.array_equal(inputs, expected)


def test_each_level_of_each_tree_is_hashed_under_its_own_key():
    nodes = np.random.default_rng(0).integers(0, 2**64, (2, 2**ferret.DEPTH, LANES, 2), np.uint64)
    sums, lane = np.zeros((2 * LANES, ferret.DEPTH, 2), np.uint64), 5
    expected, left_sums = nodes[1, :2, lane].copy(), [nodes[1, 0, lane].copy()]
    for level in range(1, ferret.DEPTH):
        left = np.array([hash_by_openssl(100 + (ferret.DEPTH + level) * LANES + lane, -9, node) for node in expected])
        expected, left_sums = np.concatenate([left, left ^ expected]), [*left_sums, np.bitwise_xor.reduce(left)]
    ferret._grow(100, -9, nodes, sums, np.zeros(2 * LANES, np.int64), False)
    assert np.array_equal(nodes[1, :, lane], expected) and np.array_equal(sums[LANES + lane], left_sums)


@pytest.mark.parametrize("counts", [(0, 1, 7, 4096, 5000), (DIRECT_LIMIT - 1, 1, 1, 70000, 3, 900000)])
def test_random_ots_are_right_and_none_is_handed_out_twice(both, counts):
    def party(peer):
        supply = Supply(peer)
        batches = [supply.take((count, np.uint64))[0] for count in counts]
        return [np.concatenate(parts) for parts in zip(*(vars(batch).values() for batch in batches), strict=True)]

    results = both(party)
    for (zero, one, _, _), (_, _, choices, chosen) in itertools.permutations(results):
        assert len(chosen) == sum(counts)
        assert np.array_equal(chosen, np.where(choices, one, zero))
        assert binomtest(int(choices.sum()), choices.size).pvalue > CHANCE
        assert_uniform(zero ^ one)
    assert repeats(np.concatenate([words for result in results + both(party) for words in result[:2]])) <= 1
