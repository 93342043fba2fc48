"""`infer` and the steps with share files, against real parties."""

import csv
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas
import pytest

import mpc_runtime as mpc
from mpc_runtime.data import jobs
from mpc_runtime.data.journal import Journal

TOLERANCE = 1e-3


def expected(x, path="model.onnx"):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


@pytest.fixture
def owner(cluster):
    return cluster.folder / "owner"


@pytest.fixture
def client(cluster):
    return cluster.folder / "client"


@pytest.fixture
def name(cli, owner, save_model, tmp_path):
    """A newly deployed model, with its own count of rows."""
    name = "cli-" + tmp_path.name.replace("_", "-")[5:]
    cli("deploy", owner, save_model(), "--name", name, "--columns", "a,b,c")
    yield name
    cli("models", "remove", owner, name)


def write_table(rows, changes=()):
    """Writes the columns backwards, so that only their names give the right answer."""
    cells = [[f"p{index}", *row[::-1]] for index, row in enumerate(rows)]
    for row, cell in dict(changes).items():
        cells[row][1] = cell
    with Path("in.csv").open("w", newline="") as text:
        csv.writer(text).writerows([["id", "c", "b", "a"], *cells])
    return "--input", "in.csv", "--id-column", "id"


def test_a_client_can_look_up_what_a_model_takes(cli, client, name):
    shown = cli("models", "show", client, name, "--json")
    assert (shown["columns"], shown["inputs"][0]["shape"][1]) == (["a", "b", "c"], 3)


def test_a_data_frame_is_matched_by_the_stored_names(cluster, name, rows):
    frame, model = pandas.DataFrame(rows, columns=list("abc")), cluster.client.model(name)
    np.testing.assert_allclose(model(frame[list("cab")].assign(ward="B")), expected(rows), atol=TOLERANCE)
    with pytest.raises(mpc.InputError, match="such as 'b'"):
        model.share_input({"x": frame.rename(columns={"b": "d"})}, "request")


def test_a_client_must_vouch_for_the_order_of_columns_that_the_owner_did_not_name(cli, owner, client, name, rows):
    cli("deploy", owner, "model.onnx", "--name", name)
    table = write_table(rows)
    assert "--by-position" in cli("infer", client, name, *table, status=2)
    assert "Note: the model stores no column names" in cli("check", "model.onnx", *table)
    cli("infer", client, name, *table, "--by-position", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), expected(rows[:, ::-1].copy()), atol=TOLERANCE)


@pytest.mark.parametrize("batch_size", [1, 5, 100])
def test_each_kind_of_bad_row_fails_alone(cli, client, name, rows, batch_size):
    # Unreadable, missing, out of range, and 40 x 30000, which overflows inside the model.
    bad = {0: "oops", 3: "", 4: "1e9", 11: "30000"}
    table = write_table(rows, bad)
    report = cli("infer", client, name, *table, "-o", "out.npy", "--batch-size", batch_size, "--json", status=3)
    assert [failure["id"] for failure in report["failed"]] == [f"p{row}" for row in bad]
    assert "overflow" in report["failed"][-1]["error"]
    want = expected(rows)
    want[list(bad)] = np.nan
    np.testing.assert_allclose(np.load("out.npy"), want, atol=TOLERANCE)
    assert not Path("out.npy.partial").exists()


def test_a_job_with_no_good_row_writes_nothing(cli, client, name):
    np.save("in.npy", np.full((2, 3), np.nan))
    assert "all 2 rows failed" in cli("infer", client, name, "-i", "in.npy", "-o", "out.csv", status=2)
    assert not list(Path().glob("out*"))


@pytest.fixture
def interrupted(cli, owner, client, name, rows):
    """The command of a job that a row cap stopped, after which the cap was lifted."""
    job = ("infer", client, name, *write_table(rows), "--output", "out.npy")
    cli("models", "cap", owner, name, "client", "--rows", 8)
    assert "again to resume" in cli(*job, "--batch-size", 2, status=7)
    assert [path.name for path in Path().glob("out*")] == ["out.npy.partial"]
    assert Path("out.npy.partial").stat().st_mode & 0o777 == 0o600
    cli("models", "cap", owner, name, "client", "--lift")
    return job


