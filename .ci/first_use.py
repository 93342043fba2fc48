"""What a new user does first. `.ci/installs` runs this in an environment that holds only the package."""

import importlib.util
import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from onnx.reference import ReferenceEvaluator

import mpc_runtime


def command(line: str, **environment: str) -> dict:
    print("$ mpc-runtime", line, flush=True)
    words = ["mpc-runtime", *line.split(), "--json"]
    return json.loads(subprocess.check_output(words, env=os.environ | environment, timeout=600))


package = Path(mpc_runtime.__file__).parent
assert "site-packages" in package.parts and not os.access(package, os.W_OK) and (package / "py.typed").exists()
assert not importlib.util.find_spec("torch") and not any(map(shutil.which, ("cc", "gcc", "clang")))

for protocol in ("3pc", "2pc"):
    agreement = command(f"demo --protocol {protocol}")["float_model"]
    assert agreement["equal"] == 200 and agreement["largest_error"] < 1e-2, agreement

command("demo --export digits")
with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
    addresses = ",".join(f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second))
command(f"init cluster --addresses {addresses}")
with ExitStack() as stack:
    for party in range(3):
        log = stack.enter_context(Path(f"party{party}.log").open("w"))
        process = stack.enter_context(subprocess.Popen(["mpc-runtime", "party", f"cluster/party{party}"], stderr=log))
        stack.callback(process.terminate)
    command("status cluster/client --wait 300")
    command("share-model cluster/owner digits/digits.onnx --columns-file digits/columns.txt --output bundles")
    command("deploy cluster/owner bundles")
    command("share-input cluster/client bundles/model.card --input digits/digits.csv --output request")
    command("submit cluster/client request --output answer")
command("reconstruct answer --output scores.npy")
images = np.loadtxt("digits/digits.csv", np.float32, delimiter=",", skiprows=1, usecols=range(1, 65))
(expected,) = ReferenceEvaluator("digits/digits.onnx").run(None, {"image": images.reshape(-1, 1, 8, 8)})
np.testing.assert_allclose(np.load("scores.npy"), expected, atol=1e-2)

# A service's account may have no folder to keep compiled kernels in.
checked = command("check digits/digits.onnx --input digits/images --image-std 0.0625", HOME=str(package))
assert checked["accuracy"]["scores"]["equal"] == 10, checked
