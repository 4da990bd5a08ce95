"""The process that runs the app, or the judges, for a supervisor, with the engine's own parts."""

import contextlib
import ctypes
import faulthandler
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from synth_ai import jsontext
from synth_ai.apps.loader import LoadedApp, load_app
from synth_ai.config.arms import resolve_arms
from synth_ai.config.settings import Settings
from synth_ai.errors import AppError, SynthError
from synth_ai.inference.calls import Desk
from synth_ai.job import Job, all_judges, load_job, load_judges, load_model_client, open_app
from synth_ai.judges.runner import JudgeRunner
from synth_ai.runtime.children import allow_open_files
from synth_ai.runtime.host import Host, run_hosted
from synth_ai.runtime.threads import has_runaway
from synth_ai.task._context import RolloutContext
from synth_ai.workers.assignment import APP, PROGRAMS, ROOT, Assignment
from synth_ai.workers.channel import SPENT, Channel, Ended, receive
from synth_ai.workers.exchange import Station

Perform = Callable[..., Awaitable[Any]]

_PR_SET_PDEATHSIG = 1
_SECONDS_TO_EXIT = 3
_STUCK = Ended("stuck", "a call blocks its event loop and cannot be interrupted")


def main() -> None:
    if sys.platform == "linux":  # End with the parent, even in code that never gives the GIL back.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    faulthandler.enable(dump := int(sys.argv[2]))
    os.set_inheritable(dump, False)
    link = socket.socket(fileno=int(sys.argv[1]))
    link.set_inheritable(False)
    del sys.argv[1:]
    assignment: Assignment = pickle.loads(receive(link))
    loaded: Job | SynthError
    try:
        loaded = replace(_load(assignment), private=assignment.private)
    except SynthError as error:
        loaded = error

    async def serve(host: Host) -> None:
        try:
            await _serve(await Channel.over(link), assignment, loaded, host)
        finally:
            # The app may never give the main thread back, or may have threads that never end.
            timer = threading.Timer(_SECONDS_TO_EXIT, os._exit, [0])
            timer.daemon = True
            timer.start()

    run_hosted(serve)


def _load(assignment: Assignment) -> Job:
    settings = assignment.settings
    is_bundled = settings.ray and settings.ray.is_on and not settings.ray.is_local
    base = os.path.abspath(ROOT) if is_bundled else ""
    for program in jsontext.loads(Path(PROGRAMS).read_text()) if base else ():
        os.chmod(program, 0o755)

    def here(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(here, value))
        is_path = isinstance(value, str) and os.path.isabs(value)
        return base + value if is_path and os.path.exists(base + value) else value

    os.environ.update({**assignment.variables, **os.environ, **assignment.overrides})
    os.chdir(here(assignment.folder))
    # The user's own folders go after the node's packages, as they do on the driver.
    folders = (base + folder for folder in assignment.import_path)
    sys.path += [folder for folder in folders if os.path.exists(folder) and folder not in sys.path]
    allow_open_files(4 * settings.most_in_flight + 128)
    settings = _relocated(settings, here)
    try:
        objects = assignment.objects and pickle.loads(assignment.objects)
    except Exception as error:
        raise AppError(f"what evaluate() was given cannot be loaded: {error!r}") from None
    if assignment.role != APP:
        return Job(settings, judges=load_judges(settings, objects or None))
    if found := assignment.app:
        path, root = Path(here(str(found.path))), Path(here(str(found.root)))
        return Job(settings, app=load_app(replace(found, path=path, root=root)))
    if assignment.objects:
        config: Any = objects
        return Job(settings, app=LoadedApp(config, Path(), [], []))
    return load_job(settings.model_copy(update={"judges": []}), None)


def _relocated(settings: Settings, here: Callable[[Any], Any]) -> Settings:
    def table(written: dict[str, Any]) -> dict[str, Any]:
        return {key: here(value) for key, value in written.items()}

    judges = [
        judge.model_copy(update={"path": here(judge.path), "options": table(judge.options)})
        for judge in settings.judges
    ]
    dataset = settings.dataset and table(settings.dataset)
    sandbox = settings.sandbox and settings.sandbox.model_copy(
        update={"read": list(map(here, settings.sandbox.read))}
    )
    return settings.model_copy(
        update={"judges": judges, "dataset": dataset, "sandbox": sandbox, "env_file": []}
    )


async def _serve(
    channel: Channel, assignment: Assignment, loaded: Job | SynthError, host: Host
) -> None:
    async with contextlib.AsyncExitStack() as resources:
        problem = None
        try:
            if isinstance(loaded, SynthError):
                raise loaded
            if assignment.role == APP:
                perform = await _app(loaded, host, resources)
            else:
                perform = _judges(loaded, assignment.rubric, host, resources)
        except SynthError as error:
            problem = error

        async def unless_stuck(*work: Any) -> Any:
            if has_runaway():  # It would slow every later call, and time some out.
                return SPENT
            try:
                return _STUCK if host.user_loop.is_stuck else await perform(*work)
            except AppError:
                if not host.user_loop.is_stuck:
                    raise
                return _STUCK

        station = resources.enter_context(contextlib.closing(Station(unless_stuck)))

        async def handle(verb: str, message: bytes = b"") -> bytes | None:
            if problem:
                raise problem
            if verb == "ready":
                return None
            return pickle.dumps(await station.handle(pickle.loads(message)))

        await channel.serve(handle)


async def _app(job: Job, host: Host, resources: contextlib.AsyncExitStack) -> Perform:
    arms = [arm for arm in resolve_arms(job.settings) if arm.is_in_process]
    targets = await open_app(job, arms, host, resources)
    load_model_client(job.settings)

    def perform(desk: Desk, arm: str, method: str, *arguments: Any) -> Any:
        context = [RolloutContext(desk)] if method == "rollout" else []
        return getattr(targets[arm], method)(*arguments, *context)

    return perform


def _judges(
    job: Job, rubric: dict[str, Any] | None, host: Host, resources: contextlib.AsyncExitStack
) -> Perform:
    judges = {judge.name: judge for judge in all_judges(job.settings, job.judges, rubric)}
    runner = resources.enter_context(contextlib.closing(JudgeRunner(host.user_loop)))
    return lambda desk, name, case: runner.judge(judges[name], case, desk)
