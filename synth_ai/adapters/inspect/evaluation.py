"""The one eval that Inspect allows a process, kept open and fed a sample for each attempt."""

import asyncio
import contextvars
import copy
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
from inspect_ai import SampleSource, Task, enqueue_sample, enqueue_task, eval_async, task_with
from inspect_ai.dataset import Sample
from inspect_ai.hooks import BeforeModelGenerate, Hooks, SampleInit, TaskEnd, TaskStart, hooks
from inspect_ai.log import EvalSample
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import LimitExceededError

from synth_ai.adapters.inspect import models
from synth_ai.adapters.inspect.tasks import quiet_inspect, said_by
from synth_ai.config.settings import MAX_CONCURRENCY
from synth_ai.inference.calls import POLICY
from synth_ai.task.policy import Policy

_LANE = "synth_ai_lane"  # In a task's metadata.
_SECONDS_TO_END = 10
_NAMED_MODEL = (
    "The task calls the model `{}` by name, which would pass the gateway by. If it asks for that "
    "under a role, give the role a `model` in [eval.roles.ROLE]. If the name is an argument of the "
    "task, also set that to `synth/ROLE` in env_config."
)

Place = tuple[str, int]  # A sample's id and its epoch.


class CannotRun(Exception):
    """The fault is not one sample's."""


@dataclass(eq=False)
class _Attempt:
    sample: Sample
    epoch: int
    policy: Policy
    result: asyncio.Future[EvalSample]
    solving: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    def enqueue(self) -> None:
        enqueue_sample(self.sample, epoch=self.epoch)

    def fail(self, message: str) -> None:
        if not self.result.done():
            self.result.set_exception(CannotRun(message))


@dataclass(eq=False)
class _Lane(SampleSource):
    """A running copy of a task.

    Inspect runs a sample's epoch only once in each. So a retry, or another arm, takes the next
    lane, and the task still sees the sample's own id and epoch.
    """

    on_start: Callable[[], None]
    used: set[Place] = field(default_factory=set)
    open: dict[Place, _Attempt] = field(default_factory=dict)
    has_ended: bool = False
    context: contextvars.Context | None = None  # In which Inspect knows what is being added to.
    _has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, place: Place, attempt: _Attempt) -> None:
        self.used.add(place)
        self.open[place] = attempt
        if self.context:
            self.context.run(attempt.enqueue)
        self._has_news.set()

    def end(self, why: str) -> None:
        self.has_ended = True
        self._has_news.set()
        for attempt in self.open.values():
            attempt.fail(why)

    async def next_samples(self) -> list[Sample] | None:
        """Inspect starts nothing while this waits, so it returns once a sample is enqueued."""
        if self.context is None:
            self.context = contextvars.copy_context()
            for attempt in self.open.values():
                attempt.enqueue()
            self.on_start()
        await asyncio.sleep(0)  # Inspect asks again at once, and must never starve the loop.
        while not (self.open or self.has_ended):
            self._has_news.clear()
            await self._has_news.wait()
        return None if self.has_ended else []

    async def sample_complete(self, sample: EvalSample) -> None:
        attempt = self.open.pop((str(sample.id), sample.epoch))
        if not attempt.result.done():
            attempt.result.set_result(sample)

    async def sample_abandoned(self, sample: Sample, epoch: int) -> None:
        self.open.pop((str(sample.id), epoch)).fail("Inspect gave the sample up before it began.")


# Inspect's hooks belong to the process, as its one eval does.
_lanes: dict[str, _Lane] = {}  # By its tag, and once it has started by Inspect's id for it too.
_attempt: contextvars.ContextVar[_Attempt] = contextvars.ContextVar("attempt")  # In its sample.


