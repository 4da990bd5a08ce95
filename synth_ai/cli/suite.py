"""`synth-ai suite`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from synth_ai.cli import options
from synth_ai.cli.options import setting

if TYPE_CHECKING:
    from synth_ai.store.database import Database
    from synth_ai.store.suites import Suite

_SUFFIXES = (".json", ".md", ".xml")


@click.command("suite")
@click.argument("file", required=False)
@click.option("--resume", is_flag=True, help="Go on with a stored suite.")
@click.option("--show", is_flag=True, help="Only give a stored suite's result.")
@click.option("--allow-changed", is_flag=True, help="Resume though an app, data or judge changed.")
@setting("--model", "NAME", "A model for every eval. Repeatable.", multiple=True)
@options.inference_url
@options.api_key_env
@options.env_file
@options.seeds
@setting("--sample", "N", "Draw N of each eval's seeds.", type=int)
@setting("--limit", "N", "Keep the first N of each eval's seeds.", type=int)
@options.repeats
@options.pacing
@options.sandbox
@setting("--baseline", "SUITE", "Compare with this stored suite, or with the `last` good one.")
@options.gates
@options.assignments
@setting("--name", "NAME", "The suite's name. [default: the file's]")
@options.trace_db
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    multiple=True,
    help="Also write the result to a .json, .md or .xml (JUnit) file. Repeatable.",
)
@click.option("--dry-run", is_flag=True, help="Only check every eval.")
@options.as_json
def command(
    file: str | None,
    resume: bool,
    show: bool,
    allow_changed: bool,
    output: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run several evals as one, with one table, one budget and one exit code.

    FILE has a [suite] table. With --resume or --show it may also be a stored suite's name or id,
    and is by default the latest. A flag applies to every eval.
    """
    import asyncio
    import contextlib
    import os

    from synth_ai.report.codes import INTERRUPTED
    from synth_ai.store.database import open_database
    from synth_ai.store.runs import LATEST
    from synth_ai.store.suites import find_suite
    from synth_ai.suites.file import read_suite
    from synth_ai.suites.run import Sitting, file_to_resume, plan_suite
    from synth_ai.tomlfiles import trace_db_location

    given = options.given(flags)
    _check_usage(
        file, given, output, resume=resume, show=show, allow_changed=allow_changed, dry_run=dry_run
    )
    path, written = Path(file or "").expanduser(), None
    if path.is_file() or not (resume or show):
        written = read_suite(path, given)
    location = written.location if written else trace_db_location(given.get("trace_db"))
    outputs = [os.path.abspath(os.path.expanduser(each)) for each in output]

    async def main() -> int:
        async with open_database(location, create=not (resume or show)) as database:
            if database.is_throwaway:
                raise click.UsageError("A suite's runs must be stored, so trace_db cannot be none.")
            if written and not (resume or show):
                suite, own = await plan_suite(database, written, given), written
            else:
                suite = await find_suite(database, written.name if written else file or LATEST)
            was_interrupted = False
            if not show:
                with contextlib.chdir(suite.folder if os.path.isdir(suite.folder) else "."):
                    if resume:
                        place = {"trace_db": str(database.path or location)}
                        own = file_to_resume(
                            suite, written.path if written else None, given | place, allow_changed
                        )
                    sitting = Sitting(database, suite, own, allow_changed)
                    await sitting.check()
                    if dry_run:
                        click.echo("Every eval can be started.", err=True)
                        return 0
                    was_interrupted = await sitting.work()
            code = await _report(database, suite, outputs, as_json)
            return INTERRUPTED if was_interrupted and code else code

    raise SystemExit(asyncio.run(main()))


def _check_usage(
    file: str | None,
    given: dict[str, Any],
    outputs: tuple[str, ...],
    *,
    resume: bool,
    show: bool,
    allow_changed: bool,
    dry_run: bool,
) -> None:
    if not (file or resume or show):
        raise click.UsageError("Name the suite's file, or pass --resume or --show.")
    if show and (resume or given.keys() - {"trace_db"}):
        raise click.UsageError(
            "--show runs nothing, and takes only --trace-db, --output and --json."
        )
    if allow_changed and not resume:
        raise click.UsageError("--allow-changed needs --resume.")
    if dry_run and (outputs or show):
        raise click.UsageError("--dry-run has no result, so it takes no --output or --show.")
    if any(Path(each).suffix.lower() not in _SUFFIXES for each in outputs):
        raise click.UsageError("--output must end in .json, .md or .xml.")


async def _report(database: "Database", suite: "Suite", outputs: list[str], as_json: bool) -> int:
    from synth_ai.cli.results import print_result
    from synth_ai.export.request import opened
    from synth_ai.export.suite import FORMATS
    from synth_ai.suites.run import command_to_go_on
    from synth_ai.suites.summary import summarise_suite
    from synth_ai.suites.text import suite_lines

    summary = await summarise_suite(database, suite)
    print_result(as_json, summary.to_dict(), suite_lines(summary))
    for output in outputs:
        with opened(output, database.path) as file:
            file.write(FORMATS[Path(output).suffix.lower()](summary))
    if summary.status == "incomplete":
        click.echo(f"To go on: {await command_to_go_on(database, suite)}", err=True)
    return summary.exit_code
