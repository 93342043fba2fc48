"""How often an overflow in the 32-bit ring gives a wrong answer instead of a RangeError, under the secure protocol."""

import numpy as np

import mpc_runtime as mpc

ROWS = 4000


def outcomes(cluster: mpc.LocalCluster, outputs: int, factor: float) -> tuple[int, int]:
    """Rows refused, and rows answered wrongly, by a layer whose results are `factor` times those of its samples.

    The inputs keep their size. The weights are large in one direction that the samples lack, and the rows have.
    """
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(64, outputs))
    weights[0] = factor * 8 * rng.choice([-1, 1], outputs) * rng.uniform(0.5, 1, outputs)
    seen, rows = rng.normal(size=(2, ROWS, 64))
    seen[:, 0] = 0
    rows[:, 0] = rng.uniform(2, 4, ROWS)
    program = mpc.trace(lambda x: (x @ weights).relu(), seen)
    model = cluster.deploy(program, ring=32, calibrate=[{"x": seen}])
    try:
        answers, refused = model.infer({"x": rows}).outputs, []
    except mpc.RangeError as error:
        answers, refused = error.outputs, error.rows
    (answer,) = answers.values()
    wrong = abs(answer - np.maximum(rows @ weights, 0)).max(1) > 1 + factor / 10
    return len(refused), int(np.delete(wrong, refused).sum())


def main() -> None:
    with mpc.LocalCluster() as cluster:
        for outputs in (1, 2, 4, 16):
            for factor in (16, 1000):
                refused, wrong = outcomes(cluster, outputs, factor)
                print(f"{outputs:2} values a row, {factor:4} times as large: {refused} refused, {wrong} wrong")


if __name__ == "__main__":
    main()
