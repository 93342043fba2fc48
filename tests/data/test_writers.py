import csv
import json

import numpy as np
import pytest

from mpc_runtime.data.dataset import Answers
from mpc_runtime.data.writers import Presentation
from mpc_runtime.errors import InputError

SCORES = np.array([[0.1, -2.5, 7], [9, 9, 9], [3, 1e-7, 2]], np.float32)
ANSWERS = Answers({"y": SCORES}, 3, ["a,1", "b", "ç"], "file", {1: "bad"})
LABELS = ("cat", "dog", "owl")


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as text:
        return list(csv.reader(text))


def test_each_format_marks_the_failed_row(tmp_path):
    for suffix in ("csv", "json", "npy", "npz"):
        Presentation(tmp_path / f"out.{suffix}").deliver(ANSWERS)
        assert rows_of(tmp_path / f"out.{suffix}.failed.csv") == [["file", "error"], ["b", "bad"]]
        assert (tmp_path / f"out.{suffix}").stat().st_mode & 0o777 == 0o600
    assert rows_of(tmp_path / "out.csv") == [
        ["file", "y[0]", "y[1]", "y[2]", "error"],
        ["a,1", "0.1", "-2.5", "7.0", ""],
        ["b", "", "", "", "bad"],
        ["ç", "3.0", "1e-07", "2.0", ""],
    ]
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"file": "a,1", "y": [0.1, -2.5, 7]},
        {"file": "b", "error": "bad"},
        {"file": "ç", "y": [3, 1e-7, 2]},
    ]
    expected = np.array([SCORES[0], [np.nan] * 3, SCORES[2]], np.float32)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected, strict=True)
    with np.load(tmp_path / "out.npz") as archive:
        np.testing.assert_array_equal(archive["y"], expected)
        assert (archive["file"].tolist(), archive["failed_rows"].tolist()) == (ANSWERS.ids, [1])


def test_a_clean_run_removes_an_old_list_of_failures(tmp_path):
    Presentation(tmp_path / "out.csv").deliver(ANSWERS)
    Presentation(tmp_path / "out.csv").deliver(Answers({"y": SCORES}, 3))
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]


def test_top_classes():
    top = Presentation(top=2, labels=LABELS).deliver(ANSWERS).outputs
    assert (top["class_1"].tolist(), top["class_2"].tolist()) == (["owl", "", "cat"], ["cat", "", "owl"])
    np.testing.assert_array_equal(top["score_1"], [7, np.nan, 3])


@pytest.mark.parametrize("chosen", [np.array([2, 0]), np.array([[2], [0]]), np.array(["owl", "cat"], dtype=object)])
def test_a_model_that_chooses_the_class_itself(chosen):
    top = Presentation(top=1, labels=LABELS).deliver(Answers({"y": chosen}, 2)).outputs
    assert top["class_1"].tolist() == ["owl", "cat"]


def test_labels_must_fit_the_classes():
    with pytest.raises(InputError, match="2 labels for 3 classes"):
        Presentation(top=1, labels=LABELS[:2]).deliver(ANSWERS)


def test_text_is_never_a_formula(tmp_path):
    ids = ["=1+1", "@sum", "-7", " +x"]
    Presentation(tmp_path / "out.csv").deliver(Answers({"=y": -np.ones(4)}, 4, ids, "id"))
    assert rows_of(tmp_path / "out.csv") == [
        ["id", "'=y"],
        ["'=1+1", "-1.0"],
        ["'@sum", "-1.0"],
        ["-7", "-1.0"],
        ["' +x", "-1.0"],
    ]


def test_outputs_that_are_not_rows(tmp_path):
    answers = Answers({"total": np.array(5, np.float32), "grid": np.eye(2, dtype=np.int64)}, None)
    for name in ("out.json", "out.csv"):
        Presentation(tmp_path / name).deliver(answers)
    assert json.loads((tmp_path / "out.json").read_text()) == {"total": 5, "grid": [[1, 0], [0, 1]]}
    assert dict(zip(*rows_of(tmp_path / "out.csv"), strict=True))["grid[1,1]"] == "1"


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("out.xlsx", {}, "ends in .npy"),
        ("out.npy", {}, "--select"),
        ("out.csv", {"select": "z"}, "no output 'z'"),
        ("out.npy", {"select": "a", "top": 1}, "do not fit one array"),
        ("gone/out.csv", {}, "does not exist"),
        ("in.csv", {}, "also an input"),
    ],
)
def test_a_destination_is_checked_beforehand(tmp_path, name, settings, message):
    with pytest.raises(InputError, match=message):
        Presentation(tmp_path / name, **settings).check(["a", "b"], [tmp_path / "in.csv"])
