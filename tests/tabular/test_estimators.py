"""scikit-learn's estimators and transformers, against ONNX Runtime."""

import numpy as np
import pandas as pd
import pytest
from exported import CANCER, DIAGNOSES, IRIS, NAMES, SPECIES, assert_agrees, export, feeds, with_gaps
from sklearn import (
    compose,
    decomposition,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    neural_network,
    preprocessing,
    svm,
)
from sklearn.pipeline import make_pipeline
from support import onnx_runtime, run_securely

from mpc_runtime.errors import InputError, RangeError, UnsupportedModelError
from mpc_runtime.model.coding import without_maps
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning", "ignore::DeprecationWarning")
BINARY = (SPECIES == 2) * 7 + 3


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (linear_model.LogisticRegression(), NAMES),
        (linear_model.LogisticRegression(), BINARY),
        (linear_model.RidgeClassifier(), SPECIES),
        (linear_model.LinearRegression(), np.c_[SPECIES, IRIS[:, 0] ** 2]),
        (linear_model.PoissonRegressor(), SPECIES),
        (neural_network.MLPClassifier((8,), max_iter=300, random_state=0), NAMES),
        (svm.LinearSVC(), BINARY),
        (svm.LinearSVR(random_state=0), SPECIES),
        (svm.SVC(), BINARY),
        (svm.SVC(), NAMES),
        (svm.SVC(kernel="linear"), SPECIES),
        (svm.NuSVC(), SPECIES),
        (svm.SVR(), SPECIES),
        (svm.SVR(kernel="poly", degree=2, coef0=1), SPECIES),
        (svm.SVR(kernel="sigmoid", gamma=0.005), SPECIES),
    ],
    ids=lambda each: type(each).__name__,
)
def test_predictors(estimator, y):
    assert_agrees(export(estimator, IRIS, y), IRIS[::2], 2e-3)


@pytest.mark.parametrize("y", [BINARY, NAMES], ids=["two", "three"])
def test_svm_probabilities_are_within_the_tolerance_of_libsvm_s_solver(y):
    assert_agrees(export(svm.SVC(probability=True, random_state=0), IRIS, y), IRIS[::2], 1e-2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "transformer",
    [
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.Binarizer(threshold=3.0),
        feature_selection.SelectKBest(k=2),
        feature_selection.VarianceThreshold(0.5),
    ],
    ids=str,
)
def test_transformers(transformer, dtype):
    assert_agrees(export(transformer, IRIS.astype(dtype), SPECIES), IRIS[::5].astype(dtype))


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
def test_normalizers(norm):
    assert_agrees(
        export(preprocessing.Normalizer(norm), IRIS), np.vstack([IRIS[::5] - 1, IRIS[:1] * 0, IRIS[:3] * 900])
    )


@pytest.mark.parametrize(
    "steps",
    [
        [impute.SimpleImputer()],
        [impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler(), linear_model.Ridge()],
        [preprocessing.StandardScaler(), impute.SimpleImputer(), linear_model.LogisticRegression()],
    ],
    ids=str,
)
def test_imputers_fill_missing_values(steps):
    assert_agrees(export(make_pipeline(*steps), with_gaps(IRIS), SPECIES), with_gaps(IRIS))


def test_an_imputer_may_replace_a_number():
    x = np.nan_to_num(with_gaps(IRIS), nan=-1)
    assert_agrees(export(impute.SimpleImputer(missing_values=-1.0), x), x)


def test_nan_is_an_error_for_a_model_that_cannot_take_it():
    with pytest.raises(InputError, match=r"NaN or infinite at \(0, 1\)"):
        run_securely(export(linear_model.Ridge(), IRIS, SPECIES), {"X": np.float32([[1, np.nan, 1, 1]])})


def test_nan_fails_its_row_in_a_column_that_no_imputer_reads():
    columns = compose.ColumnTransformer([("filled", impute.SimpleImputer(), [0, 1]), ("kept", "passthrough", [2])])
    model, x = export(make_pipeline(columns, linear_model.Ridge()), IRIS, SPECIES), IRIS[:4].copy()
    x[[0, 1, 2], [0, 2, 3]] = np.nan
    with pytest.raises(RangeError, match="missing value") as caught:
        run_securely(model, {"X": x})
    assert list(caught.value.rows) == [1]
    expected = onnx_runtime(model, {"X": x})["variable"]
    np.testing.assert_allclose(caught.value.outputs["variable"][[0, 2, 3]], expected[[0, 2, 3]], atol=3e-4)


