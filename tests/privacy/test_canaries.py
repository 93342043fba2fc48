"""Secrets with telltale values go through a cluster, and are then looked for in all that is written or shown."""

import base64
import re
import resource
import stat
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pytest

import mpc_runtime as mpc
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.service.formats.bundles import split_model
from mpc_runtime.service.results import no_progress
from mpc_runtime.service.trust.membership import Membership
from tests.service.harness import free_address
from tests.support import f32, make_model, onnx_runtime

WEIGHT, BIAS, SLOPE, INPUT = 1.7320508, 271.82818, 0.5772157, 3141.5927
WORD = "canary"
INPUTS = {"x": f32([[INPUT, INPUT]] * 2)}


def marked_model():
    body = "canary_h = Gemm(x, canary_w, canary_b) canary_n = Neg(canary_h) y = LeakyRelu<alpha=0.5772157>(canary_n)"
    model = make_model(body, INPUTS, {"canary_w": f32([[WEIGHT] * 2] * 2), "canary_b": f32([BIAS] * 2)}, dynamic=True)
    model.doc_string = model.producer_name = model.graph.name = model.graph.doc_string = WORD
    model.metadata_props.add(key=WORD, value=WORD)
    for number, node in enumerate(model.graph.node):
        node.name = node.doc_string = f"{WORD} {number}"
    return model


def spellings(value):
    """As text, as floats, and as two words of fixed point; of an answer, only the leading digits are known."""
    words = (np.int64([round(float(np.float32(value)) * 2**fraction)] * 2) for fraction in (16, 20))
    floats = (np.float32([value] * 2), np.float64(np.float32([value] * 2)))
    return [f"{value:.7g}"[:-1].encode(), *(x.tobytes() for x in (*words, *floats))]


def found(secrets, places):
    """Also inside base64, which headers use for a plan."""
    hits = set()
    for name, data in places.items():
        pieces = [piece for piece in re.findall(rb'"([A-Za-z0-9+/]{16,}=*)"', data) if len(piece) % 4 == 0]
        data += b"".join(map(base64.b64decode, pieces))
        hits |= {(what, name) for what, forms in secrets.items() if any(form in data for form in forms)}
    return hits


@pytest.mark.parametrize("protocol", ["3pc", "2pc-dealer", "2pc-owner"])
def test_no_secret_is_written_or_shown(protocol, tmp_path, monkeypatch, capfd):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", None)
    source, metrics, shown = marked_model(), free_address(), {}
    with mpc.LocalCluster(protocol, folder=tmp_path / "cluster") as cluster:
        cluster.start_party(0, metrics=metrics)
        model = cluster.deploy(source, "m")
        result = model.infer(INPUTS, profile=True)
        np.testing.assert_allclose(result.outputs["y"], onnx_runtime(source, INPUTS)["y"], atol=0.02)
        result.profile.write_trace(tmp_path / "trace.json")
        for bad in ([[INPUT, 30000]], [[INPUT, 1e9]], [[INPUT, np.nan]], [[INPUT]], [[INPUT, "?"]], [[INPUT], []]):
            with pytest.raises(mpc.MpcError) as failure:
                model.infer({"x": bad})
            shown[f"error for {len(shown)}"] = repr(failure.value)
        mpc.share_model(cluster.folder / "owner", source, tmp_path / "shared", "m")
        if protocol != "2pc-owner":
            cluster.client.fetch(cluster.client.submit(model.share_input(INPUTS, tmp_path)), tmp_path)
        view = Membership(cluster.folder / "owner").view
        objects = [model, model.plan, cluster.client.status(False), view, result.profile.table()]
        objects += [load_model(source, Options()).plan, split_model(view, source, "m", None, no_progress, {})]
        shown |= {type(each).__name__: repr(each) for each in objects}
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{metrics}/metrics") as page:
            shown["metrics"] = page.read().decode()
        shown["arguments"] = repr([psutil.Process(pid).cmdline() for pid in cluster.pids])
        for pid in cluster.pids if sys.platform == "linux" else ():
            assert resource.prlimit(pid, resource.RLIMIT_CORE) == (0, 0)
            assert int(Path(f"/proc/{pid}/coredump_filter").read_text(), 16) == 0
        files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert not list(scratch.iterdir())
    for path in files.keys() & set(tmp_path.rglob("*")):
        public = path.name in ("certificate.pem", "cluster.toml", "lane0.log")
        assert public or not stat.S_IMODE(path.stat().st_mode) & 0o077, path
    answer = abs(float(result.outputs["y"][0, 0]))
    numbers = {"weight": WEIGHT, "bias": BIAS, "slope": SLOPE, "input": INPUT, "answer": answer}
    secrets = {name: spellings(value) for name, value in numbers.items()} | {"name": [WORD.encode()]}
    secrets["key"] = [b"PRIVATE KEY", view.identity.key_pem.splitlines()[2]]
    places = {path.suffix if path.suffix == ".model" else str(path): data for path, data in files.items()}
    places |= {str(path): data for path, data in files.items() if protocol != "2pc-owner"}
    places |= {name: text.encode() for name, text in shown.items()} | {"output": "".join(capfd.readouterr()).encode()}
    hits = {(what, Path(name).name) for what, name in found(secrets, places)}
    # The owner's own server keeps the whole weights, which also shows that the search finds them.
    held = {(what, ".model") for what in ("weight", "bias")} if protocol == "2pc-owner" else set()
    assert hits == {("key", "identity.pem"), *held}


def test_a_proxys_password_is_in_no_error(cluster):
    proxy = f"http://user:{WORD}@{free_address()}"
    for address in (proxy, proxy + "/path", f"http://user:{WORD}"):
        with pytest.raises(mpc.MpcError) as failure, mpc.connect(cluster.folder / "client", proxy=address) as client:
            client.models()
        assert WORD not in str(failure.value)


def test_a_party_logs_no_text_of_an_unexpected_error():
    script = """import threading
from mpc_runtime.service.party import logs
logs.log_as_json()
thread = threading.Thread(target=float, args=["canary"])
thread.start()
thread.join()
logs.warning(str(logs.public_error(KeyError("canary"), 0)))
float("canary")"""
    log = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60).stderr
    assert log.count('"internal error"') == 3 and WORD not in log