class Evaluation:
    """It starts with its first sample. Use it on one event loop."""

    def __init__(self) -> None:
        self._lanes: dict[Task, list[_Lane]] = {}
        self._unstarted: list[Task] = []
        self._running: asyncio.Task[None] | None = None

    async def run(self, task: Task, sample: Sample, epoch: int, policy: Policy) -> EvalSample:
        """Raises CannotRun. Cancelling it stops the sample's solver."""
        attempt = _Attempt(sample, epoch, policy, asyncio.get_running_loop().create_future())
        place, lanes = (str(sample.id), epoch), self._lanes.setdefault(task, [])
        free = (lane for lane in lanes if place not in lane.used and not lane.has_ended)
        if (lane := next(free, None)) is None:
            lanes.append(lane := _Lane(self._start_the_rest))
            self._start(_copy_for(lane, task, policy))
        lane.add(place, attempt)
        try:
            return await attempt.result
        finally:
            attempt.solving.cancel()

    async def close(self) -> None:
        is_idle = not any(lane.open for lane in self._all_lanes())
        for lane in self._all_lanes():
            lane.end("The run has ended.")
        if running := self._running:
            await asyncio.wait([running], timeout=_SECONDS_TO_END if is_idle else 0)
            running.cancel()
            await asyncio.wait([running])  # Inspect removes its sandboxes meanwhile.
        await models.close_clients()

    def _all_lanes(self) -> list[_Lane]:
        return [lane for lanes in self._lanes.values() for lane in lanes]

    def _start(self, task: Task) -> None:
        if self._running and not self._running.done():
            self._unstarted.append(task)
            self._start_the_rest()
        else:  # In a context of its own, since it outlives the rollout that starts it.
            self._running = asyncio.create_task(self._evaluate(task), context=contextvars.Context())

    def _start_the_rest(self) -> None:
        contexts = (lane.context for lane in self._all_lanes() if not lane.has_ended)
        if self._unstarted and (context := next(filter(None, contexts), None)):
            tasks, self._unstarted = self._unstarted, []
            context.run(enqueue_task, tasks)

    async def _evaluate(self, task: Task) -> None:
        why = "Inspect ended the task."
        try:
            with quiet_inspect() as options:
                await eval_async(task, None, max_tasks=MAX_CONCURRENCY, **options)
        except Exception as error:
            why = f"Inspect cannot run the task: {said_by(error)}"
        finally:
            ended = self._all_lanes()
            for lane in ended:
                lane.end(why)
            for name in [name for name, lane in _lanes.items() if lane in ended]:
                del _lanes[name]
            self._lanes, self._unstarted = {}, []


def _copy_for(lane: _Lane, task: Task, policy: Policy) -> Task:
    tag, roles = secrets.token_hex(8), models.models_for(models.cast_of(policy))
    _lanes[tag] = lane
    return task_with(
        copy.copy(task),
        dataset=lane,
        solver=_stoppable(task.solver),
        model=roles.pop(POLICY),
        model_roles=roles,
        config=task.config.merge(models.UNPACED),
        metadata={**(task.metadata or {}), _LANE: tag},
        max_samples=task.max_samples or MAX_CONCURRENCY,
        fail_on_error=False,
        early_stopping=None,
    )


def _stoppable(own: Solver) -> Solver:
    @solver(name="stoppable")
    def stoppable() -> Solver:
        async def solve(state: TaskState, generate: Generate) -> TaskState:
            with _attempt.get().solving:
                return await own(state, generate)
            raise RuntimeError("the attempt has ended")

        return solve

    return stoppable()


@hooks(name="synth_ai", description="Ties each sample and model call to its attempt.")
class _Ties(Hooks):
    def enabled(self) -> bool:
        return bool(_lanes)

    async def on_task_start(self, data: TaskStart) -> None:
        if lane := _lanes.get((data.spec.metadata or {}).get(_LANE, "")):
            _lanes[data.eval_id] = lane

    async def on_task_end(self, data: TaskEnd) -> None:
        if lane := _lanes.get(data.eval_id):
            error = data.log.error.message if data.log.error else data.log.status
            lane.end(f"Inspect ended the task: {error}")

    async def on_sample_init(self, data: SampleInit) -> None:
        if lane := _lanes.get(data.eval_id):
            _attempt.set(lane.open[str(data.summary.id), data.summary.epoch])

    async def on_before_model_generate(self, data: BeforeModelGenerate) -> None:
        if (attempt := _attempt.get(None)) is None:
            return
        if not models.is_ours(data.model_name):
            attempt.fail(_NAMED_MODEL.format(data.model_name))
            # The one error of a hook that Inspect lets stop the call.
            raise LimitExceededError("operator", value=0, limit=0)
        models.make_for(attempt.policy, data)
