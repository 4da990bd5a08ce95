"""Giving calls to workers, replacing those that end, and finding the call that ended one."""

import asyncio
import contextlib
import logging
import pickle
import sys
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from synth_ai.errors import AppError, SynthError
from synth_ai.inference.calls import Desk
from synth_ai.workers.channel import SPENT, Ended
from synth_ai.workers.exchange import Exchange, Message, News

log = logging.getLogger(__name__)

# Once one worker is ready, the others get this long, so that the first calls are spread evenly.
_STRAGGLER_SECONDS = 10
_NOTICE_SECONDS = 30
NO_WORKER_SECONDS = 600
_RETRY_SECONDS = 0.5
# A call may itself be why workers are lost: Ray ends those that use too much memory.
_MOST_LOSSES = 4
_MOST_FAILED_STARTS = 3


class Cluster(Protocol):
    """Supervisors, by number."""

    name: str
    size: int
    advice: str  # For when no worker starts.

    async def ask(self, supervisor: int, method: str, *arguments: Any) -> Any:
        """Call a method of a Supervisor."""

    def dumps(self, value: Any) -> bytes:
        """Pickle it, with the code of any function that a worker could not import."""


@dataclass(eq=False)
class _Worker:
    """One life of one process."""

    supervisor: int
    calls: int = 0
    calls_ever: int = 0
    is_reserved: bool = False  # It is running one call, alone.
    is_spent: bool = False  # It gets no more calls, and is replaced once it has none.
    fate: Ended | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Pool:
    """The workers of one role, one on each supervisor."""

    def __init__(self, cluster: Cluster, role: str, assignment: bytes, startup_s: float) -> None:
        self._cluster = cluster
        self._role = role
        self._assignment = assignment
        self._startup_s = startup_s
        self._ready: list[_Worker] = []
        self._waiting: deque[asyncio.Future[_Worker | None]] = deque()
        self._suspects: deque[asyncio.Future[_Worker | None]] = deque()
        self._has_ready, self._is_full = asyncio.Event(), asyncio.Event()
        self._is_open = self._is_closing = False
        self._supervisors_left = cluster.size
        self._error: BaseException | None = None

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        keepers = [
            asyncio.create_task(self._keep(supervisor)) for supervisor in range(self._cluster.size)
        ]
        tasks = [*keepers, asyncio.create_task(self._mind_the_wait())]
        for task in tasks:
            task.add_done_callback(self._task_ended)
        try:
            await self._has_ready.wait()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_full.wait(), _STRAGGLER_SECONDS)
            if self._error:
                raise self._error
            self._is_open = True
            try:
                yield
            finally:
                await self._stop(keepers)
        finally:
            for task in tasks:
                task.cancel()

    async def perform(self, call: tuple[Any, ...], timeout: float, desk: Desk) -> Any:
        """The worker's result. Ended, if this very call is what ends workers."""
        is_suspect, losses = False, 0
        while True:
            result, was_alone = await self._try(call, timeout, desk, is_suspect)
            if not isinstance(result, Ended):
                return result
            if result.how in ("crashed", "frozen"):
                # A crash may come from outside, so even a call that was alone gets a second go.
                if is_suspect or (was_alone and result.how == "frozen"):
                    return result
                is_suspect = True
            elif result.how not in ("gone", "spent"):
                losses += 1
                if losses == _MOST_LOSSES:
                    return result
                # One loss is most likely the node's, and must not slow all that was on it.
                is_suspect = is_suspect or result.how == "stuck" or losses > 1

    async def _try(
        self, call: tuple[Any, ...], timeout: float, desk: Desk, alone: bool
    ) -> tuple[Any, bool]:
        worker = await self._take(self._suspects if alone else self._waiting)
        began_alone, number = worker.calls == 1, worker.calls_ever
        try:
            await desk.restart()
            exchange = Exchange(partial(self._ask, worker), desk, timeout)
            result = await exchange.run(call)
            if isinstance(result, Ended) and result.how == "spent":
                worker.is_spent = True
            elif isinstance(result, Ended):
                if result.how == "gone" and exchange.has_begun:
                    result = await self._fate_of(worker)
                self._retire(worker, result)
            return result, began_alone and worker.calls_ever == number
        finally:
            self._give_back(worker)

    async def _ask(self, worker: _Worker, message: Message, timeout: float) -> News | Ended:
        pickled = pickle.dumps(message)
        answer = await self._cluster.ask(worker.supervisor, "call", self._role, pickled, timeout)
        return answer if isinstance(answer, Ended) else pickle.loads(answer)

    async def _fate_of(self, worker: _Worker) -> Ended:
        """Of one that ended between two messages of a call, which may have been the cause."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(worker.ended.wait(), 1)
        return worker.fate or Ended("crashed", "the process ended")

    async def _take(self, queue: deque[asyncio.Future[_Worker | None]]) -> _Worker:
        turn: asyncio.Future[_Worker | None] = asyncio.get_running_loop().create_future()
        queue.append(turn)
        self._assign()
        try:
            worker = await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and (given := turn.result()):
                self._give_back(given)
            raise
        if worker is None:
            assert self._error
            raise self._error
        return worker

    def _give_back(self, worker: _Worker) -> None:
        worker.calls -= 1
        worker.is_reserved = False
        if worker.is_spent and not worker.calls:
            self._retire(worker, SPENT)
        self._assign()

    def _assign(self) -> None:
        free = [each for each in self._ready if not (each.is_reserved or each.is_spent)]
        for queue in (self._suspects, self._waiting):
            while queue and (free or self._error):
                if queue[0].done():
                    queue.popleft()
                    continue
                if self._error:
                    queue.popleft().set_result(None)
                    continue
                worker = min(free, key=lambda each: (each.calls, each.calls_ever))
                if queue is self._suspects:
                    free.remove(worker)
                    if worker.calls:
                        break  # It gets nothing new, and so empties.
                    worker.is_reserved = True
                worker.calls += 1
                worker.calls_ever += 1
                queue.popleft().set_result(worker)

    def _retire(self, worker: _Worker, why: Ended) -> None:
        if why.how != "gone":
            worker.fate = worker.fate or why
        if worker in self._ready:
            self._ready.remove(worker)
            worker.ended.set()
            if not self._is_closing:
                cause = why.cause or "the process has ended"
                log.warning("Replacing a worker of the %s: %s.", self._role, cause)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if not self._error:
            self._error = error
            self._has_ready.set()
            self._is_full.set()
            self._assign()

    async def _keep(self, supervisor: int) -> None:
        while not self._is_closing and await self._start(supervisor):
            self._ready.append(worker := _Worker(supervisor))
            self._has_ready.set()
            if len(self._ready) == self._cluster.size:
                self._is_full.set()
            self._assign()
            watching = asyncio.create_task(self._watch(worker))
            try:
                await worker.ended.wait()
                if worker.fate == SPENT:
                    await self._cluster.ask(supervisor, "stop", self._role, self._startup_s)
                await asyncio.wait([watching], timeout=1)  # For its last words.
            finally:
                watching.cancel()

    async def _start(self, supervisor: int) -> bool:
        """Waits for as long as a cluster has no room for the supervisor."""
        start = (supervisor, "start", self._role, self._assignment, self._startup_s)
        failures = 0
        while (problem := await self._cluster.ask(*start)) is not None:
            failures += isinstance(problem, str)
            if failures == (_MOST_FAILED_STARTS if self._is_open else 1):
                message = f"Cannot start the {self._role} on {problem}"
                self._supervisors_left -= 1
                if not (self._is_open and self._supervisors_left):
                    raise AppError(message)
                log.warning("%s\nGoing on with one worker fewer.", message)
                return False
            await asyncio.sleep(_RETRY_SECONDS)
        return True

    async def _watch(self, worker: _Worker) -> None:
        try:
            while isinstance(
                news := await self._cluster.ask(worker.supervisor, "watch", self._role), str
            ):
                sys.stderr.write(news)
        except SynthError as error:
            self._fail(error)
        else:
            self._retire(worker, news)

    async def _mind_the_wait(self) -> None:
        waited = 0
        while waited < NO_WORKER_SECONDS + self._startup_s:
            await asyncio.sleep(1)
            waited = 0 if self._ready else waited + 1
            if waited == _NOTICE_SECONDS:
                log.info("Waiting for a worker to start on %s.", self._cluster.name)
        raise AppError(
            f"No worker has started on {self._cluster.name} in {waited} s. {self._cluster.advice}"
        )

    async def _stop(self, keepers: list[asyncio.Task[None]]) -> None:
        """Let the app's shutdown hooks run."""
        self._is_closing = True
        supervisors = [worker.supervisor for worker in self._ready]
        stops = [
            self._cluster.ask(supervisor, "stop", self._role, self._startup_s)
            for supervisor in supervisors
        ]
        await asyncio.gather(*stops, return_exceptions=True)
        if supervisors and not self._error:
            await asyncio.wait([keepers[supervisor] for supervisor in supervisors], timeout=2)
