"""One of CrypTen's two parties, run as a process: python crypten_party.py CLIENT_FOLDER MODEL RESULT_FILE."""

import sys

import numpy as np

import mpc_runtime as mpc

generator = np.random.default_rng(0)
X, W, BIAS = (generator.uniform(-1, 1, shape).astype(np.float32) for shape in ((4, 6), (6, 3), (3,)))

# Each runs unchanged on CrypTen's tensors, on this runtime's and on torch's.
PROGRAMS = {
    "dense": lambda x, w, b: (x.matmul(w) + b).relu(),
    "statistics": lambda x, w, b: (x - x.mean(dim=0, keepdim=True)).square().sum(dim=1) / 3,
    "comparisons": lambda x, w, b: (x > 0.25) * x + x.abs().max(dim=1, keepdim=True)[0],
    "shapes": lambda x, w, b: x.view(2, 2, 6).transpose(0, 2).flatten(1)[1:4].t() * b,
    "classifier": lambda x, w, b: (x @ w).tanh().softmax(dim=1) + b.sigmoid(),
}


def main(folder, name, result):
    import torch

    crypten = mpc.crypten.import_crypten()
    torch.set_num_threads(1)
    crypten.init()
    x, w, b = (crypten.cryptensor(torch.from_numpy(array), src=src) for array, src in ((X, 0), (W, 1), (BIAS, 1)))
    seen = {key: program(x, w, b).get_plain_text().numpy() for key, program in PROGRAMS.items()}
    for bits in (12, 16, 20):
        seen[f"share{bits}"] = share = mpc.crypten.from_crypten(x, bits)
        seen[f"back{bits}"] = mpc.crypten.to_crypten(share, bits).get_plain_text().numpy()
    large = crypten.cryptensor(torch.full((999,), 30_000.0))
    seen["large"] = mpc.crypten.to_crypten(mpc.crypten.from_crypten(large, 45), 45).get_plain_text().numpy()
    for bits in (78, 90):
        seen[f"tiny{bits}"] = mpc.crypten.to_crypten(mpc.crypten.from_crypten(large, 45), bits).get_plain_text().numpy()
    with mpc.connect(folder) as client:
        model = client.model(name)
        outputs = mpc.crypten.infer(model, {"x": x * 2})
        seen["mixed"] = (outputs["scores"] * b).get_plain_text().numpy()
        seen["label"] = outputs["label"].get_plain_text().numpy()
        try:
            mpc.crypten.infer(model, {"x": x * torch.tensor([[1.0], [1.0], [1e6], [1.0]])})
        except mpc.RangeError as error:
            seen["failed"] = np.array(error.rows)
    np.savez(result, **seen)


if __name__ == "__main__":
    main(*sys.argv[1:])
