"""`synth-ai init`."""

import os
import shlex
from pathlib import Path

import click

from synth_ai.errors import ConfigError

# Their suffix keeps the search for apps and configs from finding them inside this package.
_TEMPLATES = Path(__file__).parent / "templates"
_FILES = ("sentiment_app.py", "sentiment_judges.py", "eval.toml")


@click.command("init")
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
def command(folder: Path) -> None:
    """Write an app, a judge and an eval.toml that run at once."""
    if taken := [name for name in _FILES if os.path.lexists(folder / name)]:
        raise ConfigError(
            f"{folder.resolve()} already has {', '.join(taken)}, so nothing was written. "
            "Name another folder: synth-ai init DIR"
        )
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"{folder} is a file. Name a folder: synth-ai init DIR")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FILES:
            with (folder / name).open("xb") as file:
                file.write((_TEMPLATES / f"{name}.template").read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot write to {folder}: {error.strerror}.") from None

    for name in _FILES:
        click.echo(f"Wrote {folder / name}")
    enter = "" if folder.samefile(".") else f"cd {shlex.quote(str(folder))} && "
    click.echo(
        f"\nRun it with a keyword baseline, which needs no key and no network:\n"
        f"  {enter}synth-ai eval\n"
        "Then with a model:\n"
        "  synth-ai eval --model NAME --inference-url http://127.0.0.1:8000/v1"
    )
