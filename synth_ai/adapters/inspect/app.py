"""The built-in app `inspect:TASK`: each rollout is one sample, which Inspect runs."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastapi import HTTPException
from inspect_ai.event import ModelEvent
from inspect_ai.log import EvalSample

from synth_ai import jsontext
from synth_ai.adapters.inspect import samples, scores
from synth_ai.adapters.inspect.dataset import Samples, check_alike, settle
from synth_ai.adapters.inspect.evaluation import CannotRun, Evaluation
from synth_ai.adapters.inspect.models import PROVIDER, Cast, cast_of
from synth_ai.adapters.inspect.samples import OWN_SPLIT
from synth_ai.adapters.inspect.tasks import Built, Recipe, build, find_task
from synth_ai.apps.loader import LoadedApp
from synth_ai.config.arms import Arm, resolve_arms
from synth_ai.config.settings import Settings
from synth_ai.defaults import INSPECT_APP
from synth_ai.errors import AppError
from synth_ai.inference.calls import POLICY
from synth_ai.task._config import TaskAppConfig
from synth_ai.task.contracts import RolloutRequest
from synth_ai.task.decorator import task_app
from synth_ai.task.episode import Episode
from synth_ai.task.errors import http_exception
from synth_ai.task.policy import Policy

log = logging.getLogger(__name__)

_STAND_INS = {
    "scorer": "The model under test also graded its own answers. Give the task's grader a model "
    "of its own, usually in [eval.roles.grader].",
    "environment": "The model under test also played the task's environment, such as its user. "
    "Give that role a model of its own in [eval.roles.ROLE].",
}


class _Variant(NamedTuple):
    """The task as one arm has it."""

    built: Built
    samples: Samples


def load_inspect_app(
    address: str, settings: Settings, config_file: Path | None
) -> tuple[LoadedApp, Settings]:
    """The app, and the settings with what was left open filled in. It calls no model."""
    recipe = find_task(address, config_file)
    split = settings.split if "split" in settings.model_fields_set else OWN_SPLIT
    filled = {
        "app_id": f"{INSPECT_APP}:{recipe.address}",
        "env_config": {"split": split, **settings.env_config},
    }
    settings = settings.model_copy(update=filled)
    variants = _variants(recipe, [arm for arm in resolve_arms(settings) if arm.is_in_process])
    for notice in dict.fromkeys(n for v in variants.values() for n in _notices(v.built, settings)):
        log.warning("%s", notice)
    # Not the file itself, which is no task app for `resume` or a worker to load.
    path = Path(f"{recipe.file}@task") if recipe.file else Path()
    config = _app(f"{INSPECT_APP}:{recipe.name}", variants, has_judges=bool(settings.judges))
    return LoadedApp(config, path, list(map(Path, settings.env_file)), recipe.sources), settings


def _variants(recipe: Recipe, arms: Sequence[Arm]) -> dict[str, _Variant]:
    variants: dict[str, _Variant] = {}
    by_arguments: dict[str, Samples] = {}
    for arm in arms:
        cast = {POLICY: arm.model} | {name: r.config["model"] for name, r in arm.roles.items()}
        if (key := _variant_key(arm.env_config, cast)) in variants:
            continue
        arguments = dict(arm.env_config)
        if arguments["split"] == OWN_SPLIT:
            del arguments["split"]
        known = by_arguments.get(digest := _variant_key(arguments, {}))
        built = build(recipe, arguments, cast, loads=1 if known else 2)
        by_arguments[digest] = known or settle(recipe.name, *built.datasets)
        variants[key] = _Variant(built, by_arguments[digest])
    check_alike(recipe.name, list(by_arguments.values()))
    return variants


def _variant_key(env_config: Mapping[str, Any], cast: Cast) -> str:
    """A request's config also has the seed, as `index`."""
    return jsontext.fingerprint([{**env_config, "index": None}, cast])


