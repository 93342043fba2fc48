"""A scikit-learn pipeline with text, missing values and ZipMap, on CSV files and against real parties."""

import csv
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import skl2onnx
from sklearn import compose, ensemble, impute, linear_model, preprocessing
from sklearn.pipeline import make_pipeline

from mpc_runtime.cli.base import SOME_ROWS_FAILED

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning", "ignore::DeprecationWarning")
FILE = "--input", "in.csv", "--id-column", "id"


def prepare(predictor):
    """Writes model.onnx and in.csv, and returns the pipeline and the table."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "ratio": np.where(np.arange(40) % 7, random.random(40) / 50, np.nan).astype(np.float32),
            "count": random.integers(0, 250_000, 40).astype(np.float32),
            "city": random.choice(["Zürich", "Oslo, NO"], 40).astype(object),
        }
    )
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = [("numbers", numbers, ["ratio", "count"]), ("city", preprocessing.OneHotEncoder(), ["city"])]
    labels = np.where((table["count"] > 150_000) | (table["ratio"] > 0.015), "stays", "leaves")
    pipeline = make_pipeline(compose.ColumnTransformer(columns), predictor).fit(table, labels)
    onnx.save(skl2onnx.to_onnx(pipeline, table[:1]), "model.onnx")
    table[["city", "count", "ratio"]].to_csv("in.csv", index_label="id")
    return pipeline, table


def read(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_calibrated_pipeline_scores_a_csv_file(cli, cluster):
    pipeline, table = prepare(linear_model.LogisticRegression())
    report = cli("check", "model.onnx", *FILE, "--calibrate", "in.csv", "--json")
    assert "'Oslo, NO', 'Zürich', 'leaves', 'stays'" in cli("check", "model.onnx", *FILE, "--calibrate", "in.csv")
    assert report["accuracy"]["output_label"] == {"equal": 40, "of": 40}
    assert report["accuracy"]["output_probability"]["largest_error"] < 1e-3
    cli(
        "deploy",
        cluster.folder / "owner",
        "model.onnx",
        "--name",
        "churn",
        "--calibrate",
        "in.csv",
        "--id-column",
        "id",
    )
    client = cluster.folder / "client", "churn"
    cli("infer", *client, *FILE, "--output", "out.csv")
    rows = read("out.csv")
    assert list(rows[0]) == ["id", "output_label", "output_probability[leaves]", "output_probability[stays]"]
    assert [row["output_label"] for row in rows] == list(pipeline.predict(table))
    stays = [float(row["output_probability[stays]"]) for row in rows]
    np.testing.assert_allclose(stays, pipeline.predict_proba(table)[:, 1], atol=1e-3)
    top = cli("infer", *client, *FILE, "--select", "output_probability", "--top", "1", "--json")["results"]
    assert [row["class_1"] for row in top] == list(pipeline.predict(table))
    cli("infer", *client, *FILE, "--select", "output_probability", "--output", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), pipeline.predict_proba(table), atol=1e-3)
    cli("models", "remove", cluster.folder / "owner", "churn")


def test_an_unknown_category_fails_its_row_alone(cli, cluster):
    pipeline, table = prepare(ensemble.RandomForestClassifier(5, random_state=0))
    cli("deploy", cluster.folder / "owner", "model.onnx", "--name", "forest")
    client = cluster.folder / "client", "forest"
    cli("share-input", *client, *FILE, "--output", "shares")
    cli("fetch", client[0], cli("submit", client[0], "shares").strip(), "--output", "answers")
    answers = cli("reconstruct", "answers", "--json")["results"]
    assert [row["output_label"] for row in answers] == list(pipeline.predict(table))
    with Path("in.csv").open("a") as text:
        text.write("new,Lima,5,0.01\n")
    assert "not trained on" in cli(
        "infer", *client, *FILE, "--output", "out.csv", "--batch-size", "16", status=SOME_ROWS_FAILED
    )
    assert [row["output_label"] for row in read("out.csv")] == [*pipeline.predict(table), ""]
    cli("models", "remove", cluster.folder / "owner", "forest")
