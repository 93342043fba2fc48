"""Einstein sums, determinants and Fourier transforms."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpc_runtime.model.operators.registry import operator
from mpc_runtime.model.plan import within_limits
from mpc_runtime.ops.einsum import einsum
from mpc_runtime.ops.reduction import cumsum
from mpc_runtime.ops.shape import flip, move_axis
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.secret import Secret, Value


@operator("Einsum", clear=lambda *operands, equation: np.einsum(equation, *operands), wraps=True)
def onnx_einsum(*operands: Value, equation: str) -> Secret:
    context = next(x.context for x in operands if isinstance(x, Secret))
    return einsum(equation, *(x if isinstance(x, Secret) else Secret.from_public(context, x) for x in operands))


@operator("Det")
def determinant(x: Secret) -> Secret:
    """Bird's algorithm, which never divides and so needs no pivot."""
    size, power = x.shape[-1], x
    identity, above = np.eye(size, dtype=bool), np.triu(np.ones((size, size), bool), 1)
    for _ in range(size - 1):
        diagonal = (power * identity).sum(-1)
        later = flip(cumsum(flip(diagonal, -1), -1), -1) - diagonal
        power = (power * above - later[..., None] * identity) @ x
    return power[..., 0, 0] * (-1) ** (size - 1)


def _transform(x: Secret, length: int | None, inverse: bool, onesided: bool) -> Secret:
    """Along the last axis but one. The last holds the real part, and the imaginary one if there is one."""
    *outer, count, parts = x.shape
    length = (2 * (count - 1) if inverse and onesided else count) if length is None else length
    within_limits([count * parts, 2 * length])
    basis = np.eye(count)[:, None] * np.array([1, 1j])[:parts, None]
    if inverse and onesided:
        images = np.fft.irfft(basis, length)[..., None]
    else:
        spectra = (np.fft.ifft if inverse else np.fft.fft)(basis, length)[..., : length // 2 + 1 if onesided else None]
        images = np.stack([spectra.real, spectra.imag], -1)
    # An inverse divides by the length last, so that its small factors keep their precision.
    gain = length if inverse else 1
    product = x.reshape(*outer, count * parts) @ (images.reshape(count * parts, -1) * gain)
    return (product * (1 / gain)).reshape(*outer, *images.shape[-2:])


@operator("DFT", since=20, structure=(1, 2))
def dft(
    x: Secret, length: Words | None = None, axis: Words | int | None = None, *, inverse: int = 0, onesided: int = 0
) -> Secret:
    along = normalize_axis_index(-2 if axis is None else np.asarray(axis).item(), x.ndim)
    spectrum = _transform(
        move_axis(x, along, -2), None if length is None else length.item(), bool(inverse), bool(onesided)
    )
    return move_axis(spectrum, -2, along)


@operator("DFT", structure=(1,))
def dft_by_attribute(
    x: Secret, length: Words | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Secret:
    return dft(x, length, axis, inverse=inverse, onesided=onesided)


@operator("STFT", structure=(1, 3))
def stft(
    x: Secret, hop: Words, window: Value | None = None, length: Words | None = None, *, onesided: int = 1
) -> Secret:
    size = length.item() if length is not None else x.shape[1] if window is None else window.size
    starts = np.arange(0, x.shape[1] - size + 1, hop.item())
    within_limits([x.shape[0], len(starts), size])
    frames = x.reshape(*x.shape[:2], -1).take(starts[:, None] + np.arange(size), 1)
    return _transform(frames if window is None else frames * window[:, None], None, False, bool(onesided))
