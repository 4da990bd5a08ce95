"""`synth-ai bench`."""

from typing import Any

import click

from synth_ai.cli import options
from synth_ai.cli.options import setting

_COUNT = click.IntRange(min=1)


@click.command("bench")
@options.dataset
@setting("--model", "NAME", "The model's name on the server. Repeatable.", multiple=True)
@options.inference_url
@click.option("--host", metavar="HOST", help="The server, with no URL. [default: 127.0.0.1]")
@click.option("--port", metavar="N", type=click.IntRange(1, 65535), help="[default: 8000]")
@options.api_key_env
@options.env_file
@click.option(
    "--runs",
    "--repeats",
    "repeats",
    metavar="N",
    type=_COUNT,
    help="Measure each cluster N times. [default: 5]",
)
@setting("--concurrency", "N", "Requests at once. [default: 32]", type=_COUNT)
@click.option(
    "--warmup",
    metavar="N",
    type=click.IntRange(0, 10_000),
    default=0,
    help="First send N short requests that are not measured. [default: 0]",
)
@setting("--seed", "N", "Run r sends the sampling seed N + r. [default: none is sent]", type=int)
@setting("--limit", "N", "Keep the first N rows.", type=_COUNT)
@setting("--timeout", "SECONDS", "The time for one request. [default: 7200]", type=float)
@options.retries
@options.max_error_rate
@click.option("--stats-out", metavar="FILE", help="Add the model to this stats file, for routing.")
@click.option(
    "--results-dir",
    metavar="DIR",
    default="results",
    show_default=True,
    help="The folder for the JSONL files.",
)
@click.option(
    "--save-generations/--no-save-generations",
    default=True,
    help="Write the models' outputs there too. [default: yes]",
)
@click.option("--config", metavar="PATH", help="A TOML file, for judges, arms and [eval.dataset].")
@options.assignments
@options.name
@options.trace_db
@click.option("--dry-run", is_flag=True, help="Show the settings and the first prompt only.")
@options.as_json
@options.verbose
def command(
    host: str | None,
    port: int | None,
    warmup: int,
    stats_out: str | None,
    results_dir: str,
    save_generations: bool,
    config: str | None,
    dry_run: bool,
    as_json: bool,
    verbose: bool,
    **flags: Any,
) -> None:
    """Measure a model's accuracy and speed on each cluster of a dataset.

    The server is any that is OpenAI-compatible. The run is stored, so `resume`, `show`, `compare`
    and `rescore` work on it.
    """
    if flags["inference_url"] and (host or port):
        raise click.UsageError("Give --inference-url, or --host and --port, but not both.")

    from functools import partial
    from pathlib import Path

    from synth_ai.bench.design import Outputs
    from synth_ai.bench.plan import bench_settings, plan_bench, server_url
    from synth_ai.cli.console import Console
    from synth_ai.cli.work import show_dry_run, work
    from synth_ai.engine.run import start_run
    from synth_ai.job import load_job

    with Console(as_json=as_json, verbose=verbose) as console:
        if host or port:
            flags["inference_url"] = server_url(host, port)
        file = Path(config).expanduser() if config else None
        settings = bench_settings(file, options.given_with_dataset(flags))
        console.hide_keys_of(settings)
        outputs = Outputs.from_flags(stats_out, results_dir, save_generations)
        planner = partial(plan_bench, outputs=outputs, warmup=warmup)
        job = load_job(settings, file)
        if dry_run:
            show_dry_run(job, console)
        work(job, console, partial(start_run, planner=planner))
