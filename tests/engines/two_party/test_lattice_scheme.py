"""The ring, the samplers and the encryption scheme, against Python's integers."""

import math
import random

import numpy as np
import pytest
from scipy import stats

from mpc_runtime.engines.two_party.lattice import kernels, polynomials, sampling, wire
from mpc_runtime.engines.two_party.lattice import parameters as sizes
from mpc_runtime.engines.two_party.lattice.merging import merge, receive_merging_key, send_merging_key
from mpc_runtime.engines.two_party.lattice.parameters import DEGREE, MODULUS, PRIMES
from mpc_runtime.engines.two_party.lattice.plaintexts import PowerOfTwo, Prime
from mpc_runtime.engines.two_party.lattice.polynomials import EVERY_POSITION, to_coefficients, to_slots, zeros
from mpc_runtime.engines.two_party.lattice.scheme import PublicKey, SecretKey, receive_ciphertexts
from mpc_runtime.engines.two_party.packing import unpack
from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.ring.prg import Prg
from mpc_runtime.transport.channel import Channel
from mpc_runtime.transport.memory import mesh

UNLIKELY = 1e-9
_CRT = [MODULUS // prime * pow(MODULUS // prime, -1, prime) for prime in PRIMES]


def centre(values, modulus=MODULUS):
    return (np.asarray(values, object) + modulus // 2) % modulus - modulus // 2


def residues(values):
    rows = zeros()
    rows[:] = [centre(values, prime) for prime in PRIMES]
    return rows


def integers(rows):
    return centre(sum(row.astype(np.int64).astype(object) * factor for row, factor in zip(rows, _CRT, strict=True)))


def uniform(seed):
    generator = random.Random(seed)
    return centre([generator.randrange(MODULUS) for _ in range(DEGREE)])


def schoolbook(dense, terms):
    total = np.zeros(DEGREE, object)
    for position, value in terms:
        total += int(value) * np.concatenate([-dense[DEGREE - position :], dense[: DEGREE - position]])
    return centre(total)


def rms(values):
    return math.isqrt(int(np.sum(values * values)) // len(values))


def phase(key, ciphertext):
    return integers(to_coefficients(polynomials.add_product(ciphertext[0].copy(), ciphertext[1], key.slots)))


def encoded(words):
    return words.astype(object) * MODULUS >> 8 * words.itemsize


@pytest.fixture
def peers():
    """Both ends in one thread: a party hears what the other has sent so far."""

    class Prompt(Peer):
        def send(self, array):
            super().send(array)
            self.flush()

    return [Prompt(Channel(links), party) for party, links in enumerate(mesh(2))]


def test_parameters_are_within_the_128_bit_table():
    assert (DEGREE, MODULUS.bit_length()) == (8192, 200)  # the table allows 218 bits
    assert math.sqrt(sizes.ERROR_COINS / 2) >= 3.2
    for prime in PRIMES:
        assert prime < 2**50 and prime % (2 * DEGREE) == 1
        assert np.all(prime % np.arange(3, math.isqrt(prime) + 1, 2))


@pytest.mark.parametrize("extreme", [False, True])
def test_transform_multiplies_like_the_schoolbook(extreme):
    generator = np.random.default_rng(0)
    largest_residues = generator.choice([-1, 1], DEGREE).astype(object) * (MODULUS // 2)
    dense = largest_residues if extreme else uniform(1)
    positions = [0, DEGREE - 1, *generator.choice(np.arange(1, DEGREE - 1), 60, replace=False)]
    sparse = np.zeros(DEGREE, object)
    sparse[positions] = uniform(2)[: len(positions)]
    product = polynomials.add_product(zeros(), to_slots(residues(dense)), to_slots(residues(sparse)))
    expected = schoolbook(dense, zip(positions, sparse[positions], strict=True))
    assert np.array_equal(to_coefficients(product), residues(expected))


def test_dense_product_matches_the_schoolbook_at_sampled_coefficients():
    a, b = uniform(3), uniform(4)
    product = integers(to_coefficients(polynomials.add_product(zeros(), to_slots(residues(a)), to_slots(residues(b)))))
    for k in [0, DEGREE - 1, *random.Random(0).sample(range(DEGREE), 40)]:
        assert (np.dot(a[: k + 1], b[k::-1]) - np.dot(a[k + 1 :], b[:k:-1]) - product[k]) % MODULUS == 0


@pytest.mark.parametrize("value", [MODULUS // 2, -(MODULUS // 2)])
def test_transforms_invert_each_other_on_the_largest_residues(value):
    rows = residues([value] * DEGREE)
    assert np.array_equal(to_coefficients(to_slots(rows.copy())), rows)
    assert np.array_equal(to_slots(to_coefficients(rows.copy())), rows)


@pytest.mark.parametrize("length", [1, 64, 65, 1024, 1025, DEGREE])
def test_weights_of_every_degree_multiply_like_the_schoolbook(length):
    positions = np.unique(np.linspace(0, length - 1, 11).astype(np.int64))
    weights = np.random.default_rng(length).integers(-(2**63), 2**63, (1, 1, len(positions)))
    weights[0, 0, 0], weights[0, 0, -1] = 2**63 - 1, -(2**63)
    dense, ciphertext, sums = uniform(5), zeros(1, 1, 2), zeros(1, 1, 2)
    ciphertext[:] = to_slots(residues(dense))
    places, tables = polynomials.place_values(1, 2**32), polynomials.tables().forward
    kernels.add_weighted(sums, ciphertext, weights, positions, places, tables, polynomials.scratch())
    expected = residues(schoolbook(dense, zip(positions, weights.ravel(), strict=True)))
    assert np.array_equal(to_coefficients(sums)[0, 0], [expected, expected])


def test_words_are_the_centred_integers():
    values = uniform(6)
    values[:4] = MODULUS // 2, -(MODULUS // 2), 0, -1
    assert polynomials.to_words(residues(values)).tolist() == (values % 2**64).tolist()


@pytest.mark.parametrize("width", [35, 44, 53, 67, 76, 100, 101, 136, 152, 155, 199, 200])
def test_rounding_for_the_wire_is_bounded_and_unbiased(peers, width):
    values = uniform(width)
    values[:2] = MODULUS // 2, -(MODULUS // 2)
    positions = np.random.default_rng(0).permutation(DEGREE - 3)
    peers[0].send(wire.compress(residues(values), positions, width))
    errors = centre(integers(wire.add_received(zeros(), peers[1], positions, width)) - values)[positions]
    step = sizes.rounding_step(width)
    assert 2 * np.abs(errors).max() <= step
    assert 11 * rms(errors) ** 2 <= step**2
    assert abs(errors.sum()) <= 2 * step * math.isqrt(DEGREE)  # seven standard deviations


def draws(sampler):
    prg = Prg(bytes(16))
    return np.concatenate([sampler(prg) for _ in range(40)])


def test_secrets_are_uniform_ternary():
    values = draws(sampling.ternary)
    assert set(values) == {-1, 0, 1}
    assert stats.chisquare(np.bincount(3 * (values[::2] + 1) + values[1::2] + 1)).pvalue > 1e-4


def test_errors_are_centred_binomial():
    values = draws(sampling.error).astype(np.int64)
    edges = np.array([-22, *range(-11, 11), 21])
    expected = np.diff(stats.binom.cdf(edges + 21, 42, 0.5)) * len(values)
    assert stats.chisquare(np.histogram(values, edges + 0.5)[0], expected).pvalue > 1e-4
    assert abs(stats.pearsonr(values[1:], values[:-1]).statistic) < 0.01


def test_masks_are_uniform_and_rejected_values_are_drawn_again():
    class StartsHigh(Prg):
        fresh = True

        def draw(self, shape, dtype):
            words = super().draw(shape, dtype)
            if self.fresh:
                words[::2], self.fresh = 2**64 - 1, False
            return words

    rows = zeros()
    sampling.uniform(StartsHigh(bytes(16)), rows)
    for row, prime in zip(rows, PRIMES, strict=True):
        assert np.abs(row).max() <= prime // 2
        assert stats.kstest(row / prime + 0.5, "uniform").pvalue > 1e-4
        assert stats.chisquare(np.bincount(row.astype(np.int64) % 16)).pvalue > 1e-4


@pytest.mark.parametrize("bits", [134, 148, 166])
def test_floods_are_triangular_in_every_digit(bits):
    values = integers(sampling.add_flood(Prg(bytes(16)), zeros(), bits))
    assert stats.kstest((values / 2**bits).astype(float), stats.triang(0.5, -1, 2).cdf).pvalue > 1e-4
    for shift in range(0, bits - 8, 4):
        assert stats.chisquare(np.bincount((values >> shift & 15).astype(int))).pvalue > 1e-5


def test_encoding_rounds_without_bias():
    words = np.full(DEGREE, 0x123456789ABCDEF1, np.uint64)
    ups = centre(integers(PowerOfTwo(64).encode(words, Prg(bytes(16)))) - encoded(words))
    assert set(ups) == {0, 1}
    assert stats.binomtest(ups.sum(), DEGREE, int(words[0]) * MODULUS % 2**64 / 2**64).pvalue > 1e-4


def test_fresh_ciphertexts_carry_an_error_and_never_repeat(peers):
    key = SecretKey()
    for _ in range(2):
        key.send(peers[0], zeros(2), EVERY_POSITION, 200)
    ciphertexts = np.concatenate([receive_ciphertexts(peers[1], 2, EVERY_POSITION, 200) for _ in range(2)])
    errors = [phase(key, ciphertext).astype(int) for ciphertext in ciphertexts]
    assert all(3.05 < error.std() < 3.45 for error in errors)
    assert len({error.tobytes() for error in errors}) == len({mask.tobytes() for _, mask in ciphertexts}) == 4
    assert not np.array_equal(key.slots, SecretKey().slots)


PLAIN_MODULI = {PowerOfTwo(32): 2**32, PowerOfTwo(64): 2**64} | {Prime(limb): p for limb, p in enumerate(PRIMES)}


@pytest.mark.parametrize(("plain", "modulus"), PLAIN_MODULI.items())
def test_division_gives_the_whole_part_and_the_fraction(plain, modulus):
    values, positions = uniform(7), np.arange(0, DEGREE, 3)
    wholes, fractions = plain.divide(residues(values), positions)
    rests = centre(values[positions] * modulus)
    assert not ((wholes.astype(object) - (values[positions] * modulus - rests) // MODULUS) % modulus).any()
    np.testing.assert_allclose(fractions, (rests / MODULUS).astype(float), atol=2**-49)


@pytest.mark.parametrize(("plain", "modulus"), PLAIN_MODULI.items())
@pytest.mark.parametrize("sign", [-1, 1])
def test_decryption_at_the_worst_noise(peers, monkeypatch, plain, modulus, sign):
    """The flood is at the very end of its range, and the noise is as large as any weights and errors can make it."""
    noise = 2 ** (sizes.flood_bits(plain.bits) - sizes.FLOOD_MARGIN_BITS + 20)
    worst = sign * (2 ** sizes.flood_bits(plain.bits) + noise)
    monkeypatch.setattr(sampling, "add_flood", lambda _, out, __: polynomials.add_digits(out, [np.ones(DEGREE)], worst))
    key, ciphertext, message = SecretKey(), zeros(2), uniform(8) % modulus
    key.send_public_key(peers[0])
    message[:3] = 0, modulus - 1, modulus // 2
    ciphertext[0] = to_slots(residues(message * MODULUS // modulus))
    kept, reply = PublicKey(peers[1]).reply(ciphertext, plain, EVERY_POSITION)
    for part in reply:
        peers[1].send(part)
    received = key.receive_share(peers[0], plain, EVERY_POSITION)
    assert np.array_equal((kept.astype(object) + received.astype(object)) % modulus, message)


@pytest.mark.parametrize("bits", [32, 50, 64])
def test_a_reply_fails_to_decrypt_with_odds_under_2_to_the_minus_128(bits):
    hint_step, mask_step = MODULUS >> bits + sizes.HINT_BITS, sizes.rounding_step(sizes.reply_width(bits))
    flood = 2 ** sizes.flood_bits(bits)
    room = MODULUS // 2 ** (bits + 1) - flood - (flood >> sizes.FLOOD_MARGIN_BITS - 20) - hint_step // 2
    assert 2 * (room / mask_step) ** 2 / DEGREE > 129 * math.log(2)  # Hoeffding's inequality


@pytest.mark.parametrize("norm", [2**31, None])
def test_the_largest_weights_stay_within_the_noise_that_the_flood_hides(peers, norm):
    if norm:  # the whole of each result's norm in one weight
        weights, positions = np.full((1, 1, 16), norm), np.arange(16)
    else:
        weights, positions = np.full((1, sizes.MOST_BLOCKS, DEGREE), -(2**63)), EVERY_POSITION
        weights[np.random.default_rng(0).random(weights.shape) < 0.5] = 2**63 - 1
    key, blocks = SecretKey(), weights.shape[1]
    width = sizes.fresh_width(64, weights.size * (norm or 2**63) ** 2)
    key.send(peers[0], (zeros() for _ in range(blocks)), EVERY_POSITION, width)
    ciphertexts, sums = receive_ciphertexts(peers[1], blocks, EVERY_POSITION, width), zeros(1, 1, 2)
    places, tables = polynomials.place_values(1, 2**32), polynomials.tables().forward
    kernels.add_weighted(sums, ciphertexts[None], weights, positions, places, tables, polynomials.scratch())
    assert 2**73 < rms(phase(key, sums[0, 0])) < 2**75


def test_the_public_key_adds_little_noise(peers):
    key = SecretKey()
    key.send_public_key(peers[0])
    (zero,) = receive_ciphertexts(peers[1], 1, EVERY_POSITION, sizes.PUBLIC_KEY_WIDTH)
    assert rms(phase(key, zero)) * math.isqrt(DEGREE) < 2**72


@pytest.mark.parametrize("count", [2, sizes.MOST_MERGED])
def test_merging_interleaves_and_adds_little_noise(peers, count):
    key, ciphertexts = SecretKey(), zeros(count, 2)
    for polynomial in ciphertexts.reshape(-1, *ciphertexts.shape[2:]):
        sampling.uniform(key.prg, polynomial)
    expected = np.stack([phase(key, ciphertext)[::count] for ciphertext in ciphertexts], axis=1).ravel() * count
    send_merging_key(peers[0], key, count)
    assert rms(centre(phase(key, merge(ciphertexts, receive_merging_key(peers[1]))) - expected)) < 2**65


def test_a_reply_looks_the_same_whatever_noise_it_hides(peers):
    """Even for the key's owner, and even when the ciphertext is zero, as it is for zero weights."""
    key, seen = SecretKey(), []
    key.send_public_key(peers[0])
    public, plain = PublicKey(peers[1]), PowerOfTwo(64)
    for noise in (0, 2**76):
        ciphertext = zeros(2)
        ciphertext[0] = to_slots(residues([noise] * DEGREE))
        _, (mask, hints) = public.reply(ciphertext, plain, EVERY_POSITION)
        peers[1].send(mask)
        ciphertext[0], ciphertext[1] = 0, wire.add_received(zeros(), peers[0], EVERY_POSITION, sizes.reply_width(64))
        seen.append(integers(ciphertext[1]))
        assert stats.kstest((seen[-1] / MODULUS).astype(float) + 0.5, "uniform").pvalue > UNLIKELY
        own = (centre(phase(key, to_slots(ciphertext)) << 64) / MODULUS).astype(float)
        left = 4 * ((own + (unpack(hints, 3, DEGREE, np.uint8) + 0.5) / 8) % 1 - 0.5)
        assert 0.41 < left.std() < 0.46  # in floods: 0.41 from the flood, and the rest from the hints' rounding
    assert abs(stats.pearsonr(*(values.astype(float) for values in seen)).statistic) < 0.08


def test_a_reply_mask_has_an_error_of_its_own(peers, monkeypatch):
    """Without one, the key's owner could divide by the public key's mask."""
    key = SecretKey()
    key.send_public_key(peers[0])
    public = PublicKey(peers[1])
    monkeypatch.setattr(sampling, "ternary", lambda _: np.zeros(DEGREE))
    monkeypatch.setattr(wire, "compress", lambda rows, *_: rows)
    _, (mask, _) = public.reply(zeros(2), PowerOfTwo(64), EVERY_POSITION)
    assert 3.05 < integers(mask).astype(int).std() < 3.45
