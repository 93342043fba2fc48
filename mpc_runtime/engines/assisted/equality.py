"""Keys that agree just where the evaluators' digests do: shares of their difference times a secret random matrix."""

import math
import os

import numpy as np

from mpc_runtime.engines.assisted import products
from mpc_runtime.engines.assisted.party import Evaluator, Party
from mpc_runtime.engines.delivery import DIGEST_BYTES
from mpc_runtime.engines.share import Share
from mpc_runtime.ring.bilinear import MatrixProduct
from mpc_runtime.ring.prg import KEY_BYTES
from mpc_runtime.ring.words import Ring, Shape, Words


def matrix_shape(ring: Ring) -> Shape:
    """A key is twice the usual size, since each zero at the low end of a difference costs every word of it a bit."""
    return DIGEST_BYTES // ring.dtype.itemsize, 2 * KEY_BYTES // ring.dtype.itemsize


def keys_if_equal(party: Party, digests: Words) -> Words:
    ring, leads = party.ring, isinstance(party, Evaluator) and party.leads
    words, shape = digests.view(ring.dtype), matrix_shape(ring)
    matrix = np.ndarray(shape, ring.dtype, os.urandom(math.prod(shape) * ring.dtype.itemsize))
    product = products.multiply_exactly(party, MatrixProduct(), Share(words if leads else -words), Share(matrix))
    keys = products.gather(party, Share(product, spread=True)).reshape(product.shape)
    return keys if leads else np.negative(keys)
