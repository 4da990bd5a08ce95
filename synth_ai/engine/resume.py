"""Going on with a stored run: checking that nothing changed, extending it, judging it again."""

import contextlib
import itertools
import logging
import operator
import os
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection

from synth_ai.config.secrets import secret_sources, without_candidates, without_secrets
from synth_ai.config.seeds import format_seeds, parse_seeds
from synth_ai.config.settings import Settings
from synth_ai.defaults import FIRST_SCORER_VERSION, OFFICIAL
from synth_ai.engine.control import Observer
from synth_ai.engine.crashes import forget_crash, past_any_crash
from synth_ai.engine.earlier_runs import advice_to_replay, with_new_baseline
from synth_ai.engine.filters import require_column
from synth_ai.engine.matchups import no_such_score
from synth_ai.engine.plan import count_repeats, describe_app, lay_out
from synth_ai.engine.run import Ending, Work, work_on
from synth_ai.engine.seeds import TaskSpool, check_size, choose_seeds
from synth_ai.engine.setup import Setup, set_up, set_up_judges
from synth_ai.engine.stopwatch import UNTIMED, Stopwatch
from synth_ai.engine.stored_job import follow_move
from synth_ai.errors import ConfigError
from synth_ai.job import Job, changed_modules
from synth_ai.judges.loader import Judge
from synth_ai.judges.versions import are_alike
from synth_ai.runtime.host import Host
from synth_ai.runtime.sandbox.settings import SandboxSettings
from synth_ai.store import batches, figures
from synth_ai.store.database import Database
from synth_ai.store.lookups import ScoreName
from synth_ai.store.record import REPORTING, Change, Run
from synth_ai.store.runs import PlannedSlot, Task, extend_run, find_run, save_run
from synth_ai.store.search import metric_names
from synth_ai.store.slots import repeats_by_seed, tasks_after
from synth_ai.targets.target import SEEDS_AT_ONCE

log = logging.getLogger(__name__)

_METRICS_NAMED = 50

# Settings that change how a run goes or is reported, but not what any result means.
_FREE_SETTINGS = frozenset(
    {
        *("concurrency", "timeout", "retries", "max_per_minute", "max_error_rate", "prices"),
        *("budget_tokens", "budget_usd", "budget_seconds", "seeds", "repeats", "limit", "sample"),
        *("name", "env_file", "trace_db", "url", "api_key_env", "judges", "score_range"),
        *("ray", "workers", "processes", "outage_seconds", "replay_only"),
        "gateway",
        *("group_by", "cluster_by", "fail_under", "fail_on_regression", "margin", "corrected"),
    }
)


def resume_run(run_id: str, *, allow_changed: bool = False, stopwatch: Stopwatch = UNTIMED) -> Work:
    """The work of finishing the run's rollouts and judgements."""
    return partial(_resume, run_id, allow_changed, stopwatch)


def rescore_run(run_id: str, *, force: bool = False) -> Work:
    """The work of applying a job's judges to the stored replies, with no app and no rollout."""
    return partial(_rescore, run_id, force)


async def _resume(
    run_id: str,
    allow_changed: bool,
    stopwatch: Stopwatch,
    job: Job,
    database: Database,
    host: Host,
    observer: Observer,
) -> Ending:
    async with (
        _taken(database, run_id) as run,
        set_up(await past_any_crash(job, database, run), host) as setup,
    ):
        follow_move(run)
        if [arm.model for arm in setup.arms] != [arm.model for arm in run.arms]:
            # Not even with --allow-changed: the new rollouts would go by the old model's name.
            raise ConfigError(f"The `model` of run {run.id} cannot change. Start a new run.")
        with contextlib.closing(TaskSpool()) as tasks:
            settings = without_secrets(setup.settings.model_dump(), setup.redactor)
            for key, value in without_candidates(
                setup.settings.model_dump(), setup.redactor
            ).items():
                if run.settings.get(key) == value:  # It is the same, with a word masked by 1.1.0.
                    run.settings[key] = settings[key]
            for arm in run.settings["arms"].values():
                arm.setdefault("roles", {})  # 1.1.0 had none.
            if run.settings.get("dataset") and "scorer_version" in (settings["dataset"] or {}):
                run.settings["dataset"].setdefault("scorer_version", FIRST_SCORER_VERSION)
            changed_seeds = await _changed_seeds(database, run, setup)
            mended = _changed_means(run, job, setup, settings)
            # With no result yet there is nothing to mix, so what stopped the run may be mended.
            changes = mended if await _has_results(database, run) else []
            if changes := changes + _changes(run, job, setup, settings, changed_seeds):
                if not allow_changed:
                    if settings["score"] != run.settings["score"]:
                        await database.read(_require_score, run, settings["score"], setup.judges)
                    raise ConfigError(
                        f"Run {run.id} cannot go on, since {' and '.join(changes)} changed. "
                        "Undo that, start a new run, or pass --allow-changed to mix the results."
                        + await advice_to_replay(database, run, settings)
                    )
                run.changes.append(Change(time.time(), changes))
            new_slots = await _extension(database, run, setup, settings, tasks)
            run.settings = settings
            run.origin.secrets = secret_sources(setup.settings)
            run.origin.env_files = list(dict.fromkeys(job.origin.env_files + run.origin.env_files))
            files, run.app_info = run.app_info.files, describe_app(job, setup)
            if not (changes or mended):
                # A file that a command has made meanwhile, such as its log, is no part of it.
                run.app_info.files = files
            retired = _adopt(run, setup.judges)
            await database.write(_update, run, retired, changed_seeds, tasks, new_slots)
        if setup.settings.processes:  # That is stored now.
            forget_crash(database, run)
        return Ending(run, await work_on(database, run, setup, host, observer, stopwatch))


