"""Ensembles of 100 trees on 1,000 rows and on one, trained on scikit-learn's breast-cancer data."""

import argparse
import statistics
import time

import numpy as np
import onnxmltools
import onnxruntime
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import mpc_runtime as mpc
from mpc_runtime.model.coding import without_maps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--protocol", default="3pc")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    x, y = load_breast_cancer(return_X_y=True)
    x = x.astype(np.float32)
    forest, boosted = RandomForestClassifier(100, random_state=0).fit(x, y), XGBClassifier(n_estimators=100).fit(x, y)
    models = {
        "Random forest": skl2onnx.to_onnx(forest, x[:1]),
        "XGBoost": onnxmltools.convert_xgboost(boosted, initial_types=[("X", FloatTensorType([None, x.shape[1]]))]),
    }
    rows = np.resize(x, (1000, x.shape[1]))
    print("| Model | Leaves | Deploy | Rows | Time | Traffic | Rounds | Equal labels | Largest error |")
    print("|---" * 9 + "|")
    with mpc.LocalCluster(arguments.protocol) as cluster:
        cluster.wait()
        for name, source in models.items():
            leaves = sum(a.strings[:].count(b"LEAF") for node in source.graph.node for a in node.attribute)
            began = time.perf_counter()
            model = cluster.deploy(source, name.lower().replace(" ", "-"))
            deploying = time.perf_counter() - began
            for batch in (rows, rows[:1]):
                results = [model.infer({"X": batch}) for _ in range(arguments.repeats + 1)][1:]
                labels, scores = onnxruntime.InferenceSession(source.SerializeToString()).run(None, {"X": batch})
                (found, probabilities), stats = results[0].outputs.values(), results[0].stats
                error = np.abs(without_maps(probabilities) - without_maps(np.array(scores))).max()
                print(
                    f"| {name} | {leaves:,} | {deploying:.2f} s | {len(batch):,} "
                    f"| {statistics.median(result.stats.seconds for result in results):.3f} s "
                    f"| {stats.bytes_sent / 1e6:.2f} MB | {stats.rounds} | {(found == labels).sum():,} | {error:.0e} |"
                )


if __name__ == "__main__":
    main()
