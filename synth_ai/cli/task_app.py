"""`synth-ai task-app serve`, as scripts written for 0.2.17 spell it."""

import click

from synth_ai.cli import serve

command = click.Group("task-app", [serve.command], hidden=True, help="Serve a task app.")
