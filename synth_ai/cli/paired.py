"""`synth-ai paired`."""

from pathlib import Path
from typing import Any

import click

from synth_ai.cli import options


def _file(flag: str, help: str, *, required: bool = True) -> options.Decorator:
    path = click.Path(path_type=Path, readable=False)
    return click.option(flag, type=path, metavar="PATH", required=required, help=help)


_protocol = _file("--protocol", "The file that `paired freeze` wrote.")


@click.group("paired")
def command() -> None:
    """Freeze a with/without-memory experiment, run it and report on it.

    No output file is ever overwritten.
    """


@command.command()
@_file("--spec", "The design, as JSON.")
@_file("--output", "Where to write the protocol.")
def freeze(spec: Path, output: Path) -> None:
    """Fix a design and its order of execution, before any result is seen."""
    from synth_ai.paired.documents import write_document
    from synth_ai.paired.protocol import freeze_file
    from synth_ai.report.plain import count, printable

    protocol = freeze_file(spec)
    write_document(output, protocol.document)
    size = f"{count(len(protocol.tasks), 'task')}, {protocol.repeats} repeats, 2 arms"
    click.echo(printable(f"Froze {protocol.id} ({size}) in {output}."))
    click.echo(f"protocol_sha256: {protocol.sha256}")


@command.command()
@_protocol
@_file("--output", "Where to write the records. [default: stdout]", required=False)
@click.option("--task", metavar="ID", help="Only this task.")
@click.option("--repeat", metavar="N", type=int, help="Only this repeat, counted from 1.")
@click.option("--variant", metavar="ARM", help="Only no_memory, or only with_memory.")
def template(
    protocol: Path, output: Path | None, task: str | None, repeat: int | None, variant: str | None
) -> None:
    """Write blank records, in the order of execution, for your own runner to fill."""
    from synth_ai.paired.documents import json_line, new_file
    from synth_ai.paired.protocol import load_protocol
    from synth_ai.paired.records import blank_record

    frozen, _ = load_protocol(protocol)
    slots = frozen.select(task, repeat, variant)
    with new_file(output) if output else click.open_file("-", "wb") as file:
        file.writelines(json_line(blank_record(frozen, slot)) for slot in slots)


@command.command()
@_protocol
@_file("--adapter", "The JSON file that names the program and the memory snapshot.")
@_file("--output", "Where to write the records.")
@click.option(
    "--timeout-seconds",
    "--timeout",
    "timeout",
    type=float,
    metavar="N",
    help="The time for one rollout. [default: 300]",
)
@options.setting("--concurrency", "N", "Rollouts at once. [default: 1]")
@click.option("--resume", is_flag=True, help="Fill the empty slots of the run that wrote --output.")
@click.option("--allow-changed", is_flag=True, help="Resume though the adapter changed.")
@options.env_file
@options.name
@options.trace_db
@options.as_json
@options.verbose
def run(
    protocol: Path,
    adapter: Path,
    output: Path,
    resume: bool,
    allow_changed: bool,
    as_json: bool,
    verbose: bool,
    **flags: Any,
) -> None:
    """Run every slot through an adapter once, and report. A failed attempt is never retried."""
    from synth_ai.cli.console import Console
    from synth_ai.cli.work import work
    from synth_ai.paired.kind import REPORT
    from synth_ai.paired.runner.plan import prepare

    with Console(as_json=as_json, verbose=verbose, part=REPORT) as console:
        job, action, location = prepare(
            protocol,
            adapter,
            output,
            options.given(flags),
            resume=resume,
            allow_changed=allow_changed,
        )
        work(job, console, action, location)


@command.command()
@_protocol
@_file("--records", "The JSONL of `paired run`, or of any other runner.")
@_file("--output", "Also write the report here, as JSON.", required=False)
@options.as_json
def report(protocol: Path, records: Path, output: Path | None, as_json: bool) -> None:
    """Check records against their protocol, and compare the arms."""
    from synth_ai import jsontext
    from synth_ai.paired.documents import refuse_existing, write_document
    from synth_ai.paired.report import report_files
    from synth_ai.paired.terminal import report_lines

    if output:
        refuse_existing(output)
    document = report_files(protocol, records)
    if output:
        write_document(output, document)
    click.echo(jsontext.dumps(document, indent=2) if as_json else "\n".join(report_lines(document)))
