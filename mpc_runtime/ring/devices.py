"""Where this process computes large products: on the CPU, or on a GPU. The words are the same."""

import re
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from mpc_runtime.errors import InputError
from mpc_runtime.ring import bilinear
from mpc_runtime.ring.prg import Seeded
from mpc_runtime.ring.words import Words

if TYPE_CHECKING:
    from mpc_runtime.ring.gpu.device import Gpu

gpu: "Gpu | None" = None


def use_device(name: str) -> None:
    """`torch:cpu` runs the GPU's code without one."""
    global gpu
    gpu = bilinear.offload = None
    if name == "cpu":
        return
    if not re.fullmatch(r"cuda(:[1-9]?[0-9])?|torch:cpu", name):
        raise InputError(f"there is no device {name!r}; choose cpu, cuda, or cuda:N for one of several GPUs")
    if not find_spec("torch"):
        raise InputError(f"the device {name} needs torch; install it with: pip install 'mpc-runtime[gpu]'")
    from mpc_runtime.ring.gpu.device import Gpu

    gpu = Gpu(name.removeprefix("torch:"))
    bilinear.offload = gpu.product


def resident(weight: Words | Seeded) -> Words | Seeded:
    """A weight that the device, if there is one, keeps from its first product until the result is freed."""
    if gpu is None:
        return weight
    words = np.asarray(weight)
    gpu.products.keep(words)
    return words
