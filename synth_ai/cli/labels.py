"""`synth-ai labels`."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from synth_ai.cli import options

if TYPE_CHECKING:
    from synth_ai.store.database import Database

_DEFAULT_COUNT = 100


@click.group("labels")
def command() -> None:
    """Label a sample of replies, to check a judge and to correct its mean."""


@command.command("sample")
@options.run
@click.option(
    "--count",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help=f"How many more to draw, shared among the arms. [default: {_DEFAULT_COUNT}]",
)
@click.option("--again", is_flag=True, help="Draw none, and list the drawn that lack a label.")
@click.option("--output", "-o", default="-", metavar="PATH", help="CSV or JSONL. [default: stdout]")
@options.trace_db
def sample(run: str, count: int | None, again: bool, output: str, trace_db: str | None) -> None:
    """Draw rollouts at random, and write them out with an empty `label` to fill in."""
    from synth_ai.cli.results import with_store
    from synth_ai.engine.commands import command_on
    from synth_ai.errors import DataError
    from synth_ai.export.request import opened
    from synth_ai.labelling.drawing import next_draw, unlabelled
    from synth_ai.labelling.sheets import write_sample
    from synth_ai.report.plain import count as counted
    from synth_ai.store.labels import add_draw
    from synth_ai.store.runs import find_run

    if again and count:
        raise click.UsageError("--again draws nothing, so it takes no --count.")
    is_csv, wanted = _is_csv(output), count or _DEFAULT_COUNT

    async def write(database: "Database") -> None:
        found = await find_run(database, run)
        await _refuse_to_overwrite(database, output)
        if again:
            positions = await database.read(unlabelled, found.id)
        else:
            positions = await database.read(next_draw, found, wanted)
        if not positions:
            what = "drawn rollout that lacks a label" if again else "scored rollout left to draw"
            raise DataError(f"Run {found.id} has no {what}.")
        with opened(output, database.path) as file:
            await write_sample(database, found, positions, file, is_csv=is_csv)
            if not again:
                await database.write(add_draw, found.id, positions)
        some = f"{counted(len(positions), 'rollout')} of run {found.id}"
        fewer = ", which is all that were left" * (len(positions) < wanted)
        _say(f"Still to be labelled: {some}." if again else f"Drew {some}{fewer}.")
        if not found.is_finished and not again:
            _say(f"Warning: The run is {found.status}. If it goes on, the draw must be topped up.")
        read_back = command_on(database, "labels", "import", "FILE" if output == "-" else output)
        _say(f"Fill in `label` and run `{read_back}`, or use `synth-ai view --label`.")

    with_store(trace_db, write)


@command.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--run", metavar="RUN", help="[default: the one that FILE names, else the latest]")
@options.by
@options.trace_db
def import_(file: Path, run: str | None, by: str | None, trace_db: str | None) -> None:
    """Read labels from CSV or JSONL, by `arm`, `seed` and `repeat`.

    A label is a number, true or false, yes or no, or pass or fail. A blank is skipped. With a bad
    row, nothing is imported.
    """
    from synth_ai.cli.results import with_store
    from synth_ai.engine.commands import command_on
    from synth_ai.errors import DataError
    from synth_ai.labelling.reading import labels_in, read_rows, run_named_in
    from synth_ai.report.plain import count
    from synth_ai.report.summary import summarise
    from synth_ai.store.labels import add_labels
    from synth_ai.store.runs import LATEST, find_run

    rows = read_rows(file)
    named = run_named_in(file, rows)

    async def save(database: "Database") -> None:
        found = await find_run(database, run or named or LATEST)
        if named and run and named not in (found.id, found.name):
            raise DataError(
                f"{file} is of run {named}, and not of {found.id}. A label belongs to the reply "
                "that was read, so draw a sample of each run."
            )
        labels = await database.read(labels_in, found, file, rows, by or getpass.getuser())
        saved = await database.write(add_labels, found.id, labels)
        blank = sum("label" not in row.cells for row in rows)
        others = {"changed": saved.changed, "as before": saved.same, "blank": blank}
        rest = "".join(f", {amount:,} {word}" for word, amount in others.items() if amount)
        click.echo(f"Run {found.id}: {count(saved.new, 'new label')}{rest}.")
        for note in (await summarise(database, found)).notes:
            if " label" in note:
                _say(note)
        # With three arms or more, the run's own summary is only a ranking.
        shown = f"{found.id}:ARM" if len(found.arms) > 2 else found.id
        _say(f"`{command_on(database, 'show', shown)}` has the figures.")

    with_store(trace_db, save)


@command.command("export")
@options.run
@click.option("--output", "-o", default="-", metavar="PATH", help="CSV or JSONL. [default: stdout]")
@click.option("--history", is_flag=True, help="Also the labels that were later changed.")
@options.trace_db
def export(run: str, output: str, history: bool, trace_db: str | None) -> None:
    """Write a run's labels out, with who gave each and when."""
    from synth_ai.cli.results import with_store
    from synth_ai.export.request import opened
    from synth_ai.labelling.sheets import write_labels
    from synth_ai.store.runs import find_run

    is_csv = _is_csv(output)

    async def write(database: "Database") -> None:
        found = await find_run(database, run)
        await _refuse_to_overwrite(database, output)
        with opened(output, database.path) as file:
            if not await write_labels(database, found, file, is_csv=is_csv, with_history=history):
                _say(f"Run {found.id} has no labels.")

    with_store(trace_db, write)


def _is_csv(output: str) -> bool:
    suffix = Path(output).suffix.lower()
    if suffix not in ("", ".csv", ".jsonl"):
        raise click.UsageError(f"--output must end in .csv or .jsonl, and not in {suffix}.")
    return suffix != ".jsonl"


async def _refuse_to_overwrite(database: "Database", output: str) -> None:
    """The file may be the only copy of someone's afternoon."""
    from synth_ai.errors import DataError, SynthError
    from synth_ai.labelling.reading import has_unsaved_labels

    path = Path(output).expanduser()
    if output == "-" or not path.is_file() or len(path.read_bytes().splitlines()) < 2:
        return
    try:
        if not await has_unsaved_labels(database, path):
            return
    except SynthError:
        pass
    raise DataError(
        f"{output} may hold labels that are not imported. Import it, or choose another --output."
    )


def _say(line: str) -> None:
    from synth_ai.report.plain import printable

    click.echo(printable(line), err=True)
