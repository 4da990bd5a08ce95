"""Why a sitting ends early, and who watches it meanwhile."""

import asyncio
import contextlib
from collections.abc import Coroutine, Mapping
from typing import Any

from synth_ai.store.figures import ArmCounts
from synth_ai.store.recording import Attempt, Score
from synth_ai.store.runs import Run
from synth_ai.store.slots import OpenSlot


class Observer:
    """Told of progress, on the engine's thread. This one ignores it."""

    def began(self, run: Run, counts: Mapping[str, ArmCounts]) -> None: ...

    def attempted(self, slot: OpenSlot, attempt: Attempt) -> None: ...

    def judged(self, seed: int, score: Score) -> None: ...

    def ended(self) -> None: ...


class Control:
    def __init__(self) -> None:
        self.reason: str | None = None
        self.error: BaseException | None = None
        self.is_interrupted = False
        self.stopping = asyncio.Event()
        self.aborting = asyncio.Event()

    def stop(self, reason: str | None, error: BaseException | None = None) -> None:
        """Start nothing more, and let what is in flight finish, since it is paid for."""
        self.reason = self.reason or reason
        self.error = self.error or error
        self.stopping.set()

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
