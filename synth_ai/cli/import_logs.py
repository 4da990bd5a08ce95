"""`synth-ai import`."""

import click

from synth_ai.cli import options


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--name", metavar="NAME", help="A name for the run, to use in place of its id.")
@options.trace_db
@options.as_json
def command(files: tuple[str, ...], name: str | None, trace_db: str | None, as_json: bool) -> None:
    """Store logs of Inspect AI as runs, one for each .eval or .json file.

    A log that was imported before makes no second run. A file that cannot be read is named, and
    the others are still imported.
    """
    if name and len(files) > 1:
        raise click.UsageError("--name names one run, so import one file with it.")
    import asyncio
    from pathlib import Path

    from synth_ai.adapters.imported import RESULTS, Imported, store
    from synth_ai.adapters.inspect.logs import read_log
    from synth_ai.cli.results import print_result
    from synth_ai.errors import DataError
    from synth_ai.redaction import Redactor
    from synth_ai.report.model import SCHEMA
    from synth_ai.report.plain import count, printable
    from synth_ai.runtime.envfiles import load_nearest_dotenv
    from synth_ai.store.database import open_database
    from synth_ai.store.record import Run
    from synth_ai.tomlfiles import trace_db_location

    async def keep(imported: Imported) -> Run | None:
        async with open_database(trace_db_location(trace_db)) as database:
            return await store(database, imported)

    load_nearest_dotenv()  # For the keys that are to be masked.
    runs, lines, problems = [], [], []
    for file in files:
        try:
            imported = read_log(Path(file).expanduser(), name, Redactor.from_environment())
        except DataError as error:
            problems.append(str(error))
            continue
        run, earlier = imported.run, asyncio.run(keep(imported))
        if earlier is None:
            what = f"{run.app_id}, {run.arms[0].model}, {count(len(imported.slots), 'rollout')}"
            lines.append(f"Imported {file} as run {run.id}: {what}. {run.stop_reason or ''}")
        elif earlier.extra[RESULTS] != run.extra[RESULTS] or name not in (None, earlier.name):
            problems.append(
                f"{file} was imported as run {run.id}, with other results or another name. To "
                f"import it anew, first run: synth-ai runs delete {run.id}"
            )
            continue
        else:
            lines.append(f"{file} was imported before, as run {run.id}.")
        runs.append({"file": file, "run_id": run.id, "status": run.status, "is_new": not earlier})
    if runs:
        print_result(
            as_json, {"schema": SCHEMA, "runs": runs}, (printable(it.strip()) for it in lines)
        )
    if problems:
        raise DataError("\n".join(problems))
