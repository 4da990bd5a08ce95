"""The app as a target, and the judges as a runner, whose work is done by a pool."""

import contextlib
import pickle
import time
from dataclasses import replace
from typing import Any

from synth_ai.config.settings import Settings
from synth_ai.inference.calls import Desk
from synth_ai.job import Job
from synth_ai.judges.loader import Judge
from synth_ai.judges.runner import Case, Judgement
from synth_ai.targets.asgi import environment_key
from synth_ai.targets.outcomes import Failure, Outcome, timed_out
from synth_ai.targets.target import AppTarget
from synth_ai.task._context import RolloutContext
from synth_ai.workers.assignment import Assignment, assign_app, assign_judges
from synth_ai.workers.channel import Ended
from synth_ai.workers.pool import Cluster, Pool


class PoolTarget(AppTarget):
    def __init__(self, pool: Pool, arm: str, name: str) -> None:
        self.name = name
        self._pool = pool
        self._arm = arm

    async def rollout(
        self, request: dict[str, Any], timeout: float, context: RolloutContext
    ) -> Outcome:
        queued_at = time.time()
        result: Outcome | Ended = await self._pool.perform(
            (self._arm, "rollout", request, timeout), timeout, context.desk
        )
        if isinstance(result, Ended):
            latency = timeout if result.how == "frozen" else None
            return Outcome(queued_at, latency, _failure(result, timeout))
        return result

    async def get(self, path: str, query: list[tuple[str, Any]], timeout: float) -> str | Failure:
        result: str | Failure | Ended = await self._pool.perform(
            (self._arm, "get", path, query, timeout), timeout, Desk()
        )
        return _failure(result, timeout) if isinstance(result, Ended) else result


class PoolJudges:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def judge(self, judge: Judge, case: Case, desk: Desk) -> Judgement:
        result: Judgement | Ended = await self._pool.perform(
            (judge.name, case), judge.timeout, desk
        )
        if not isinstance(result, Ended):
            return result
        if result.how == "frozen":
            return Judgement.timed_out(judge.timeout)._replace(reason=result.last_output)
        return Judgement(None, result.last_output, _failure(result, judge.timeout).message)


class Hosting:
    """A cluster that is ready for one job. What it starts ends with `resources`."""

    def __init__(
        self, cluster: Cluster, startup_s: float, resources: contextlib.AsyncExitStack
    ) -> None:
        self.workers = cluster.size
        self._cluster = cluster
        self._startup_s = startup_s
        self._resources = resources

    async def app(self, job: Job, arms: list[str], name: str) -> dict[str, PoolTarget]:
        # Made here, so that every worker has the same key and the driver can mask it.
        self._resources.enter_context(environment_key())
        pool = await self._pool(assign_app(job, self._cluster.dumps))
        return {arm: PoolTarget(pool, arm, name) for arm in arms}

    async def judges(
        self, job: Job, settings: Settings, rubric: dict[str, Any] | None
    ) -> PoolJudges:
        assignment = assign_judges(job, settings, rubric, self._cluster.dumps)
        return PoolJudges(await self._pool(assignment))

    async def _pool(self, assignment: Assignment) -> Pool:
        pool = Pool(self._cluster, assignment.role, pickle.dumps(assignment), self._startup_s)
        await self._resources.enter_async_context(pool.running())
        return pool


def _failure(ended: Ended, timeout: float) -> Failure:
    if ended.how == "frozen":
        return replace(timed_out(timeout), detail=ended.last_output)
    # Not retried: it has been run again already, alone.
    kind = "crash" if ended.how == "crashed" else "worker lost"
    return Failure(kind, f"{ended.cause}, also when this ran alone", ended.last_output)
