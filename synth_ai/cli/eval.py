"""`synth-ai eval`."""

from typing import Any

import click

from synth_ai.cli import collector, options
from synth_ai.cli.options import setting, switch


@click.command("eval")
@click.argument("app_id", metavar="[APP]", required=False)
@click.option("--config", metavar="PATH", help="The TOML file. [default: ./eval.toml, or found]")
@setting("--url", "URL", "Use the app at this URL, instead of running it in this process.")
@setting("--model", "NAME", "The model. Give it twice to compare two.", multiple=True)
@options.inference_url
@options.api_key_env
@options.env_file
@options.seeds
@setting("--split", "NAME", "The split of the app's data. [default: train]")
@setting("--metadata", "KEY=VALUE", "Keep the seeds with this metadata.", multiple=True)
@setting("--metadata-sql", "QUERY", "Keep the seeds that a query on `tasks` selects.")
@setting("--sample", "N", "Draw N of the seeds, the same ones each time.", type=int)
@setting("--limit", "N", "Keep the first N seeds.", type=int)
@options.repeats
@options.pacing
@options.sandbox
@setting("--baseline", "RUN", "Compare with this stored run, RUN:ARM, or the `last` good one.")
@setting("--replay", "RUN", "Answer model calls from this stored run, and send only new ones.")
@switch("--replay-only", "Send nothing: a call that --replay cannot answer fails its rollout.")
@switch("--record-calls", "Send the model calls of a command or of any app through the gateway.")
@options.gateway
@switch("--stop-when-decided", "End a comparison once the winner is clear.")
@options.measuring
@options.gates
@options.dataset
@options.assignments
@options.name
@options.trace_db
@click.option("--dry-run", is_flag=True, help="Show the settings, seeds and first request only.")
@options.as_json
@options.verbose
def command(config: str | None, dry_run: bool, as_json: bool, verbose: bool, **flags: Any) -> None:
    """Run a task app, judge the replies and store everything.

    APP is an id, an alias, a .py file, `dataset` for a file of questions, inspect:FILE.py@TASK or
    openenv:URL. A flag beats the config file's key of the same name.
    """
    with collector.loading_for_good():
        from pathlib import Path

        from synth_ai.cli.console import Console
        from synth_ai.cli.work import show_dry_run, work
        from synth_ai.config.discovery import discover_config
        from synth_ai.config.layers import resolve_settings
        from synth_ai.job import load_job
        from synth_ai.suites.last import start_eval

    with Console(as_json=as_json, verbose=verbose) as console:
        given = options.given_with_dataset(flags)
        if app := options.app_named(given.get("app_id"), given):
            given["app_id"] = app
        if "dataset" in given:
            given["url"] = None  # These flags beat a config's URL or command.
        file = Path(config).expanduser() if config else discover_config(app)
        settings = resolve_settings(file, given)
        console.hide_keys_of(settings)
        job = load_job(settings, file, choose=console.chooser)
        if dry_run:
            show_dry_run(job, console)
        else:
            work(job, console, start_eval)
