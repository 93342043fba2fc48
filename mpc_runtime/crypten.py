"""Moving secrets between CrypTen and this runtime without opening them.

Both hold a tensor as two additive shares modulo 2^64, so CrypTen's party i and evaluator i exchange their own.
"""

import importlib
import importlib.util
import sys
import types
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from mpc_runtime.engines.delivery import read_verdicts
from mpc_runtime.engines.protocol import EVALUATOR_COUNT, Arrays
from mpc_runtime.errors import InputError, MpcError, PartyError
from mpc_runtime.model.plan import Port, Request
from mpc_runtime.model.sharing import FRACTIONS, VERDICTS, overflow
from mpc_runtime.ring.prg import KEY_BYTES, Prg, fresh_key
from mpc_runtime.ring.words import Words
from mpc_runtime.service.client.model import RemoteModel
from mpc_runtime.service.names import new_request_id

_REMOVED_FROM_TORCH = "torch.onnx._internal.registration"
_LONGEST_SHIFT = 60  # what is added to round must not reach the top bit


def import_crypten() -> Any:
    """CrypTen 0.4.1 imports, and never uses, a private module that torch has since removed. This stands in for it."""
    if not all(importlib.util.find_spec(name) for name in ("crypten", "torch", "omegaconf")):
        raise InputError(
            "CrypTen is missing; run: pip install 'mpc-runtime[crypten]' && pip install --no-deps crypten==0.4.1"
        )
    if _REMOVED_FROM_TORCH not in sys.modules and importlib.util.find_spec(_REMOVED_FROM_TORCH) is None:
        sys.modules[_REMOVED_FROM_TORCH] = types.ModuleType(_REMOVED_FROM_TORCH)
        vars(sys.modules[_REMOVED_FROM_TORCH])["registry"] = None
    return importlib.import_module("crypten")


def _two_parties() -> tuple[Any, Any]:
    crypten = import_crypten()
    if not crypten.is_initialized() or crypten.communicator.get().get_world_size() != EVALUATOR_COUNT:
        raise InputError("shares convert between 2 CrypTen parties; call this in both, after crypten.init")
    return crypten, crypten.communicator.get()


def _rescaled(tensor: Any, held: int, wanted: int) -> Any:
    """Of whole words under 3 * 2^60, to either neighbouring unit.

    CrypTen's own division is far off where the shares wrap. With 2^62 added, they do so just if either has its top bit.
    """
    if wanted >= held:
        return tensor * (1 << wanted - held)
    if held - wanted > _LONGEST_SHIFT:
        return _rescaled(_rescaled(tensor, _LONGEST_SHIFT, 0), held - _LONGEST_SHIFT, wanted)
    crypten, link = _two_parties()
    shift, leads = held - wanted, link.get_rank() == 0
    words = tensor.share + ((1 << 62) + (1 << shift) - 1) * leads
    top, build = (words < 0).long(), partial(crypten.mpc.MPCTensor.from_shares, precision=0)
    both = (build(top * leads) * build(top * (not leads))).share
    # The signed shift takes 2^64 off for each top bit, which is once too often if both have it.
    return build((words >> shift) + (both << 64 - shift) - (1 << 62 - shift) * leads)


def from_crypten(tensor: Any, fraction_bits: int = 16) -> Words:
    """This party's share of an arithmetic tensor, as 64-bit words with so many fraction bits."""
    crypten, _ = _two_parties()
    if not isinstance(tensor, crypten.mpc.MPCTensor) or tensor.ptype != crypten.mpc.arithmetic:
        raise InputError(f"a {type(tensor).__name__} is no arithmetic CrypTen tensor; call .to(crypten.mpc.arithmetic)")
    held = int(tensor.encoder.scale).bit_length() - 1
    if held and not fraction_bits:
        raise InputError(
            f"whole numbers are wanted, but the tensor has {held} fraction bits; share it with precision=0"
        )
    whole = crypten.mpc.MPCTensor.from_shares(tensor.share.cpu().clone(), precision=0)
    return np.array(_rescaled(whole, held, fraction_bits).share.numpy(), order="C").view(np.uint64)


def to_crypten(words: Words, fraction_bits: int = 16) -> Any:
    """The tensor of which `words` are this party's share, at CrypTen's configured precision."""
    crypten, _ = _two_parties()
    if words.dtype != np.uint64:
        raise InputError(f"CrypTen's ring has 64 bits, and this share holds {words.dtype}; use the 64-bit ring")
    precision, build = crypten.cfg.encoder.precision_bits, crypten.mpc.MPCTensor.from_shares
    whole = build(sys.modules["torch"].from_numpy(np.array(words).view(np.int64)), precision=0)
    return build(_rescaled(whole, fraction_bits, precision).share, precision=precision)


def infer(model: RemoteModel, inputs: Mapping[str, Any], *, timeout: float | None = None) -> dict[str, Any]:
    """Run a deployed model on CrypTen tensors, and get CrypTen tensors. Both parties call it, as one client.

    Each talks only to the evaluator with its own number. All that they open is whether a value left its range.
    """
    _, link = _two_parties()
    torch, plan, party = sys.modules["torch"], model.plan, link.get_rank()
    if plan.ring != 64:
        raise InputError(f"CrypTen's ring has 64 bits, and this model's {plan.ring}; deploy it with ring=64")
    request = Request({name: tuple(tensor.shape) for name, tensor in inputs.items()})
    request.check(plan)
    proposal = bytearray(fresh_key() + new_request_id().encode())
    agreed = link.broadcast(torch.frombuffer(proposal, dtype=torch.uint8), src=0).numpy().tobytes()
    # CrypTen's masks come from torch's generator, which is not cryptographic.
    pads, request_id = Prg(agreed[:KEY_BYTES]), agreed[KEY_BYTES:].decode()
    share: Arrays = {}
    for port in plan.inputs:
        words = from_crypten(inputs[port.name], _fraction(port))
        share[port.name] = np.asarray((np.subtract if party else np.add)(words, pads.draw(words.shape, words.dtype)))
    try:
        answer = model.infer_half(party, request_id, request, share, timeout=timeout)
    except MpcError:
        link.all_reduce(torch.ones(1, dtype=torch.int64))
        raise
    if link.all_reduce(torch.zeros(1, dtype=torch.int64)).item():
        raise PartyError(f"the request failed at CrypTen's party {1 - party}; see the error there")
    passed = read_verdicts(link.all_reduce(torch.from_numpy(answer[VERDICTS].astype(np.int64))).numpy())
    if passed is None:
        raise PartyError("CrypTen's parties got shares of different answers; have both call with the same model")
    if not passed.all():
        raise overflow(passed)
    fractions = answer[FRACTIONS].tolist()
    return {
        port.name: to_crypten(answer[str(index)], fractions[index] + (port.scale or 0))
        for index, port in enumerate(plan.outputs)
    }


def _fraction(port: Port) -> int:
    assert port.format is not None
    return port.format.fraction + (port.scale or 0)
