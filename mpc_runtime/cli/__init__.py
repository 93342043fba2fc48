"""The `mpc-runtime` command. Its modules import what is heavy inside the commands, so that `--help` is quick."""

from mpc_runtime.cli.root import main

__all__ = ["main"]
