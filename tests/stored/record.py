"""Write this release's fixture: python -m tests.stored.record

Run it when a format gets a new version. Never replace the fixture of a version that has been released.
Its keys protect nothing.
"""

import datetime
import json
import sys
import tempfile
import time
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
from onnx.backend.test.case.node import collect_testcases

import mpc_runtime as mpc
from mpc_runtime.data.dataset import Dataset
from mpc_runtime.data.ids import write_ids
from mpc_runtime.data.journal import Batch, Journal
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.report import check_model
from mpc_runtime.model.structure import SecretStructureError
from mpc_runtime.service.trust import certificates
from tests.model.test_node_cases import has_fixed_point_meaning, is_right
from tests.stored import layouts
from tests.support import f32, make_model, onnx_runtime

# It takes most of the protocols' primitives, so that the dealer's material for it does.
_BODY = """c = Conv(x, k, b) r = Relu(c) f = Flatten(r) z = Gemm(f, w, a) s = Sigmoid(z) p = Mul(s, z) m = Abs(p)
    g = Greater(z, s) u = Where(g, s, m) y = Softmax(u)"""
_MOST_VALUES = 400  # in one operator's case


def network(seed, inputs):
    rng, shapes = np.random.default_rng(seed), {"k": (2, 1, 2), "b": 2, "w": (4, 2), "a": 2}
    weights = {name: f32(rng.uniform(-1, 1, shape)) for name, shape in shapes.items()}
    return make_model(_BODY, inputs, weights, dynamic=True)


def record_cluster(folder, protocol):
    """Two served models, a version that waits, bundles, shares at each stage, a cap, and a dealer's material."""
    inputs = {"x": f32([[[1, -2, 0.5]], [[0.25, 2, -1]]])}
    models = {name: network(seed, inputs) for seed, name in enumerate(["wide", "narrow", "waiting", "bundled"])}
    facts = {"x": inputs["x"].tolist(), "y": {n: onnx_runtime(m, inputs)["y"].tolist() for n, m in models.items()}}
    # Certificates that are valid from long ago, and for as long again.
    with mock.patch.object(certificates, "timedelta", lambda days: datetime.timedelta(25_000)):
        cluster = mpc.LocalCluster(protocol, folder=folder)
    with cluster:
        served = cluster.deploy(models["wide"], "wide", notes={"labels": ["no", "yes"]})
        cluster.deploy(models["narrow"], "narrow", ring=32, calibrate=[inputs])
        cluster.owner.set_row_cap("wide", "client", 100)
        served.infer(inputs)
        if not PROTOCOLS[protocol].client_computes:
            for stage in ("unsent", "fetched", "uncollected"):
                served.share_input(inputs, folder / stage)
            cluster.client.fetch(cluster.client.submit(folder / "fetched"), folder / "fetched")
            facts["uncollected"] = cluster.client.submit(folder / "uncollected")
            deadline = time.monotonic() + 60
            while len(list(folder.glob("party?/state/outputs/*.share"))) < 2:
                assert time.monotonic() < deadline, "the submitted request did not finish"
                time.sleep(0.05)
        if PROTOCOLS[protocol].has_dealer:
            mpc.deal(folder / "dealer", "wide", rows=2)
        facts["usage"] = cluster.owner.usage("wide")[0].rows
        mpc.share_model(folder / "owner", models["bundled"], folder / "bundled", "bundled")
        bundles = mpc.share_model(folder / "owner", models["waiting"], folder / "waiting", "waiting")
        for party in range(cluster.parties):
            facts["waiting"] = mpc.install_bundle(folder / f"party{party}", bundles[party]).version
            bundles[party].unlink()
            cluster.stop_party(party)
    for log in folder.glob("party?/*.log"):
        log.unlink()
    (folder / "facts.json").write_text(json.dumps(facts))


def record_job(folder):
    journal = Journal(folder / "job.partial", "the job")
    journal.add(Batch([0, 2], {"y": f32([[1.5], [2.5]]), "label": np.array(["a", "b"])}, {1: "it failed"}))
    journal.close(finished=False)
    write_ids(folder / "ids.json", "0" * 32, Dataset({"x": np.zeros((2, 1))}, ["ann", "bo"], "name"))


def record_operators(path):
    """ONNX's node tests as plans with their encoded weights: enough of them to name each operator and attribute."""
    with warnings.catch_warnings(action="ignore"):
        cases = list(filter(has_fixed_point_meaning, collect_testcases(None)))
    seen, kept = set(), {}
    for case in cases:
        given, expected = case.data_sets[0]
        inputs = dict(zip((value.name for value in case.model.graph.input), given, strict=False))
        if sum(x.size for x in (*given, *expected)) > _MOST_VALUES or not (model := _loaded(case.model)):
            continue
        named = {(node.operator, node.version, name) for node in model.plan.nodes for name in ("", *node.attributes)}
        if not named <= seen and _is_answered(model, inputs, expected):
            seen |= named
            kept[case.name] = {
                "plan": model.plan.to_bytes().decode(),
                "weights": {name: _plain(words) for name, words in model.weights.items()},
                "inputs": {name: _plain(x) for name, x in inputs.items()},
                "outputs": list(map(_plain, expected)),
            }
    path.write_text(json.dumps(kept))


def _loaded(source, public=()):
    try:
        return load_model(source, Options(public_inputs=public))
    except SecretStructureError as error:
        return _loaded(source, [*public, *error.inputs])
    except mpc.MpcError:
        return None


def _is_answered(model, inputs, expected):
    try:
        report = check_model(model, PROTOCOLS["3pc"], inputs)
    except mpc.MpcError:
        return False
    return not report.overflow and all(map(is_right, report.outputs.values(), expected))


def _plain(array):
    array = np.asarray(array)
    return [array.dtype.name, array.shape, array.ravel().tolist()]


def main():
    target = Path(__file__).with_name(f"{mpc.__version__}.zip")
    if target.exists() and "--replace" not in sys.argv:
        sys.exit(f"{target} exists; raise the version, or pass --replace if that one was never released")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for protocol in PROTOCOLS:
            record_cluster(folder / protocol, protocol)
        record_job(folder)
        about = {"time": time.time(), "formats": layouts.formats(), "operators": layouts.operators()}
        (folder / "about.json").write_text(json.dumps(about, indent=1))
        record_operators(folder / "operators.json")
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
            for path in sorted(filter(Path.is_file, folder.rglob("*"))):
                archive.write(path, path.relative_to(folder))
    print(f"wrote {target}, {target.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
