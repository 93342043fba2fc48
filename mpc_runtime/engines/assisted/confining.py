"""Checking a range with one byte each way, which nothing has to wait for.

P0 adds h / 2, so a right value lies in [0, h). As in a truncation, it is then the shares' bits under h, less h times
the XOR of their next bits. That alone lets three times the range pass. So the evaluators also open the masked sum of
their shares' top four bits, and look it up in a dealt table of the sums that no right value gives.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from mpc_runtime.engines.assisted.party import CHUNK, SLICE, Evaluator, Helper, Party
from mpc_runtime.engines.guard import Sink
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words, spans

TABLE_BITS = 16
_WRONG_SUMS = 0x7F00  # 8 to 14. A right value's top bits are 0 to 7, and the sum may lack a carry
_MINUS = ~np.uint64(0)


@kernel
def _announce(x: In, high: Out, masks: In, message: Out, sign: np.uint64, offset: np.uint64, width: np.uint64) -> None:
    """`high` comes in as the refresh pad, and leaves as the share without its bits under h."""
    for i in range(x.size):
        share = x[i] + sign * high[i] + offset
        top, mask = share >> width - np.uint64(3) & np.uint64(15), np.uint64(masks[i])
        message[i] = top + mask & np.uint64(15) | (top << np.uint64(1) & np.uint64(16)) ^ mask & np.uint64(240)
        high[i] = share >> width << width


@kernel
def _complete_products(first: In, second: In, share: Out) -> None:
    for i in range(share.size):
        share[i] = np.uint64((first[i] & second[i]) >> 4 & 1) - share[i]


@kernel
def _complete_tables(first: In, second: In, share: Out) -> None:
    for i in range(share.size):
        turned = np.uint32(_WRONG_SUMS) << np.uint32(first[i] + second[i] & 15)
        share[i] ^= turned | turned >> np.uint32(TABLE_BITS)


@kernel
def _residues(
    sent: In, heard: In, masks: In, products: In, tables: In, high: Out, one: np.uint64, width: np.uint64
) -> None:
    """A multiple of h, plus P0's bit of the table less P1's. So it is zero only if both tests pass."""
    sign = one + one - np.uint64(1)
    for i in range(high.size):
        mask = np.uint64(masks[i] >> 4 & 1) - np.uint64(products[i]) - np.uint64(products[i])
        carry = one - mask if (sent[i] ^ heard[i]) & 16 else mask
        wrong = np.uint32(tables[i]) >> np.uint32(sent[i] + heard[i] & 15) & np.uint32(1)
        high[i] += (carry << width) + sign * np.uint64(wrong)


def _deal(helper: Helper, count: int, width: int) -> None:
    masks, bits = helper.masks((count,), np.uint8), helper.ring.bits - 1 - width
    helper.deal((count,), helper.ring.holder(bits), bits, partial(_complete_products, *masks))
    helper.deal((count,), np.uint16, TABLE_BITS, partial(_complete_tables, *masks))


def _tell(party: Evaluator, x: Words, width: int, sink: Callable[[Words], None]) -> None:
    high, masks = party.refresh_pad(x.shape, x.dtype), party.mask(x.shape, np.uint8)
    message, one, bits = np.empty_like(masks), np.uint64(party.leads), party.ring.bits - 1 - width
    _announce(x, high, masks, message, one or _MINUS, one << np.uint64(width - 1), np.uint64(width))
    party.tell(message, 8)
    dealt = party.dealt(x.shape, party.ring.holder(bits), bits), party.dealt(x.shape, np.uint16, TABLE_BITS)

    def finish(heard: Words) -> None:
        _residues(message, heard, masks, *dealt, high, one, np.uint64(width))
        sink(high)

    party.hear_later(message, 8, finish)


def confine(party: Party, x: Words, width: int, sink: Sink) -> None:
    """x is flat and not spread. The guard gets its last slice's residues when the evaluators next wait."""
    for span in spans(x.size, CHUNK):
        if isinstance(party, Helper):
            _deal(party, span.stop - span.start, width)
            sink(span, np.zeros(span.stop - span.start, x.dtype))
        else:
            if span.start and not span.start % SLICE:
                party.catch_up()
            _tell(party, np.ascontiguousarray(x[span]), width, partial(sink, span))
