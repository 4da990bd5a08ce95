"""`paired run` as the engine's job and plan, new or stored: the frozen order, with no retry."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from synth_ai.config.layers import check
from synth_ai.config.settings import Settings
from synth_ai.engine.control import Observer
from synth_ai.engine.plan import Plan, new_run
from synth_ai.engine.resume import resume_run
from synth_ai.engine.run import Ending, Work, start_run
from synth_ai.engine.seeds import TaskSpool, collect_tasks
from synth_ai.engine.setup import Setup
from synth_ai.engine.stored_job import as_stored, restore_settings
from synth_ai.errors import ConfigError, DataError
from synth_ai.job import Job, load_judges
from synth_ai.paired.documents import canonical, new_file, refuse_existing
from synth_ai.paired.protocol import ARMS, Protocol, load_protocol
from synth_ai.paired.runner.adapter import Adapter, load_adapter
from synth_ai.paired.runner.output import Follower, run_named_in, write_records
from synth_ai.paired.runner.stored_run import KIND, Experiment, protocol_of
from synth_ai.paired.runner.target import AdapterTarget
from synth_ai.redaction import secret_variables
from synth_ai.runtime.envfiles import load_env_files, load_nearest_dotenv
from synth_ai.runtime.host import Host
from synth_ai.store.database import Database, open_database
from synth_ai.store.location import parse_location
from synth_ai.store.record import Run
from synth_ai.store.runs import PlannedSlot, find_run, list_runs, save_run
from synth_ai.targets.target import Target
from synth_ai.tomlfiles import trace_db_location

MAX_TIMEOUT_SECONDS = 86_400
# Shorter keys are stand-ins such as `lm-studio`, which a protocol may well hold as words.
_LEAST_KEY_LENGTH = 16
_FREE_SETTINGS = (
    *("timeout", "concurrency", "max_per_minute", "max_error_rate", "env_file", "name", "prices"),
    *("budget_tokens", "budget_usd", "budget_seconds", "trace_db"),
)


def prepare(
    protocol_path: Path,
    adapter_path: Path,
    output: Path,
    given: Mapping[str, Any],
    *,
    resume: bool,
    allow_changed: bool,
) -> tuple[Job, Work, str]:
    """The job, its work and the store's location. All is checked, and nothing yet created."""
    protocol, protocol_hash = load_protocol(protocol_path)
    if not resume:
        refuse_existing(output, "Give --output a new name, or go on with it by --resume")
    adapter = load_adapter(adapter_path, protocol, Path.cwd())
    location = trace_db_location(given.get("trace_db"))
    if isinstance(place := parse_location(location), Path) and place.resolve() == output.resolve():
        raise ConfigError("--output and --trace-db must be different files.")
    experiment = Experiment.new(protocol, protocol_hash, adapter, output)
    if resume and (run := asyncio.run(_run_of(output, protocol, location))):
        job = restored_job(run, as_stored(dict(given)), adapter)
        return job, partial(_go_on, run, experiment, allow_changed), location
    return new_job(protocol, adapter, given), partial(_start, protocol, experiment), location


async def _run_of(output: Path, protocol: Protocol, location: str) -> Run | None:
    """None if the file is empty and has no run, as when the first try was killed at its start."""
    named, path, place = run_named_in(output), os.path.abspath(output), parse_location(location)
    runs = []
    if place and (not isinstance(place, Path) or place.exists()):
        async with open_database(location, create=False) as database:
            runs = [run for run in await list_runs(database) if run.kind == KIND]
    for run in runs:
        if run.id == named or (named is None and Experiment.of(run).output == path):
            if Experiment.of(run).protocol_sha256 != protocol.sha256:
                raise DataError(f"{output} belongs to run {run.id}, which has another protocol.")
            return run
    if output.is_file() and not output.stat().st_size:
        output.unlink()
        return None
    raise DataError(
        f"There is nothing to resume: no run in the trace database wrote {output}. "
        "Pass the --trace-db and --output that the run began with."
    )


