"""Adds transposed convolution to a peer's driver, and runs it: convolution_peer.py DRIVER ARGUMENTS."""

import importlib
import os
import sys
from pathlib import Path

# The driver's parties import this file again, with other arguments.
_path = Path(os.environ.setdefault("PEER_DRIVER", sys.argv[1]))
sys.path.insert(0, str(_path.parent))
driver = importlib.import_module(_path.stem)


def crypten_operators(original):
    def transposed(x, w, *, strides, pads):
        return x.conv_transpose2d(w, stride=tuple(strides), padding=tuple(pads[:2]))

    return lambda *arguments: original(*arguments) | {"ConvTranspose": transposed}


def spu_operators(original):
    from jax import lax

    def transposed(x, w, *, strides, pads):
        sides = [(size - 1 - pad,) * 2 for size, pad in zip(w.shape[2:], pads, strict=False)]
        return lax.conv_general_dilated(x, w.swapaxes(0, 1)[:, :, ::-1, ::-1], (1, 1), sides, lhs_dilation=strides)

    return lambda: original() | {"ConvTranspose": transposed}


if _path.stem == "run_crypten":
    driver.crypten_ops = crypten_operators(driver.crypten_ops)
elif __name__ == "__main__":  # SPU's parties run a compiled program
    driver.jax_ops = spu_operators(driver.jax_ops)

if __name__ == "__main__":
    del sys.argv[1]
    driver.main()
