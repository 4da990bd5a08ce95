"""`synth-ai export`."""

import math
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from synth_ai.cli import options

_SUMMARY_FLAGS = ("lower_is_better", "corrected", "group_by", "cluster_by")
# Each format is a module of `synth_ai.export`. With it are the flags that mean something to it.
_FORMATS = {
    "jsonl": ("min_score",),
    "chat": ("min_score",),
    "csv": ("min_score",),
    "junit": ("min_score", *_SUMMARY_FLAGS),
    "markdown": _SUMMARY_FLAGS,
    "html": ("limit", *_SUMMARY_FLAGS),
}
_WITHOUT_SUMMARY = ("jsonl", "chat", "csv")
_BY_SUFFIX = {".csv": "csv", ".xml": "junit", ".md": "markdown", ".html": "html", ".htm": "html"}
# What opens such a file could not read JSONL.
_OTHER_FORMATS = (".json", ".tsv", ".xls", ".xlsx", ".ods", ".parquet", ".pdf", ".gz", ".zip")


@click.command("export")
@options.run
@click.option(
    "--format",
    "form",
    type=click.Choice(list(_FORMATS), case_sensitive=False),
    help="[default: by the suffix of --output, else jsonl]",
)
@click.option("--output", "-o", default="-", metavar="PATH", help="[default: stdout]")
@click.option(
    "--min-score",
    type=float,
    metavar="X",
    help="Keep only rollouts that score at least X. In junit, the others fail.",
)
@click.option(
    "--limit",
    type=click.IntRange(0, 2**31 - 1),
    metavar="N",
    help="The most transcripts in an html report. [default: 1000]",
)
@options.measuring
@options.trace_db
def command(run: str, form: str | None, output: str, trace_db: str | None, **flags: Any) -> None:
    """Write a run out: as data, for training, for CI, or as a report to send.

    RUN is an id, the start of one, a name, or `latest` (the default). For jsonl, chat and csv,
    RUN:ARM keeps one arm.
    """
    from synth_ai.cli.results import run_and_arm, with_store
    from synth_ai.export.request import Export, opened
    from synth_ai.kinds import kind_of
    from synth_ai.store.database import Database

    suffix = Path(output).suffix.lower()
    if form is None and suffix in _OTHER_FORMATS:
        known = ", ".join((".jsonl", *_BY_SUFFIX))
        raise click.UsageError(f"No format ends in {suffix}. Use one of {known}, or give --format.")
    form = form or _BY_SUFFIX.get(suffix, "jsonl")
    given = options.given(flags)
    for key in given.keys() - {"score", *_FORMATS[form]}:
        takers = ", ".join(name for name, keys in _FORMATS.items() if key in keys)
        raise click.UsageError(f"--{key.replace('_', '-')} is for {takers}, and not for {form}.")
    min_score, limit = given.pop("min_score", None), given.pop("limit", None)
    if min_score is not None and math.isnan(min_score):
        raise click.UsageError("--min-score must be a number.")

    async def write(database: Database) -> None:
        found, arm = await run_and_arm(database, run)
        if arm is not None and form not in _WITHOUT_SUMMARY:
            raise click.UsageError(f"{form} covers every arm of a run. Leave out `:{arm}`.")
        bench = (
            await kind_of(found).figures(database, found) if form in ("html", "markdown") else None
        )
        export = Export(database, found, given, min_score, limit, bench, arm)
        await export.check_score()
        with opened(output, database.path) as file:
            await import_module(f"synth_ai.export.{form}").write(export, file)

    with_store(trace_db, write)
