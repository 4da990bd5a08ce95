"""`synth-ai resume`."""

from typing import TYPE_CHECKING, Any, NoReturn

import click

from synth_ai.cli import options

if TYPE_CHECKING:
    from synth_ai.cli.console import Console


@click.command("resume")
@options.run
@click.option(
    "--allow-changed", is_flag=True, help="Go on though the app, data or a judge changed."
)
@options.setting("--seeds", "LIST", "Add these seeds to the run.")
@options.setting("--repeats", "N", "Raise the run's repeats to N.", type=int)
@options.pacing
@options.sandbox
@options.setting("--url", "URL", "Where the app is now.")
@options.setting("--inference-url", "URL", "Where the model's server is now.")
@options.gateway
@options.env_file
@options.assignments
@options.trace_db
@options.as_json
@options.verbose
def command(
    run: str, allow_changed: bool, trace_db: str | None, as_json: bool, verbose: bool, **flags: Any
) -> None:
    """Finish a run: its pending and failed rollouts, and its missing judgements.

    RUN is an id, the start of one, a name, or `latest` (the default). Settings that are not
    given stay as the run stored them.
    """
    from synth_ai.cli.console import Console

    with Console(as_json=as_json, verbose=verbose) as console:
        go_on(run, trace_db, options.given(flags), console, allow_changed)


def go_on(
    run: str, trace_db: str | None, given: dict[str, Any], console: "Console", allow_changed: bool
) -> NoReturn:
    from synth_ai.cli.results import stored_run
    from synth_ai.cli.work import work
    from synth_ai.engine.resume import resume_run
    from synth_ai.engine.stored_job import as_stored, in_folder_of
    from synth_ai.kinds import kind_of

    given = as_stored(given)
    stored, location = stored_run(trace_db, run)
    with in_folder_of(stored):
        kind = kind_of(stored)
        job, stopwatch = kind.restore(stored, given), kind.stopwatch(stored)
        console.hide_keys_of(job.settings)
        action = resume_run(stored.id, allow_changed=allow_changed, stopwatch=stopwatch)
        work(job, console, action, location)
