"""`synth-ai serve`."""

import click

from synth_ai.cli import options


@click.command("serve")
@click.argument("app", required=False)
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="0.0.0.0 admits other machines."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8001,
    show_default=True,
    help="0 takes any free port.",
)
@options.env_file
@click.option("--reload/--no-reload", help="Restart when a .py file in the app's folder changes.")
@click.option("--trace", metavar="DIR", help="Ask the app to trace, and to write SFT data here.")
@click.option("--trace-db", metavar="PATH|URL", help="Ask the app to trace into this database.")
@click.option("--force/--no-force", hidden=True, expose_value=False)  # 0.2.17's scripts pass it.
def command(
    app: str | None,
    host: str,
    port: int,
    env_file: tuple[str, ...],
    reload: bool,
    trace: str | None,
    trace_db: str | None,
) -> None:
    """Serve a task app over HTTP.

    APP is an id, an alias or a .py file, and may be left out when there is only one.
    """
    from pathlib import Path

    from synth_ai.report.plain import printable
    from synth_ai.targets import serving
    from synth_ai.targets.discovery import locate_app
    from synth_ai.task import _serving
    from synth_ai.task._secrets import redacted_output

    env_files = [Path(name).expanduser() for name in env_file]
    serving.prepare_environment(env_files, trace_folder=trace, trace_db=trace_db)
    found = locate_app(app)
    with redacted_output():
        built = serving.build_app(found)
        listener = _serving.listen(host, port)
        url = _serving.url_of(listener)
        click.echo(printable(f"Serving {found.selector} at {url}. Stop with Ctrl-C."), err=True)
        if reload:
            serving.serve_with_reload(found, listener)
        else:
            _serving.serve(built, listener)
