"""What the parts of one sitting share: why it ends early, and who watches it meanwhile."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any

from synth_ai.config.settings import Settings
from synth_ai.engine.budget import Budget, priced
from synth_ai.engine.setup import Executor
from synth_ai.engine.stopwatch import Stopwatch
from synth_ai.engine.writer import Writer
from synth_ai.redaction import Redactor
from synth_ai.store.batches import Attempt, Score
from synth_ai.store.database import Database
from synth_ai.store.figures import ArmCounts
from synth_ai.store.record import Run
from synth_ai.store.slots import OpenSlot
from synth_ai.targets.outcomes import Spend


class Observer:
    """Told of progress, on the engine's thread. This one ignores it."""

    def began(self, run: Run, counts: Mapping[str, ArmCounts]) -> None: ...

    def attempted(self, slot: OpenSlot, attempt: Attempt) -> None: ...

    def judged(self, seed: int, score: Score) -> None: ...

    def waiting(self, server: str, why: str | None) -> None:
        """Calls wait for this server. With None, they no longer do."""

    def ended(self) -> None: ...


class Control:
    def __init__(self) -> None:
        self.reason: str | None = None
        self.error: BaseException | None = None
        self.is_interrupted = False
        self.stopping = asyncio.Event()
        self.aborting = asyncio.Event()
        self.on_stop: Callable[[], None] = lambda: None

    def stop(self, reason: str | None, error: BaseException | None = None) -> None:
        """Start nothing more, and let what is in flight finish, since it is paid for."""
        self.reason = self.reason or reason
        self.error = self.error or error
        self.stopping.set()
        self.on_stop()

    def abort(self, reason: str | None, error: BaseException | None = None) -> None:
        """Give up what is in flight too. What has finished is still saved."""
        self.stop(reason, error)
        self.aborting.set()

    def interrupt(self) -> None:
        self.is_interrupted = True
        self.abort(None)

    async def sleep(self, seconds: float) -> None:
        """Cut short by a stop."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.stopping.wait()


class Crew:
    """Tasks that end the sitting if one of them raises."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def finish(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.finish()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._control.abort(None, error)


@dataclass(frozen=True)
class Sitting:
    database: Database
    run: Run
    settings: Settings
    executor: Executor
    redactor: Redactor
    observer: Observer
    control: Control
    budget: Budget
    writer: Writer
    stopwatch: Stopwatch

    def spend(self, usage: Spend, model: str | None, must_measure: str | None) -> Spend:
        """Price and charge the usage of calls that we did not see."""
        usage = priced(usage, model, self.settings)
        self.budget.charge(usage)
        self.check_budget(usage, model, must_measure)
        return usage

    def check_budget(self, usage: Spend, model: str | None, must_measure: str | None) -> None:
        """After a charge. `must_measure` names it, if a budget needs it known."""
        if must_measure and (problem := self.budget.cannot_measure(usage, must_measure, model)):
            self.control.stop(None, problem)
        elif reason := self.budget.exhausted:
            self.control.stop(reason)
