"""The one writer of a run's results. Each commit takes whatever has queued up."""

import asyncio
import math
import time
from collections.abc import Callable

from synth_ai.store.batches import Attempt, Batch, Score, save_batch
from synth_ai.store.calls import CallRow
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.traces.derived import DerivedTrace
from synth_ai.textfiles import MIB

# Trace rows can be derived again from the replies, so they wait for larger, cheaper batches.
_TRACES_AT_ONCE = 256
_TRACE_BYTES_AT_ONCE = 2 * MIB
_TRACE_SECONDS = 1.0
# A commit costs as much as several rollouts, so one that nobody waits for lets more join it.
_LINGER_SECONDS = 0.01


class Writer:
    def __init__(self, database: Database, run: Run) -> None:
        self._database = database
        self._run = run
        self._began = time.monotonic() - run.elapsed_s
        self._batch = Batch()
        self._when_saved: list[Callable[[], None]] = []
        self._unsaved_attempts = 0
        self._calls_added = self.calls_saved = 0
        self._trace_bytes = 0
        self._has_work = asyncio.Event()
        self._is_due = asyncio.Event()
        self._committed = asyncio.Event()
        self._is_closing = False
        self._is_slow_batch_due = False

    @property
    def elapsed_s(self) -> float:
        """The run's working time, over all its sittings."""
        return time.monotonic() - self._began

    def add_call(self, call: CallRow, *, is_counted: bool) -> None:
        self._batch.calls.append(call)
        self._calls_added += is_counted
        self._has_work.set()

    async def wait_for_calls(self, count: int) -> None:
        """Until so many of the counted ones are committed."""
        while self.calls_saved < count:
            await self._hurry()

    def add_attempt(self, attempt: Attempt, then: Callable[[], None] | None = None) -> None:
        """`then` is called once the attempt is committed."""
        self._batch.attempts.append(attempt)
        self._unsaved_attempts += 1
        if then:
            self._when_saved.append(then)
        self._has_work.set()

    def add_score(self, score: Score, *, replaces: bool = False) -> None:
        (self._batch.replaced_scores if replaces else self._batch.scores).append(score)
        self._has_work.set()

    def add_trace(self, position: int, trace: DerivedTrace, size: int) -> None:
        self._batch.traces[position] = trace
        self._trace_bytes += size
        if self._are_traces_due:
            self._has_work.set()

    def add_rejudged(self, session_id: str, scores: dict[str, float | None]) -> None:
        self._batch.rejudged[session_id] = scores
        self._has_work.set()

    async def keep_up(self, most_unsaved: float = math.inf) -> None:
        """Wait while the writer is behind. This is what bounds the work that a crash can lose."""
        while self._unsaved_attempts > most_unsaved or self._are_traces_due:
            await self._hurry()

    async def flush(self) -> None:
        """Wait until every attempt added so far is committed."""
        await self.keep_up(0)

    async def next_commit(self) -> None:
        await self._committed.wait()

    def close(self) -> None:
        """Have `work` write what is left and return."""
        self._is_closing = True
        self._has_work.set()
        self._is_due.set()

    async def work(self) -> None:
        timer = asyncio.create_task(self._tick())
        try:
            while True:
                await self._has_work.wait()
                if not (self._is_due.is_set() or self._is_closing):
                    linger = asyncio.get_running_loop().call_later(
                        _LINGER_SECONDS, self._is_due.set
                    )
                    await self._is_due.wait()
                    linger.cancel()
                self._has_work.clear()
                self._is_due.clear()
                is_last = self._is_closing
                await self._commit()
                if is_last and not self._batch.traces:
                    return
                if self._is_closing:
                    self._has_work.set()
        finally:
            timer.cancel()

    @property
    def _are_traces_due(self) -> bool:
        return (
            len(self._batch.traces) >= _TRACES_AT_ONCE or self._trace_bytes >= _TRACE_BYTES_AT_ONCE
        )

    async def _hurry(self) -> None:
        self._is_due.set()
        await self._committed.wait()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TRACE_SECONDS)
            self._is_slow_batch_due = True
            self._has_work.set()

    async def _commit(self) -> None:
        with_traces = self._are_traces_due or self._is_slow_batch_due or self._is_closing
        batch, self._batch = self._batch, Batch()
        when_saved, self._when_saved, calls = self._when_saved, [], self._calls_added
        if with_traces:
            self._trace_bytes, self._is_slow_batch_due = 0, False
            batch.elapsed_s = self.elapsed_s
        else:
            self._batch.traces, batch.traces = batch.traces, {}
        await self._database.write(save_batch, self._run.id, batch)
        self._unsaved_attempts -= len(batch.attempts)
        self.calls_saved = calls
        for then in when_saved:
            then()
        committed, self._committed = self._committed, asyncio.Event()
        committed.set()
