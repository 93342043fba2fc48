"""The commands that need no deployment."""

import os
import pty
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from mpc_runtime.cli.demo import FILES, MODEL


def test_the_demo_shows_real_shares_and_real_answers(cli, cluster):
    with np.load(FILES / "digits.npz") as digits:
        scores = onnxruntime.InferenceSession(MODEL).run(None, {"image": digits["images"].astype(np.float32)})[0]
        right = (scores.argmax(1) == digits["labels"]).sum()
    first, second = (cli("demo", "--cluster", cluster.folder, "--json") for _ in range(2))
    cli("models", "remove", cluster.folder / "owner", "demo-digits")
    assert first["right"] == right >= 195
    assert first["float_model"]["equal"] == 200 and first["float_model"]["largest_error"] < 1e-3
    for shown, again in zip(first["shown"], second["shown"], strict=True):
        sums = [(int(a, 16) + int(b, 16)) % 2**64 for a, b in zip(*shown["shares"], strict=True)]
        assert sums == [pixel << 16 for line in shown["image"] for pixel in line]
        assert not set(shown["shares"][0]) & set(again["shares"][0])


def test_the_demo_on_a_terminal_has_progress_bars_and_pictures():
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "ascii"}
    process = subprocess.Popen(
        [sys.executable, "-m", "mpc_runtime", "demo"], stdout=terminal, stderr=terminal, env=environment
    )
    os.close(terminal)
    printed = b""
    with suppress(OSError):
        while chunk := os.read(screen, 1 << 16):
            printed += chunk
    os.close(screen)
    assert process.wait(timeout=30) == 0
    for part in (b"Starting the parties", b"Party 0 sees", b"####", b"200 of 200 answers equal", b" rounds"):
        assert part in printed


def test_run_with_a_wider_range_costs_what_check_predicts(cli, save_model, rows):
    rows = rows * 1000
    np.save("in.npy", rows)
    arguments = (save_model(), "--input", "x=in.npy")
    assert "--range" in cli("check", *arguments, status=5)
    predicted = cli("check", *arguments, "--range", 200_000, "--fraction-bits", 14, "--json")
    stats = cli("run", *arguments, "--range", 200_000, "--fraction-bits", 14, "--output", "out.npz", "--json")["stats"]
    assert (stats["bytes_sent"], stats["rounds"]) == (predicted["cost"]["bytes_sent"], predicted["cost"]["rounds"])
    want = onnxruntime.InferenceSession("model.onnx").run(None, {"x": rows})[0]
    np.testing.assert_allclose(np.load("out.npz")["y"], want, atol=1e-4 * np.abs(want).max())


def test_calibration_reads_its_samples_in_batches_that_fit_the_model(cli, save_model, rows):
    rows[-1] = 5000  # in the last batch, and past the default range inside the model
    np.savetxt("in.csv", rows, delimiter=",")
    arguments = ("check", save_model(batch=4), "--input", "in.csv", "--json")
    assert cli(*arguments, status=5)["error"]["type"] == "RangeError"
    accuracy = cli(*arguments, "--calibrate", "in.csv")["accuracy"]["y"]
    assert accuracy["of"] == len(rows) and accuracy["largest_error"] < 1e-4 * 5000 * 40


def test_check_predicts_the_time_on_a_link(cli, save_model):
    arguments = ("check", save_model(), "--bandwidth", "1Gbit", "--round-trip", "200s")
    report = cli(*arguments, "--json")
    assert report["predicted_seconds"] / 100 == pytest.approx(report["cost"]["rounds"], abs=4)
    assert "on links of 1Gbit" in cli(*arguments)
    assert "both --bandwidth and --round-trip" in cli(*arguments[:4], status=2)


def test_check_shows_the_price_of_fewer_fraction_bits(cli, save_model, rows):
    np.save("in.npy", rows)
    fine, coarse = (
        cli("check", save_model(), "-i", "in.npy", *flags, "--json")["accuracy"]["y"]["largest_error"]
        for flags in ([], ["--fraction-bits", 8, "--range", 1000])
    )
    assert fine < 1e-3 < coarse


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("check corrupt.onnx", 4, "corrupt.onnx"),
        ("inspect corrupt.onnx", 4, "corrupt.onnx"),
        ("check random.onnx", 4, "RandomNormalLike"),
        ("check model.onnx --protocol 5pc", 2, "3pc"),
        ("check model.onnx --ring 48", 2, "64"),
        ("check model.onnx --columns a,b", 2, "2 columns are named, and the model takes 3"),
        ("check model.onnx --labels three.txt", 2, "3 labels, and the model scores 2"),
        ("check model.onnx --image unit", 2, "no batch of images"),
        ("check model.onnx --image-std 0", 2, "above zero"),
        ("check model.onnx -i wide.npy", 2, "must have shape"),
        ("run model.onnx -i wide.npy -o out.xlsx", 2, "ends in .npy"),
        ("inspect three.txt", 2, "three.txt"),
        ("status .", 2, "identity.pem"),
        ("demo --export .", 2, "not empty"),
        ("demo --export three.txt/digits", 1, "Not a directory"),
    ],
)
def test_a_mistake_gets_a_message_and_its_exit_status(cli, save_model, arguments, status, message):
    save_model()
    save_model("random.onnx", last="RandomNormalLike(z)")
    Path("corrupt.onnx").write_bytes(b"\xff" * 40)
    Path("three.txt").write_text("a\nb\nc\n")
    np.save("wide.npy", np.zeros((2, 4)))
    assert message in cli(*arguments.split(), "--json", status=status)["error"]["message"]


def test_init_never_replaces_keys(cli):
    cli("init", "cluster")
    key = Path("cluster/owner/identity.pem").read_bytes()
    for arguments in (["cluster"], ["cluster/owner", "--role", "owner"]):
        assert "Error" in cli("init", *arguments, status=2)
    assert Path("cluster/owner/identity.pem").read_bytes() == key
    assert cli("ready", "cluster/party0", "--json", status=1) == {"ready": False}


def test_status_names_a_party_that_is_down(cli, cluster):
    assert cli("status", cluster.folder / "client", "--no-bandwidth", "--json")["healthy"]
    with socket.socket() as first, socket.socket() as second:
        for unused in (first, second):
            unused.bind(("127.0.0.1", 0))
        cli(
            "init",
            "cluster",
            "--addresses",
            ",".join(f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)),
            "--days",
            3,
        )
        printed = cli("status", "cluster/client", status=6)
    assert "NOT healthy" in printed and "DOWN" in printed and "mpc-runtime renew" in printed
