"""Settings with the user's code that they name: loading it, and starting it in this process."""

import contextlib
import importlib
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from synth_ai import jsontext
from synth_ai.apps.built_in import built_in_app
from synth_ai.apps.dependencies import is_users, with_imports
from synth_ai.apps.discovery import Choose, locate_app
from synth_ai.apps.loader import LoadedApp, load_app
from synth_ai.apps.modules import explained
from synth_ai.config.arms import Arm, resolve_arms, run_inference_url
from synth_ai.config.settings import Settings
from synth_ai.inference.calls import POLICY
from synth_ai.inference.servers import find_url, grant, origin
from synth_ai.judges.inputs import JudgeContext
from synth_ai.judges.loader import Judge, load_builtin, load_judge
from synth_ai.runtime.envfiles import load_env_files, load_nearest_dotenv
from synth_ai.runtime.host import Host
from synth_ai.runtime.sandbox.settings import Confinement, SandboxSettings
from synth_ai.runtime.threads import run_in_thread
from synth_ai.runtime.watch import exits_replaced
from synth_ai.store.location import parse_location
from synth_ai.store.record import Origin, Run
from synth_ai.targets.target import Target

log = logging.getLogger(__name__)

Functions = Mapping[str, Callable[..., Any]]

# `--timeout` is meant for rollouts, and a short one must not cut off an app that starts slowly.
_LEAST_STARTUP_SECONDS = 120


@dataclass
class Job:
    settings: Settings
    config_file: Path | None = None
    app: LoadedApp | None = None
    judges: dict[str, Judge] = field(default_factory=dict)  # Built-in ones are made later.
    # Targets by arm, for a kind of run that brings its own.
    targets: dict[str, Target] = field(default_factory=dict)
    choose: Choose | None = None  # Asks the user, where there is one to ask.
    # A hash of each of the app's files, by its path from the app's folder.
    modules: dict[str, str] = field(default_factory=dict)
    private: tuple[str, ...] = ()  # In a worker, the driver's `private_paths`.
    run_id: str | None = None  # For its run, if that was chosen beforehand.
    takes_baselines_seeds: bool = True  # Unless it chooses some itself.

    @property
    def origin(self) -> Origin:
        env_files = self.app.env_files if self.app else self.settings.env_file
        app = self.app
        return Origin(
            folder=str(Path.cwd()),
            config_file=str(self.config_file.absolute()) if self.config_file else None,
            app=f"{app.path}:{app.config.app_id}" if app and app.path.suffix == ".py" else None,
            env_files=[str(Path(file).absolute()) for file in env_files],
        )

    @property
    def code_fingerprint(self) -> str | None:
        if self.app is None:
            return None
        files = [file for file in self.app.sources if file.is_file()]
        # By line, so that a checkout with other line ends is the same app.
        return jsontext.fingerprint([file.read_bytes().splitlines() for file in files])


@exits_replaced()
def load_job(
    settings: Settings,
    config_file: Path | None,
    *,
    app: LoadedApp | None = None,
    judges: Functions | None = None,
    choose: Choose | None = None,
) -> Job:
    """Import the app and the judges. Call this on the main thread, outside any event loop."""
    env_files = [Path(file).expanduser() for file in settings.env_file]
    load_nearest_dotenv()
    load_env_files(env_files)
    built_in = None
    if app is None and any(arm.is_in_process for arm in resolve_arms(settings)):
        if built_in := built_in_app(settings.app_id, vars(settings)):
            configs = [arm.env_config for arm in resolve_arms(settings) if arm.is_in_process]
            app, table = built_in.load(getattr(settings, built_in.id), config_file, configs)
            settings = settings.model_copy(update={built_in.id: table})
            own_seeds = {str(arm.sampling_seed) for arm in resolve_arms(settings)}
            if table.get("seed") is not None and own_seeds - {"None", str(table["seed"])}:
                log.warning("The dataset's `seed` is sent, and the policy config's is not.")
        else:
            app = load_app(locate_app(settings.app_id, choose=choose), env_files=env_files)
    if settings.dataset and not built_in:
        log.warning(
            "[eval.dataset] has no effect here: it sets up the built-in app `dataset`, which this "
            "process does not run. A served dataset has the table that `serve` was given."
        )
    modules = _modules_of(app) if app else {}
    judged = load_judges(settings, judges)
    return Job(settings, config_file, app, judged, choose=choose, modules=modules)


def _modules_of(app: LoadedApp) -> dict[str, str]:
    """Also those that it imports inside a function, or that something else imported first."""
    hashes = {}
    for file in sorted(with_imports(file for file in app.sources if file.is_file())):
        name = "." if file == app.path else os.path.relpath(file, app.path.parent)
        hashes[name] = _hash_of(file)
    return hashes


