"""Writes reference/commands.md from the real `--help`: python docs/generate_commands.py"""

import inspect
import re
from pathlib import Path

import click

from synth_ai.cli import main

PAGE = Path(__file__).parent / "reference/commands.md"
HEAD = (
    "# Commands\n\nGenerated from `--help` by `python docs/generate_commands.py`. "
    "An option is explained under the first command that has it.\n"
)
RANGE = re.compile(r"\s+\[[\d.<=>]*x[\d.<=>]+\]$")


def contexts(command=main, name="synth-ai", parent=None):
    """The context of this command, and of every one below it."""
    context = click.Context(command, parent, name, **command.context_settings)
    yield context
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from contexts(command.get_command(context, child), child, context)


def long_name(option):
    return next(name for name in option.opts if name.startswith("--"))


def section(context, explained_by):
    """`explained_by` gains the options that this command is the first to have."""
    command, name = context.command, context.command_path.removeprefix("synth-ai ")
    own, shared = [], {}
    for option in command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            flags, meaning = record[0], RANGE.sub("", record[1])
            first = explained_by.setdefault((flags, meaning), name)
            if first == name:
                own.append(f"{flags:<26}  {meaning}".rstrip())
            else:
                shared.setdefault(first, []).append(f"`{long_name(option)}`")
    arguments = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    parts = [f"## `{' '.join([name, *arguments])}`", inspect.cleandoc(command.help)]
    if own:
        parts.append("\n".join(["```text", *own, "```"]))
    parts += [f"As for `{first}`: {', '.join(flags)}." for first, flags in shared.items()]
    return "\n\n".join(parts) + "\n"


def reference():
    explained_by = {}
    runnable = (
        each
        for each in contexts()
        if not isinstance(each.command, click.Group) or each.command.params
    )
    return "\n".join([HEAD, *(section(each, explained_by) for each in runnable)])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
