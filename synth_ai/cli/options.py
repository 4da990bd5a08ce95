"""Options that several commands share, so that one idea has one flag."""

import click

from synth_ai.defaults import TRACE_DB

trace_db = click.option(
    "--trace-db",
    metavar="PATH|URL",
    help=f"The trace database. [default: trace_db in ./eval.toml, else {TRACE_DB}]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
env_file = click.option(
    "--env-file", multiple=True, metavar="PATH", help="Read keys from this file. Repeatable."
)
run = click.argument("run", default="latest")