async def _rescore(
    run_id: str, force: bool, job: Job, database: Database, host: Host, observer: Observer
) -> Ending:
    async with (
        _taken(database, run_id) as run,
        set_up_judges(
            await past_any_crash(await with_new_baseline(job, database, run), database, run),
            run.app_info.rubric,
            host,
        ) as setup,
    ):
        if not setup.judges:
            raise ConfigError(
                f"Run {run.id} has no judges. Name a file of them with --config."
                + await advice_to_replay(database, run)
            )
        if files := changed_modules(run):
            log.warning(
                "The app's code (%s) has changed, and `rescore` leaves the app's own scores as "
                "they are.%s",
                ", ".join(files),
                await advice_to_replay(database, run),
            )
        stored = without_secrets(setup.settings.model_dump(), setup.redactor)
        by_name = {judge["name"]: judge for judge in run.settings["judges"] + stored["judges"]}
        run.settings["judges"] = list(by_name.values())
        terms = {key: stored[key] for key in REPORTING if key in stored}
        if run.terms.stop_when_decided and terms["score"] != run.settings["score"]:
            raise ConfigError(f"Run {run.id} stops when decided, so its `score` cannot change.")
        if terms["score"] != run.settings["score"]:
            await database.read(_require_score, run, terms["score"], setup.judges)
        run.settings |= terms
        await database.write(_update, run, _adopt(run, setup.judges, force), [], [], [])
        return Ending(run, await work_on(database, run, setup, host, observer, judges_anew=force))


def _require_score(connection: Connection, run: Run, score: str, judges: list[Judge]) -> None:
    """For when no rollout follows that could bring a new metric."""
    known = list(dict.fromkeys([OFFICIAL, *run.judges, *(judge.name for judge in judges)]))
    metric = ScoreName(score, is_metric=True)
    is_metric = any(figures.has_score(connection, run.id, arm, metric) for arm in run.models)
    if score not in known and not is_metric:
        known += metric_names(connection, run.id, _METRICS_NAMED)
        raise ConfigError(no_such_score(score, known))


@contextlib.asynccontextmanager
async def _taken(database: Database, run_id: str) -> AsyncIterator[Run]:
    """The run as it is once no other process can change it."""
    async with database.exclusive((await find_run(database, run_id)).lock_name):
        yield await find_run(database, run_id)


async def _changed_seeds(database: Database, run: Run, setup: Setup) -> list[Task]:
    """The tasks that are no longer what the run stored, as they are now."""
    changed, after = [], None
    while page := await database.read(tasks_after, run.id, after, SEEDS_AT_ONCE):
        stored = [task for task in page if task.hash is not None]
        now = await setup.catalogs[0].tasks([task.seed for task in stored])
        changed += [
            new._replace(metadata=setup.redactor.tree(new.metadata))
            for old, new in zip(stored, now, strict=True)
            if old.hash != new.hash
        ]
        after = page[-1].seed
    return changed


async def _has_results(database: Database, run: Run) -> bool:
    return not run.retry_failed or await _has_scores(database, run)


async def _has_scores(database: Database, run: Run) -> bool:
    counts = await database.read(figures.arm_counts, run.id)
    return any(arm.scored for arm in counts.values())


def _changed_means(run: Run, job: Job, setup: Setup, settings: dict[str, object]) -> list[str]:
    """Changes in what gives the results, which leave the plan as it is."""
    before, now, changes = run.app_info, describe_app(job, setup), []
    if job.app and job.modules and before.modules:
        files = [
            os.path.normpath(job.app.path if name == "." else job.app.path.parent / name)
            for name, digest in before.modules.items()
            if job.modules.get(name, digest) != digest
        ]
        code = f"the app's code ({', '.join(files)})" if files else None
    elif before.code != now.code:  # All that a run of 1.1.0 has.
        code = f"the app's code ({job.app.path})" if job.app else "the app"
    else:
        code = None
    if code:
        changes.append(code)
    elif before.service != now.service:
        changes.append("the app's id or version")
    changes += [
        f"the program ({name})"
        for name, digest in before.files.items()
        if now.files.get(name) != digest
    ]
    if run.settings["inference_url"] != settings["inference_url"]:
        changes.append("the setting `inference_url`")
    before_and_now = (each.get("sandbox") or {} for each in (run.settings, settings))
    if operator.ne(*map(SandboxSettings.model_validate, before_and_now)):
        changes.append("the setting `sandbox`")
    return changes


