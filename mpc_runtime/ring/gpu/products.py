"""The bilinear maps as products of limbs. A weight is split once, and its limbs stay on the device while it lives."""

import math
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import torch

from mpc_runtime.ring.bilinear import Convolution, MatrixProduct
from mpc_runtime.ring.convolving import patch_offsets
from mpc_runtime.ring.gpu.limbs import Limbs, Side, multiply, split
from mpc_runtime.ring.words import Words, spans

_TILE = 1 << 24  # words of patches, or of results, in one product


@dataclass
class _Resident:
    room: int  # in words. Requests of many sizes could otherwise slice one weight in ever more ways
    views: dict[Hashable, Limbs] = field(default_factory=dict)


class Products:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._weights: dict[int, _Resident] = {}

    def keep(self, weight: Words) -> None:
        """The weight's memory must never be written again."""
        if id(owner := _owner(weight)) not in self._weights:
            self._weights[id(owner)] = _Resident(2 * owner.size)
            weakref.finalize(owner, self._weights.pop, id(owner))

    @property
    def resident_bytes(self) -> int:
        held = [limbs for weight in list(self._weights.values()) for limbs in weight.views.values()]
        return sum(part.nbytes for limbs in held for part in limbs)

    def __call__(self, bilinear: MatrixProduct | Convolution, a: Words, b: Words) -> Words:
        out = np.empty(bilinear.shape(a.shape, b.shape), a.dtype)
        if isinstance(bilinear, Convolution):
            self._convolve(bilinear, a, b, out)
        elif b.ndim == 2:
            self._multiply(a.reshape(-1, len(b)), b, out.reshape(-1, b.shape[1]))
        else:
            a, b = (np.broadcast_to(x, (*out.shape[:-2], *x.shape[-2:])) for x in (a, b))
            for index in np.ndindex(out.shape[:-2]):
                self._multiply(a[index], b[index], out[index])
        return out

    def _multiply(self, a: Words, b: Words, out: Words) -> None:
        right = self._limbs(b, "right")
        for span in spans(len(a), -(-_TILE // max(b.shape))):
            target = _shared(out[span])
            sums = torch.empty_like(target, device=self._device)
            multiply(self._limbs(a[span], "left"), right, sums)
            target.copy_(sums)

    def _convolve(self, convolution: Convolution, images: Words, filters: Words, out: Words) -> None:
        """Only the images cross the bus. Their patches are gathered on the device."""
        window, (batch, count, *spatial) = convolution.window, out.shape
        padded = torch.nn.functional.pad(self._upload(images), sum(reversed(window.pads), ())).contiguous()
        terms, starts, group_step = patch_offsets(tuple(padded.shape), window, convolution.groups, spatial)
        depths, corners = self._upload(terms), self._upload(starts)
        sums = padded.new_empty((count, len(corners)))
        for group, rows in enumerate(spans(count, count // convolution.groups)):
            left = self._limbs(filters[rows].reshape(-1, len(depths)), "left")
            pixels = padded.view(-1)[group * group_step :]
            for span in spans(len(corners), -(-_TILE // max(len(depths), count))):
                multiply(left, split(pixels[corners[span, None] + depths], "right"), sums[rows, span])
        _shared(out).view(batch, count, -1).copy_(sums.view(count, batch, math.prod(spatial)).transpose(0, 1))

    def _limbs(self, matrix: Words, side: Side) -> Limbs:
        weight = self._weights.get(id(_owner(matrix)), _Resident(0))
        key = matrix.ctypes.data, matrix.shape, matrix.strides, side
        if key in weight.views:
            return weight.views[key]
        words = self._upload(matrix)
        limbs = split(words if side == "left" else words.T, side)
        if matrix.size <= weight.room:
            weight.room -= matrix.size
            weight.views[key] = limbs
        return limbs

    def _upload(self, words: Words) -> torch.Tensor:
        flat = np.require(words, requirements=["C", "W"]).reshape(-1)  # torch takes no read-only or reversed array
        return _shared(flat).view(words.shape).to(self._device)


def _shared(words: Words) -> torch.Tensor:
    """The same memory as signed words, since torch has little arithmetic on unsigned ones."""
    return torch.from_numpy(words.view(f"i{words.itemsize}"))


def _owner(words: Words) -> Words:
    while isinstance(words.base, np.ndarray):
        words = words.base
    return words
