"""`synth-ai rescore`."""

from typing import Any

import click

from synth_ai.cli import options


@click.command("rescore")
@options.run
@click.option(
    "--config", metavar="PATH", help="Take the judges from here. [default: the run's own]"
)
@click.option("--force", is_flag=True, help="Judge every reply anew, though no judge changed.")
@options.setting("--concurrency", "N", "Replies judged at once. [default: the run's]")
@options.setting("--baseline", "RUN", "Compare the run with this one, as a pairwise judge needs.")
@options.ray
@options.env_file
@options.assignments
@options.trace_db
@options.as_json
@options.verbose
def command(
    run: str,
    config: str | None,
    force: bool,
    trace_db: str | None,
    as_json: bool,
    verbose: bool,
    **flags: Any,
) -> None:
    """Apply new or changed judges to a stored run, with no rollout.

    A judge's errors are tried again. Scores that are replaced stay, as NAME@1.
    """
    from pathlib import Path

    from synth_ai.cli.console import Console
    from synth_ai.cli.results import stored_run
    from synth_ai.cli.work import work
    from synth_ai.engine.resume import rescore_run
    from synth_ai.engine.stored_job import as_stored, restore_judges

    with Console(as_json=as_json, verbose=verbose) as console:
        given = as_stored(options.given(flags))
        stored, location = stored_run(trace_db, run)
        job = restore_judges(stored, Path(config).expanduser() if config else None, given)
        console.hide_keys_of(job.settings)
        work(job, console, rescore_run(stored.id, force=force), location, only_judges=True)
