"""ResNet-50 under 2pc-dealer: the online phase against the whole run of 3pc, and what the material takes.

python benchmarks/dealer.py --workloads DIR
"""

import time

from harness import Workload, argument_parser, measure, show, time_requests

import mpc_runtime as mpc

MOST_SENT, MOST_STORED = 400e6, 500e6


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    workload, units = Workload(arguments.workloads / "resnet50"), 1 + arguments.repeats
    with mpc.LocalCluster("2pc-dealer") as cluster, mpc.connect(cluster.folder / "client") as client:
        name = cluster.deploy(workload.file(".onnx")).name
        began = time.perf_counter()
        stored = mpc.deal(cluster.folder / "dealer", name, units).size / units
        dealing = (time.perf_counter() - began) / units
        online = time_requests(client.model(name), workload, arguments.repeats, cluster.pids)
    live = measure(workload, arguments.repeats)
    show("resnet50", {"2pc-dealer, online": online, "3pc": live})
    print(f"One unit takes {dealing:.2f} s to make and upload, and {stored / 1e6:,.1f} MB at both parties together.")
    if online.seconds >= live.seconds or online.bytes_sent > MOST_SENT or stored > MOST_STORED:
        raise SystemExit("A target is missed: faster than 3pc, at most 400 MB sent, at most 500 MB stored.")


if __name__ == "__main__":
    main()
