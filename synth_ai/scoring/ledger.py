"""The runs that the service knows, kept in memory and in the store.

Readers use memory, so they never wait. A registration or an attempt is stored first and shown
after. A clock changes in memory at once, so that a slow store costs the agent no time, and is
saved in one transaction with the uptime that it is read against.
"""

import asyncio
import contextlib
import itertools
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from synth_ai import jsontext
from synth_ai.errors import StoreError
from synth_ai.runtime.threads import run_in_thread
from synth_ai.scoring.clock import Clock, Moment
from synth_ai.scoring.fields import Refusal
from synth_ai.store.database import Database
from synth_ai.store.scoring import records as store
from synth_ai.store.scoring.records import ClockState, ScoredAttempt, ScoringRun

# The most that a kill -9 can take off a clock, which is in the agent's favour.
HEARTBEAT_SECONDS = 1.0

log = logging.getLogger(__name__)

LOG_NAME = "submissions.jsonl"  # NatureBench's judge reads it. It is written from the store.


@dataclass(eq=False)
class LiveRun:
    stored: ScoringRun
    clock: Clock
    saved_clock: ClockState
    # The ids of the attempts that were let in and are not yet stored.
    pending: set[str] = field(default_factory=set)

    @property
    def label(self) -> str:
        return f"{self.stored.batch_name}/{self.stored.task_name}"


def _system_time() -> Moment:
    return Moment(time.monotonic(), time.time())