def test_a_job_resumes_without_running_finished_rows_again(cli, owner, name, rows, interrupted):
    (before,) = cli("models", "usage", owner, name, "--json")
    report = cli(*interrupted, "--json")
    (after,) = cli("models", "usage", owner, name, "--json")
    assert report["resumed_rows"] > 0
    assert after["rows"] - before["rows"] == len(rows) - report["resumed_rows"]
    np.testing.assert_allclose(np.load("out.npy"), expected(rows), atol=TOLERANCE)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_job_resumes_after_a_signal(cli, owner, client, name, rows, stop, status):
    rows = np.tile(rows, (500, 1))
    job = ("infer", client, name, *write_table(rows), "--output", "out.npy")
    command = [sys.executable, "-m", "mpc_runtime", *job, "--batch-size", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while (
                process.poll() is None
                and sum(each["rows"] for each in cli("models", "usage", owner, name, "--json")) < 20
            ):
                time.sleep(0.05)
            process.send_signal(stop)
            _, printed = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == status and "Traceback" not in printed
    assert 0 < cli(*job, "--json")["resumed_rows"] < len(rows)
    np.testing.assert_allclose(np.load("out.npy"), expected(rows), atol=TOLERANCE)
    assert [path.name for path in Path().glob("out*")] == ["out.npy"]


@pytest.mark.parametrize("change", ["input", "model"])
def test_a_job_never_resumes_with_other_inputs_or_another_version(cli, owner, name, rows, interrupted, change):
    if change == "input":
        write_table(rows := -rows)
    else:
        cli("deploy", owner, "model.onnx", "--name", name, "--columns", "a,b,c")
    assert "--restart" in cli(*interrupted, status=2)
    assert cli(*interrupted, "--restart", "--json")["resumed_rows"] == 0
    np.testing.assert_allclose(np.load("out.npy"), expected(rows), atol=TOLERANCE)


@pytest.mark.parametrize("restart", [(), ("--restart",)])
def test_two_jobs_cannot_share_an_output(cli, client, name, rows, restart):
    other = Journal(Path("out.csv.partial"), "another job")
    assert "another job" in cli("infer", client, name, *write_table(rows), "-o", "out.csv", *restart, status=2)
    other.close(finished=True)


def test_a_model_with_a_batch_of_one_takes_many_rows(cli, owner, client, name, save_model, rows):
    cli("deploy", owner, save_model("single.onnx", batch=1), "--name", name)
    np.save("in.npy", rows[:3])
    report = cli("infer", client, name, "-i", "in.npy", "--json")
    assert report["stats"]["requests"] == 3
    np.testing.assert_allclose([row["y"] for row in report["results"]], expected(rows[:3]), atol=TOLERANCE)


def test_rows_that_affect_one_another_are_not_cut_apart(cli, owner, client, name, save_model, rows, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_ROWS", 5)
    mixer = save_model("mixer.onnx", before="best = ReduceMax<axes=[0]>(z)", last="Add(z, best)")
    cli("deploy", owner, mixer, "--name", name, "--columns", "a,b,c")
    report = cli("infer", client, name, *write_table(rows), "--json")
    assert report["stats"]["requests"] == 1 and report["results"][-1]["id"] == "p11"
    np.testing.assert_allclose([row["y"] for row in report["results"]], expected(rows, mixer), atol=TOLERANCE)
    assert "line 2" in cli("infer", client, name, *write_table(rows, {0: "oops"}), status=2)


def test_a_model_that_ends_in_argmax_gives_stored_labels(cli, owner, client, name, save_model, rows):
    Path("labels.txt").write_text("low\nhigh\n")
    chooser = save_model("chooser.onnx", last="ArgMax<axis=1, keepdims=0>(z)", output="int64[{}]")
    cli("deploy", owner, chooser, "--name", name, "--labels", "labels.txt")
    rows = rows[expected(rows).any(1)]
    np.save("in.npy", rows)
    results = cli("infer", client, name, "-i", "in.npy", "--top", 1, "--json")["results"]
    assert [row["class_1"] for row in results] == [("low", "high")[index] for index in expected(rows, chooser)]


def test_a_pinned_version_refuses_another(cli, client, name, rows):
    error = cli("infer", client, name, *write_table(rows), "--version", "0" * 32, "--json", status=7)["error"]
    assert "version" in error["message"]


def test_shares_as_files_from_an_offline_card(cli, owner, client, name, rows):
    cli("share-model", owner, "model.onnx", "--name", name, "--columns", "a,b,c", "-o", "bundles")
    version = cli("deploy", owner, "bundles", "--json")["version"]
    cli(
        "share-input",
        client,
        "bundles/model.card",
        *write_table(rows, {2: "30000"}),
        "--ids",
        "ids.json",
        "-o",
        "request",
    )
    request = cli("submit", client, "request").strip()
    files = cli("fetch", client, request, "-o", "answer", "--json")["files"]
    report = cli("reconstruct", *files, "--ids", "ids.json", "--json", status=3)
    assert [failure["id"] for failure in report["failed"]] == ["p2"]
    answers = [row["y"] for row in report["results"] if "y" in row]
    np.testing.assert_allclose(answers, np.delete(expected(rows), 2, 0), atol=TOLERANCE)
    assert report["version"] == version
    cli("share-input", client, name, *write_table(rows[::-1]), "--ids", "other.json", "-o", "other")
    assert "another request" in cli("reconstruct", "answer", "--ids", "other.json", status=2)
    assert version in cli("inspect", "bundles/model.card")
    for file in [*files, "request/input0.share", "bundles/party0.bundle", "model.onnx", client / "identity.pem"]:
        assert cli("inspect", file, "--json")["reveals"]


def test_a_client_cannot_deploy(cli, client, save_model):
    assert "owner" in cli("deploy", client, save_model(), status=7)


def test_a_client_imports_neither_onnx_nor_numba(client, name, rows):
    command = [sys.executable, "-X", "importtime", "-m", "mpc_runtime", "infer", client, name, *write_table(rows)]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "grpc" in modules and not modules & {"onnx", "numba"}
