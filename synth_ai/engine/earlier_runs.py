"""The stored runs that a new one builds on: its baseline, and the run that it replays."""

import itertools
import logging
from dataclasses import replace
from typing import Any

from synth_ai.config.arms import resolve_arms, run_inference_url
from synth_ai.config.seeds import ALL, format_seeds, parse_seeds
from synth_ai.config.settings import Settings
from synth_ai.engine.commands import replay_command
from synth_ai.engine.matchups import Side, find_sides, match_seeds
from synth_ai.errors import ConfigError, StoreError
from synth_ai.job import Job
from synth_ai.redaction import MASK
from synth_ai.store.calls import has_calls
from synth_ai.store.database import Database
from synth_ai.store.figures import arm_counts
from synth_ai.store.record import Run
from synth_ai.store.runs import find_run, list_runs
from synth_ai.store.slots import repeats_by_seed

log = logging.getLogger(__name__)


async def with_baseline(job: Job, database: Database) -> tuple[Job, Side | None]:
    """Pin the baseline before `latest` comes to mean this run. Its seeds are the default."""
    settings = job.settings
    if not settings.baseline:
        return job, None
    baseline, *others = await find_sides(database, settings.baseline)
    names_arm = len(baseline.run.arms) > 1 and not others
    changes = {"baseline": baseline.reference if names_arm else baseline.run.id}
    if job.takes_baselines_seeds:
        changes |= await _default_seeds(settings, database, baseline.run, baseline.arm)
    return replace(job, settings=settings.model_copy(update=changes)), baseline


async def with_new_baseline(job: Job, database: Database, run: Run) -> Job:
    """Give a stored run the job's baseline, if that is another."""
    if job.settings.baseline == run.terms.baseline:
        return job
    job, baseline = await with_baseline(job, database)
    if job.settings.baseline != run.terms.baseline and run.terms.stop_when_decided:
        raise ConfigError(f"Run {run.id} stops when decided, so its baseline cannot change.")
    if baseline and baseline.run.id == run.id:
        raise ConfigError(f"Run {run.id} cannot be its own baseline. Name another run.")
    if baseline:
        await database.read(match_seeds, baseline.run, run)
    run.settings["baseline"] = job.settings.baseline
    return job


async def with_replay(job: Job, database: Database) -> Job:
    """Pin the run to replay likewise. Its seeds, repeats and model are the default."""
    settings = job.settings
    if not settings.replay:
        return job
    source = await find_run(database, settings.replay)
    if not await database.read(has_calls, source.id):
        raise ConfigError(
            f"Run {source.id} has no stored model calls to replay. Calls are stored when they go "
            "through `policy`, the gateway or an `llm` judge, and were not by version 1.1.0 and "
            "earlier."
        )
    arms = resolve_arms(settings)
    if away := [arm.name for arm in arms if not (arm.is_in_process or settings.record_calls)]:
        problem = "A `url` or a `command` makes its own calls, which cannot be replayed"
        if settings.replay_only or (len(away) == len(arms) and not settings.judges):
            raise ConfigError(
                f"{problem}. Pass --record-calls, run the app in this process, or leave out "
                "--replay."
            )
        log.warning("%s: those of %s are paid for again.", problem, ", ".join(away))
    taken: dict[str, Any] = await _default_seeds(settings, database, source, source.arms[0].name)
    if "repeats" not in settings.model_fields_set and source.terms.repeats > 1:
        taken["repeats"] = source.terms.repeats
    if not any(arm.model for arm in arms):
        taken |= _default_model(settings, source)
    if taken:
        log.info("As in run %s: %s.", source.id, ", ".join(f"{k} {v}" for k, v in taken.items()))
    return replace(job, settings=settings.model_copy(update={**taken, "replay": source.id}))


async def replayed_run(run: Run, database: Database) -> Run | None:
    if not run.terms.replay:
        return None
    try:
        return await find_run(database, run.terms.replay)
    except StoreError:
        log.warning("Run %s, which this one replays, has been deleted.", run.terms.replay)
        return None


async def refuse_if_replayed(database: Database, source: Run) -> None:
    """A replay copies each call as it uses it, so it needs its source until it has ended."""
    for run in await list_runs(database):
        if run.terms.replay != source.id or run.is_finished:
            continue
        arms = await database.read(arm_counts, run.id)
        if run.status != "incomplete" or any(counts.pending for counts in arms.values()):
            raise ConfigError(
                f"Run {run.id} is unfinished, and would pay again for the calls that it replays "
                f"from run {source.id}. Resume or delete it first."
            )


def sees_every_call(run: Run) -> bool:
    """Whether all its arms can be answered from the store."""
    settings = Settings.model_validate(run.settings)
    return settings.record_calls or all(arm.is_in_process for arm in resolve_arms(settings))


async def advice_to_replay(
    database: Database, run: Run, asked: dict[str, Any] | None = None
) -> str:
    """A line to follow a message, if the run has calls that a changed app could be graded on.

    `asked` has the settings that a `resume` was to go on with.
    """
    if run.kind != "eval" or not run.may_replay or not await database.read(has_calls, run.id):
        return ""
    if not sees_every_call(run):
        return ""
    settings = await _with_all_seeds(database, run, asked or run.settings)
    command = replay_command(database, replace(run, settings=settings))
    return f"\nTo run the app as it is now, and pay only for new calls: {command}"


async def _with_all_seeds(database: Database, run: Run, settings: dict[str, Any]) -> dict[str, Any]:
    """A run's `seeds` are those that were added last, and a new run needs them all."""
    added = settings["seeds"]
    if added == ALL or (added == run.settings["seeds"] and not run.extended_at):
        return settings
    seeds = set(await database.read(repeats_by_seed, run.id, run.arms[0].name))
    if added != run.settings["seeds"]:
        seeds.update(itertools.chain(*parse_seeds(added)))
    elif settings["limit"] or settings["sample"]:
        return settings
    cuts = {key: len(seeds) for key in ("limit", "sample") if settings[key]}
    return settings | cuts | {"seeds": format_seeds(parse_seeds(sorted(seeds)))}


async def _default_seeds(
    settings: Settings, database: Database, run: Run, arm: str
) -> dict[str, str]:
    chosen = (settings.seeds, settings.metadata, settings.metadata_sql, settings.sample)
    if any(chosen) or settings.limit:
        return {}
    seeds = await database.read(repeats_by_seed, run.id, arm)
    return {"seeds": format_seeds(parse_seeds(sorted(seeds)))}


def _default_model(settings: Settings, source: Run) -> dict[str, str]:
    models = {arm.model for arm in source.arms}
    if len(models) > 1:
        raise ConfigError(
            f"Run {source.id} has several models. Say with --model which of them to replay: "
            f"{', '.join(sorted(map(str, models)))}."
        )
    url = run_inference_url(Settings.model_validate(source.settings))
    taken = {"model": models.pop(), "inference_url": None if run_inference_url(settings) else url}
    return {key: value for key, value in taken.items() if value and MASK not in value}
