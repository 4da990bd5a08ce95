"""`synth-ai apps`."""

import click

from synth_ai.cli import options


@click.command("apps")
@options.as_json
def command(as_json: bool) -> None:
    """List the task apps below the working directory, without running them."""
    from synth_ai import jsontext
    from synth_ai.apps.built_in import BUILT_IN_APPS
    from synth_ai.apps.discovery import find_apps
    from synth_ai.report.plain import one_line, table

    apps = find_apps()
    if as_json:
        listed = [
            {
                "app_id": app.app_id,
                "aliases": app.aliases,
                "path": str(app.path),
                "description": app.description or None,
            }
            for app in apps
        ]
        click.echo(jsontext.dumps({"schema": 1, "apps": listed}, indent=2))
    elif apps:
        rows = [
            (
                app.app_id or "(computed)",
                ", ".join(app.aliases) or "-",
                app.shown_path,
                one_line(app.description, 60),
            )
            for app in apps
        ]
        click.echo("\n".join(table(("App", "Aliases", "File", "Description"), rows)))
    else:
        click.echo("No task app was found here. `synth-ai init` writes one.", err=True)
    if not as_json:
        for each in BUILT_IN_APPS:
            click.echo(f"Built in: `{each.shown_name}`, for {each.purpose}.", err=True)
