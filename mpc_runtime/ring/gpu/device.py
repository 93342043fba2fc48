"""Which products go to the GPU, and the checks that it gives the CPU kernel's words."""

import math
import threading
from collections.abc import Hashable

import numpy as np
import torch

from mpc_runtime.errors import InputError, PartyError
from mpc_runtime.ring.bilinear import Convolution, MatrixProduct
from mpc_runtime.ring.gpu.products import Products
from mpc_runtime.ring.window import Window
from mpc_runtime.ring.words import Shape, Words

# One matrix product that is smaller or shallower is done on the CPU before the device has its operands.
_LEAST_PRODUCTS, _LEAST_DEPTH = 1 << 22, 32
_MOST_CHECKED = 4096
_ADVICE = "start the party with --device cpu"


class Gpu:
    def __init__(self, name: str) -> None:
        """Refuses a device that is missing, or wrong on a few trial products."""
        device = torch.device(name)
        if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
            raise InputError(
                f"there is no device {name}: torch {torch.__version__} finds {found} CUDA devices; check the driver "
                f"with nvidia-smi and that torch is a CUDA build, or {_ADVICE}"
            )
        torch.set_num_threads(1)  # its idle threads spin, on the cores that the party's own kernels use
        self.products, self._name = Products(device), name
        self._checked: set[Hashable] = set()
        self._lock = threading.Lock()  # one product at a time bounds the device's working memory
        try:
            self._try_out()
        except RuntimeError as error:
            raise self._failure(error) from None

    def product(self, bilinear: MatrixProduct | Convolution, a: Words, b: Words) -> Words:
        if not _worth_moving(bilinear, a.shape, b.shape):
            return bilinear.on_cpu(a, b)
        try:
            with self._lock:
                return self._checked_product(bilinear, a, b)
        except torch.OutOfMemoryError:
            return bilinear.on_cpu(a, b)
        except RuntimeError as error:
            raise self._failure(error) from None

    def _checked_product(self, bilinear: MatrixProduct | Convolution, a: Words, b: Words) -> Words:
        """cuBLAS picks a kernel for each shape, and some have been silently wrong. So each shape is checked once."""
        out, key = self.products(bilinear, a, b), (bilinear, a.shape, b.shape, a.dtype)
        if key not in self._checked:
            if not np.array_equal(out, bilinear.on_cpu(a, b)):
                raise PartyError(
                    f"the device {self._name} gives wrong products for the shapes {a.shape} and {b.shape}; "
                    f"update its driver and torch, or {_ADVICE}"
                )
            if len(self._checked) < _MOST_CHECKED:
                self._checked.add(key)
        return out

    def _try_out(self) -> None:
        rng = np.random.default_rng(0)
        trials: list[tuple[MatrixProduct | Convolution, Shape, Shape]] = [
            (MatrixProduct(), (3, 8200), (8200, 5)),
            (Convolution(Window((3, 2), (2, 1), (1, 2), ((1, 0), (2, 1))), 2), (2, 14, 9, 11), (38, 7, 3, 2)),
        ]
        for dtype in (np.uint64, np.uint32):
            for bilinear, *shapes in trials:
                a, b = (rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True) for shape in shapes)
                self._checked_product(bilinear, a, b)

    def _failure(self, error: RuntimeError) -> PartyError:
        first_line = str(error).partition("\n")[0]
        return PartyError(f"the device {self._name} failed ({first_line}); check it with nvidia-smi, or {_ADVICE}")


def _worth_moving(bilinear: MatrixProduct | Convolution, a: Shape, b: Shape) -> bool:
    shape, depth = bilinear.shape(a, b), bilinear.terms(a, b)
    matrices = bilinear.groups if isinstance(bilinear, Convolution) else math.prod(shape[:-2]) if len(b) > 2 else 1
    return depth >= _LEAST_DEPTH and math.prod(shape) * depth >= _LEAST_PRODUCTS * max(1, matrices)
