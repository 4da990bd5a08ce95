"""`synth-ai serve`."""

from typing import TYPE_CHECKING, Any

import click

from synth_ai.cli import options

if TYPE_CHECKING:
    from synth_ai.apps.loader import LoadedApp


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
@options.dataset
@options.sandbox
@click.option("--config", metavar="PATH", help="The file with [eval.dataset] or [eval.sandbox].")
@click.option("--force/--no-force", hidden=True, expose_value=False)  # 0.2.17's scripts pass it.
def command(
    app: str | None,
    host: str,
    port: int,
    env_file: tuple[str, ...],
    reload: bool,
    trace: str | None,
    trace_db: str | None,
    sandbox: str | None,
    config: str | None,
    **flags: Any,
) -> None:
    """Serve a task app over HTTP.

    APP is an id, an alias or a .py file, and may be left out when there is only one. The app
    `dataset` serves a file of questions.
    """
    from pathlib import Path

    from synth_ai.apps import server
    from synth_ai.apps.discovery import locate_app
    from synth_ai.apps.loader import load_app
    from synth_ai.report.plain import printable
    from synth_ai.runtime import http_server
    from synth_ai.task._secrets import redacted_output

    env_files = [Path(name).expanduser() for name in env_file]
    server.prepare_environment(env_files, trace_folder=trace, trace_db=trace_db)
    with redacted_output():
        if loaded := _dataset_app(app, config, flags):
            if reload:
                raise click.UsageError("--reload watches Python files, and `dataset` has none.")
            name = str(loaded.path)
        else:
            found = locate_app(app)
            loaded, name = load_app(found), found.selector
        _confine(loaded, sandbox, config, [*env_file, *filter(None, [trace_db])])
        built = server.build_app(loaded)
        listener = http_server.listen(host, port)
        url = http_server.url_of(listener)
        click.echo(printable(f"Serving {name} at {url}. Stop with Ctrl-C."), err=True)
        if reload:
            server.serve_with_reload(found, listener)
        else:
            http_server.serve(built, listener)


def _confine(app: "LoadedApp", kind: str | None, config: str | None, files: list[str]) -> None:
    from pathlib import Path

    from synth_ai.config.layers import resolve_settings
    from synth_ai.job import Job, confinement_of

    file = Path(config).expanduser() if config else None
    settings = resolve_settings(file, {"sandbox": kind} if kind else {})
    confinement_of(Job(settings, file, app, private=tuple(files))).set_for_this_process()


def _dataset_app(app: str | None, config: str | None, flags: dict[str, Any]) -> "LoadedApp | None":
    """The built-in app, if that is the one meant. Sampling flags are its defaults."""
    from pathlib import Path

    from synth_ai.apps.built_in import built_in_app
    from synth_ai.config.discovery import discover_config
    from synth_ai.config.layers import merge, resolve_settings
    from synth_ai.defaults import DATASET_APP

    given = options.given_with_dataset(flags)
    if sampling := given.pop("policy_config", None):
        given = merge(given, {"dataset": sampling})
    app = options.app_named(app, given)
    if app and ":" in app and built_in_app(app, {}):
        raise click.UsageError(f"`{app}` is not served. Run it with `synth-ai eval`.")
    if app != DATASET_APP and not config:
        return None
    file = Path(config).expanduser() if config else discover_config(app)
    settings = vars(resolve_settings(file, given))
    if built_in := built_in_app(app, settings):
        return built_in.load(settings[built_in.id], file)[0]
    if config and not settings["sandbox"]:
        raise click.UsageError(
            "--config is for the app `dataset`, and needs [eval.dataset]; or for [eval.sandbox]."
        )
    return None
