"""`python -m mpc_runtime.service FOLDER [SETTINGS]` serves a party. SETTINGS is a JSON object."""

import gc
import json
import os
import select
import shutil
import sys
import threading

from mpc_runtime.errors import MpcError


def _die_with(owner: int, scratch: str | None) -> None:
    """The owner holds our standard input open. Its forked children may too, so watch the parent as well."""
    while os.getppid() == owner and not select.select([0], [], [], 0.5)[0]:
        pass
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def main(folder: str, options: str = "{}") -> int:
    settings = json.loads(options)
    gc.disable()  # imports leave little garbage; the party turns it on again once it has started
    from mpc_runtime.ring.process import reuse_freed_memory

    reuse_freed_memory()  # before any thread gets a heap of its own
    if owner := settings.pop("owner_pid", None):
        threading.Thread(target=_die_with, args=(owner, settings.pop("scratch", None)), daemon=True).start()
    from mpc_runtime.service.party.scheduling import scheduling
    from mpc_runtime.service.party.serve import serve_party

    if cores := settings.pop("own_cores", None):
        scheduling.keep_light_work_on(cores)
    try:
        serve_party(folder, **settings)
    except MpcError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
