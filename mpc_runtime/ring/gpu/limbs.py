"""Matrix products modulo 2^k from products of signed bytes, which is what tensor cores multiply exactly.

A word is the sum of its limbs l[i] * 256^i, each in [-128, 128). Byte place s of a product sums left[i] * right[s - i].
With a row's left limbs side by side in rising order and its right limbs in falling order, that is one matrix product.
"""

from typing import Literal

import torch

Side = Literal["left", "right"]
Limbs = list[torch.Tensor]  # for each stretch of the depth: [rows, limb * depth]

# On CUDA, torch._int_mm needs over 16 rows and sizes that 8 divides. cuBLAS prefers addresses that 16 divides.
_MULTIPLE = 32
_DEPTH = 8192 - _MULTIPLE  # 8 limbs' products of at most 2^14 each then sum to under 2^30


def split(words: torch.Tensor, side: Side) -> Limbs:
    """Of signed words [rows, depth], padded with zeros."""
    padded = torch.nn.functional.pad(words, (0, -words.shape[1] % _MULTIPLE, 0, -len(words) % _MULTIPLE))
    # Adding 128 to every byte carries as a sum does. Flipping each top bit then takes it off again, with no borrow.
    tops = int.from_bytes(b"\x80" * words.itemsize, signed=True)
    limbs = ((padded + tops) ^ tops).contiguous().view(torch.int8).view(*padded.shape, -1).transpose(1, 2)
    ordered = limbs if side == "left" else limbs.flip(1)
    return [part.contiguous().flatten(1) for part in torch.split(ordered, _DEPTH, 2)]


def multiply(left: Limbs, right: Limbs, out: torch.Tensor) -> None:
    """out[i, j] = sum_k left[i, k] * right[j, k]"""
    (rows, columns), count = out.shape, out.itemsize
    out.zero_()
    for a, b in zip(left, right, strict=True):
        for place in range(count):
            used = (place + 1) * a.shape[1] // count
            # Row-major times column-major is the one layout that every cuBLAS has integer kernels for.
            sums = torch._int_mm(a[:, :used], b[:, -used:].T)
            out.add_(sums[:rows, :columns], alpha=1 << 8 * place)
