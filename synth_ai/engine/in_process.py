"""Making a job's app and judges ready in this process, which is the driver or a Ray worker."""

import contextlib
from collections.abc import Mapping
from typing import Any

from synth_ai.config.arms import Arm, resolve_arms, run_inference_url
from synth_ai.config.settings import Settings
from synth_ai.engine.host import Host
from synth_ai.engine.job import Job
from synth_ai.inference.keys import grant, origin
from synth_ai.judges.context import JudgeContext
from synth_ai.judges.loading import Judge, load_builtin
from synth_ai.targets.importing import explained
from synth_ai.targets.outcomes import Target

# `--timeout` is meant for rollouts, and a short one must not cut off an app that starts slowly.
_LEAST_STARTUP_SECONDS = 120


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
                rubric or None, url, baseline.model, settings.api_key_env, judge.api_key_env
            ),
        )
        for judge in settings.judges
    ]


def model_keys(settings: Settings, arm: Arm) -> dict[str, str]:
    """The keys of model servers that this arm's rollouts may use, by origin."""
    is_own_url = origin(arm.inference_url or "") == origin(run_inference_url(settings) or "")
    return grant(arm.inference_url, arm.api_key_env) if arm.api_key_env or is_own_url else {}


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
    timeout = startup_seconds(job.settings)
    await resources.enter_async_context(lifespan(app, name, host.user_loop, timeout))
    return {arm.name: AsgiTarget(app, name, host.user_loop, keys[arm.name]) for arm in arms}


def app_name(job: Job) -> str:
    assert job.app is not None
    return f"the app `{job.app.config.app_id}`"


def startup_seconds(settings: Settings) -> float:
    return max(settings.timeout, _LEAST_STARTUP_SECONDS)
