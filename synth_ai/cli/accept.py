"""`synth-ai accept`."""

import click

from synth_ai.cli import options


@click.command("accept")
@click.argument("reference", metavar="SUITE|RUN")
@options.trace_db
def command(reference: str, trace_db: str | None) -> None:
    """Accept a regression, so that its suite or run can be the baseline `last`."""
    from synth_ai.cli.results import with_store
    from synth_ai.suites.baselines import accept

    click.echo(with_store(trace_db, lambda database: accept(database, reference)))
