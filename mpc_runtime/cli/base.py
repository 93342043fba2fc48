"""What all commands have in common: an example in the help, `--json`, and errors that end in an exit status."""

from collections.abc import Callable
from typing import Any, NoReturn

import click

from mpc_runtime import errors
from mpc_runtime.cli import terminal

SOME_ROWS_FAILED = 3
INTERRUPTED = 130
# The first class that matches decides.
EXIT_STATUS: dict[type[BaseException], int] = {
    errors.InputError: 2,
    errors.ModelError: 4,
    errors.RangeError: 5,
    errors.PartyError: 6,
    errors.BusyError: 6,
    errors.DeadlineError: 6,
    errors.RefusedError: 7,
    KeyboardInterrupt: INTERRUPTED,
    BaseException: 1,
}


class _WithExample(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            for line in (self.epilog or "").splitlines():
                formatter.write(f"  {line}\n")


class Command(_WithExample):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except errors.MpcError as error:
            _fail(ctx, error, str(error))
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone
        except OSError as error:
            _fail(ctx, error, f"{error.filename}: {error.strerror}" if error.filename else f"{error}")
        except MemoryError as error:
            _fail(ctx, error, "this machine ran out of memory; use smaller inputs, or a smaller --batch-size")
        except KeyboardInterrupt as error:
            _fail(ctx, error, "interrupted")


class Group(_WithExample, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def _fail(ctx: click.Context, error: BaseException, message: str) -> NoReturn:
    message = "\n".join([message, *getattr(error, "__notes__", [])])
    click.echo(f"{click.style('Error:', fg='red', bold=True)} {terminal.printable(message)}", err=True)
    if terminal.wants_json():
        terminal.print_json({"error": {"type": type(error).__name__, "message": message}})
    ctx.exit(next(status for kind, status in EXIT_STATUS.items() if isinstance(error, kind)))


def command(name: str | None = None, *, example: str, json: bool = True) -> Callable[[Callable[..., None]], Command]:
    def decorate(function: Callable[..., None]) -> Command:
        made = click.command(name, cls=Command, epilog=example)(function)
        if json:
            help = "Print one JSON document instead of text."
            made.params.append(click.Option(["--json"], is_flag=True, expose_value=False, callback=_keep, help=help))
        return made

    return decorate


def _keep(ctx: click.Context, parameter: click.Parameter, value: bool) -> None:
    ctx.meta[terminal.JSON_KEY] = value
