"""The exact mode: EzPC's operators, layouts and files, with results that equal its cleartext ones bit for bit.

Words wrap here, as they do in EzPC, and nothing reports it. A program is exact when its example inputs are `Words`.
"""

from mpc_runtime.ezpc.convolution import (
    avg_pool,
    columns_to_images,
    conv,
    conv_transpose,
    filter_matrix,
    im2col,
    max_pool,
)
from mpc_runtime.ezpc.files import read_inp, read_output, read_weights, write_inp, write_output
from mpc_runtime.ezpc.operators import (
    argmax,
    concatenate,
    divide,
    floor,
    fused_batch_norm,
    hard_sigmoid,
    matmul,
    pad,
    reduce_mean,
    relu,
    rsqrt,
    scale_down,
    scale_up,
    sigmoid,
    sqrt,
    tanh,
)
from mpc_runtime.ezpc.tensor import ExactTensor, Input, Words, secret

__all__ = [
    "ExactTensor", "Input", "Words", "argmax", "avg_pool", "columns_to_images", "concatenate", "conv", "conv_transpose",
    "divide", "filter_matrix", "floor", "fused_batch_norm", "hard_sigmoid", "im2col", "matmul", "max_pool", "pad",
    "read_inp", "read_output", "read_weights", "reduce_mean", "relu", "rsqrt", "scale_down", "scale_up", "secret",
    "sigmoid", "sqrt", "tanh", "write_inp", "write_output",
]  # fmt: skip
