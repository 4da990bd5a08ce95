"""Commands for the reader to paste, the same in the terminal and on a page."""

import shlex
from contextlib import suppress

from synth_ai.config.files import trace_db_location
from synth_ai.errors import SynthError
from synth_ai.report.model import Summary
from synth_ai.store.database import Database
from synth_ai.store.location import parse_location
from synth_ai.store.runs import Run


def command_to_go_on(database: Database, run: Run, summary: Summary) -> str | None:
    """None if the run has ended, or nothing more can be done for it."""
    arms = summary.arms
    has_work = run.retry_failed or run.judges or any(arm.pending for arm in arms)
    if summary.status not in ("incomplete", "interrupted") or not has_work or database.is_throwaway:
        return None
    is_rolled_out = not any(arm.pending or arm.failed for arm in arms)
    has_errors = any(judge.errors for arm in arms for judge in arm.judges.values())
    # `resume` would refuse a judge that has been mended.
    return command_on(database, "rescore" if is_rolled_out and has_errors else "resume", run.id)


def command_on(database: Database, *words: str) -> str:
    """It names the database, unless that is the default one."""
    with suppress(SynthError):
        if parse_location(trace_db_location(None)) == database.place:
            return shlex.join(["synth-ai", *words])
    return shlex.join(["synth-ai", *words, "--trace-db", database.name])