class Ledger:
    def __init__(self, database: Database, timer: Callable[[], Moment] = _system_time) -> None:
        self._database = database
        self._timer = timer
        self._uptime_offset = 0.0
        self._held_uptime: float | None = None
        self._by_name: dict[tuple[str, str], LiveRun] = {}
        self._by_token: dict[str, LiveRun] = {}
        # Held from a change's first look at the runs until its log line is written.
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        """Take up the stored runs, and finish any log that a crash left behind the store."""
        runs = await self._database.read(store.current_runs)
        uptime = await self._database.read(store.stored_uptime)
        for stored, state in runs:
            run = LiveRun(stored, Clock(state, Moment(uptime, self._timer().wall)), state)
            self._index(run)
            await self._update_log(run)
        self._uptime_offset = uptime - self._timer().uptime

    def now(self) -> Moment:
        moment = self._timer()
        held = self._held_uptime
        return Moment(moment.uptime + self._uptime_offset if held is None else held, moment.wall)

    @contextlib.contextmanager
    def uncharged(self) -> Iterator[None]:
        """Stop every clock, for work during which no agent can be answered."""
        self._held_uptime = held = self.now().uptime
        try:
            yield
        finally:
            self._held_uptime, self._uptime_offset = None, held - self._timer().uptime

    def by_name(self, task_name: str, batch_name: str) -> LiveRun | None:
        return self._by_name.get((task_name, batch_name))

    def by_token(self, token_hash: str) -> LiveRun | None:
        return self._by_token.get(token_hash)

    async def add(self, new: ScoringRun) -> LiveRun:
        """Begin a run, in place of any other of its name, whose token it keeps if it has none."""
        await self.save_clocks()
        async with self._changing:
            old = self.by_name(new.task_name, new.batch_name)
            self.check_token(new.token_hash, old)
            if old and new.token_hash is None:
                new = replace(new, token_hash=old.stored.token_hash)
            stored = await self._database.write(store.add_run, new, self.now().uptime)
            if old:
                self._by_token.pop(old.stored.token_hash or "", None)
            run = LiveRun(stored, Clock(ClockState(), self.now()), ClockState())
            self._index(run)
            await self._update_log(run)
            return run

    async def renew(
        self,
        run: LiveRun,
        *,
        timeout: float | None = None,
        out_dir: str | None = None,
        token_hash: str | None = None,
    ) -> None:
        """Clear the run's failures, and replace those settings that are given."""
        async with self._changing:
            if self.by_name(run.stored.task_name, run.stored.batch_name) is not run:
                raise Refusal(409, "the run was just replaced by a forced registration")
            self.check_token(token_hash, run)
            old_token_hash = run.stored.token_hash
            run.stored = await self._database.write(
                store.renew_run,
                run.stored.id,
                timeout=timeout,
                out_dir=out_dir,
                token_hash=token_hash,
            )
            if out_dir and not os.path.lexists(Path(out_dir, LOG_NAME)):
                run.stored = replace(run.stored, logged_attempts=0)
            self._by_token.pop(old_token_hash or "", None)
            self._index(run)
            await self._update_log(run)

    async def record(
        self, run: LiveRun, attempt: ScoredAttempt, failures_to_skip: int
    ) -> tuple[ScoringRun, ScoredAttempt]:
        """Number, store and log an attempt as one step. Gives the run as it stood just then."""
        async with self._changing:
            run.stored, attempt = await self._database.write(
                store.add_attempt, run.stored.id, attempt, failures_to_skip
            )
            run.pending.discard(attempt.id)
            await self._update_log(run, newest=attempt)
            return run.stored, attempt

    async def save_clocks(self) -> None:
        async with self._changing:
            runs = self._by_name.values()
            changed = {run: run.clock.state for run in runs if run.clock.state != run.saved_clock}
            if changed or any(run.clock.is_running for run in runs):
                states = {run.stored.id: state for run, state in changed.items()}
                await self._database.write(store.save_clocks, self.now().uptime, states)
                for run, state in changed.items():
                    run.saved_clock = state

    async def keep_saving_clocks(self, stop: asyncio.Event) -> None:
        """Save each second, and a last time when told to stop."""
        stopping = asyncio.create_task(stop.wait())
        last_problem, is_last = None, False
        while not is_last:
            await asyncio.wait([stopping], timeout=HEARTBEAT_SECONDS)
            is_last = stopping.done()
            try:
                await self.save_clocks()
                last_problem = None
            except StoreError as error:
                if str(error) != last_problem:
                    log.warning("The clocks run on, but cannot be saved. %s", error)
                last_problem = str(error)

    def check_token(self, token_hash: str | None, owner: LiveRun | None) -> None:
        if self._by_token.get(token_hash or "", owner) is not owner:
            message = "eval_token belongs to another run"
            raise Refusal(409, message, status="error", error_code="eval_token_conflict")

    def _index(self, run: LiveRun) -> None:
        self._by_name[run.stored.task_name, run.stored.batch_name] = run
        if run.stored.token_hash:
            self._by_token[run.stored.token_hash] = run

    async def _update_log(self, run: LiveRun, newest: ScoredAttempt | None = None) -> None:
        """Bring the log level with the store. A failure is made good by the next call."""
        stored = run.stored
        total, logged = stored.total_attempts, stored.logged_attempts
        if stored.out_dir is None or not stored.owns_log or logged == total:
            return
        path = Path(stored.out_dir, LOG_NAME)
        try:
            if logged is None and (aside := await run_in_thread(_set_log_aside, path)):
                log.warning("%s: the log of another run was moved to %s.", run.label, aside)
            if newest and logged == total - 1 and os.path.isfile(path) and not path.is_symlink():
                await run_in_thread(_append_to_log, path, newest)
            elif total:
                attempts = await self._database.read(store.run_attempts, stored.id)
                await run_in_thread(_rewrite_log, path, attempts)
            await self._database.write(store.mark_logged, stored.id, total)
            run.stored = replace(stored, logged_attempts=total)
        except (OSError, StoreError) as error:
            log.warning("%s: %s is behind the database: %s", run.label, path, error)


def _set_log_aside(log: Path) -> Path | None:
    """Rename the log, if there is one, to the first free name of `.1`, `.2` and so on."""
    if not os.path.lexists(log):
        return None
    names = (log.with_name(f"{log.name}.{number}") for number in itertools.count(1))
    return log.rename(next(name for name in names if not os.path.lexists(name)))


def _append_to_log(log: Path, attempt: ScoredAttempt) -> None:
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK)
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(_log_line(attempt))


def _rewrite_log(log: Path, attempts: Iterable[ScoredAttempt]) -> None:
    """Replace the log in one step, so that a reader never finds half of it."""
    draft = log.with_name(f".{log.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.writelines(map(_log_line, attempts))
        draft.replace(log)
    finally:
        draft.unlink(missing_ok=True)


def _log_line(attempt: ScoredAttempt) -> str:
    row: dict[str, Any] = {
        "type": "success" if attempt.error is None else "failure",
        "attempt": attempt.number,
        "timestamp": attempt.finished_at,
        "raw_scores": attempt.raw_scores,
        "per_instance_improvement": attempt.improvements,
        "aggregate_improvement": attempt.aggregate,
    }
    if attempt.error is not None:
        row |= {"error": attempt.error, "traceback": attempt.traceback}
    if attempt.late:
        row["late"] = True
    return jsontext.dumps(row) + "\n"
