"""`python -m benchmarks`, with no real peer. Times are read from made-up results, never from the clock."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


@pytest.fixture
def command(tmp_path):
    def run(*arguments, status=0):
        full = [sys.executable, "-m", "benchmarks", "--results", tmp_path / "results.json", *arguments]
        done = subprocess.run(full, cwd=ROOT, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def failing_peers(tmp_path):
    """CrypTen's interpreter fails, and SPU's never answers."""
    for runtime, script in {"crypten": "echo KeyError: Conv >&2; exit 1", "spu": "sleep 600"}.items():
        python = tmp_path / runtime / "bin" / "python"
        python.parent.mkdir(parents=True)
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o700)
        (tmp_path / f"run_{runtime}.py").touch()
    return "--peers", tmp_path, "--drivers", tmp_path, "--peer-seconds", "2"


def test_it_measures_saves_and_resumes_and_says_what_stopped_a_peer(command, failing_peers, tmp_path):
    printed = command("dense-small", "--repeats", "1", *failing_peers)
    assert "failed: KeyError: Conv" in printed and "passed the cap of 2 s" in printed and "3x: not measured" in printed
    (first,) = json.loads((tmp_path / "results.json").read_text())["cases"]
    command("dense-small", "lenet_b1", "--repeats", "1", "--resume")
    kept, lenet = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert kept == first and lenet["workload"] == "lenet_b1"
    for ours in (first["ours"], lenet["ours"]):
        assert ours["error"] < 1e-3 and len(ours["runs"]) == 2
        assert all(ours[name] > 0 for name in ("bytes_sent", "rounds", "cpu_seconds", "floor_seconds", "peak_mib"))


def test_it_judges_and_draws_saved_results(command, tmp_path):
    def taking(seconds):
        costs = {"cpu_seconds": 1, "bytes_sent": 10**6, "rounds": 9, "peak_mib": 512, "error": 1e-4}
        return {"seconds": seconds, "runs": [seconds] * 2, "deploy_seconds": 1, **costs}

    peers = {"resnet50": (14, 30), "relu": (30, 11), "matmul": (1.5, 4)}
    cases = [
        {"workload": name, "setting": {}, "ours": taking(1), "peers": {"CrypTen": taking(a), "SPU": taking(b)}}
        for name, (a, b) in peers.items()
    ]
    rates = {"products_per_second": {"64": 1e9}, "aes_bytes_per_second": 1e9, "tls_bytes_per_second": 1e9}
    saved = {"machine": {"processor": "any", "cores": 2, **rates}, "cases": cases}
    (tmp_path / "results.json").write_text(json.dumps(saved))
    printed = command("--report", "--markdown", "--chart", tmp_path / "chart.svg")
    assert "| resnet50 | 1 s | 14 s | 30 s | 14.0x | 1 s | 15x: MISSED, 700 MB: met" in printed
    assert "| 11.0x | 1 s | 10x: met |" in printed and "1x CrypTen: met, 5x SPU: MISSED" in printed
    assert "14 s, 14.0x" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()


def test_it_leaves_a_file_that_is_not_its_own_alone(command, tmp_path):
    (tmp_path / "results.json").write_text('{"notes": 1}')
    assert "name another file" in command("dense-small", status=2)
    assert (tmp_path / "results.json").read_text() == '{"notes": 1}'