async def _start(
    protocol: Protocol,
    experiment: Experiment,
    job: Job,
    database: Database,
    host: Host,
    observer: Observer,
) -> Ending:
    output, follower = Path(experiment.output), Follower(database, observer)
    with new_file(output):
        pass
    try:
        return await start_run(job, database, host, follower, partial(_plan, protocol, experiment))
    finally:
        await follower.aclose()
        if not follower.has_begun:
            output.unlink(missing_ok=True)


async def _plan(
    protocol: Protocol, experiment: Experiment, job: Job, setup: Setup, tasks: TaskSpool
) -> Plan:
    seeds = {task_id: seed for seed, task_id in enumerate(protocol.tasks)}
    await collect_tasks(setup, seeds.values(), tasks)
    run = new_run(KIND, job, setup)
    run.retry_failed, run.extra = False, experiment.as_extra()
    slots = (PlannedSlot(s.variant, seeds[s.task_id], s.repeat - 1) for s in protocol.order)
    return Plan(run, tasks, slots)


async def _go_on(
    run: Run,
    experiment: Experiment,
    allow_changed: bool,
    job: Job,
    database: Database,
    host: Host,
    observer: Observer,
) -> Ending:
    async with database.exclusive(run.lock_name):
        run = await find_run(database, run.id)
        run.mark_if_killed()
        run.extra = experiment.as_extra()  # The files may have moved.
        await write_records(database, run)
        await database.write(save_run, run)
    async with contextlib.aclosing(Follower(database, observer)) as follower:
        return await resume_run(run.id, allow_changed=allow_changed)(job, database, host, follower)


def new_job(protocol: Protocol, adapter: Adapter, given: Mapping[str, Any]) -> Job:
    table = {
        "app_id": protocol.id,
        "model": protocol.spec["model"]["name"],
        "arms": {arm: {} for arm in ARMS},
        "split": "frozen",
        "seeds": f"0-{len(protocol.tasks) - 1}",
        "repeats": protocol.repeats,
        "retries": 0,
        **given,
        "trace_db": trace_db_location(given.get("trace_db")),
    }
    _check_given(given)
    settings = check(table, None, given)
    load_nearest_dotenv()
    load_env_files([Path(file).expanduser() for file in settings.env_file])
    _refuse_keys(protocol)
    return _job(settings, protocol, adapter)


def restored_job(run: Run, given: Mapping[str, Any], adapter: Adapter | None = None) -> Job:
    """Without `adapter`, the run's own is read again."""
    _check_given(given)
    settings, protocol = restore_settings(run, given), protocol_of(run)
    adapter = adapter or load_adapter(
        Path(Experiment.of(run).adapter), protocol, Path(run.origin.folder)
    )
    return _job(settings, protocol, adapter)


def _job(settings: Settings, protocol: Protocol, adapter: Adapter) -> Job:
    targets: dict[str, Target] = {
        arm: AdapterTarget(protocol, adapter, arm, settings.concurrency) for arm in ARMS
    }
    return Job(settings, judges=load_judges(settings), targets=targets)


def _check_given(given: Mapping[str, Any]) -> None:
    for key in given:
        if key not in _FREE_SETTINGS:
            raise ConfigError(f"A paired run has a frozen design, and `{key}` cannot be set on it.")
    timeout = given.get("timeout")
    if isinstance(timeout, int | float) and not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise ConfigError(f"The timeout must be above 0 and at most {MAX_TIMEOUT_SECONDS:,} s.")


def _refuse_keys(protocol: Protocol) -> None:
    """A protocol is stored and copied into records as it is: masking would break its hashes."""
    content = canonical(protocol.spec)
    for name, value in secret_variables().items():
        if len(value) >= _LEAST_KEY_LENGTH and os.fsencode(value) in content:
            raise DataError(
                f"The protocol holds the key in {name}, which would reach the database. "
                "Take it out of the spec, and freeze again."
            )
