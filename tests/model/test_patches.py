import numpy as np
import pytest

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.model.graph import Graph, Step
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Port
from mpc_runtime.model.planning import make_model
from mpc_runtime.model.report import check_model

X = np.arange(1.0, 10).reshape(1, 1, 3, 3)
COLUMNS = np.array([[[0, 1, 2, 0, 4, 5], [1, 2, 3, 4, 5, 6], [0, 4, 5, 0, 7, 8], [4, 5, 6, 7, 8, 9]]])


@pytest.mark.parametrize("tile", [[], [2, 5], [6, 6]])
def test_tiles_of_im2col(tile):
    attributes = {"kernel_shape": [2, 2], "pads": [0, 1, 0, 0], "tile": tile}
    ports = [Port("x", 0, "float64", X.shape)], [Port("y", 0, "float64", (), any_rank=True)]
    model = make_model(Graph(*ports, [Step("Im2Col", 20, ["x"], ["y"], attributes)]), Options())
    got = check_model(model, PROTOCOLS["3pc"], {"x": X}).outputs["y"]
    np.testing.assert_array_equal(got, COLUMNS[..., slice(*tile or [None])])
