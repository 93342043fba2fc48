"""The same programs on CrypTen and here, and secrets that pass between the two unopened."""

import importlib.util
import os
import subprocess
import sys

import crypten_party
import numpy as np
import pytest
from crypten_party import BIAS, PROGRAMS, W, X
from support import run_securely

import mpc_runtime as mpc

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("crypten", "torch", "omegaconf"))),
    reason="needs pip install -e '.[crypten]' && pip install --no-deps crypten==0.4.1",
)


def layer(x):
    scores = (x @ W).relu()
    return {"scores": scores, "label": (x @ W).argmax(1)}


@pytest.fixture(scope="module")
def seen(cluster, tmp_path_factory):
    """What each of two real CrypTen processes saved."""
    folder, model = tmp_path_factory.mktemp("crypten"), cluster.deploy(layer, mpc.Input(["batch", 6]))
    common = {
        "WORLD_SIZE": "2",
        "DISTRIBUTED_BACKEND": "gloo",
        "RENDEZVOUS": f"file://{folder}/rendezvous",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    command = [sys.executable, crypten_party.__file__, cluster.folder / "client", model.name]
    parties = [
        subprocess.Popen([*command, folder / f"{rank}.npz"], env=os.environ | common | {"RANK": str(rank)})
        for rank in range(2)
    ]
    try:
        assert [party.wait(120) for party in parties] == [0, 0]
    finally:
        for party in parties:
            party.kill()
    return [dict(np.load(folder / f"{rank}.npz")) for rank in range(2)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_program_runs_on_both(seen, name):
    import torch

    exact = PROGRAMS[name](*map(torch.from_numpy, (X, W, BIAS))).numpy()
    inputs = {"x": X, "w": W, "b": BIAS}
    ours = run_securely(mpc.trace(PROGRAMS[name], inputs), inputs)["output"]
    np.testing.assert_allclose(ours, exact, atol=3e-4)
    np.testing.assert_allclose(ours, seen[0][name], atol=1e-2)  # CrypTen's smooth functions are coarser


@pytest.mark.parametrize("bits", [12, 16, 20])
def test_shares_convert_both_ways(seen, bits):
    first, second = (party[f"share{bits}"] for party in seen)
    unit = 2.0 ** -min(bits, 16)
    np.testing.assert_allclose((first + second).view(np.int64) / 2**bits, X, atol=2 * unit)
    np.testing.assert_allclose(seen[0][f"back{bits}"], X, atol=3 * unit)
    assert np.median(abs(first.view(np.int64))) > 2**50


def test_dropping_bits_is_right_where_the_shares_wrap(seen):
    assert (seen[0]["large"] == 30_000).all()


@pytest.mark.parametrize("bits", [78, 90])
def test_more_bits_than_a_word_holds_can_be_dropped(seen, bits):
    assert set(seen[0][f"tiny{bits}"] * 2**16) <= {0, 1}


def test_a_deployed_model_works_inside_a_crypten_program(seen):
    for party in seen:
        np.testing.assert_allclose(party["mixed"], np.maximum(2 * X @ W, 0) * BIAS, atol=3e-4)
        np.testing.assert_array_equal(party["label"], (X @ W).argmax(1))
        assert party["failed"].tolist() == [2]
