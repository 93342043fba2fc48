"""Time workloads under this runtime, CrypTen and SPU, one after another in one run."""

from harness import Workload, argument_parser, measure, measure_peer, show

PEERS = {"crypten": "tfp", "spu": "aby3"}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", default=["resnet50"], help="the workloads (default: resnet50)")
    parser.add_argument("--protocol", default="3pc")
    parser.add_argument("--skip", action="append", default=[], choices=PEERS, help="leave a peer out")
    arguments = parser.parse_args()
    for name in arguments.names:
        workload = Workload(arguments.workloads / name)
        results = {f"mpc-runtime ({arguments.protocol})": measure(workload, arguments.repeats, arguments.protocol)}
        for peer, protocol in PEERS.items():
            if peer not in arguments.skip:
                results[f"{peer} ({protocol})"] = measure_peer(arguments, workload, peer, protocol)
        show(name, results)


if __name__ == "__main__":
    main()
