import numpy as np
import pytest

import mpc_runtime as mpc
from mpc_runtime import functional as F
from tests.support import run_securely

X = np.arange(1.0, 10).reshape(1, 1, 3, 3)
COLUMNS = np.array([[[0, 1, 2, 0, 4, 5], [1, 2, 3, 4, 5, 6], [0, 4, 5, 0, 7, 8], [4, 5, 6, 7, 8, 9]]])
WINDOW = {"size": 2, "padding": [0, (1, 0)]}


def run(function, x):
    return run_securely(mpc.trace(function, x), {"x": x})["output"]


@pytest.mark.parametrize("tile", [None, slice(2, 5), slice(4, 99), slice(None, None, 2)])
def test_tiles_of_im2col_and_im2row(tile):
    expected = COLUMNS[..., tile or slice(None)]
    np.testing.assert_array_equal(run(lambda x: F.im2col(x, **WINDOW, tile=tile), X), expected)
    np.testing.assert_array_equal(run(lambda x: F.im2row(x, **WINDOW, tile=tile), X), expected.swapaxes(1, 2))


def test_col2im_adds_up_the_copies():
    copies = np.outer([1, 2, 1], [2, 2, 1])
    np.testing.assert_array_equal(run(lambda x: F.col2im(x, (3, 3), **WINDOW), COLUMNS * 1.0), X * copies)


@pytest.mark.parametrize("shape", [(6,), (2, 4), (2, 4, 2)])
def test_patches_that_do_not_overlap_give_the_image_back(shape):
    x = np.arange(6.0 * np.prod(shape)).reshape(2, 3, *shape)
    np.testing.assert_array_equal(run(lambda x: F.col2im(F.im2col(x, 2, stride=2), shape, 2, stride=2), x), x)


def test_columns_of_the_wrong_size():
    with pytest.raises(mpc.ShapeError, match=r"\[N, C \* 4, 9\], not \[N, 4, 6\]"):
        mpc.trace(lambda x: F.col2im(x, (4, 4), 2), COLUMNS * 1.0)
