import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpc_runtime.engines.two_party.carry import GENERATES, PROPAGATES, carry
from mpc_runtime.engines.two_party.gates import Gates, half
from mpc_runtime.engines.two_party.packing import holder, pack, unpack


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 64), st.lists(st.integers(0, 2**64 - 1), max_size=70))
def test_packing_keeps_the_low_bits_and_drops_the_rest(width, values):
    words = pack(np.array(values, np.uint64).astype(holder(width)), width)
    fields = [value % 2**width for value in values]
    assert int.from_bytes(words.tobytes(), "little") == sum(field << width * i for i, field in enumerate(fields))
    assert unpack(words, width, len(values), holder(width)).tolist() == fields


def expected_nodes(a, b, width):
    sums = [x % 2**width + y % 2**width for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    return [GENERATES * (total >> width) + PROPAGATES * (total == 2**width - 1) for total in sums]


def test_carry_of_every_pair_of_small_numbers(both):
    values = np.indices((64, 64), np.uint64).reshape(2, -1)
    first, second = both(lambda peer: carry(Gates(peer), values[peer.me], 6))
    assert (first ^ second).tolist() == expected_nodes(*values, 6)


def test_carry_at_every_width_next_to_the_threshold(both):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 2**64, (2, 257), np.uint64)
    steps = np.uint64(1) << np.arange(64, dtype=np.uint64)
    values[1, :129] = ~values[0, :129] + np.concatenate([steps, -steps, steps[:1] - 1])

    def party(peer):
        gates = Gates(peer)
        return [carry(gates, values[peer.me], width) for width in range(1, 65)]

    for width, (first, second) in enumerate(zip(*both(party), strict=True), 1):
        assert (first ^ second).tolist() == expected_nodes(*values, width)


@pytest.mark.parametrize("width", [1, 8, 12, 32, 33, 64])
def test_products_of_bits_and_words(both, width):
    rng = np.random.default_rng(width)
    bits = rng.integers(0, 2, (2, 101), np.uint8)
    values = rng.integers(0, 2**64, (2, 101), np.uint64).astype(holder(width))

    def party(peer):
        gates = Gates(peer)
        for_select, for_and = gates.take((101, holder(width)), (half(101), holder(width)))
        own = bits[peer.me]
        return gates.select(own, values[peer.me], for_select), gates.private_and(own, width, for_and)

    selected, product = (a + b & 2**width - 1 for a, b in zip(*both(party), strict=True))
    assert np.array_equal(selected, (bits[0] ^ bits[1]) * (values[0] + values[1]) & 2**width - 1)
    assert np.array_equal(product, bits[0] & bits[1])
