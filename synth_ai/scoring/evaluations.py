"""One submission's way: let in, queued, evaluated, scored and recorded, with the clock stopped."""

import asyncio
import contextlib
import json
import logging
import os
import tempfile
import threading
import uuid
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from synth_ai.errors import ConfigError
from synth_ai.jsontext import MAX_DEPTH, is_too_deep
from synth_ai.redaction import Redactor
from synth_ai.runtime import janitor
from synth_ai.runtime.children import run_process
from synth_ai.runtime.threads import run_in_thread
from synth_ai.scoring.fields import Refusal, stopping
from synth_ai.scoring.formula import score
from synth_ai.scoring.ledger import Ledger, LiveRun
from synth_ai.scoring.outputs import SCRATCH_PREFIX, Submission
from synth_ai.scoring.package import EVALUATOR, Instance
from synth_ai.scoring.settings import ServiceSettings
from synth_ai.store.scoring.records import ScoredAttempt, ScoringRun
from synth_ai.textfiles import MIB

# Starting a thread for each of a burst of submissions would stall the other routes.
_CHECKS_AT_ONCE = 4

log = logging.getLogger(__name__)

MAX_RESULT_BYTES = 4 * MIB
MAX_PRINTED_BYTES = 256 * MIB

_HOST = Path(__file__).with_name("evaluator_host.py")


class Evaluations:
    def __init__(self, ledger: Ledger, settings: ServiceSettings, control_token: str) -> None:
        self._ledger = ledger
        self._settings = settings
        self._control_token = control_token
        self._redactor = Redactor.from_environment(control_token)
        self._turns = asyncio.Semaphore(settings.evaluations_at_once)
        self._checking = asyncio.Semaphore(_CHECKS_AT_ONCE)
        self._under_way: set[asyncio.Task[ScoredAttempt]] = set()
        self._closed = threading.Event()

    async def submit(
        self, run: LiveRun, submission: Submission
    ) -> tuple[ScoringRun, ScoredAttempt]:
        """The stored attempt, and the run as it then stood. A refusal uses no attempt."""
        attempt = self._admit(run)
        run.pending.add(attempt.id)
        run.clock.begin_evaluation(self._ledger.now())
        work = asyncio.create_task(self._evaluate(run.stored, submission, attempt))
        self._under_way.add(work)
        try:
            await asyncio.wait([work])
            if work.cancelled():
                raise stopping()
            finished = replace(work.result(), finished_at=self._ledger.now().wall)
            stored, attempt = await self._ledger.record(
                run, finished, self._settings.failures_to_skip
            )
        finally:
            work.cancel()
            self._under_way.discard(work)
            run.pending.discard(attempt.id)
            run.clock.end_evaluation(self._ledger.now())
        _announce(run.label, stored, attempt)
        return stored, attempt

    def attempts_remaining(self, run: ScoringRun) -> int | None:
        cap = self._settings.max_attempts
        return None if cap is None else max(0, cap - run.total_attempts)

    def close(self) -> None:
        """End the evaluations under way, which use no attempt, and take no more."""
        self._closed.set()
        for work in self._under_way:
            work.cancel()

    def _admit(self, run: LiveRun) -> ScoredAttempt:
        if self._closed.is_set():
            raise stopping()
        remaining = self.attempts_remaining(run.stored)
        if remaining is not None and remaining <= len(run.pending):
            message = f"all {self._settings.max_attempts} attempts are used or under way"
            raise Refusal(429, message, error_code="attempt_limit")
        now = self._ledger.now()
        late = run.clock.is_late(now, run.stored.timeout)
        if late and self._settings.refuse_late:
            cause = "the clock is paused" if run.clock.is_manually_paused else "the time is up"
            raise Refusal(403, f"{cause}, so the submission is refused", error_code="late")
        return ScoredAttempt(uuid.uuid4().hex, now.wall, run.clock.elapsed(now), late)

    async def _evaluate(
        self, run: ScoringRun, submission: Submission, attempt: ScoredAttempt
    ) -> ScoredAttempt:
        async with self._checking:
            await run_in_thread(submission.check)
        async with self._turns, self._staged(submission) as folder:
            try:
                raw_scores = await run_evaluator(
                    Path(run.package_dir), folder, self._settings, self._control_token
                )
            except EvaluatorFailure as failure:
                error, traceback = map(self._redactor.message, (str(failure), failure.traceback))
                return replace(attempt, error=error, traceback=traceback)
        return await run_in_thread(self._scored, run, attempt, raw_scores)

    @contextlib.asynccontextmanager
    async def _staged(self, submission: Submission) -> AsyncIterator[Path]:
        scratch = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True)
        janitor.watch(scratch.name)
        path = Path(os.path.realpath(scratch.name))
        staging = asyncio.create_task(run_in_thread(submission.stage, path, self._closed))
        try:
            yield await asyncio.shield(staging)
        finally:
            # A thread that is still copying would fill the folder as it is emptied.
            await asyncio.gather(staging, return_exceptions=True)
            await run_in_thread(scratch.cleanup)
            janitor.forget(scratch.name)

    def _scored(
        self, run: ScoringRun, attempt: ScoredAttempt, raw_scores: dict[str, Any]
    ) -> ScoredAttempt:
        scores = score(raw_scores, [Instance(**instance) for instance in run.instances])
        return replace(attempt, raw_scores=self._redactor.tree(raw_scores), **vars(scores))


