"""What a sitting that crashed or froze leaves behind, and how the next one gets past the cause."""

import contextlib
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from synth_ai.config.arms import resolve_arms
from synth_ai.engine.commands import command_on
from synth_ai.errors import AppError
from synth_ai.job import Job
from synth_ai.runtime.witness import leave_note
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.sittings import got_anywhere

log = logging.getLogger(__name__)

_MOST_READ = 2000


def note_of(database: Database, run: Run) -> Path:
    """A file, since the process that writes it cannot open the store."""
    stem = database.path.resolve() if database.path else Path(tempfile.gettempdir(), "synth-ai")
    return Path(f"{stem}-{run.id}.crash")


def testament(database: Database, run: Run) -> tuple[str, str]:
    """Where a witness is to leave its note, and what it is to advise."""
    if database.is_throwaway:
        return "", "With --processes 1, that would cost only its own slot."
    advice = f"To go on, in a child process if need be: {command_on(database, 'resume', run.id)}"
    return str(note_of(database, run)), advice


def settle_note(database: Database, run: Run, *, is_stuck: bool) -> None:
    """At the end of a sitting."""
    if run.is_finished:
        forget_crash(database, run)
    elif is_stuck and not database.is_throwaway:
        leave_note(str(note_of(database, run)), "The app blocked its event loop for good")


def forget_crash(database: Database, run: Run) -> None:
    with contextlib.suppress(OSError):
        note_of(database, run).unlink()


async def past_any_crash(job: Job, database: Database, run: Run) -> Job:
    """The job, in a child process if this one is likely to crash or freeze as the last did."""
    settings = job.settings
    has_app = not job.targets and any(arm.is_in_process for arm in resolve_arms(settings))
    is_placed = settings.processes is not None or (settings.ray and settings.ray.is_on)
    if is_placed or not (has_app or settings.judges):
        return job
    if not (what := await _last_crash(database, run, has_app=has_app and job.app is not None)):
        return job
    if obstacle := _obstacle(job, run):
        log.warning("%s. That may happen again. %s", what, obstacle)
        return job
    log.warning(
        "%s. Going on with --processes 1, where a crash or a freeze costs only its own slot.", what
    )
    return replace(job, settings=settings.model_copy(update={"processes": 1}))


async def _last_crash(database: Database, run: Run, *, has_app: bool) -> str | None:
    with contextlib.suppress(OSError), note_of(database, run).open(errors="replace") as note:
        return f"Last time: {note.read(_MOST_READ)}"
    # The system's killer of large processes leaves no note, and nor does another machine.
    was_resumed_in_vain = has_app and run.status == "running" and run.sittings > 1
    if was_resumed_in_vain and not await database.read(got_anywhere, run):
        return "Last time: The process ended without warning, and had got no further"
    return None


def _obstacle(job: Job, run: Run) -> str | None:
    if run.is_timed:
        return "A timed run cannot use child processes."
    from synth_ai.workers.local import check_portable

    try:
        check_portable(job)
    except AppError as error:
        return str(error)
    return None
