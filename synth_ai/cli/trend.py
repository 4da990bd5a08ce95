"""`synth-ai trend`."""

import click

from synth_ai.cli import options


@click.command("trend")
@click.argument("name")
@click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    default=10,
    metavar="N",
    help="How many of the newest. [default: 10]",
)
@options.trace_db
@options.as_json
def command(name: str, limit: int, trace_db: str | None, as_json: bool) -> None:
    """Show the suites, or else the runs, of one name over time, and what really changed."""
    import dataclasses

    from synth_ai.cli.results import print_result, with_store
    from synth_ai.report.model import SCHEMA
    from synth_ai.suites.text import trend_lines
    from synth_ai.suites.trend import trend_of

    trend = with_store(trace_db, lambda database: trend_of(database, name, limit))
    print_result(as_json, {"schema": SCHEMA, **dataclasses.asdict(trend)}, trend_lines(trend))
