"""Writes commands.md from the real `--help`: python docs/generate_commands.py"""

from pathlib import Path

import click

from synth_ai.cli import main

PAGE = Path(__file__).with_name("commands.md")
HEAD = "# Commands\n\nGenerated from `--help` by `python docs/generate_commands.py`.\n"


def contexts(command=main, name="synth-ai", parent=None):
    """The context of this command, and of every one below it."""
    context = click.Context(command, parent, name, terminal_width=100, **command.context_settings)
    yield context
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from contexts(command.get_command(context, child), child, context)


def reference():
    sections = (
        f"## {each.command_path}\n\n```text\n{each.get_help()}\n```\n" for each in contexts()
    )
    return "\n".join([HEAD, *sections])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