def _announce(label: str, run: ScoringRun, attempt: ScoredAttempt) -> None:
    name = f"{label}, attempt {attempt.number}{' (late)' if attempt.late else ''}"
    if attempt.aggregate is None:
        log.warning("%s failed: %s", name, (attempt.error or "").partition("\n")[0][:300])
        return
    missing = len(attempt.failed_instances)
    note = f", with no score for {missing} of {len(run.instances)} instances" if missing else ""
    log.info("%s: %+.4f%s", name, attempt.aggregate, note)
    if run.best and run.best.id == attempt.id:
        for warning in attempt.warnings:
            log.warning("%s: %s", name, warning)


class EvaluatorFailure(Exception):
    """For the operator's eyes only: it may hold host paths and ground truth."""

    def __init__(self, message: str, traceback: str) -> None:
        super().__init__(message)
        self.traceback = traceback


async def run_evaluator(
    package_dir: Path, output_dir: Path, settings: ServiceSettings, control_token: str
) -> dict[str, Any]:
    """What the evaluator returned, NaN included."""
    # The marker frames the result, since a wrapper given as --python may print too.
    marker = uuid.uuid4().hex
    inherited = {name: value for name, value in os.environ.items() if control_token not in value}
    child = await run_process(
        [settings.python, str(_HOST), str(package_dir / EVALUATOR), marker],
        env={**inherited, "OUTPUT_DIR": str(output_dir)},
        timeout=settings.evaluator_timeout,
        max_stdout_bytes=MAX_RESULT_BYTES,
        max_stderr_bytes=MAX_PRINTED_BYTES,
    )
    if child.ending == "launch_failed":  # The host's fault, which must not cost an attempt.
        raise ConfigError(f"The evaluators' interpreter {child.problem}.")
    parts = child.stdout.split(marker.encode())
    if len(parts) != 3:
        problem = child.problem or "ended without a result"
        raise EvaluatorFailure(f"The evaluator {problem}.", child.stderr_tail)
    try:
        report = json.loads(parts[1])
        if is_too_deep(report, MAX_DEPTH + 1):  # The report is one level around the result.
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    except (ValueError, RecursionError) as error:
        message = f"The evaluator's result cannot be read: {error}."
        raise EvaluatorFailure(message, child.stderr_tail) from None
    if "error" in report:
        printed = child.stderr_tail and f"\nThe end of what it printed:\n{child.stderr_tail}"
        raise EvaluatorFailure(report["error"], report["traceback"] + printed)
    return dict(report["result"])