def changed_modules(run: Run) -> list[str]:
    """The files of the run's app that are not as they were. Nothing is imported."""
    app = Path((run.origin.app or "").rpartition(":")[0])
    hashes = run.app_info.modules if run.origin.app else {}
    files = {app if name == "." else app.parent / name: digest for name, digest in hashes.items()}
    return [str(file) for file, was in files.items() if file.is_file() and _hash_of(file) != was]


def _hash_of(file: Path) -> str:
    return jsontext.fingerprint(file.read_bytes().splitlines())


@exits_replaced()
def load_judges(settings: Settings, functions: Functions | None = None) -> dict[str, Judge]:
    return {
        judge.name: load_judge(judge, (functions or {}).get(judge.name))
        for judge in settings.judges
        if not judge.builtin
    }


def all_judges(
    settings: Settings, loaded: Mapping[str, Judge], rubric: dict[str, Any] | None
) -> list[Judge]:
    """The user's own judges and the built-in ones, in the order of the settings."""
    baseline = resolve_arms(settings)[0]
    url = run_inference_url(settings)
    return [
        loaded.get(judge.name)
        or load_builtin(
            judge,
            JudgeContext(
                rubric or None,
                url,
                baseline.model,
                settings.api_key_env,
                judge.api_key_env,
                settings.replay_only,
                settings.baseline,
                len(settings.arms) > 1,
            ),
        )
        for judge in settings.judges
    ]


def model_keys(settings: Settings, arm: Arm) -> dict[str, dict[str, str]]:
    """The keys of model servers that this arm's rollouts may use, by role and origin."""
    if settings.replay_only:
        return {}
    servers = {POLICY: (arm.inference_url, arm.api_key_env)} | {
        name: (role.config.get("inference_url"), role.api_key_env)
        for name, role in arm.roles.items()
    }
    own = origin(run_inference_url(settings) or "")
    return {
        role: grant(url, key_env)
        for role, (url, key_env) in servers.items()
        if key_env or origin(url or "") == own
    }


async def open_app(
    job: Job, arms: list[Arm], host: Host, resources: contextlib.AsyncExitStack
) -> dict[str, Target]:
    """Start the app in this process, as the target of each arm."""
    from synth_ai.targets.asgi import AsgiTarget, environment_key, lifespan
    from synth_ai.task.server import create_task_app

    assert job.app is not None
    keys = {arm.name: model_keys(job.settings, arm) for arm in arms}
    name = app_name(job)
    resources.enter_context(environment_key())
    with explained(f"Cannot build {name}"):
        app = create_task_app(job.app.config)
    confinement = await run_in_thread(confinement_of, job)
    timeout = startup_seconds(job.settings)
    await resources.enter_async_context(lifespan(app, name, host.user_loop, timeout))
    return {
        arm.name: as_recorded(
            AsgiTarget(app, name, host.user_loop, keys[arm.name], confinement), job, arm
        )
        for arm in arms
    }


def as_recorded(target: Target, job: Job, arm: Arm) -> Target:
    """The target itself, unless --record-calls sends its calls through the gateway."""
    if not job.settings.record_calls:
        return target
    from synth_ai.targets.recorded import RecordedTarget

    return RecordedTarget(target, model_keys(job.settings, arm), is_program=bool(arm.command))


def load_model_client(settings: Settings) -> None:
    """Ahead of the first call, or its loading would count as the first arm's latency."""
    arms = resolve_arms(settings)
    urls = {find_url(arm.inference_url) for arm in arms if arm.is_in_process and arm.model}
    if any(urls) and not settings.replay_only:
        importlib.import_module("synth_ai.inference.exchange")


def confinement_of(job: Job) -> Confinement:
    """A sandbox that the settings name is tried at once, whatever the app's code shows."""
    confinement = Confinement(job.settings.sandbox or SandboxSettings(), private_paths(job))
    if job.settings.sandbox:
        from synth_ai.runtime.sandbox.session import walls_for

        walls_for(confinement)
    return confinement


def private_paths(job: Job) -> tuple[str, ...]:
    """What no sandbox may see, wherever it lies."""
    paths = [*job.private, *job.origin.env_files, *filter(None, [job.origin.config_file])]
    if job.app and job.app.path.suffix == ".py" and is_users(job.app.path):
        paths.append(str(job.app.path.parent))
    if isinstance(store := parse_location(job.settings.trace_db), Path):
        paths += [f"{store}{ending}" for ending in ("", "-wal", "-shm")]
    return tuple(paths)


def app_name(job: Job) -> str:
    assert job.app is not None
    return f"the app `{job.app.config.app_id}`"


def startup_seconds(settings: Settings) -> float:
    return max(settings.timeout, _LEAST_STARTUP_SECONDS)