def customers(count=120, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "ratio": with_gaps(random.random(count, np.float32) / 50),
            "count": random.integers(0, 250_000, count).astype(np.float32),
            "city": random.choice(["Zürich", "Oslo", "=1+1"], count).astype(object),
            "plan": random.choice(["basic", "plus"], count).astype(object),
            "children": random.integers(0, 4, count),
        }
    )
    score = (
        table["ratio"].fillna(0.01) * 50 + table["count"] / 250_000 + (table["city"] == "Oslo") - table["children"] / 3
    )
    return table, np.where(score > 0.8, "stays", "leaves")


def customer_model(predictor, unknown="ignore"):
    columns = compose.ColumnTransformer(
        [
            ("numbers", make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), ["ratio", "count"]),
            ("one-hot", preprocessing.OneHotEncoder(handle_unknown=unknown), ["city", "children"]),
            ("ordinal", preprocessing.OrdinalEncoder(), ["plan"]),
        ]
    )
    return export(make_pipeline(columns, predictor), *customers())


@pytest.mark.parametrize("predictor", [linear_model.LogisticRegression(), svm.SVC()], ids=str)
def test_a_ratio_beside_a_count_works_after_calibration(predictor):
    model, (table, _) = customer_model(predictor), customers(seed=1)
    table.loc[0, "city"], table.loc[1, "children"], table.loc[2, "plan"] = "Lima", 9, "gold"
    with pytest.raises(RangeError, match="calibrate"):
        run_securely(model, feeds(table))
    assert_agrees(model, table, 1e-3, calibrate=[feeds(customers()[0])])


def test_trees_take_a_mixed_table_without_calibration():
    model = customer_model(ensemble.RandomForestClassifier(9, random_state=0))
    assert_agrees(model, customers(seed=1)[0], 2e-5)


def test_unknown_categories_fail_where_the_model_says_so():
    model, (table, _) = customer_model(ensemble.RandomForestClassifier(3, random_state=0), "error"), customers(4)
    table.loc[2, "children"] = 9
    with pytest.raises(RangeError, match="category") as caught:
        run_securely(model, feeds(table))
    assert list(caught.value.rows) == [2]
    table.loc[1, "city"] = "Lima"
    with pytest.raises(InputError, match=r"'city' has a category at \(1, 0\).*'Oslo'"):
        run_securely(model, feeds(table))
    with pytest.raises(InputError, match="takes text"):
        run_securely(model, feeds(table) | {"city": np.zeros((4, 1))})


def test_text_is_imputed_and_encoded():
    x = np.array([["a", "u"], ["", "v"], ["b", ""], ["a", "v"]], object)
    filled = impute.SimpleImputer(strategy="most_frequent", missing_values="")
    assert_agrees(export(make_pipeline(filled, preprocessing.OneHotEncoder()), x), x)
    with pytest.raises(UnsupportedModelError, match="hand a client's text back"):
        load_model(export(filled, x), Options())


def test_a_target_encoder_keeps_its_means():
    x = NAMES[:, None].astype(object)
    assert_agrees(export(preprocessing.TargetEncoder(), x, IRIS[:, 0]), np.vstack([x[::30], [["other"]]]))


@pytest.mark.parametrize(
    "steps",
    [
        [preprocessing.StandardScaler(), linear_model.LogisticRegression()],
        [preprocessing.StandardScaler(), feature_selection.SelectKBest(k=8), svm.SVC()],
        [preprocessing.StandardScaler(), decomposition.PCA(5), linear_model.LogisticRegression()],
        [svm.SVC()],
    ],
    ids=str,
)
def test_the_breast_cancer_data(steps):
    model = export(make_pipeline(*steps), CANCER, DIAGNOSES)
    assert_agrees(model, CANCER[::3], 5e-3)
    assert_agrees(model, CANCER[::3], 2e-3, calibrate=[{"X": CANCER[1::3]}])


def test_maps_are_dictionaries_by_label():
    model = export(linear_model.LogisticRegression(), IRIS, NAMES)
    maps = run_securely(model, {"X": IRIS[:2]})["output_probability"]
    assert maps[1] == pytest.approx(onnx_runtime(model, {"X": IRIS[:2]})["output_probability"][1], abs=3e-4)
    assert without_maps(maps).shape == (2, 3)


def test_the_plan_shows_nothing_that_was_learned():
    def plan(x, y):
        steps = impute.SimpleImputer(), preprocessing.StandardScaler(), feature_selection.SelectKBest(k=2), svm.SVC()
        pipeline = make_pipeline(*steps)
        return load_model(export(pipeline, x, y), Options()).plan.to_bytes(), pipeline

    (first, one), (second, other) = plan(IRIS[::5], SPECIES[::5]), plan(IRIS[1::6, ::-1] * 3, SPECIES[1::6])
    assert (one[2].get_support() != other[2].get_support()).any()
    assert one[3].n_support_.sum() != other[3].n_support_.sum()
    assert first == second
