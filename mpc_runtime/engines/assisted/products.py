"""Products. In product form P0 holds x + r, P1 holds x - r and the helper holds r, so that

    (x + r)(y + s) + (x - r)(y - s) - 2rs = 2xy

costs each party one local product and no message.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from mpc_runtime.engines.assisted.party import CHUNK, SLICE, Evaluator, Helper, Party
from mpc_runtime.engines.share import Share
from mpc_runtime.ring.bilinear import Bilinear
from mpc_runtime.ring.jit import In, Out, kernel
from mpc_runtime.ring.words import Words, spans


def rounds_of(sizes: Sequence[int]) -> Iterator[list[tuple[int, slice]]]:
    """The chunks of several tensors that travel together: which tensor, and where in it."""
    chunks = [(index, span) for index, size in enumerate(sizes) for span in spans(size, CHUNK)]
    return (chunks[span] for span in spans(len(chunks), SLICE // CHUNK))


def gather(party: Party, x: Share) -> Words:
    """The evaluators' flat shares, after the helper has dealt out its own."""
    words = x.words.reshape(-1)
    if not x.spread:
        return words
    if isinstance(party, Helper):
        for span in spans(x.size, CHUNK):
            party.deal_words(words[span])
        return words
    gathered = np.empty(x.size, words.dtype)
    for span in spans(x.size, CHUNK):
        np.add(words[span], party.dealt_words(span.stop - span.start), out=gathered[span])
    return gathered


@kernel
def _pad(x: In, pad: Out, kept: Out) -> None:
    for i in range(x.size):
        kept[i], pad[i] = x[i] - pad[i], x[i] + pad[i]


def to_product_form(party: Party, values: Sequence[Share]) -> list[Words]:
    """Each evaluator sends its share plus its pad p, and keeps its share less p. So r = p1 - p0."""
    flat = [gather(party, value) for value in values]
    forms = [np.empty(words.size, words.dtype) for words in flat]
    for chunks in rounds_of([words.size for words in flat]):
        for index, span in chunks:
            form = forms[index][span]
            if isinstance(party, Helper):
                first, second = party.masks(form.shape, form.dtype)
                np.subtract(second, first, out=form)
            else:
                pad = party.mask(form.shape, form.dtype)
                _pad(np.ascontiguousarray(flat[index][span]), pad, form)
                party.tell(pad, party.ring.bits)
        if isinstance(party, Evaluator):
            for index, span in chunks:
                forms[index][span] += party.hear(forms[index][span], party.ring.bits)
    return [form.reshape(value.shape) for form, value in zip(forms, values, strict=True)]


def multiply(party: Party, bilinear: Bilinear, a: Words, b: Words) -> Words:
    if isinstance(party, Evaluator):
        return bilinear(a, b)
    party.before_product(a.size + b.size)
    product = bilinear(a, b)
    product *= party.ring.word(-2)
    return product


def multiply_exactly(party: Party, bilinear: Bilinear, x: Share, y: Share) -> Words:
    """Beaver's product: open e = x - a and f = y - b. The helper keeps ab as its share."""
    flat, dtype = [gather(party, x), gather(party, y)], party.ring.dtype
    if isinstance(party, Helper):
        party.before_product(x.size + y.size)
        a, b = (np.add(*party.masks((value.size,), dtype)).reshape(value.shape) for value in (x, y))
        return bilinear(a, b)
    masks = [party.mask(words.shape, dtype) for words in flat]
    opened = [words - mask for words, mask in zip(flat, masks, strict=True)]
    for chunks in rounds_of([x.size, y.size]):
        for index, span in chunks:
            party.tell(opened[index][span], party.ring.bits)
        for index, span in chunks:
            opened[index][span] += party.hear(opened[index][span], party.ring.bits)
    (a, b), (e, f) = masks, opened
    product = bilinear(e.reshape(x.shape), (b + f if party.leads else b).reshape(y.shape))
    product += bilinear(a.reshape(x.shape), f.reshape(y.shape))
    return product
