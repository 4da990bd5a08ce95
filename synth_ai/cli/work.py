"""What the commands that work on a run share: hosting the engine, and reporting its end."""

import gc
import os
import sys
import textwrap
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NoReturn

from synth_ai import jsontext
from synth_ai.cli import collector
from synth_ai.cli.console import Console
from synth_ai.config.seeds import format_seeds, parse_seeds
from synth_ai.config.settings import Settings
from synth_ai.engine.run import Work, dry_run
from synth_ai.errors import SynthError
from synth_ai.job import Job
from synth_ai.kinds import kind_of
from synth_ai.report.codes import INTERRUPTED, exit_code
from synth_ai.report.notes import command_to_go_on
from synth_ai.report.plain import printable
from synth_ai.report.text.progress import Progress
from synth_ai.runtime.host import Host, run_hosted
from synth_ai.store.database import open_database

_SECONDS_TO_EXIT = 5
_SECONDS_TO_EXIT_WHEN_INTERRUPTED = 1


def work(
    job: Job,
    console: Console,
    action: Work,
    location: str | None = None,
    *,
    only_judges: bool = False,
) -> NoReturn:
    """Do the work, print its summary, and exit with the code that it earned."""

    async def main(host: Host) -> int:
        async with open_database(job.settings.trace_db if location is None else location) as store:
            progress = Progress(console.log, verbose=console.verbose, only_judges=only_judges)
            run, error = await action(job, store, host, progress)
            kind = kind_of(run)
            summary, document, lines = await kind.overview(store, run, {}, console.window)
            has_result = error is None or any(arm.scored for arm in summary.arms)
            if has_result:
                console.result(document, lines)
            await kind.write_files(store, run)
            if (
                has_result
                and not console.is_of_a_suite
                and (command := command_to_go_on(store, run, summary))
            ):
                console.say(f"To go on: {command}")
            if error:
                raise error
            return exit_code(summary, was_interrupted=host.interrupted_at is not None)

    if isinstance(job.settings.concurrency, int):
        collector.allow_for(job.settings.concurrency)
    _run_and_exit(main, console)


def show_dry_run(job: Job, console: Console) -> NoReturn:
    async def main(host: Host) -> int:
        plan = await dry_run(job, host)
        defaults = Settings().model_dump()
        changed = {key: value for key, value in plan["settings"].items() if value != defaults[key]}
        lines = [
            "Settings that differ from the defaults (--json has them all):",
            *(f"  {key} = {jsontext.dumps(value)}" for key, value in changed.items()),
            f"Seeds ({len(plan['seeds']):,}): {format_seeds(parse_seeds(plan['seeds']))}",
            f"Rollouts: {plan['rollouts']:,}",
            "First request:",
            *(f"  {key} = {jsontext.dumps(value)}" for key, value in plan["request"].items()),
            *_prompt_lines(plan.get("prompts", {})),
        ]
        console.result(plan, lines)
        return 0

    _run_and_exit(main, console)


def _prompt_lines(prompts: dict[str, Any]) -> Iterator[str]:
    are_alike = len(set(map(jsontext.dumps, prompts.values()))) == 1
    for arm, prompt in list(prompts.items())[: 1 if are_alike else None]:
        yield "First prompt:" if are_alike else printable(f"First prompt of `{arm}`:")
        for message in [{"role": "raw", "content": prompt}] if isinstance(prompt, str) else prompt:
            content = message.get("content")
            text = content if isinstance(content, str) else jsontext.dumps(content)
            yield printable(f"  [{message['role']}]\n{textwrap.indent(text, '    ')}")


def _run_and_exit(main: Callable[[Host], Awaitable[int]], console: Console) -> NoReturn:
    """All is said on the engine's thread, since the app may never give this one back."""

    async def with_last_words(host: Host) -> int:
        code = INTERRUPTED
        try:
            code = await main(host)
        except SynthError as error:
            code = 1
            console.say_error(error)
        except Exception:
            code = 1
            raise
        finally:
            is_hurried = host.interrupted_at is not None
            patience = _SECONDS_TO_EXIT_WHEN_INTERRUPTED if is_hurried else _SECONDS_TO_EXIT
            timer = threading.Timer(patience, os._exit, [code])
            timer.daemon = True
            timer.start()
        return code

    # What is loaded by now stays to the end, so the collector need not walk it again and again.
    gc.freeze()
    sys.exit(run_hosted(with_last_words))
