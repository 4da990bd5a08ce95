"""Starting a job's targets and judges, here or in workers, and asking them what they offer."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from synth_ai.config.arms import Arm, resolve_arms
from synth_ai.config.secrets import redactor_for
from synth_ai.config.settings import Settings
from synth_ai.errors import AppError, ConfigError
from synth_ai.inference.calls import Desk
from synth_ai.job import Job, all_judges, app_name, load_model_client, open_app, startup_seconds
from synth_ai.jsontext import mapping
from synth_ai.judges.loader import Judge
from synth_ai.judges.runner import Case, Judgement, JudgeRunner
from synth_ai.redaction import Redactor
from synth_ai.runtime.children import allow_open_files
from synth_ai.runtime.host import Host
from synth_ai.runtime.threads import run_in_thread
from synth_ai.runtime.watch import Watch, watched
from synth_ai.targets.outcomes import Outcome
from synth_ai.targets.target import Catalog, Target
from synth_ai.task._context import RolloutContext

if TYPE_CHECKING:
    from synth_ai.workers.targets import Hosting

log = logging.getLogger(__name__)

_SPARE_FILES = 128
_SPARE_CALLS = 64  # For episodes that have lent their place.
_SHUTDOWN_SECONDS_WHEN_INTERRUPTED = 3


class Runner(Protocol):
    """Where judges are called."""

    async def judge(self, judge: Judge, case: Case, desk: Desk) -> Judgement: ...


class Executor:
    def __init__(self, targets: Mapping[str, Target], judges: Runner, watch: Watch | None) -> None:
        """There is a `watch` if users' code runs in this process."""
        self._targets = targets
        self._judges = judges
        self._watch = watch

    def watch_over(self, limit_s: float, note: str, advice: str) -> None:
        if self._watch:
            self._watch.brief(limit_s, note, advice)

    async def rollout(
        self, arm: str, request: dict[str, Any], timeout: float, context: RolloutContext
    ) -> Outcome:
        watch = self._watch
        ticket = watch.begin(b"the app", request["env"]["seed"], timeout) if watch else 0
        try:
            return await self._targets[arm].rollout(request, timeout, context)
        finally:
            if watch:
                watch.end(ticket)

    async def judge(self, judge: Judge, case: Case, desk: Desk) -> Judgement:
        watch, who = self._watch, f"judge `{judge.name}`".encode(errors="replace")
        ticket = watch.begin(who, case.seed, judge.timeout) if watch else 0
        try:
            return await self._judges.judge(judge, case, desk)
        finally:
            if watch:
                watch.end(ticket)


@dataclass
class Setup:
    settings: Settings  # With the model filled in, if the app chose it.
    arms: list[Arm]
    catalogs: list[Catalog]  # One for each distinct target, the baseline's first.
    judges: list[Judge]
    executor: Executor
    redactor: Redactor


@contextlib.asynccontextmanager
async def set_up(job: Job, host: Host) -> AsyncIterator[Setup]:
    """Raises at once, with the cause, if a target cannot be reached or refuses the key."""
    arms = resolve_arms(job.settings)
    _allow_open_files(job.settings, arms)
    if job.settings.sandbox and not all(arm.is_in_process for arm in arms):
        log.warning(
            "`sandbox` does not reach a `url` or a `command`. Give it to `synth-ai serve` instead."
        )
    async with _resources(host) as resources:
        has_app = not job.targets and any(arm.is_in_process for arm in arms)
        hosting = await _workers(job, has_app, resources)
        settings = job.settings
        watch = None if hosting else _watch(settings, has_app, resources)
        if hosting and "concurrency" not in settings.model_fields_set:
            settings = settings.model_copy(update={"concurrency": hosting.workers})
        targets = job.targets or await _open_targets(job, arms, host, hosting, resources)
        if settings.record_calls or settings.gateway:
            from synth_ai.engine.gateway import through_gateway

            targets = await through_gateway(job, arms, targets, resources)
        timeout = startup_seconds(settings)
        distinct = {target.name: target for target in targets.values()}.values()
        catalogs = [await target.describe(arms[0].split, timeout) for target in distinct]
        if any(arm.model is None and not arm.command for arm in arms) and not job.targets:
            settings = settings.model_copy(update={"model": await _model(job, catalogs[0])})
        if has_app and not hosting:
            load_model_client(settings)
        rubric = mapping(catalogs[0].info.get("rubrics"))
        judges = all_judges(settings, job.judges, rubric)
        runner = await _runner(job, settings, rubric, host, hosting, resources)
        executor = Executor(targets, runner, watch)
        yield Setup(
            settings, resolve_arms(settings), catalogs, judges, executor, redactor_for(settings)
        )


