"""Runs the `console` blocks of the docs in a real shell, and compares what each command prints."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PORTS = ("7100", "7101")


def steps_of(page):
    """Yields each command, a pattern for its output, and its exit status."""
    for block in re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, output = step.partition("\n")
            output, status = re.fullmatch(r"(.*?)(?:\[exit (\d+)\]\n)?", output, re.DOTALL).groups("0")
            yield command, ".*".join(map(re.escape, output.strip().split("..."))), status


def with_free_ports(page):
    with ExitStack() as stack:
        for port in PORTS:
            free = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            page = page.replace(f"127.0.0.1:{port}", f"127.0.0.1:{free}")
    return page


@pytest.mark.parametrize("name", ["tutorial.md", "cli.md", "owner-held.md"])
def test_the_commands_print_what_the_page_shows(name, tmp_path):
    steps = list(steps_of(with_free_ports((ROOT / "docs" / name).read_text())))
    assert len(steps) > 5
    launcher = tmp_path / "bin" / "mpc-runtime"
    launcher.parent.mkdir()
    launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m mpc_runtime "$@"\n')
    launcher.chmod(0o755)
    (tmp_path / "work").mkdir()
    environment = os.environ | {"PATH": f"{launcher.parent}{os.pathsep}{os.environ['PATH']}"}
    script = "".join(
        f'{command}\nstatus=$?; echo "<<$status>>"; [ $status = {status} ] || exit\n' for command, _, status in steps
    )
    with (tmp_path / "log").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=tmp_path / "work",
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            shell.wait(timeout=240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    printed = re.findall(r"(.*?)<<(\d+)>>\n", (tmp_path / "log").read_text(), re.DOTALL)
    for (command, pattern, status), (output, got) in zip(steps, printed, strict=True):
        assert got == status and re.fullmatch(pattern, output.strip(), re.DOTALL), f"$ {command}\n{output}[exit {got}]"