def _changes(
    run: Run, job: Job, setup: Setup, settings: dict[str, object], tasks: Sequence[Task]
) -> list[str]:
    before, now, changes = run.app_info, describe_app(job, setup), []
    if tasks:
        seeds = format_seeds(parse_seeds([task.seed for task in tasks[:20]]))
        changes.append(f"the data (seed {seeds}{' and more' if len(tasks) > 20 else ''})")
    elif before.content != now.content:
        changes.append("the dataset")
    elif before.data != now.data and not (before.hashes_tasks and now.hashes_tasks):
        changes.append("the data (the app's task set)")
    changes += [f"judge `{judge.name}`" for judge in setup.judges if _has_changed(run, judge)]
    return changes + [
        f"the setting `{key}`"
        for key, value in settings.items()
        if key not in {*_FREE_SETTINGS, "inference_url", "sandbox"}
        and run.settings.get(key, value) != value
    ]


async def _extension(
    database: Database, run: Run, setup: Setup, stored: dict[str, object], tasks: TaskSpool
) -> Iterable[PlannedSlot]:
    """The slots that new `seeds` or `repeats` add. The tasks of new seeds go into `tasks`."""
    settings, before = setup.settings, run.settings
    has_new_seeds = any(before[key] != stored[key] for key in ("seeds", "limit", "sample"))
    if not has_new_seeds and before["repeats"] == settings.repeats:
        return []
    _check_extension(run, settings)
    planned = await database.read(repeats_by_seed, run.id, setup.arms[0].name)
    repeats = {
        seed: max(count // before["repeats"], 1) * settings.repeats
        for seed, count in planned.items()
    }
    if has_new_seeds:
        for key in ("limit", "sample"):
            if stored[key] and stored[key] == before[key] and stored["seeds"] != before["seeds"]:
                message = "The run's `%s = %s` cuts these seeds too. Raise it with --set %s=N."
                log.warning(message, key, stored[key], key)
        repeats |= count_repeats(await choose_seeds(setup, settings, tasks), settings)
        tasks.keep_only(repeats.keys() - planned.keys())
    check_size(sum(repeats.values()), settings)
    slots = lay_out(repeats.items(), planned, [arm.name for arm in setup.arms])
    first = list(itertools.islice(slots, 1))
    if first and await _has_scores(database, run):
        # Whoever extends a run may have seen its scores, which a comparison must allow for.
        run.extended_at.append(time.time())
    return itertools.chain(first, slots)


def _check_extension(run: Run, settings: Settings) -> None:
    if run.kind != "eval":
        raise ConfigError(f"A {run.kind} run has a fixed design, and cannot be extended.")
    if settings.repeats < run.terms.repeats:
        raise ConfigError(f"Run {run.id} already has {run.terms.repeats} repeats.")
    if settings.stop_when_decided and settings.repeats != run.terms.repeats:
        raise ConfigError("A run that stops when decided can take more seeds, but no more repeats.")


def _update(
    connection: Connection,
    run: Run,
    retired: dict[str, str],
    changed_tasks: Sequence[Task],
    new_tasks: Iterable[Task],
    new_slots: Iterable[PlannedSlot],
) -> None:
    for name, new_name in retired.items():
        batches.rename_judge(connection, run.id, name, new_name)
    batches.replace_tasks(connection, run.id, changed_tasks)
    extend_run(connection, run.id, new_tasks, new_slots)
    for setting in ("group_by", "cluster_by"):
        if key := run.settings.get(setting):  # Once stored, a misspelt one would fail every report.
            _require_key(connection, run, setting, key)
    save_run(connection, run)


def _require_key(connection: Connection, run: Run, setting: str, key: str) -> None:
    keys: dict[str, Any] = {}
    for _, columns in figures.task_columns(connection, run.id):
        keys |= columns
        if key in keys:
            return
    require_column(setting, key, list(keys), None)


def _adopt(run: Run, judges: Sequence[Judge], force: bool = False) -> dict[str, str]:
    """Make these the run's judges. Gives the new names for the scores of those that changed."""
    retired = {}
    for judge in judges:
        if judge.name in run.judges and (force or _has_changed(run, judge)):
            retired[judge.name] = _retire(run, judge.name)
        run.judges[judge.name] = judge.version
    return retired


def _has_changed(run: Run, judge: Judge) -> bool:
    stored = run.judges.get(judge.name, judge.version)
    return stored is None or not are_alike(stored, judge.version)


def _retire(run: Run, name: str) -> str:
    """Keep a changed judge's earlier scores, as `name@1`, `name@2` and so on."""
    number = 1
    while f"{name}@{number}" in run.judges:
        number += 1
    run.judges[f"{name}@{number}"] = None
    if name in run.rivals:
        run.rivals[f"{name}@{number}"] = run.rivals.pop(name)
    return f"{name}@{number}"
