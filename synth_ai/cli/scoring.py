"""`synth-ai scoring`."""

from typing import Any

import click

from synth_ai.cli import options


@click.group("scoring")
def command() -> None:
    """Score agents' submissions against published results."""


class _Serve(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Read `--tasks a b`, as NatureBench's own service takes it, as a repeated flag."""
        spelled_out: list[str] = []
        for arg in args:
            if spelled_out[-2:-1] == ["--tasks"] and not arg.startswith("-"):
                spelled_out.append("--tasks")
            spelled_out.append(arg)
        return super().parse_args(ctx, spelled_out)


@command.command(cls=_Serve)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8321, show_default=True, help="0 picks a free port.")
@click.option("--data-dir", metavar="DIR", help="Register each subfolder as a task.")
@click.option("--tasks", multiple=True, metavar="NAME...", help="Only these from --data-dir.")
@click.option(
    "--timeout",
    default=3600.0,
    metavar="SECONDS",
    help="The agent's time for tasks from --data-dir; 0 is no limit. [default: 3600]",
)
@options.trace_db
@click.option("--python", metavar="PATH", help="The evaluators' interpreter. [default: this one]")
@click.option(
    "--max-evaluations",
    type=int,
    metavar="N",
    help="Evaluators at once. Waiting costs an agent no time. [default: the cores, at least 4]",
)
@click.option("--max-attempts", type=int, metavar="N", help="For each run. [default: no limit]")
@click.option(
    "--evaluator-timeout",
    default=3600.0,
    metavar="SECONDS",
    help="The limit for one evaluation. [default: 3600]",
)
@click.option(
    "--refuse-late", is_flag=True, help="Refuse late submissions instead of marking them."
)
@click.option(
    "--allow-root",
    multiple=True,
    metavar="DIR",
    help="Requests may name packages and outputs only under this folder. Repeatable.",
)
@click.option(
    "--control-token-file",
    metavar="PATH",
    help="The operator's token; created if absent. [default: eval_control_token by the database]",
)
@click.option(
    "--trust-loopback",
    is_flag=True,
    help="Let any caller on this machine control the service without the token.",
)
def serve(**flags: Any) -> None:
    """Run the service that agents submit to. It is compatible with NatureBench."""
    import asyncio
    import signal

    from synth_ai.scoring.server import serve_until_signal
    from synth_ai.scoring.settings import ServiceSettings

    settings = ServiceSettings(
        **{name: value for name, value in flags.items() if value is not None}
    )
    if asyncio.run(serve_until_signal(settings)) == signal.SIGINT:
        raise KeyboardInterrupt


@command.command()
@options.trace_db
@click.option("--all", "replaced", is_flag=True, help="Also show the runs that force replaced.")
@options.as_json
def results(trace_db: str | None, replaced: bool, as_json: bool) -> None:
    """Show each batch and task: its best score, attempts and time used."""
    from synth_ai import jsontext
    from synth_ai.scoring.results import as_document, as_text, load_results

    runs = load_results(trace_db, replaced=replaced)
    click.echo(jsontext.dumps(as_document(runs), indent=2) if as_json else as_text(runs))
