"""What each release stored must open, and give the answers that ONNX Runtime gave. record.py writes the fixtures."""

import json
import os
import re
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

import mpc_runtime as mpc
from mpc_runtime.data.ids import read_ids
from mpc_runtime.data.journal import Journal
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.model.plan import Plan, Request
from mpc_runtime.model.recipe import recipe
from mpc_runtime.model.report import check_model
from mpc_runtime.model.sharing import Model
from mpc_runtime.service import wire
from mpc_runtime.service.formats import container
from mpc_runtime.service.formats.headers import Material, StoredModel
from mpc_runtime.service.party_pb2 import Call, Empty
from tests.service.harness import eventually, free_address, raw_session
from tests.stored import layouts

FIXTURES = sorted(Path(__file__).parent.glob("*.zip"))
ADVICE = "give the format a new version, keep reading the old one, and run: python -m tests.stored.record"
# Request ids and outputs expire, so everybody's clock is set to the time of recording.
PARTY = """import sys, time
real, shift = time.time, float(sys.argv[2])
time.time = lambda: real() + shift
import mpc_runtime
mpc_runtime.serve_party(sys.argv[1], threads=1)"""


def stored(fixture, name):
    return json.loads(zipfile.Path(fixture, name).read_text())


@pytest.fixture(params=FIXTURES, ids=lambda path: path.stem)
def fixture(request):
    return request.param


@pytest.fixture
def folder(fixture, tmp_path):
    with zipfile.ZipFile(fixture) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_no_format_changes_without_a_new_version_and_fixture():
    for name, format in layouts.formats().items():
        recorded = [stored(fixture, "about.json")["formats"].get(name, {}) for fixture in FIXTURES]
        alike = [each["layout"] for each in recorded if each.get("version") == format["version"]]
        assert alike, f"version {format['version']} of the {name} has no fixture; run: python -m tests.stored.record"
        assert alike[-1] == format["layout"], f"the {name} has changed; {ADVICE}"
    for protocol in PROTOCOLS:
        assert any(zipfile.Path(fixture, f"{protocol}/").exists() for fixture in FIXTURES), f"no fixture of {protocol}"


def test_every_operator_that_a_plan_may_name_is_still_there(fixture):
    lost = set(stored(fixture, "about.json")["operators"]) - set(layouts.operators())
    assert not lost, "stored plans rely on these; add a new operator instead of changing one"


def test_stored_plans_give_onnxs_answers(fixture):
    def array(plain):
        return np.array(plain[2], plain[0]).reshape(plain[1])

    cases = stored(fixture, "operators.json")
    assert len(cases) > 150
    for name, case in cases.items():
        plan = Plan.from_bytes(case["plan"].encode())
        assert plan.to_bytes() == case["plan"].encode()  # its digest is signed
        weights, inputs = ({key: array(x) for key, x in case[part].items()} for part in ("weights", "inputs"))
        report = check_model(Model(plan, weights, (name,) * len(plan.nodes)), PROTOCOLS["3pc"], inputs)
        for got, expected in zip(report.outputs.values(), map(array, case["outputs"]), strict=True):
            allowed = 5e-3 * (expected.dtype.kind == "f")
            np.testing.assert_allclose(got, expected, allowed, allowed, err_msg=name, strict=True)


def test_a_jobs_journal_and_ids(folder):
    journal = Journal(folder / "job.partial", "the job")
    (batch,) = journal.batches()
    assert journal.close(finished=False)
    assert (batch.rows, batch.failures) == ([0, 2], {1: "it failed"})
    assert {name: x.tolist() for name, x in batch.outputs.items()} == {"y": [[1.5], [2.5]], "label": ["a", "b"]}
    assert read_ids(folder / "ids.json", "0" * 32, 2) == ("name", ["ann", "bo"])


