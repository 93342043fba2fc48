"""A client's part in a request with inputs from several clients."""

import warnings
from dataclasses import asdict
from pathlib import Path

import click

import mpc_runtime as mpc
from mpc_runtime.cli import options, terminal
from mpc_runtime.cli.base import command
from mpc_runtime.cli.options import Given
from mpc_runtime.errors import InputError, PublicInputWarning

_Pairs = list[tuple[str, str]]


def _pairs(ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> _Pairs:
    if not all("=" in text for text in given):
        raise click.BadParameter("give a name from the model, = and a client's name, as in debts=bank")
    return [(name, client) for name, _, client in (text.rpartition("=") for text in given)]


@command("request-id", example="mpc-runtime request-id")
def request_id() -> None:
    """Make the ID of a joint request.

    One client makes it and tells the others, who all pass it to `join`. It runs once, within 7 days.
    """
    made = mpc.new_request_id()
    terminal.report({"request_id": made}, made)


@command(
    example="mpc-runtime join cluster/bank risk $ID --program risk.onnx --input debts.csv --output flagged.csv "
    "--sender debts=bank --sender claims=insurer --receiver flagged=bank"
)
@options.role_folder
@click.argument("name")
@click.argument("request")
@click.option(
    "--program", required=True, metavar="FILE|DIGEST", help="Your copy of the ONNX model, or a reviewed plan's digest."
)
@click.option(
    "--sender", "senders", multiple=True, callback=_pairs, metavar="INPUT=CLIENT", help="Repeat for each input."
)
@click.option(
    "--receiver", "receivers", multiple=True, callback=_pairs, metavar="OUTPUT=CLIENT", help="Repeat for each pair."
)
@click.option("--trust-weights", is_flag=True, help="Accept secret weights, which decide what the outputs reveal.")
@click.option("--wait", type=options.seconds, default=300, metavar="SECONDS", help="For the others. [default: 300]")
@options.inputs(required=False)
@options.results
@options.pinned_version
@options.description
def join(
    folder: Path,
    name: str,
    request: str,
    program: str,
    senders: _Pairs,
    receivers: _Pairs,
    trust_weights: bool,
    wait: float,
    version: str | None,
    inputs: Given,
    results: Given,
    description: Given,
) -> None:
    """Run a model on your inputs together with other clients'.

    DIR is a client's folder, and REQUEST comes from `request-id`. The parties compute once every sender and receiver
    has joined with the same terms. Rows are matched by position, so all must send them in one order.
    """
    from msgspec.structs import replace

    from mpc_runtime.cli import arguments, scoring
    from mpc_runtime.data.dataset import Answers, storable
    from mpc_runtime.data.writers import Presentation
    from mpc_runtime.model.sharing import public_input_notice
    from mpc_runtime.service.client.joint import terms_of
    from mpc_runtime.service.trust.membership import Membership

    if len(dict(senders)) < len(senders):
        raise InputError("an input has one sender; name each input in one --sender")
    terms = terms_of(dict(senders), {port: [each for key, each in receivers if key == port] for port, _ in receivers})
    member = Membership(folder)
    with terminal.progress_bars() as progress, mpc.connect(folder) as client:
        model, sent = client.model(name, version), terms.inputs_of(member.name)
        terms.check(model.plan, member.cluster.client_names, member.name, sent)
        own = terms.part_of(model.plan, member.name)
        if bool(sent) != ("files" in inputs):
            raise InputError(f"{member.name} sends {', '.join(sorted(sent)) or 'no input'}; pass that as --input")
        files = arguments.client_files(inputs, description, model.notes)
        if "columns" not in description and "columns_file" not in description and own.inputs != model.plan.inputs:
            files = arguments.input_files(inputs, replace(files.description, columns=()), knows_model=False)
        presentation = Presentation(**results, labels=files.description.labels)
        if own.outputs:
            presentation.check([port.name for port in own.outputs], files.paths(own.inputs) if sent else [])
        elif results:
            raise InputError(f"{member.name} receives no output; leave out --output, --top and --select")
        if notice := public_input_notice(own):
            terminal.remark(f"Note: {notice}.")
            warnings.simplefilter("ignore", PublicInputWarning)
        dataset = arguments.read(files, own.inputs) if sent else None
        with terminal.stage(progress, "computing"):
            result = model.infer_jointly(
                request,
                dataset.whole() if dataset else {},
                program=program,
                senders=terms.senders,
                receivers=terms.receivers,
                trust_weights=trust_weights,
                wait=wait,
            )
    facts = {"model": model.name, "version": model.version, "request_id": request, "stats": asdict(result.stats)}
    summary = f"Joined request {request} to {model.name} (version {model.version[:8]})."
    if not own.outputs:
        terminal.report(facts, summary)
        return
    lengths = {len(values) if values.ndim else None for values in result.outputs.values()}
    answers = Answers(storable(result.outputs), lengths.pop() if len(lengths) == 1 else None)
    if dataset and not own.mixes_rows and answers.rows == len(dataset):
        answers = Answers(answers.outputs, answers.rows, dataset.ids, dataset.id_name)
    scoring.show(scoring.Outcome(presentation.deliver(answers), facts, summary), presentation)
