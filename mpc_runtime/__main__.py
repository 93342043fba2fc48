"""`python -m mpc_runtime` is the `mpc-runtime` command."""

from mpc_runtime.cli import main

if __name__ == "__main__":
    main()