@contextmanager
def serving(folder, recorded, monkeypatch):
    real, shift = time.time, recorded - time.time()
    monkeypatch.setattr(time, "time", lambda: real() + shift)
    text = re.sub(r"127\.0\.0\.1:\d+", lambda _: free_address(), (folder / "cluster.toml").read_text())
    for path in folder.rglob("*"):
        if path.name == "cluster.toml":
            path.write_text(text)
        os.utime(path, (recorded, recorded))
    with ExitStack() as cleanup:
        parties = sorted(folder.glob("party?"))
        for party in parties:
            process = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", PARTY, party, str(shift)]))
            cleanup.callback(process.kill)
        eventually(lambda: all(map(mpc.party_ready, parties)), 280)
        yield (cleanup.enter_context(mpc.connect(folder / member)) for member in ("owner", "client"))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_cluster_serves_on_from_its_folders(fixture, folder, protocol, monkeypatch):
    if not (folder := folder / protocol).exists():
        pytest.skip("the protocol came later")
    facts = json.loads((folder / "facts.json").read_text())
    inputs, dealt = {"x": np.float32(facts["x"])}, PROTOCOLS[protocol].has_dealer

    def assert_right(result):
        tolerance = 1e-2 if result.model == "narrow" else 3e-4
        np.testing.assert_allclose(result.outputs["y"], facts["y"][result.model], atol=tolerance)

    def stocked(name):
        if dealt:
            mpc.deal(folder / "dealer", name, rows=2)
        return client.model(name)

    with serving(folder, stored(fixture, "about.json")["time"], monkeypatch) as (owner, client):
        assert owner.usage("wide") == [mpc.Usage("client", facts["usage"], 100)]
        assert client.model("wide").notes == {"labels": ["no", "yes"]}
        if dealt and _upload_stored_material(folder):
            assert_right(client.model("wide").infer(inputs))
        if dealt:
            with pytest.raises(mpc.MaterialError):
                client.model("wide").infer(inputs)
        assert owner.deploy_bundles(folder / "waiting").version == facts["waiting"]  # the parties have its bundles
        owner.deploy_bundles(folder / "bundled")
        for name in facts["y"]:
            assert_right(stocked(name).infer(inputs))
        if "uncollected" in facts:
            assert_right(mpc.reconstruct(folder / "fetched"))
            assert_right(mpc.reconstruct(client.fetch(facts["uncollected"], folder / "collected")))
            stocked("wide")
            with pytest.raises(mpc.RefusedError, match="sent before"):
                client.submit(folder / "fetched")
            assert_right(mpc.reconstruct(client.fetch(client.submit(folder / "unsent"), folder / "answered")))
    for log in folder.rglob("audit.jsonl"):
        assert all("event" in json.loads(line) for line in log.read_text().splitlines())


def _upload_stored_material(folder):
    """Whether this release takes the steps that it was made for. If not, both parties must refuse it."""
    for party in (1, 0):
        (unit,) = (folder / f"party{party}").rglob("*.unit")
        fits = _fits(unit)
        refusal = ExitStack() if fits else pytest.raises(mpc.RefusedError, match="another release")
        with refusal, raw_session(folder / "dealer", party) as stream:
            wire.ask(stream, Call(add_material=Empty()), container.file_body(unit))
    return fits


def _fits(unit):
    header = container.verified_header(unit, Material)
    plan = container.verified_header(unit.parents[1].with_suffix(".model"), StoredModel).card.plan
    return header.recipe == recipe(plan, PROTOCOLS["2pc-dealer"], Request.from_bytes(header.request))


def test_no_step_of_the_helper_changes_without_a_new_fixture(tmp_path):
    with zipfile.ZipFile(max(FIXTURES, key=lambda fixture: stored(fixture, "about.json")["time"])) as archive:
        archive.extractall(tmp_path)
    assert _fits(next(tmp_path.rglob("*.unit"))), (
        "dealers must deal again after this release; say so in the changelog, and run: python -m tests.stored.record"
    )
