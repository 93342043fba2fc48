"""AES-128 with a key of its own for each block, as LLVM vector code. This runs while a kernel is compiled.

OpenSSL takes microseconds to change keys, and the OTs' hash changes them for every block. After a change here, touch
the files beside it: Numba's cache notices changes only in a kernel's own file.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

from mpc_runtime.ring.jit import target_features

LANES = 16
BLOCKS = ir.VectorType(ir.IntType(64), 2 * LANES)
_BYTES = ir.VectorType(ir.IntType(8), 16 * LANES)
_ROUND_CONSTANTS = (0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0x1B, 0x36)
_SHIFTED_ROWS = [5 * byte % 16 for byte in range(16)]
_ZERO = None  # in the order of a permutation

# One round without its key: ShiftRows and SubBytes, and then MixColumns unless it is the last.
Round = Callable[[Any, Any, bool], Any]


def shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(list(order)))


def permute(builder: Any, blocks: Any, order: Sequence[int | None]) -> Any:
    """Cut each block into as many equal parts as `order` has places, and put them in that order."""
    kind = ir.VectorType(ir.IntType(128 // len(order)), len(order) * LANES)
    starts = range(0, kind.count, len(order))
    places = [kind.count if part is _ZERO else start + part for start in starts for part in order]
    return builder.bitcast(shuffle(builder, builder.bitcast(blocks, kind), kind(None), places), blocks.type)


def encrypt(builder: Any, keys: Any, blocks: Any) -> Any:
    """FIPS 197, with each round's key made just before it is added."""
    one_round, state = _fastest_round(), builder.xor(blocks, keys)
    for constant in _ROUND_CONSTANTS:
        # With the rotated last word in all four columns, ShiftRows moves nothing, and this is SubWord.
        word = one_round(builder, permute(builder, keys, [13, 14, 15, 12] * 4), True)
        word = builder.xor(word, BLOCKS(constant << 32 | constant))
        keys = builder.xor(keys, builder.shl(keys, BLOCKS(32)))
        keys = builder.xor(builder.xor(keys, permute(builder, keys, [_ZERO, _ZERO, 1, 1])), word)
        state = builder.xor(one_round(builder, state, constant == _ROUND_CONSTANTS[-1]), keys)
    return state


def _fastest_round() -> Round:
    triple, processor, _ = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
    features = target_features()
    if triple.startswith("x86_64") and "aes" in features:
        bits = 128 if "vaes" not in features else 512 if "avx512f" in features else 256
        return functools.partial(_x86_round, bits)
    if triple.startswith(("aarch64", "arm64")) and ("aes" in features or processor.startswith("apple-")):
        return _arm_round
    return _portable_round


def _instruction(builder: Any, name: str, kind: Any, state: Any, *constants: Any) -> Any:
    """Apply an instruction to each register's worth of the state."""
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(kind, [kind] * (1 + len(constants))), name
    )
    whole = builder.bitcast(state, ir.VectorType(kind.element, 128 * LANES // kind.element.width))
    spans = (range(start, start + kind.count) for start in range(0, whole.type.count, kind.count))
    parts = [builder.call(function, [shuffle(builder, whole, whole, span), *constants]) for span in spans]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return builder.bitcast(parts[0], BLOCKS)


def _x86_round(bits: int, builder: Any, state: Any, last: bool) -> Any:
    kind = ir.VectorType(ir.IntType(64), bits // 64)
    name = "llvm.x86.aesni.aesenc" + "last" * last + f".{bits}" * (bits > 128)
    return _instruction(builder, name, kind, state, kind(None))


def _arm_round(builder: Any, state: Any, last: bool) -> Any:
    kind = ir.VectorType(ir.IntType(8), 16)
    state = _instruction(builder, "llvm.aarch64.crypto.aese", kind, state, kind(None))
    return state if last else _instruction(builder, "llvm.aarch64.crypto.aesmc", kind, state)


def _portable_round(builder: Any, state: Any, last: bool) -> Any:
    """Far slower, since it computes the S-box. A table would show secret bytes to the processor's caches."""
    a = permute(builder, builder.bitcast(state, _BYTES), _SHIFTED_ROWS)
    a = builder.call(_function(builder.module, _substitute, 1), [a])
    if not last:
        b, c, d = (permute(builder, a, [byte & 12 | byte + rows & 3 for byte in range(16)]) for rows in (1, 2, 3))
        a = functools.reduce(builder.xor, [_double(builder, builder.xor(a, b)), b, c, d])
    return builder.bitcast(a, BLOCKS)


def _function(module: Any, emit: Callable[..., Any], arity: int) -> Any:
    """A function of byte vectors that is emitted once, and called."""
    function = cgutils.get_or_insert_function(module, ir.FunctionType(_BYTES, [_BYTES] * arity), f"aes{emit.__name__}")
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(emit(builder, *function.args))
    return function


def _substitute(builder: Any, x: Any) -> Any:
    """The inverse x^254 in AES's field, and then the affine map."""
    multiply, inverse = _function(builder.module, _multiply, 2), _BYTES(1)
    for _ in range(7):
        x = builder.call(multiply, [x, x])
        inverse = builder.call(multiply, [inverse, x])
    turned = (builder.or_(builder.shl(inverse, _BYTES(i)), builder.lshr(inverse, _BYTES(8 - i))) for i in range(1, 5))
    return functools.reduce(builder.xor, [_BYTES(0x63), inverse, *turned])


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    product = _BYTES(None)
    for bit in range(8):
        chosen = builder.and_(a, builder.ashr(builder.shl(b, _BYTES(bit)), _BYTES(7)))
        product = builder.xor(_double(builder, product), chosen)
    return product


def _double(builder: Any, x: Any) -> Any:
    return builder.xor(builder.add(x, x), builder.and_(builder.ashr(x, _BYTES(7)), _BYTES(0x1B)))
