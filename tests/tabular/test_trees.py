"""Tree ensembles, against ONNX Runtime."""

import lightgbm
import numpy as np
import onnx
import pytest
import xgboost
from exported import CANCER, DIAGNOSES, IRIS, NAMES, SPECIES, assert_agrees, export, with_gaps
from hypothesis import given, settings
from hypothesis import strategies as st
from skl2onnx.common.data_types import FloatTensorType
from sklearn import decomposition, ensemble, feature_selection, impute, preprocessing, tree
from sklearn.pipeline import make_pipeline
from support import run_securely

from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.errors import InputError, ModelError, RangeError, UnsupportedModelError
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.sharing import encode_inputs
from mpc_runtime.model.tabular.forest import size_class
from mpc_runtime.service.client.dealer import unit_request

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning", "ignore::DeprecationWarning")
LIGHT = {"n_estimators": 6, "verbose": -1, "n_jobs": 1}
XG = {"n_estimators": 6, "n_jobs": 1}
TIGHT = 5e-5


def attribute(model, name):
    found = (each for node in model.graph.node for each in node.attribute if each.name == name)
    return np.array(onnx.helper.get_attribute_value(next(found)))


def on_thresholds(model, x, restore=lambda values, features: values, reach=1):
    """For each branch, rows that lie on its threshold and on the floats around it."""
    inner = attribute(model, "nodes_modes") != b"LEAF"
    features = attribute(model, "nodes_featureids")[inner]
    values = restore(attribute(model, "nodes_values")[inner], features).astype(x.dtype)
    rows = []
    for steps in range(-reach, reach + 1):
        rows.append(x[np.arange(len(values)) * 7 % len(x)])
        rows[-1][np.arange(len(values)), features] = values + steps * np.spacing(values)
    return np.vstack(rows)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (tree.DecisionTreeClassifier(random_state=0), NAMES),
        (ensemble.RandomForestClassifier(10, random_state=0), SPECIES == 1),
        (ensemble.ExtraTreesClassifier(5, random_state=0), NAMES),
        (ensemble.RandomForestRegressor(4, random_state=0), np.c_[SPECIES, IRIS[:, 0] * 100]),
        (ensemble.GradientBoostingClassifier(n_estimators=5), SPECIES),
        (ensemble.GradientBoostingClassifier(n_estimators=5), np.where(SPECIES == 1, "yes", "no")),
        (ensemble.HistGradientBoostingRegressor(max_iter=5), SPECIES),
        (xgboost.XGBClassifier(**XG), SPECIES),
        (xgboost.XGBClassifier(**XG), (SPECIES == 1) * 1),
        (xgboost.XGBRegressor(**XG), SPECIES),
        (lightgbm.LGBMClassifier(**LIGHT), NAMES),
        (lightgbm.LGBMClassifier(**LIGHT), (SPECIES == 1) * 1),
        (lightgbm.LGBMRegressor(**LIGHT, objective="poisson"), SPECIES),
    ],
    ids=lambda each: type(each).__name__,
)
def test_rows_on_and_beside_thresholds_and_with_missing_values(estimator, y):
    takes_nan = not isinstance(estimator, ensemble.GradientBoostingClassifier)
    model = export(estimator, with_gaps(IRIS, 0.1 * takes_nan), y * 1 if y.dtype == bool else y)
    assert_agrees(model, np.vstack([on_thresholds(model, IRIS), with_gaps(IRIS, 0.3)]), TIGHT)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_columns_of_any_size_need_no_calibration(dtype):
    x = (IRIS * [1e-4, -1, 250_000, 1e20]).astype(dtype)
    model = export(
        ensemble.ExtraTreesRegressor(2, random_state=0), x, SPECIES + IRIS[:, 0], [("y", FloatTensorType([None, 1]))]
    )
    assert_agrees(model, on_thresholds(model, x), TIGHT)


@pytest.mark.parametrize("scaler", [preprocessing.StandardScaler(), preprocessing.MinMaxScaler((-1, 5))], ids=str)
def test_thresholds_stay_exact_behind_an_imputer_and_a_scaler(scaler):
    x = with_gaps(IRIS * np.float32([1e-3, 1, 50_000, -1]))
    pipeline = make_pipeline(impute.SimpleImputer(), scaler, ensemble.ExtraTreesRegressor(2, random_state=0))
    model = export(pipeline, x, SPECIES + IRIS[:, 0])

    def restore(values, features):
        return scaler.inverse_transform(np.tile(values[:, None], 4))[np.arange(len(values)), features]

    assert_agrees(model, on_thresholds(model, x, restore, reach=3), TIGHT)


@pytest.mark.parametrize("step", [feature_selection.SelectKBest(k=7), decomposition.PCA(4)], ids=str)
@pytest.mark.parametrize("options", [{}, {"calibrate": [{"X": CANCER[::2]}]}], ids=["default", "calibrated"])
def test_trees_behind_other_steps(step, options):
    pipeline = make_pipeline(
        preprocessing.StandardScaler(), step, ensemble.RandomForestClassifier(5, max_depth=3, random_state=0)
    )
    assert_agrees(export(pipeline, CANCER, DIAGNOSES), CANCER[::4], TIGHT, **options)


