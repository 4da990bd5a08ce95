"""`synth-ai filter`."""

import click


@click.command("filter")
@click.option("--config", required=True, metavar="PATH", help="A TOML file with a [filter] table.")
@click.option(
    "--trace-db", metavar="PATH|URL", help="The trace database. [default: db in the file]"
)
def command(config: str, trace_db: str | None) -> None:
    """Export the stored conversations that pass a filter, as chat JSONL."""
    import asyncio
    from pathlib import Path

    from synth_ai.export.filter import export_examples
    from synth_ai.export.filter_settings import read_filter_settings
    from synth_ai.report.plain import printable

    settings = read_filter_settings(Path(config).expanduser(), trace_db)
    count = asyncio.run(export_examples(settings))
    click.echo(printable(f"Wrote {count} examples -> {settings.output}"))
