"""Making a Ray cluster ready for one job."""

import contextlib
import logging
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from synth_ai.config.settings import MOST_WITH_AUTO
from synth_ai.job import Job
from synth_ai.runtime.threads import run_in_thread
from synth_ai.workers.ray.bundle import write_bundle
from synth_ai.workers.ray.cluster import check_reachable, join
from synth_ai.workers.targets import Hosting

log = logging.getLogger(__name__)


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