def test_lightgbm_s_sets_of_categories():
    random = np.random.default_rng(0)
    x = with_gaps(random.integers(0, 12, (600, 3)).astype(np.float32), 0.05)
    y = np.nan_to_num(x[:, 0] % 3 + x[:, 1] * 5 % 7)
    estimator = lightgbm.LGBMRegressor(**LIGHT, min_data_per_group=5, cat_smooth=1)
    model = export(estimator, x, y, categorical_feature=[0, 1])
    assert b"BRANCH_EQ" in attribute(model, "nodes_modes")
    assert_agrees(model, np.vstack([x[:150], x[:9] + 0.5]), TIGHT)


def test_a_deep_tree_gets_larger_blocks():
    x = np.arange(100, dtype=np.float32)[:, None]
    model = export(tree.DecisionTreeRegressor(), x, np.arange(100) % 2)
    assert load_model(model, Options()).plan.weights[0].shape[1] > 64
    assert_agrees(model, x, TIGHT)


def test_large_targets():
    model = export(xgboost.XGBRegressor(**XG), IRIS, IRIS[:, 0] * 250_000)
    assert_agrees(model, IRIS, 1e-6)
    assert_agrees(model, IRIS, 1e-6, calibrate=[{"X": IRIS}])


@pytest.mark.parametrize("protocol", sorted(set(PROTOCOLS) & {"2pc", "2pc-owner"}))
def test_two_parties(protocol):
    model = export(xgboost.XGBClassifier(**XG), with_gaps(IRIS), SPECIES)
    assert_agrees(model, with_gaps(IRIS)[::15], TIGHT, protocol=protocol)


def stump(mode="BRANCH_LEQ", value=0.0, tracks=0, before=(), **changes):
    attributes = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": [mode, "LEAF", "LEAF"],
        "nodes_values": [value, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "nodes_missing_value_tracks_true": [tracks, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
        "n_targets": 1,
    }
    make = onnx.helper
    node = make.make_node(
        "TreeEnsembleRegressor", ["s" if before else "X"], ["y"], domain="ai.onnx.ml", **attributes | changes
    )
    x, y = (make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, 1]) for name in "Xy")
    opsets = [make.make_opsetid("ai.onnx.ml", 3), make.make_opsetid("", 17)]
    return make.make_model(make.make_graph([*before, node], "stump", [x], [y]), opset_imports=opsets, ir_version=9)


FLOATS = st.floats(-(2.0**100), 2.0**100, width=32)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]), FLOATS, st.booleans(), st.sampled_from([1, -1, -3.3, 0])
)
def test_every_mode_at_any_threshold(mode, value, tracks, scale):
    scaler = onnx.helper.make_node("Scaler", ["X"], ["s"], domain="ai.onnx.ml", offset=[0.0], scale=[float(scale)])
    centre = np.float32(value / (scale or 1))
    x = np.float32([*(centre + np.arange(-2, 3) * np.spacing(centre)), 0, -0.0, np.nan, 1e-45, -1e37, 1e37])
    assert_agrees(stump(f"BRANCH_{mode}", value, int(tracks), [scaler]), x[:, None], 0)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, UnsupportedModelError, "cycle"),
        ({"nodes_truenodeids": [7, 0, 0]}, ModelError, "not valid"),
        ({"nodes_featureids": [3, 0, 0]}, ModelError, "column"),
        ({"nodes_featureids": [-1, 0, 0]}, ModelError, "column"),
        ({"nodes_values": [np.nan, 0.0, 0.0]}, ModelError, "NaN"),
        ({"nodes_values": [0.0]}, ModelError, "a value each"),
        ({"target_ids": [0, 4]}, ModelError, "not valid"),
        ({"target_weights": [1e12, 0.0]}, RangeError, "scale the targets"),
        ({"target_weights": [np.nan, 0.0]}, RangeError, "leaves"),
        ({"aggregate_function": "MAX"}, UnsupportedModelError, "aggregate_function"),
        ({"post_transform": "PROBIT"}, UnsupportedModelError, "PROBIT"),
    ],
)
def test_unsound_or_unsupported_trees_are_refused(changes, error, words):
    with pytest.raises(error, match=words):
        load_model(stump(**changes), Options())


def test_infinity_and_the_narrow_ring_are_refused():
    with pytest.raises(InputError, match=r"infinite as a float32 at \(1, 0\)"):
        run_securely(stump(), {"X": np.array([[0], [1e300]])})
    with pytest.raises(InputError, match=r"shape \(1, 2\), but the model takes \(\?, 1\)"):
        run_securely(stump(), {"X": np.zeros((1, 2))})
    with pytest.raises(UnsupportedModelError, match="64-bit ring"):
        load_model(stump(), Options(ring=32, range=8))


def test_size_classes():
    assert sorted(set(map(size_class, range(1, 49)))) == [1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 28, 32, 40, 48]


def test_forests_of_one_size_class_have_one_plan():
    few = export(ensemble.RandomForestClassifier(14, random_state=0), CANCER, DIAGNOSES)
    many = export(
        ensemble.ExtraTreesClassifier(85, max_depth=2, random_state=1), with_gaps(CANCER) * 1e6, 1 - DIAGNOSES
    )
    assert load_model(few, Options()).plan.to_bytes() == load_model(many, Options()).plan.to_bytes()


def test_a_dealer_prepares_for_the_shapes_that_a_client_shares():
    plan = load_model(stump(), Options()).plan
    assert unit_request(plan, 5, {}, {}) == encode_inputs(plan, {"X": np.zeros((5, 1))})[0]
