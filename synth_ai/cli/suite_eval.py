"""The process in which `synth-ai suite` has one eval checked or run."""

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from synth_ai.cli.console import Console
from synth_ai.cli.resume import go_on
from synth_ai.cli.work import show_dry_run, work
from synth_ai.config.layers import resolve_settings
from synth_ai.engine.run import start_run
from synth_ai.errors import SynthError
from synth_ai.job import load_job
from synth_ai.suites.last import LAST, start_after
from synth_ai.suites.orders import Order


@click.command("suite-eval")
def command() -> None:
    order = Order(**json.load(sys.stdin))
    with Console(as_json=True, verbose=False, error_file=Path(order.error_file)) as console:
        try:
            _carry_out(order, console)
        except SynthError as error:
            console.say_error(error)
            raise SystemExit(1) from None


def _carry_out(order: Order, console: Console) -> None:
    if order.action == "resume":
        go_on(order.run_id, order.location, order.given, console, order.allow_changed)
    config = Path(order.config)
    settings = resolve_settings(config, order.given, keeps_arms=True)
    console.hide_keys_of(settings)
    job = replace(load_job(settings, config), run_id=order.run_id)
    if order.action == "check":
        show_dry_run(job, console)
    earlier = None if settings.baseline == LAST else settings.baseline
    work(
        job,
        console,
        partial(start_after, earlier) if order.is_rolling else start_run,
        order.location,
    )
