"""A run's side of --record-calls and --gateway."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from synth_ai.config.arms import Arm
from synth_ai.errors import ConfigError
from synth_ai.inference.gateway.server import Gateway, gateway_at
from synth_ai.job import Job, as_recorded
from synth_ai.targets.asgi import AsgiTarget
from synth_ai.targets.outcomes import Outcome
from synth_ai.targets.recorded import RecordedTarget
from synth_ai.targets.target import Catalog, Target
from synth_ai.task._context import RolloutContext

log = logging.getLogger(__name__)


class _AtAddress(Target):
    def __init__(self, target: Target, gateway: Gateway) -> None:
        self.name, self._target, self._gateway = target.name, target, gateway

    async def describe(self, split: str, timeout: float) -> Catalog:
        return await self._target.describe(split, timeout)

    async def rollout(
        self, request: dict[str, Any], timeout: float, context: RolloutContext
    ) -> Outcome:
        context.gateway = self._gateway
        return await self._target.rollout(request, timeout, context)


async def through_gateway(
    job: Job,
    arms: Sequence[Arm],
    opened: Mapping[str, Target],
    resources: contextlib.AsyncExitStack,
) -> dict[str, Target]:
    """The targets by arm. An app that we host is recorded where it runs, by `open_app`."""
    if job.targets:
        raise ConfigError("This kind of run cannot use `record_calls` or `gateway`.")
    targets = dict(opened)
    for arm in arms:
        if not arm.is_in_process:
            targets[arm.name] = as_recorded(targets[arm.name], job, arm)
    if not job.settings.gateway:
        return targets
    if not all(isinstance(each, AsgiTarget | RecordedTarget) for each in targets.values()):
        log.warning(
            "--gateway serves an app in this process, and with --record-calls a `url` or a "
            "`command`. An app in a worker process has a gateway of its own, on loopback."
        )
    host, _, port = job.settings.gateway.rpartition(":")
    gateway = await resources.enter_async_context(gateway_at(host.strip("[]"), int(port)))
    log.info("The gateway is at %s.", gateway.origin)
    return {name: _AtAddress(target, gateway) for name, target in targets.items()}
