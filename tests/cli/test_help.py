import dataclasses
import os
import pty
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import click
import pytest
from click.testing import CliRunner
from pexpect.fdpexpect import fdspawn
from support import need

from mpc_runtime.cli.root import COMPLETION_VARIABLE, PROGRAM, root
from mpc_runtime.cli.terminal import printable
from mpc_runtime.model.options import Options


def walk(command, path=()):
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from walk(child, (*path, name))


COMMANDS = dict(walk(root))


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_the_help_ends_with_examples_whose_options_exist(path):
    result = CliRunner().invoke(root, [*path, "--help"])
    assert result.exit_code == 0
    examples = result.output.partition("\nExample:\n")[2].splitlines()
    assert examples and all(" ".join([PROGRAM, *path]) in example for example in examples)
    if not isinstance(COMMANDS[path], click.Group):
        flags = {flag for parameter in COMMANDS[path].params for flag in parameter.opts}
        assert {word for example in examples for word in shlex.split(example) if word.startswith("--")} <= flags


def test_every_model_option_has_a_flag():
    for name in ("run", "check", "deploy", "share-model"):
        assert {field.name for field in dataclasses.fields(Options)} <= {each.name for each in COMMANDS[name,].params}


def test_help_imports_nothing_heavy():
    heavy = {"numpy", "grpc", "onnx", "numba", "rich", "cryptography"}
    code = f"import sys, mpc_runtime.cli; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("dep", "deploy"), ("models app", "approve"), ("run --fr", "--fraction-bits"), ("run --protocol 3", "3pc")],
)
def test_completion(typed, offered):
    words = {"COMP_WORDS": f"{PROGRAM} {typed}", "COMP_CWORD": str(len(typed.split()))}
    result = CliRunner().invoke(root, env=words | {COMPLETION_VARIABLE: "bash_complete"})
    assert result.output.split() == [f"plain,{offered}"]


SHELLS = {
    "bash": (["--norc", "-i"], 'eval "$(mpc-runtime completion bash)"'),
    "zsh": (["-f", "-i"], 'autoload -U compinit && compinit -u -D; eval "$(mpc-runtime completion zsh)"'),
}


@pytest.fixture
def on_path(tmp_path):
    (tmp_path / PROGRAM).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m mpc_runtime "$@"\n')
    (tmp_path / PROGRAM).chmod(0o755)
    return os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "dumb"}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(shell, on_path):
    need(shutil.which(shell), f"{shell} is not installed")
    options, start_up = SHELLS[shell]
    screen, keyboard = pty.openpty()
    # pexpect.spawn would fork this process, which can crash once gRPC has threads in it.
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), keyboard)
    process = subprocess.Popen([shell, *options], env=on_path, start_new_session=True, **streams)
    os.close(keyboard)
    with ExitStack() as cleanup:
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        terminal = cleanup.enter_context(fdspawn(screen, timeout=120))
        terminal.sendline(f"{start_up}; echo $((6 * 7))")
        terminal.expect("42")
        terminal.sendline("mpc-runtime models appr\t --he\t")
        terminal.expect("Usage: mpc-runtime models approve")


def test_fish_completes(on_path):
    need(shutil.which("fish"), "fish is not installed")
    script = "mpc-runtime completion fish | source; complete -C 'mpc-runtime models appr'"
    assert subprocess.check_output(["fish", "--no-config", "-c", script], env=on_path).split()[0] == b"approve"


def test_names_cannot_steer_the_terminal():
    assert printable("é\x1b[2J\r\u202e\udcff\n") == "é\\x1b[2J\\r\\u202e\\udcff\n"
