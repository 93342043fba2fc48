"""Two clients' joint input: a bank and an insurer find the customers that are risky on their figures together.

    python examples/joint_input.py

Neither sees the other's figures. The bank learns who is flagged, and the insurer only how many are.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import mpc_runtime as mpc


def risk(debts: mpc.Tensor, claims: mpc.Tensor) -> dict[str, mpc.Tensor]:
    # Public constants are part of the plan that each client checks.
    score = debts.sum(1) + claims.max(axis=1) * mpc.public(2)
    flagged = score > mpc.public(24.5)
    return {"flagged": flagged, "count": flagged.sum()}


def take_part(client: mpc.Client, request_id: str, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What each company runs on its own machine. No share is sent unless the cluster's program is `risk`."""
    result = client.model("risk").infer_jointly(
        request_id,
        inputs,
        program=risk,
        senders={"debts": "bank", "claims": "insurer"},
        receivers={"flagged": ["bank"], "count": ["bank", "insurer"]},
    )
    return result.outputs


def main() -> None:
    generator = np.random.default_rng(0)
    debts, claims = generator.integers(0, 8, (8, 3)), generator.integers(0, 10, (8, 5))
    with mpc.LocalCluster(clients=["bank", "insurer"]) as cluster, ThreadPoolExecutor() as threads:
        cluster.deploy(risk, "risk", example_inputs=(mpc.Input(["customers", 3]), mpc.Input(["customers", 5])))
        request_id = mpc.new_request_id()  # one of them makes it, and tells the other
        bank = threads.submit(take_part, cluster.clients["bank"], request_id, {"debts": debts})
        insurer = threads.submit(take_part, cluster.clients["insurer"], request_id, {"claims": claims})
        print("the bank learns:   ", bank.result())
        print("the insurer learns:", insurer.result())
    expected = debts.sum(1) + 2 * claims.max(1) > 24.5
    assert (bank.result()["flagged"] == expected).all() and insurer.result() == {"count": expected.sum()}


if __name__ == "__main__":
    main()
