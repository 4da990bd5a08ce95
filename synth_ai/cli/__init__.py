"""The `synth-ai` command. Each subcommand's module imports its machinery only when called."""

import difflib
import gc
import logging
from collections import Counter
from importlib import import_module
from typing import Any

import click

from synth_ai.cli.collector import OBJECTS_BETWEEN_COLLECTIONS
from synth_ai.errors import SynthError

# Each name is a module of this package that defines `command`.
COMMANDS = (
    "init",
    "eval",
    "resume",
    "suite",
    "trend",
    "accept",
    "runs",
    "show",
    "compare",
    "rescore",
    "labels",
    "view",
    "export",
    "import",
    "filter",
    "apps",
    "serve",
    "bench",
    "paired",
    "scoring",
)
_RENAMED = {"import": "import_logs"}  # A keyword names no module.
# The first is kept for scripts written against 0.2.17, and `suite` calls the second.
_HIDDEN = {"task-app": "task_app", "suite-eval": "suite_eval"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = cmd_name if cmd_name in COMMANDS else _HIDDEN.get(cmd_name)
        if module is None:
            return None
        module = _RENAMED.get(module, module)
        command: click.Command = import_module(f"{__name__}.{module}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # Click suggests only among commands that are already loaded.
        if args[0] not in (*COMMANDS, *_HIDDEN) and not ctx.resilient_parsing:
            for close in difflib.get_close_matches(args[0], COMMANDS, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {close!r}?")
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _warn_of_repeated_flags(command, rest, ctx)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SynthError as error:
            raise click.ClickException(_safe(str(error))) from None
        except KeyboardInterrupt:
            ctx.exit(130)


def _warn_of_repeated_flags(command: click.Command, args: list[str], parent: click.Context) -> None:
    """Click keeps the last value of a flag that takes one, and says nothing."""
    ctx = click.Context(command, parent, resilient_parsing=True, **command.context_settings)
    _, rest, flags = command.make_parser(ctx).parse_args(list(args))
    for flag, count in Counter(flags).items():
        if count > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
            problem = f"{' / '.join(flag.opts)} takes one value, and was given {count} times"
            click.echo(f"Warning: {problem}. Only the last counts.", err=True)
    if isinstance(command, click.Group) and rest and (inner := command.get_command(ctx, rest[0])):
        _warn_of_repeated_flags(inner, rest[1:], ctx)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + _safe(record.getMessage()), err=True)


def _safe(message: str) -> str:
    from synth_ai.redaction import Redactor
    from synth_ai.report.plain import printable

    return printable(Redactor.from_environment().text(message))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="synth-ai-eval")
def main() -> None:
    """Evaluate models and agents on task apps."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    logger = logging.getLogger("synth_ai")
    logger.handlers = [_Notices()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
