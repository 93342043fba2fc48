"""The top command, its list of subcommands, and shell completion."""

import atexit
import gc
import io
import sys

import click

from mpc_runtime.cli import check, client, dealer, demo, inspection, joint, keys, local, models, owner, party, status
from mpc_runtime.cli.base import Group, command
from mpc_runtime.service.dumps import forbid_core_dumps
from mpc_runtime.version import __version__

PROGRAM = "mpc-runtime"
COMPLETION_VARIABLE = "_MPC_RUNTIME_COMPLETE"


@command(
    example='eval "$(mpc-runtime completion bash)"    # in ~/.bashrc\n'
    'eval "$(mpc-runtime completion zsh)"     # in ~/.zshrc, below compinit\n'
    "mpc-runtime completion fish | source     # in ~/.config/fish/config.fish",
    json=False,
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script."""
    from click.shell_completion import shell_complete

    shell_complete(root, {}, PROGRAM, COMPLETION_VARIABLE, f"{shell}_source")


SECTIONS: dict[str, list[click.Command]] = {
    "On this machine": [demo.demo, local.run, check.check, inspection.inspect, completion],
    "Operators": [keys.init, keys.cluster, keys.renew, party.party, party.ready, status.status],
    "Model owners": [owner.deploy, owner.share_model, models.models],
    "Dealers": [dealer.deal],
    "Clients": [client.infer, client.share_input, client.submit, client.fetch, client.reconstruct],
    "Several clients together": [joint.request_id, joint.join],
}


class _Root(Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:<11}", each.get_short_help_str(64)) for each in commands])


@click.group(
    PROGRAM,
    cls=_Root,
    commands=[each for commands in SECTIONS.values() for each in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="mpc-runtime demo\nmpc-runtime run model.onnx --input patients.csv --output scores.csv",
)
@click.version_option(__version__, prog_name=PROGRAM)
def root() -> None:
    """Run an ONNX model on secret shares, so that no party sees the weights, the input or the answer."""


def main() -> None:
    forbid_core_dumps()
    atexit.register(gc.freeze)  # collecting the libraries' objects would only delay the exit
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ID may not fit the terminal's encoding
    root.main(prog_name=PROGRAM, complete_var=COMPLETION_VARIABLE)