def _notices(built: Built, settings: Settings) -> Iterator[str]:
    task = built.task
    if not (task.scorer or settings.judges):
        raise AppError(f"{task.name} has no scorer. Add one, or give the run a judge.")
    if task.epochs and task.epochs != settings.repeats:
        yield (
            f"The task asks for {task.epochs} epochs, and the run has --repeats {settings.repeats}."
        )
    if (limit := task.time_limit or task.working_limit) and limit >= settings.timeout:
        yield (
            f"The task gives a sample {limit} s, but --timeout fails it after "
            f"{settings.timeout:g} s."
        )
    if task.max_samples and task.max_samples < settings.most_in_flight:
        yield (
            f"The task runs at most {task.max_samples} samples at once. The others wait, which "
            "counts towards their latency and --timeout, so lower --concurrency."
        )
    if task.model:
        yield f"The run's model replaces the task's own, `{task.model}`."
    if task.early_stopping:
        yield "The task's own `early_stopping` is not applied. See --stop-when-decided."
    if settings.sandbox:
        yield "`sandbox` does not reach an Inspect task, which runs in the sandbox that it names."


def _app(app_id: str, variants: Mapping[str, _Variant], *, has_judges: bool) -> TaskAppConfig:
    first, evaluation = next(iter(variants.values())), Evaluation()
    keys, listed = list(first.samples.by_key), list(first.samples.by_key.values())

    def task_at(seed: int) -> dict[str, Any]:
        return samples.as_task(listed[seed], listed[seed].id, listed[seed].metadata)

    @task_app(app_id, tasks=task_at, description=first.built.task.description or "")
    async def play(_: Any, policy: Policy, episode: Episode) -> dict[str, Any]:
        built, own = variants[_variant_key(episode.config, cast_of(policy))]
        sample = own.by_key[keys[episode.seed]].model_copy(deep=True)
        try:
            done = await evaluation.run(built.task, sample, episode.repeat + 1, policy)
        except CannotRun as error:
            raise _failure(scores.Fault("cannot_run", str(error), ""), misconfigured=True) from None
        if done.error:
            raise _failure(scores.fault_of(done.error))
        result = scores.result_of(done, built.spec)
        if result["score"] is None and (built.task.scorer or not has_judges):
            raise _failure(scores.why_unscored(done, built.spec))
        policy._warnings += [*scores.warnings_on(done, built.spec), *_stand_ins(done, policy)]
        return result

    plain: TaskAppConfig = vars(play)["task_app_config"]
    content = jsontext.fingerprint(list({v.samples.content: None for v in variants.values()}))

    def describe_taskset(split: str | None = None) -> dict[str, Any]:
        size = {"size": len(keys), "bounded": True}
        own = {"content_hash": content, "scorer": scores.first_scorer(first.built.spec)}
        return {**plain.describe_taskset(split), **size, **own}

    def provide_task_instances(seeds: Sequence[int], split: str | None = None) -> list[Any]:
        infos: list[dict[str, Any]] = plain.provide_task_instances(seeds, split)
        for seed, info in zip(seeds, infos, strict=True):
            digest = samples.gist(listed[seed])
            info.update(task_key=keys[seed], task_hash=digest, task_check=digest)
        return infos

    async def rollout(request: RolloutRequest, http_request: Any = None) -> Any:
        seed = request.env.seed or 0
        if request.task_hash not in (None, samples.gist(listed[seed])):
            problem = f"{app_id} has another sample for seed {seed} in this process than planned."
            raise http_exception(409, "task_changed", problem)
        return await plain.rollout(request.model_copy(update={"task_hash": None}), http_request)

    plain.base_task_info.task.version = str(first.built.task.version)
    return dataclasses.replace(
        plain,
        describe_taskset=describe_taskset,
        provide_task_instances=provide_task_instances,
        rollout=rollout,
        shutdown_hooks=[evaluation.close],
    )


def _stand_ins(sample: EvalSample, policy: Policy) -> list[str]:
    """Inspect gives the model under test every role that has none of its own."""
    own = f"{PROVIDER}/{policy.model}"
    calls = (event for event in sample.events if isinstance(event, ModelEvent))
    origins = {call.origin for call in calls if call.model == own and not call.role}
    return [warning for origin, warning in _STAND_INS.items() if origin in origins]


def _failure(fault: scores.Fault, *, misconfigured: bool = False) -> HTTPException:
    raised = {"type": fault.kind, "traceback": fault.traceback}
    extra = {"exception": raised, "retryable": False, "misconfigured": misconfigured}
    return http_exception(500, "app_error", fault.message, extra=extra)
