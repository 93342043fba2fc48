"""Material serves a release that takes the same steps, and no other."""

import numpy as np
import pytest
from harness import assert_right, mlp, rows

import mpc_runtime as mpc
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.model import recipe
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.operators.registry import OPERATORS, Operator
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Request
from tests.support import f32, make_model


def test_the_recipe_sees_a_change_between_two_primitives(monkeypatch):
    """The parties would send messages of the very same sizes, and get another answer."""
    source = make_model("h = Mul(x, x) n = Neg(h) y = Relu(n)", {"x": f32(np.ones((2, 2)))})
    plan, request = load_model(source, Options()).plan, Request({"x": (2, 2)})
    recipes = [recipe.recipe(plan, PROTOCOLS["2pc-dealer"], request) for _ in range(2)]
    monkeypatch.setitem(OPERATORS, "Neg", [Operator(lambda x: -x[:, ::-1])])
    assert recipes[0] == recipes[1] != recipe.recipe(plan, PROTOCOLS["2pc-dealer"], request)


def test_material_for_other_steps_is_refused_and_kept(monkeypatch):
    with mpc.LocalCluster("2pc-dealer") as cluster, mpc.connect(cluster.folder / "client") as client:
        cluster.deploy(mlp(), "m")
        mpc.deal(cluster.folder / "dealer", "m", rows=3)
        held = [path.parent for path in cluster.folder.rglob("*.unit")]
        aside = [series.rename(series.with_name("0" * 32 + series.name[32:])) for series in held]
        with pytest.raises(mpc.MaterialError, match="Another release dealt 1 more"):
            client.model("m").infer(rows())
        monkeypatch.setattr(recipe, "recipe", lambda *_: "0" * 32)
        with pytest.raises(mpc.RefusedError, match="made by another release"):
            mpc.deal(cluster.folder / "dealer", "m", rows=3)
        for series, original in zip(aside, held, strict=True):
            series.rename(original)
        assert_right(client.model("m").infer(rows()), mlp(), rows())
