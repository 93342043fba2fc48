import json
from pathlib import Path

import numpy as np
import onnx
import pytest


@pytest.fixture
def named_model(save_model, rows, cli):
    np.save("in.npy", rows)
    model = onnx.load(save_model())
    model.graph.node[1].name = "inner_name"
    onnx.save(model, "model.onnx")
    return "model.onnx"


@pytest.fixture
def infer(cli, cluster, named_model):
    cluster.deploy(named_model, "profiled")
    yield lambda *more, **keywords: cli("infer", cluster.folder / "client", "profiled", *more, **keywords)
    cluster.owner.remove("profiled")


def test_a_local_run_names_the_layers_as_the_model_does(cli, named_model):
    printed = cli("run", named_model, "--input", "in.npy", "--output", "out.npy", "--profile", "trace.json")
    assert "Relu node 'inner_name'" in printed and "Waiting ms" in printed
    assert "inner_name" in Path("trace.json").read_text()


def test_a_client_sees_only_the_plan_and_all_of_its_jobs_requests(infer):
    answer = infer("--input", "in.npy", "--batch-size", 5, "--profile", "trace.json", "--json")
    for cost in ("bytes_sent", "rounds"):
        assert sum(layer[cost] for layer in answer["profile"]) == answer["stats"][cost]
    trace = Path("trace.json").read_text()
    assert "inner_name" not in trace + json.dumps(answer) and "Relu node 1" in trace
    assert {event["args"].get("request") for event in json.loads(trace)["traceEvents"]} == {None, 0, 1, 2}


@pytest.mark.parametrize(
    ("trace", "cause"),
    [("model.onnx", "ends in .json"), ("no/t.json", "does not exist"), ("in.json", "also"), ("out.json", "also")],
)
def test_a_trace_replaces_none_of_the_jobs_files(infer, rows, trace, cause):
    Path("in.json").write_text(text := json.dumps(rows.tolist()))
    assert cause in infer("--input", "in.json", "--output", "out.json", "--profile", trace, status=2)
    assert Path("in.json").read_text() == text and not Path("out.json").exists()


def test_a_job_whose_only_request_overflows_says_that_it_has_no_profile(infer, rows):
    rows[0] = 30_000
    np.save("in.npy", rows)
    assert "There is no profile" in infer("--input", "in.npy", "--profile", "trace.json", status=3)
