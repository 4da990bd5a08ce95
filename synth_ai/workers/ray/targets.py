"""The app as a target, and the judges as a runner, whose work is done by a pool."""

import contextlib
import logging
import pickle
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from synth_ai.config.settings import MOST_WITH_AUTO, Settings
from synth_ai.inference.calls import Desk
from synth_ai.job import Job
from synth_ai.judges.loader import Judge
from synth_ai.judges.runner import Case, Judgement
from synth_ai.runtime.threads import run_in_thread
from synth_ai.targets.asgi import environment_key
from synth_ai.targets.outcomes import Failure, Outcome, timed_out
from synth_ai.targets.target import AppTarget
from synth_ai.task._context import RolloutContext
from synth_ai.workers.channel import Ended
from synth_ai.workers.ray.assignment import Assignment, assign_app, assign_judges
from synth_ai.workers.ray.bundle import write_bundle
from synth_ai.workers.ray.cluster import RayCluster, check_reachable, join
from synth_ai.workers.ray.pool import Pool

log = logging.getLogger(__name__)


class RayTarget(AppTarget):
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


class RayJudges:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def judge(self, judge: Judge, case: Case, desk: Desk) -> Judgement:
        result: Judgement | Ended = await self._pool.perform(
            (judge.name, case), judge.timeout, desk
        )
        if not isinstance(result, Ended):
            return result
        if result.how == "frozen":
            return Judgement.timed_out(judge.timeout)
        return Judgement(None, result.last_output, _failure(result, judge.timeout).message)


class Hosting:
    """A cluster that is ready for one job. What it starts ends with `resources`."""

    def __init__(
        self, cluster: RayCluster, startup_s: float, resources: contextlib.AsyncExitStack
    ) -> None:
        self.workers = cluster.size
        self._cluster = cluster
        self._startup_s = startup_s
        self._resources = resources

    async def app(self, job: Job, arms: list[str], name: str) -> dict[str, RayTarget]:
        # Made here, so that every worker has the same key and the driver can mask it.
        self._resources.enter_context(environment_key())
        pool = await self._pool(assign_app(job))
        return {arm: RayTarget(pool, arm, name) for arm in arms}

    async def judges(
        self, job: Job, settings: Settings, rubric: dict[str, Any] | None
    ) -> RayJudges:
        return RayJudges(await self._pool(assign_judges(job, settings, rubric)))

    async def _pool(self, assignment: Assignment) -> Pool:
        pool = Pool(self._cluster, assignment.role, pickle.dumps(assignment), self._startup_s)
        await self._resources.enter_async_context(pool.running())
        return pool


@contextlib.asynccontextmanager
async def on_ray(job: Job, startup_s: float) -> AsyncIterator[Hosting]:
    settings = job.settings
    assert settings.ray is not None
    await check_reachable(settings.ray)
    is_limited = "concurrency" in settings.model_fields_set
    most = settings.most_in_flight if is_limited else MOST_WITH_AUTO
    if settings.workers and settings.workers > most:
        log.warning("At a concurrency of %d, some of the %d workers idle.", most, settings.workers)
    async with contextlib.AsyncExitStack() as resources:
        bundle = None
        if not settings.ray.is_local:
            folder = resources.enter_context(tempfile.TemporaryDirectory(prefix=".synth-ai-"))
            await run_in_thread(write_bundle, job, bundle := Path(folder, "bundle.zip"))
        cluster = await resources.enter_async_context(
            join(settings.ray, settings.workers, most, bundle)
        )
        log.info("Starting %d worker%s on %s.", cluster.size, "s"[: cluster.size > 1], cluster.name)
        yield Hosting(cluster, startup_s, resources)


def _failure(ended: Ended, timeout: float) -> Failure:
    if ended.how == "frozen":
        return timed_out(timeout)
    # Not retried: it has been run again already, alone.
    kind = "crash" if ended.how == "crashed" else "worker lost"
    return Failure(kind, f"{ended.cause}, also when this ran alone", ended.last_output)
