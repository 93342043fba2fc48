"""A scikit-learn pipeline diagnoses the patients in a CSV file, and no party sees a patient or a tree.

    pip install scikit-learn skl2onnx
    python examples/breast_cancer.py [FOLDER]

With FOLDER, the model, its columns' names and the two CSV files stay there.

Data: Breast Cancer Wisconsin (Diagnostic), by William H. Wolberg, W. Nick Street and Olvi L. Mangasarian (1995), from
the UCI Machine Learning Repository, as scikit-learn ships it. This script blanks a few cells to show missing values.
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline


def main(folder: Path) -> None:
    data = load_breast_cancer()
    features, diagnoses = data.data.astype(np.float32), data.target_names[data.target]
    features[np.random.default_rng(0).random(features.shape) < 0.02] = np.nan
    training, patients, known, truth = train_test_split(features, diagnoses, random_state=0)

    # The model's owner trains and exports as usual.
    pipeline = make_pipeline(SimpleImputer(), RandomForestClassifier(random_state=0)).fit(training, known)
    (folder / "model.onnx").write_bytes(to_onnx(pipeline, training[:1]).SerializeToString())
    (folder / "columns.txt").write_text("\n".join(data.feature_names))

    # The client has a table with IDs and some empty cells.
    with (folder / "patients.csv").open("w", newline="") as text:
        rows = ([f"P{index}", *("" if np.isnan(cell) else cell for cell in row)] for index, row in enumerate(patients))
        csv.writer(text).writerows([["patient", *data.feature_names], *rows])

    command = "run model.onnx --columns-file columns.txt --input patients.csv --id-column patient -o diagnoses.csv"
    print(f"$ mpc-runtime {command}", flush=True)
    subprocess.run([sys.executable, "-m", "mpc_runtime", *command.split()], cwd=folder, check=True)

    lines = (folder / "diagnoses.csv").read_text().splitlines()
    print(*lines[:4], "...", sep="\n")
    secure = np.array([row["output_label"] for row in csv.DictReader(lines)])
    equal = secure == pipeline.predict(patients)
    print(f"{equal.sum()} of {len(equal)} diagnoses equal scikit-learn's, and {(secure == truth).sum()} are right.")
    assert equal.all()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        chosen = Path(sys.argv[1] if sys.argv[1:] else scratch)
        chosen.mkdir(parents=True, exist_ok=True)
        main(chosen)