@contextlib.asynccontextmanager
async def set_up_judges(
    job: Job, rubric: dict[str, Any] | None, host: Host
) -> AsyncIterator[Setup]:
    """A setup with no arms, for judging stored replies."""
    settings = job.settings
    judges = all_judges(settings, job.judges, rubric)
    async with _resources(host) as resources:
        hosting = await _workers(job, False, resources)
        watch = None if hosting else _watch(settings, False, resources)
        runner = await _runner(job, settings, rubric, host, hosting, resources)
        executor = Executor({}, runner, watch)
        yield Setup(settings, [], [], judges, executor, redactor_for(settings))


async def _workers(
    job: Job, has_app: bool, resources: contextlib.AsyncExitStack
) -> "Hosting | None":
    """None if the app and the judges are to run in this process."""
    settings = job.settings
    on_cluster = settings.ray and settings.ray.is_on
    if settings.workers and not (settings.ray and settings.ray.address):
        log.warning("--workers does nothing without --ray. For local processes, use --processes.")
    if not (on_cluster or settings.processes):
        return None
    if not (has_app or settings.judges):
        what = "Ray" if on_cluster else "--processes"
        log.warning(
            "%s is not used: it hosts apps and judges, and not a `url` or a `command`.", what
        )
        return None
    if on_cluster:
        from synth_ai.workers.ray.hosting import on_ray

        return await resources.enter_async_context(on_ray(job, startup_seconds(settings)))
    from synth_ai.workers.local import in_processes

    return await resources.enter_async_context(in_processes(job, startup_seconds(settings)))


def _watch(settings: Settings, has_app: bool, resources: contextlib.AsyncExitStack) -> Watch | None:
    if not (has_app or settings.judges):
        return None
    most_calls = 2 * settings.most_in_flight + _SPARE_CALLS
    return resources.enter_context(watched(most_calls, startup_seconds(settings)))


async def _open_targets(
    job: Job,
    arms: list[Arm],
    host: Host,
    hosting: "Hosting | None",
    resources: contextlib.AsyncExitStack,
) -> dict[str, Target]:
    targets: dict[str, Target] = {}
    # URLs first, so that they never see a one-off key made for an app in this process.
    for arm in arms:
        if arm.url:
            from synth_ai.targets.url import connect

            targets[arm.name] = await resources.enter_async_context(connect(arm.url))
        elif arm.command:
            from synth_ai.targets.command import CommandTarget

            targets[arm.name] = CommandTarget(arm.command)
    own = [arm for arm in arms if arm.is_in_process]
    if own and hosting:
        targets.update(await hosting.app(job, [arm.name for arm in own], app_name(job)))
    elif own:
        targets.update(await open_app(job, own, host, resources))
    return {arm.name: targets[arm.name] for arm in arms}


async def _runner(
    job: Job,
    settings: Settings,
    rubric: dict[str, Any] | None,
    host: Host,
    hosting: "Hosting | None",
    resources: contextlib.AsyncExitStack,
) -> Runner:
    if hosting and settings.judges:
        return await hosting.judges(job, settings, rubric)
    return resources.enter_context(contextlib.closing(JudgeRunner(host.user_loop)))


async def _model(job: Job, catalog: Catalog) -> str | None:
    offered = catalog.models
    if len(offered) > 1 and job.choose:
        return offered[await run_in_thread(job.choose, "Which model?", offered)]
    if catalog.default_model or len(offered) == 1:
        log.info("Using the app's default model, %s.", offered[0])
        return offered[0]
    if catalog.is_decorated:
        return None  # It may need none, and `policy.chat` says what to pass if it does.
    choices = f" It offers: {', '.join(offered)}." if offered else ""
    raise AppError(f"No model is set, and {catalog.name} has no default. Pass --model.{choices}")


def _allow_open_files(settings: Settings, arms: list[Arm]) -> None:
    in_flight = settings.most_in_flight
    allowed = allow_open_files(4 * in_flight + _SPARE_FILES)
    if allowed < in_flight + _SPARE_FILES and settings.concurrency != "auto":
        problem = (
            f"A concurrency of {in_flight} needs more open files than the limit of {allowed}. "
            "Raise it with `ulimit -n`, or lower --concurrency."
        )
        if not all(arm.is_in_process for arm in arms):
            raise ConfigError(problem)
        log.warning(problem)


@contextlib.asynccontextmanager
async def _resources(host: Host) -> AsyncIterator[contextlib.AsyncExitStack]:
    resources = contextlib.AsyncExitStack()
    try:
        yield resources
    finally:
        await _release(resources, host)


async def _release(resources: contextlib.AsyncExitStack, host: Host) -> None:
    """Shut down, but do not keep a user who has pressed Ctrl-C waiting for it."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as deadline:

            def hurry() -> None:
                if not deadline.expired():
                    deadline.reschedule(host.loop.time() + _SHUTDOWN_SECONDS_WHEN_INTERRUPTED)

            host.on_interrupt = hurry
            if host.interrupted_at is not None:
                hurry()
            try:
                await resources.aclose()
            finally:
                host.on_interrupt = lambda: None
