"""Workers that are children of the driver: `--processes`."""

import contextlib
import logging
import os
import sys
from collections.abc import AsyncIterator
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from synth_ai.job import Job
from synth_ai.runtime.children import allow_open_files
from synth_ai.workers.assignment import assign_app, assign_judges
from synth_ai.workers.supervisor import Supervisor
from synth_ai.workers.targets import Hosting

log = logging.getLogger(__name__)

_FILES_OF_A_SUPERVISOR = 10
_SPARE_FILES = 128


class LocalCluster:
    name = "this machine"
    advice = "Try fewer --processes."

    def __init__(self, size: int) -> None:
        self.size = size
        import_path = [os.path.abspath(entry) for entry in sys.path]
        self._supervisors = [Supervisor(import_path) for _ in range(size)]

    async def ask(self, supervisor: int, method: str, *arguments: Any) -> Any:
        return await getattr(self._supervisors[supervisor], method)(*arguments)

    @staticmethod
    def dumps(value: Any) -> bytes:
        return bytes(cloudpickle.dumps(value))

    async def close(self) -> None:
        for supervisor in self._supervisors:
            supervisor.kill_all()
        for supervisor in self._supervisors:
            await supervisor.ended()


def check_portable(job: Job) -> None:
    """Raises AppError if the app or a judge cannot be sent to a child."""
    if job.app:
        assign_app(job, LocalCluster.dumps)
    assign_judges(job, job.settings, None, LocalCluster.dumps)


@contextlib.asynccontextmanager
async def in_processes(job: Job, startup_s: float) -> AsyncIterator[Hosting]:
    settings = job.settings
    assert settings.processes
    count, most = settings.processes, settings.most_in_flight
    if "concurrency" in settings.model_fields_set and count > most:
        log.warning("At a concurrency of %d, some of the %d processes idle.", most, count)
    allow_open_files(_FILES_OF_A_SUPERVISOR * count + _SPARE_FILES)
    async with contextlib.AsyncExitStack() as resources:
        cluster = LocalCluster(count)
        resources.push_async_callback(cluster.close)
        yield Hosting(cluster, startup_s, resources)
