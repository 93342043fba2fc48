"""Time the protocols that need no third party against SPU's Cheetah, in one run and in the same setting."""

import contextlib
import threading
import time
from collections.abc import Iterator

import psutil
from harness import Workload, argument_parser, measure, measure_peer, show

NAMES = ["lenet_b1", "lenet_b128", "relu", "matmul", "resnet18"]
CHEETAH_FLAGS = {"2pc": [], "2pc-owner": ["--private"]}
_POLL_SECONDS = 0.5


def _resident_gib(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 2**30


@contextlib.contextmanager
def capped(gib: float, seconds: float) -> Iterator[None]:
    """Stop the processes started inside, and say so, once they pass either cap."""
    done, deadline, earlier = threading.Event(), time.monotonic() + seconds, psutil.Process().children(recursive=True)

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            started = [child for child in psutil.Process().children(recursive=True) if child not in earlier]
            late = time.monotonic() > deadline
            if late or _resident_gib(started) > gib:
                print("Cheetah passed the cap of", f"{seconds:g} s" if late else f"{gib:g} GiB")
                for process in started:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=f"the workloads (default: {' '.join(NAMES)})")
    parser.add_argument("--protocol", default="2pc", choices=CHEETAH_FLAGS)
    parser.add_argument("--peer-gib", type=float, default=12, help="cap on the memory of Cheetah's processes together")
    parser.add_argument("--peer-seconds", type=float, default=900, help="cap on all of Cheetah's runs of one workload")
    arguments = parser.parse_args()
    for name in arguments.names:
        workload = Workload(arguments.workloads / name)
        ours = measure(workload, arguments.repeats, arguments.protocol)
        with capped(arguments.peer_gib, arguments.peer_seconds):
            theirs = measure_peer(arguments, workload, "spu", "cheetah", *CHEETAH_FLAGS[arguments.protocol])
        show(name, {f"mpc-runtime ({arguments.protocol})": ours, "spu (cheetah)": theirs})


if __name__ == "__main__":
    main()
