"""`synth-ai view`."""

import getpass

import click

from synth_ai.cli import options

DEFAULT_PORT = 8765


@click.command("view")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="0.0.0.0 admits other machines, if they have the token that is printed.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help=f"0 takes any free port. [default: {DEFAULT_PORT}, or any if that is in use]",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--label", is_flag=True, help="Add a page to label the drawn rollouts.")
@options.by
@options.trace_db
def command(
    host: str, port: int | None, no_browser: bool, label: bool, by: str | None, trace_db: str | None
) -> None:
    """Browse the stored runs and their transcripts in a web page."""
    from synth_ai.tomlfiles import trace_db_location
    from synth_ai.web.viewer.server import serve_viewer

    if by and not label:
        raise click.UsageError("--by says who gives labels, and needs --label.")
    serve_viewer(
        trace_db_location(trace_db),
        host,
        [DEFAULT_PORT, 0] if port is None else [port],
        opens_browser=not no_browser,
        labels_by=(by or getpass.getuser()) if label else None,
    )
